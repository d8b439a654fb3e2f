"""Sweeps over real sites (wires, χ, 2, χ), with the bit strings (wires, count) in SIMD lanes."""

from functools import partial

from qtorch.support.numba.compiling import Array, kernel

_vectorised = partial(kernel, fastmath={"reassoc", "contract"}, error_model="numpy", _nrt=False)


@_vectorised
def sweep_right(sites: Array, bits: Array, lefts: Array, norms: Array) -> None:
    """From zeros and `lefts[0]`, fill `lefts` (wires + 1, χ, count) with rows of absolute sum 1.

    `norms` (wires, count) gets what each was divided by. A row of zeros is divided by 1.
    """
    n_wires, count = bits.shape
    one = sites.dtype.type(1)
    for wire in range(n_wires):
        bit, norm = bits[wire], norms[wire]
        for b in range(sites.shape[3]):
            after = lefts[wire + 1, b]
            for a in range(sites.shape[1]):
                before, if_zero, if_one = lefts[wire, a], sites[wire, a, 0, b], sites[wire, a, 1, b]
                for k in range(count):
                    after[k] += before[k] * (if_one if bit[k] else if_zero)
            for k in range(count):
                norm[k] += abs(after[k])
        for k in range(count):
            norm[k] = one if norm[k] == 0 else norm[k]
        for b in range(sites.shape[3]):
            after = lefts[wire + 1, b]
            for k in range(count):
                after[k] /= norm[k]


@_vectorised
def sweep_left(
    sites: Array, bits: Array, lefts: Array, norms: Array, rights: Array, gradient: Array
) -> None:
    """Add to the sites' `gradient`. `rights` (2, χ, count) starts with that of the last row."""
    n_wires, count = bits.shape
    zero = sites.dtype.type(0)
    right, earlier = rights[0], rights[1]
    for wire in range(n_wires - 1, -1, -1):
        bit, norm = bits[wire], norms[wire]
        earlier[:] = 0
        for b in range(sites.shape[3]):
            after = right[b]
            for k in range(count):
                after[k] /= norm[k]
            for a in range(sites.shape[1]):
                before, if_zero, if_one = lefts[wire, a], sites[wire, a, 0, b], sites[wire, a, 1, b]
                back, for_zero, for_one = earlier[a], zero, zero
                for k in range(count):
                    term = before[k] * after[k]
                    for_zero += zero if bit[k] else term
                    for_one += term if bit[k] else zero
                    back[k] += after[k] * (if_one if bit[k] else if_zero)
                gradient[wire, a, 0, b] += for_zero
                gradient[wire, a, 1, b] += for_one
        right, earlier = earlier, right
