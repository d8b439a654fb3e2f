"""The shadow kernel of Huang, Kueng, Torlai, Albert and Preskill, which compares whole records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.shadows.counting import Array, count_ones
from qtorch.shadows.record import ClassicalShadow
from qtorch.support import memory
from qtorch.support.numba import threads
from qtorch.support.numba.launching import WorkerKernel

MAX_GAMMA = 100  # exp(5 gamma) must fit in float64, with room for sums
PAIRS_PER_LAUNCH = 1 << 30  # of snapshots; between launches Python can be interrupted
TALLIES = 4  # filled in turn, so that an increment need not wait for the one before it


def shadow_kernel(
    records: Sequence[ClassicalShadow],
    others: Sequence[ClassicalShadow] | None = None,
    *,
    tau: float = 1.0,
    gamma: float = 1.0,
) -> Tensor:
    """k = exp(tau * mean over snapshots t, t' of exp(gamma * mean over wires i of s_i(t, t'))).

    s_i is 5 for the same basis and outcome, -4 for the same basis and opposite outcomes, and 1/2
    for different bases. Where a record meets itself or a copy, the pairs t = t' are left out.
    The result is (records, others) in float64. Two records of T snapshots and n wires cost
    O(T**2 * ceil(n / 64)) on the CPU.

    Args:
        records: of one width, in random bases. Their numbers of snapshots may differ.
        others: the records of the columns; by default `records`, at half the cost.
        tau: a larger one gives more weight to higher powers of the reduced states.
        gamma: a larger one gives more weight to reduced states of more wires.
    """
    if not 0 < tau < np.inf:
        raise ValueError(f"tau must be positive, got {tau!r}")
    gram = (tau * shadow_overlaps(records, others, gammas=[gamma])[0]).exp()
    if gram.isinf().any():
        raise ValueError(f"the kernel overflows at tau={tau} and gamma={gamma}; lower one of them")
    return gram


def shadow_overlaps(
    records: Sequence[ClassicalShadow],
    others: Sequence[ClassicalShadow] | None = None,
    *,
    gammas: Sequence[float] = (1.0,),
) -> Tensor:
    """log(`shadow_kernel`) / tau, (gammas, records, others). Many gammas cost as much as one.

    Args:
        records: records of one width, in random bases, as in `shadow_kernel`.
        others: the records of the columns; by default `records`.
        gammas: the values of `shadow_kernel`'s `gamma`, each above 0 and at most 100.
    """
    if not len(gammas) or not all(0 < gamma <= MAX_GAMMA for gamma in gammas):
        raise ValueError(f"each gamma must be above 0 and at most {MAX_GAMMA}, got {gammas!r}")
    n_wires = _common_width("records", records)
    if others is not None and (width := _common_width("others", others)) != n_wires:
        raise ValueError(f"records have {n_wires} wires but others have {width}")
    identities: dict[bytes, int] = {}
    rows = _pack(records, identities)
    columns = rows if others is None else _pack(others, identities)
    shape = (len(gammas), len(rows.identities), len(columns.identities))
    memory.require_bytes(
        16 * int(np.prod(shape)), torch.device("cpu"), "the kernel's matrix", "pass fewer records"
    )
    # A wire's s is 5 - 4.5 d, for d = 0, 1, 2: the same outcome, another basis, the opposite one.
    table = np.exp(np.outer(gammas, 5 - 4.5 * np.arange(2 * n_wires + 1) / n_wires))
    means = np.empty(shape)
    n_workers = threads.available()
    step = max(1, PAIRS_PER_LAUNCH // (max(map(len, records)) * int(columns.starts[-1])))
    for first in range(0, len(records), step):
        end = min(first + step, len(records))
        arguments = (rows, columns, others is None, first, end, table, means, n_workers)
        _compare.launch(arguments, np.float64, n_workers)
    return torch.from_numpy(means)


def _common_width(name: str, records: Sequence[ClassicalShadow]) -> int:
    if isinstance(records, ClassicalShadow) or not len(records):
        raise ValueError(f"{name} must be a list of at least one ClassicalShadow, got {records!r}")
    for place, record in enumerate(records):
        if not isinstance(record, ClassicalShadow):
            raise TypeError(f"{name}[{place}] is a {type(record).__name__}, not a ClassicalShadow")
        if problem := unfit_because(record, records[0].n_wires):
            raise ValueError(f"{name}[{place}] {problem}")
    return records[0].n_wires


def unfit_because(record: ClassicalShadow, n_wires: int) -> str | None:
    """Why the kernel cannot compare this record with others of `n_wires` wires, or None."""
    if record.n_wires != n_wires:
        return f"has {record.n_wires} wires, but the first record has {n_wires}"
    if len(record) < 2:
        return "has one snapshot, and the shadow kernel needs at least two"
    if not record.random_bases:
        return "has chosen bases, and the shadow kernel needs uniformly random ones"
    return None


class _Packed(NamedTuple):
    words: Array  # (ceil(wires / 64), 3, all snapshots): the wires in Y, in Z, and those at -1
    starts: Array  # (records + 1,): where each record's snapshots begin
    identities: Array  # (records,): equal for equal records


def _pack(records: Sequence[ClassicalShadow], identities: dict[bytes, int]) -> _Packed:
    parts = []
    for record in records:
        planes = np.stack([record.bases & 1, record.bases >> 1, record.bits])
        padded = np.pad(planes, [(0, 0), (0, 0), (0, -record.n_wires % 64)])
        parts.append(np.packbits(padded, axis=-1).view(np.int64).transpose(2, 0, 1))
    return _Packed(
        np.ascontiguousarray(np.concatenate(parts, axis=-1)),
        np.cumsum([0, *map(len, records)]),
        np.array([identities.setdefault(part.tobytes(), len(identities)) for part in parts]),
    )


@WorkerKernel
def _compare(
    rows: _Packed,
    columns: _Packed,
    is_symmetric: bool,
    first: int,
    end: int,
    table: Array,
    means: Array,
    n_workers: int,
    worker: int,
    _round: int,
) -> None:
    """Count the pairs of snapshots at each distance, and weigh those counts by `table`."""
    tallies = np.empty((TALLIES, table.shape[1]), np.int64)
    for row in range(first, end):
        for column in range(row if is_symmetric else 0, len(columns.identities)):
            if (row + column) % n_workers != worker:
                continue
            start, stop = columns.starts[column], columns.starts[column + 1]
            distances = np.empty(stop - start, np.uint32)
            tallies[:] = 0
            for snapshot in range(rows.starts[row], rows.starts[row + 1]):
                distances[:] = 0
                for word in range(len(rows.words)):
                    y, z, odd = rows.words[word, :, snapshot]
                    ys = columns.words[word, 0, start:stop]
                    zs = columns.words[word, 1, start:stop]
                    odds = columns.words[word, 2, start:stop]
                    for other in range(len(distances)):
                        unlike = (y ^ ys[other]) | (z ^ zs[other])
                        opposite = (odd ^ odds[other]) & ~unlike
                        distances[other] += count_ones(unlike) + 2 * count_ones(opposite)
                for other in range(len(distances)):
                    tallies[other % TALLIES, distances[other]] += 1
            counts = tallies.sum(0)
            if rows.identities[row] == columns.identities[column]:
                counts[0] -= len(distances)
            for index in range(len(table)):
                means[index, row, column] = (table[index] * counts).sum() / counts.sum()
                if is_symmetric:
                    means[index, column, row] = means[index, row, column]
