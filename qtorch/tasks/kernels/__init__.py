"""The experiments on quantum kernels."""
