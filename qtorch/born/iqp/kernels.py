"""Sparse sums of the characters χ_g(z) = (-1)^(g·z) over many bit strings z, and their adjoint.

There is a row of sums for each of the n wires, and after those one for each mask.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from qtorch.support.numba.compiling import Array, inline, kernel
from qtorch.support.numba.launching import WorkerKernel

_vectorised = partial(WorkerKernel, fastmath={"reassoc", "contract", "nsz"}, _nrt=False)


class Job(NamedTuple):
    """Row r is Σ_e factors[e] θ_g χ_g for g = members[e], with e from starts[r] to starts[r + 1].

    A mask's row also adds the rows of its wires.
    """

    gates: Array  # (gates, at least 2) wires, padded with n
    masks: Array  # (masks, n) booleans
    signs: Array  # (n + 1, draws) of ±1 in int8; the last row is all 1
    starts: Array
    members: Array
    factors: Array
    values: Array  # θ for `add_up`, and one for each member for `project`
    rows: Array  # (n + masks, draws)
    scratch: Array  # (workers, draws) in int8


@kernel
def lay_out(gates: Array, masks: Array) -> tuple[Array, Array, Array]:
    """`starts`, `members` and `factors`.

    A wire has its gates, with the factor 2. A mask takes back what its wires count too often:
    a gate that it meets on m wires has the factor -2m, or -2(m - 1) if m is odd.
    """
    n_masks, n_wires = masks.shape
    degrees = np.zeros(n_wires + 1, np.int64)
    for wire in gates.ravel():
        degrees[wire] += 1
    starts = np.zeros(n_wires + n_masks + 1, np.int64)
    for wire in range(n_wires):
        starts[wire + 1] = starts[wire] + degrees[wire]
    meetings = 0
    for mask in masks:
        for wire in range(n_wires):
            meetings += mask[wire] * degrees[wire]
    end = starts[n_wires]
    members = np.empty(end + meetings // 2, np.int32)
    factors = np.empty(len(members), np.int32)
    factors[:end] = 2
    for gate in range(len(gates)):
        for wire in gates[gate]:
            if wire < n_wires:
                members[starts[wire + 1] - degrees[wire]] = gate
                degrees[wire] -= 1

    shared = np.zeros(len(gates), np.int32)
    for number, mask in enumerate(masks):
        first = end
        for wire in range(n_wires):
            if mask[wire]:
                for gate in members[starts[wire] : starts[wire + 1]]:
                    shared[gate] += 1
                    if shared[gate] == 2:
                        members[end] = gate
                        end += 1
        for entry in range(first, end):
            factors[entry] = -2 * (shared[members[entry]] & ~1)
        for wire in range(n_wires):
            if mask[wire]:
                for gate in members[starts[wire] : starts[wire + 1]]:
                    shared[gate] = 0
        starts[n_wires + number + 1] = end
    return starts, members[:end], factors[:end]


@inline
def _two_factors(gates: Array, gate: int, signs: Array, scratch: Array) -> tuple[Array, Array]:
    """Two rows of signs whose product is the gate's character."""
    first, padding = signs[gates[gate, 0]], len(signs) - 1
    if gates.shape[1] > 2 and gates[gate, 2] != padding:
        third = signs[gates[gate, 2]]
        for draw in range(len(scratch)):
            scratch[draw] = first[draw] * third[draw]
        for wire in gates[gate, 3:]:
            if wire != padding:
                other = signs[wire]
                for draw in range(len(scratch)):
                    scratch[draw] *= other[draw]
        first = scratch
    return first, signs[gates[gate, 1]]


@inline
def _add(row: Array, other: Array) -> None:
    for draw in range(len(row)):
        row[draw] += other[draw]


@_vectorised
def add_up(job: Job, worker: int, round_number: int) -> None:
    """Write the rows of the wires in round 0, and those of the masks in round 1."""
    gates, masks, signs, starts, members, factors, theta, rows, scratch = job
    n_wires = masks.shape[1]
    first_row, end = (n_wires, len(rows)) if round_number else (0, n_wires)
    for number in range(first_row + worker, end, len(scratch)):
        row = rows[number]
        row[:] = 0
        for wire in range(n_wires if round_number else 0):
            if masks[number - n_wires, wire]:
                _add(row, rows[wire])
        for entry in range(starts[number], starts[number + 1]):
            first, second = _two_factors(gates, members[entry], signs, scratch[worker])
            value = rows.dtype.type(factors[entry]) * theta[members[entry]]
            for draw in range(len(row)):
                row[draw] += value if first[draw] == second[draw] else -value


@_vectorised
def project(job: Job, worker: int, _round: int) -> None:
    """The adjoint: from the rows of the masks, write each member's share of the gradient."""
    gates, masks, signs, starts, members, factors, shares, rows, scratch = job
    n_masks, n_wires = masks.shape
    for number in range(worker, len(rows), len(scratch)):
        row = rows[number]
        if number < n_wires:
            row[:] = 0
            for mask in range(n_masks):
                if masks[mask, number]:
                    _add(row, rows[n_wires + mask])
        for entry in range(starts[number], starts[number + 1]):
            first, second = _two_factors(gates, members[entry], signs, scratch[worker])
            total = rows.dtype.type(0)
            for draw in range(len(row)):
                term = row[draw]
                total += term if first[draw] == second[draw] else -term
            shares[entry] = factors[entry] * total
