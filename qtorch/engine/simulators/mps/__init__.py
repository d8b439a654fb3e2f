"""Matrix product states, for layers and for Born machines.

A state is one *site* per wire, (left, 2, right), and an amplitude is the product of the sites'
matrices for its bits. The sizes `left` and `right` are the *bonds*. An operator's site is
(left, out, in, right).

`splitting` cuts a gate into sites, `plan` sorts the gates into stages, and `building` multiplies
them, which is exact. `compression` narrows the bonds between stages, and `state` reads the result.
All of it is plain torch, but for sampling and two shortcuts with plain twins, in `cpu/`.
"""
