"""Sparse sums of the characters χ_g(z) = (-1)^(g·z) over many bit strings z, and their adjoint."""

from functools import partial
from typing import NamedTuple

from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.launching import WorkerKernel

_vectorised = partial(WorkerKernel, fastmath={"reassoc", "contract", "nsz"}, _nrt=False)


class Job(NamedTuple):
    """Row r stands for Σ_e values[e] χ_(members[e]), with e from starts[r] to starts[r + 1]."""

    gates: Array  # (gates, at least 2) wires, padded with n
    signs: Array  # (n + 1, draws) of ±1 in int8; the last row is all 1
    starts: Array
    members: Array
    values: Array
    rows: Array  # (rows, draws)
    scratch: Array  # (workers, draws) in int8


@inline
def _two_factors(gates: Array, gate: int, signs: Array, scratch: Array) -> tuple[Array, Array]:
    """Two rows of signs whose product is the gate's character."""
    first = signs[gates[gate, 0]]
    for place in range(2, gates.shape[1]):
        if gates[gate, place] < len(signs) - 1:
            other = signs[gates[gate, place]]
            for draw in range(len(scratch)):
                scratch[draw] = first[draw] * other[draw]
            first = scratch
    return first, signs[gates[gate, 1]]


@_vectorised
def add_up(job: Job, worker: int, _round: int) -> None:
    """Write `rows` from `values`."""
    gates, signs, starts, members, values, rows, _ = job
    scratch = job.scratch[worker]
    for number in range(worker, len(rows), len(job.scratch)):
        row = rows[number]
        row[:] = 0
        for entry in range(starts[number], starts[number + 1]):
            first, second = _two_factors(gates, members[entry], signs, scratch)
            value = values[entry]
            for draw in range(len(row)):
                row[draw] += value if first[draw] == second[draw] else -value


@_vectorised
def project(job: Job, worker: int, _round: int) -> None:
    """The adjoint: write each of `values` as its row's product with its character."""
    gates, signs, starts, members, values, rows, _ = job
    scratch = job.scratch[worker]
    for number in range(worker, len(rows), len(job.scratch)):
        row = rows[number]
        for entry in range(starts[number], starts[number + 1]):
            first, second = _two_factors(gates, members[entry], signs, scratch)
            total = rows.dtype.type(0)
            for draw in range(len(row)):
                term = row[draw]
                total += term if first[draw] == second[draw] else -term
            values[entry] = total
