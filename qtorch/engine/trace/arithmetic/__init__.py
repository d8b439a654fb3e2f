"""Sums and products of angles on the CPU, where each of torch's operations would cost more."""
