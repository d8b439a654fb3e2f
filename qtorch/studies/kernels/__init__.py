"""Projected kernels: Fashion-MNIST, three solvable problems, and the audit's calibration."""
