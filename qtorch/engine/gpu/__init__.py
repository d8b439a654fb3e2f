"""Triton kernels. Imported only when a CUDA tensor arrives."""
