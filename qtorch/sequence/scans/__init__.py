"""Recurrences over time, each as fused kernels and as their plain torch twin. Private."""
