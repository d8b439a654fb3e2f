"""Numba kernels on explicit SIMD vectors."""
