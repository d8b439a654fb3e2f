"""Kernels for shots on the CPU. They have a folder, and so a cache entry, of their own."""
