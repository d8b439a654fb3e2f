"""Sequences in groups of similar length, with one in each lane of a register."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from qtorch.sequence.scans.matrices_cpu import Matrix
from qtorch.sequence.scans.workers import helper
from qtorch.support.numba import registers
from qtorch.support.numba.compiling import Array


class Groups(NamedTuple):
    rows: Array  # (groups, lanes): the sequence in each lane, longest first; 0 in spare lanes
    lengths: Array  # (groups, lanes): 0 in spare lanes


def shape(batch: int, dtype: torch.dtype) -> tuple[int, int]:
    """The number of groups, and of lanes in each."""
    lanes = registers.lanes(dtype)
    return -(-batch // lanes), lanes


def of(lengths: Tensor, steps: int, dtype: torch.dtype) -> Groups:
    lengths, rows = lengths.sort(descending=True, stable=True)
    if lengths[-1] < 1 or lengths[0] > steps:
        raise ValueError("the lengths do not match the input")
    _, lanes = shape(len(lengths), dtype)
    return Groups(*(pad(t, (0, -len(t) % lanes)).view(-1, lanes).numpy() for t in (rows, lengths)))


@helper()
def _into_lane(m: Matrix, lane: int, values: Array) -> None:
    entries = m[0][m[1] :]
    for k in range(len(values)):
        entries[k, lane] = values[k]


@helper()
def _from_lane(values: Array, m: Matrix, lane: int) -> None:
    entries = m[0][m[1] :]
    for k in range(len(values)):
        values[k] = entries[k, lane]


@helper()
def gather(m: Matrix, groups: Groups, group: int, source: Array, step: int) -> None:
    """A step of (batch, time, k) into a contiguous column, with zeros for ended sequences."""
    for lane, row in enumerate(groups.rows[group]):
        if step < groups.lengths[group, lane]:
            _into_lane(m, lane, source[row, step])
        else:
            for k in range(source.shape[2]):
                m[0][m[1] + k, lane] = 0


@helper()
def scatter(target: Array, step: int, groups: Groups, group: int, m: Matrix) -> None:
    for lane, row in enumerate(groups.rows[group]):
        if step < groups.lengths[group, lane]:
            _from_lane(target[row, step], m, lane)


@helper()
def gather_rows(m: Matrix, groups: Groups, group: int, source: Array) -> None:
    """Rows of (batch, k) into all lanes."""
    for lane, row in enumerate(groups.rows[group]):
        _into_lane(m, lane, source[row])


@helper()
def scatter_rows(target: Array, groups: Groups, group: int, m: Matrix) -> None:
    for lane, row in enumerate(groups.rows[group]):
        if groups.lengths[group, lane]:
            _from_lane(target[row], m, lane)


@helper()
def gather_ending(m: Matrix, groups: Groups, group: int, source: Array, step: int) -> None:
    """Rows of (batch, k) into the lanes whose last step this is."""
    for lane, row in enumerate(groups.rows[group]):
        if groups.lengths[group, lane] == step + 1:
            _into_lane(m, lane, source[row])


@helper()
def scatter_ending(target: Array, step: int, groups: Groups, group: int, m: Matrix) -> None:
    for lane, row in enumerate(groups.rows[group]):
        if groups.lengths[group, lane] == step + 1:
            _from_lane(target[row], m, lane)
