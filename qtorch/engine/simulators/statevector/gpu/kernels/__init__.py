"""Triton code. `entry` has the kernels, and the other modules the stages that they are made of.

A state is (batch, 2**n, 2): real and imaginary part side by side, as torch stores complex numbers.
An amplitude is a pair (re, im) of vectors with one element per thread, and a thread's share of a
tile is a tuple of amplitudes, which the compiler keeps in registers.
"""
