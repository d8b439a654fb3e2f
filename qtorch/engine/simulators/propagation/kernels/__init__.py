"""The Numba kernels of Pauli propagation: they find the steps, prune them and run them."""
