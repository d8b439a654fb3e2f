"""Numba kernels for what torch does slowly on a CPU: very many small matrices, and sampling."""
