"""Ancestral sampling from a matrix product state. It is serial in the wires, so it uses the CPU."""

import numpy as np

from qtorch.support.numba.compiling import Array, kernel


@kernel
def draw(sites: Array, right: Array, levels: Array) -> None:
    """Overwrite uniform `levels` (count, rows, wires) by bits.

    `sites` A and `right` A R are (rows, wires, χ, 2χ). With v the product of the matrices that have
    been drawn, P(s) ∝ (v A_s)·conj(v A_s R).
    """
    count, n_rows, n_wires = levels.shape
    bond = sites.shape[-2]
    drawn = np.empty(bond, sites.dtype)
    both = np.empty(2 * bond, sites.dtype)
    closing = np.empty(2 * bond, sites.dtype)
    weight = np.empty(2)
    for row in range(n_rows):
        for sample in range(count):
            drawn[:] = 0
            drawn[0] = 1
            for wire in range(n_wires):
                both[:] = 0
                closing[:] = 0
                for a in range(bond):
                    for b in range(2 * bond):
                        both[b] += drawn[a] * sites[row, wire, a, b]
                        closing[b] += drawn[a] * right[row, wire, a, b]
                for bit in range(2):
                    total = 0.0
                    for b in range(bit * bond, (bit + 1) * bond):
                        total += (both[b] * np.conj(closing[b])).real
                    weight[bit] = max(total, 0.0)
                bit = int(levels[sample, row, wire] * (weight[0] + weight[1]) >= weight[0])
                levels[sample, row, wire] = bit
                scale = weight[bit] ** -0.5
                for b in range(bond):
                    drawn[b] = both[bit * bond + b] * scale
