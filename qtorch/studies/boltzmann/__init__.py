"""Quantum Boltzmann machines: spikes of a retina, and the Gibbs state of an XXZ chain."""
