"""Derivatives of any order and `torch.func`, on the kernels that a first derivative uses.

A segment is a function f of a *point*: its per-sample angles, shared angles and initial states.
Whatever autograd asks of it, for m directions v and a cotangent g, is one of two things:

    the *value* D^m f [v_1, ..., v_m],   or the *gradient* of <g, value> by the point.

With m = 0 these are the forward and the backward pass, and m = 1 gives forward mode and products
with the Hessian. They cost 2**m states for each sample, at any depth.

- rules.py tells autograd that the derivatives of both are again of these two kinds.
- batching.py turns the axes of `vmap` into as few runs as it can.
- running.py does one run, of a circuit that tangents.py has given a wire for each direction.
"""
