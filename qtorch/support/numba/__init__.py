"""What all Numba kernels share: compiling, SIMD lanes, working arrays and threads."""
