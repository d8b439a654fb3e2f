"""Numba kernels that apply and read real Pauli strings on blocks of vectors.

A block is an array (rows, WIDTH) with one vector per column. Kernels check no bounds: blocks.py
sizes every array.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from qtorch.boltzmann.terms import Array
from qtorch.support.numba.compiling import kernel
from qtorch.support.numba.lanes import LANES, load, parity, store, zeros
from qtorch.support.numba.launching import WorkerKernel

WIDTH = 4 * LANES
TILE_BITS = 5
TILE = 1 << TILE_BITS  # rows whose coefficients are worked out at once
WAYS = 8  # flips per trip over a tile; more would evict each other from the cache


class Strings(NamedTuple):
    """Sorted into groups that flip the same bits."""

    flips: Array  # (groups,)
    starts: Array  # (groups + 1,)
    signs: Array  # (strings,)
    weights: Array  # (strings,)
    tile_signs: Array  # (strings, TILE): the sign that the lowest address bits give


class Job(NamedTuple):
    x: Array
    y: Array
    scratch: Array  # (workers, groups or at least LANES, TILE)
    sums: Array  # (workers, strings, LANES) to read; empty to multiply
    workers: int


class Series(NamedTuple):
    """A symmetric matrix is stored as blocks of its columns, (blocks, rows, WIDTH)."""

    coefficients: Array
    entries: Array  # of 2 X, from `tabulate`
    flips: Array
    even: Array  # a matrix, which ends as the result
    odd: Array  # another, as scratch
    scratch: Array  # (workers, LANES, TILE)
    sums: Array  # (workers, strings, LANES)
    workers: int


@partial(kernel, _nrt=False)
def _tabulate(strings: Strings, table: Array, base: int) -> None:
    """table[group, row] <- H[base + row, base + row ^ flips[group]]."""
    for group in range(len(strings.flips)):
        a = b = c = d = zeros(table)
        for k in range(strings.starts[group], strings.starts[group + 1]):
            weight = strings.weights[k] * (1 - 2 * parity(base & strings.signs[k]))
            a = a + load(strings.tile_signs, 4 * k) * weight
            b = b + load(strings.tile_signs, 4 * k + 1) * weight
            c = c + load(strings.tile_signs, 4 * k + 2) * weight
            d = d + load(strings.tile_signs, 4 * k + 3) * weight
        store(table, 4 * group, a)
        store(table, 4 * group + 1, b)
        store(table, 4 * group + 2, c)
        store(table, 4 * group + 3, d)


@partial(kernel, _nrt=False)
def _multiply(
    table: Array, flips: Array, x: Array, y: Array, keep: float, base: int, rows: int
) -> None:
    """y <- H x + keep y on one tile."""
    for first in range(0, len(flips), WAYS):
        last = min(first + WAYS, len(flips))
        for row in range(rows):
            here = 4 * (base + row)
            a = load(y, here)
            b = load(y, here + 1)
            c = load(y, here + 2)
            d = load(y, here + 3)
            if first == 0:
                a = a * keep
                b = b * keep
                c = c * keep
                d = d * keep
            for group in range(first, last):
                entry = table[np.uintp(group), np.uintp(row)]
                there = here ^ 4 * flips[np.uintp(group)]
                a = a + load(x, there) * entry
                b = b + load(x, there + 1) * entry
                c = c + load(x, there + 2) * entry
                d = d + load(x, there + 3) * entry
            store(y, here, a)
            store(y, here + 1, b)
            store(y, here + 2, c)
            store(y, here + 3, d)


@partial(kernel, _nrt=False)
def _read(
    strings: Strings, x: Array, y: Array, scratch: Array, sums: Array, base: int, rows: int
) -> None:
    """Add one tile's share of <x|P|y>. Lane l collects the columns l, l + LANES and so on.

    y's columns are multiples of x's, so two tiles that a flip exchanges have equal shares.
    """
    for group in range(len(strings.flips)):
        partner = base ^ strings.flips[group] & -TILE
        if partner < base:
            continue
        for row in range(rows):
            here = 4 * (base + row)
            there = here ^ 4 * strings.flips[group]
            a = load(x, here) * load(y, there) + load(x, here + 1) * load(y, there + 1)
            b = load(x, here + 2) * load(y, there + 2) + load(x, here + 3) * load(y, there + 3)
            store(scratch, row, a + b)
        for k in range(strings.starts[group], strings.starts[group + 1]):
            signs = strings.tile_signs[k]
            a = b = zeros(x)
            for row in range(0, rows, 2):
                a = a + load(scratch, row) * signs[np.uintp(row)]
                b = b + load(scratch, row + 1) * signs[np.uintp(row + 1)]
            weight = strings.weights[k] * (1 - 2 * parity(base & strings.signs[k]))
            store(sums, k, load(sums, k) + (a + b) * (weight if partner == base else 2 * weight))


@partial(WorkerKernel, _nrt=False)
def run(job: Job, strings: Strings, rows: int, worker: int, _round: int) -> None:
    """y <- H x - y, or if `job.sums` is not empty, add <x|P|y> to it. A tile has `rows` rows."""
    scratch = job.scratch[worker]
    sums = job.sums[worker]
    tiles = len(job.x) // rows
    for tile in range(tiles * worker // job.workers, tiles * (worker + 1) // job.workers):
        if len(sums):
            _read(strings, job.x, job.y, scratch, sums, tile * rows, rows)
        else:
            _tabulate(strings, scratch, tile * rows)
            _multiply(scratch, strings.flips, job.x, job.y, -1.0, tile * rows, rows)


@kernel
def tabulate(strings: Strings, size: int) -> Array:
    """All of H's entries, (tiles, groups, TILE)."""
    entries = np.empty((size // TILE, len(strings.flips), TILE))
    for tile in range(len(entries)):
        _tabulate(strings, entries[tile], tile * TILE)
    return entries


@partial(kernel, _nrt=False)
def _clenshaw(job: Series, order: int, worker: int) -> None:
    """b_k = c_k + 2 X b_k+1 - b_k+2 for k = order. The last step gives twice the series.

    Every b_k is Hermitian, so half of its squares of WIDTH x WIDTH entries are mirror images.
    """
    source, target = (job.even, job.odd) if order & 1 else (job.odd, job.even)
    n_blocks = len(target)
    factor = 1.0 if order else 2.0
    parts = target.shape[1] // (n_blocks * WIDTH)  # 2 if lifted: real and imaginary rows alternate
    height = parts * WIDTH
    for block in range(worker, n_blocks, job.workers):
        x = source[block]
        y = target[block]
        reach = n_blocks // 2 + (2 * block < n_blocks)
        if order == len(job.coefficients) - 1:
            reach = 0
            for index in range(x.size // LANES):
                store(x, index, 0.0)
                store(y, index, 0.0)
        for offset in range(reach):
            other = (block + offset) % n_blocks
            for base in range(other * height, (other + 1) * height, TILE):
                _multiply(job.entries[base // TILE], job.flips, x, y, -factor, base, np.intp(TILE))
            square = y[other * height :]
            image = target[other, block * height :]
            for part in range(parts if offset else 0):
                for j in range(WIDTH):
                    for i in range(WIDTH):
                        entry = square[np.uintp(parts * i + part), j]
                        image[np.uintp(parts * j + part), i] = -entry if part else entry
        for column in range(WIDTH):
            y[block * height + parts * column, column] += factor * job.coefficients[order]


@partial(kernel, _nrt=False)
def _read_columns(job: Series, readout: Strings, worker: int) -> None:
    scratch = job.scratch[worker]
    sums = job.sums[worker]
    for block in range(worker, len(job.even), job.workers):
        for base in range(0, job.even.shape[1], TILE):
            _read(readout, job.even[block], job.even[block], scratch, sums, base, np.intp(TILE))


@partial(WorkerKernel, _nrt=False)
def series(job: Series, readout: Strings, worker: int, round_number: int) -> None:
    """Set job.even to A = 2 sum_k c_k T_k(X), and add <a|P|a> over its columns to job.sums.

    It takes a round for each coefficient, from the last to the first, and then one to read.
    """
    order = len(job.coefficients) - 1 - round_number
    if order >= 0:
        _clenshaw(job, order, worker)
    else:
        _read_columns(job, readout, worker)


@partial(kernel, fastmath=True)
def tridiagonalise(entries: Array, flips: Array, start: Array, steps: int) -> tuple[Array, Array]:
    """The diagonal and off-diagonal of up to `steps` Lanczos steps from one unit vector."""
    size = len(start)
    alphas = np.zeros(steps)
    betas = np.zeros(steps)
    vector = start.copy()
    following = np.zeros(size)
    for step in range(steps):
        for tile in range(len(entries)):
            for group in range(len(flips)):
                first = tile * TILE ^ flips[group]
                for row in range(TILE):
                    product = entries[tile, group, row] * vector[np.uintp(first ^ row)]
                    following[np.uintp(tile * TILE + row)] += product
        alpha = square = 0.0
        for row in range(size):
            alpha += following[row] * vector[row]
        for row in range(size):
            following[row] -= alpha * vector[row]
            square += following[row] ** 2
        alphas[step] = alpha
        betas[step] = square**0.5
        if betas[step] < 1e-9:
            break
        for row in range(size):
            previous = vector[row]
            vector[row] = following[row] / betas[step]
            following[row] = -betas[step] * previous
    return alphas[: step + 1], betas[:step]
