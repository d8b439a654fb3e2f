"""Experiments with quantum Boltzmann machines."""
