"""The ideal simulator, with fused kernels for CPUs and GPUs and a twin in plain torch."""
