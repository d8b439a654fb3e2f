"""The Numba kernel that interprets the instructions of a network's schedule."""
