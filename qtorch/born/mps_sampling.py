"""Ancestral sampling from a matrix product state. It is serial in the wires, so it uses the CPU."""

import numpy as np

from qtorch.support.numba.compiling import Array, kernel


@kernel
def draw(sites: Array, right: Array, levels: Array) -> None:
    """Overwrite uniform `levels` (count, batch, n) by spins: P(s) ∝ u_s R u_s† for u_s = v A_s."""
    count, batch, n_wires = levels.shape
    bond = sites.shape[-1]
    row, both, weight = np.empty(bond, sites.dtype), np.empty((2, bond), sites.dtype), np.empty(2)
    for member in range(batch):
        for sample in range(count):
            row[:] = 0
            row[0] = 1
            for wire in range(n_wires):
                for bit in range(2):
                    for b in range(bond):
                        both[bit, b] = 0
                        for a in range(bond):
                            both[bit, b] += row[a] * sites[member, wire, bit, a, b]
                    total = 0.0
                    for a in range(bond):
                        for b in range(bond):
                            term = both[bit, a] * right[member, wire, a, b] * np.conj(both[bit, b])
                            total += term.real
                    weight[bit] = max(total, 0.0)
                bit = int(levels[sample, member, wire] * (weight[0] + weight[1]) >= weight[0])
                levels[sample, member, wire] = 1 - 2 * bit
                scale = weight[bit] ** -0.5
                for b in range(bond):
                    row[b] = both[bit, b] * scale
