"""The audit of quantum kernels on a data set, and projected features under a neural head."""
