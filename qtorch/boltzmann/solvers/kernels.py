"""Numba kernels that apply and read real Pauli strings on blocks of vectors.

A block is an array (rows, WIDTH) with one vector per column. Kernels check no bounds: blocks.py
sizes every array.
"""

from functools import partial
from typing import NamedTuple

import numba
import numpy as np

from qtorch.boltzmann.terms import Array
from qtorch.engine.cpu.compiling import kernel
from qtorch.engine.cpu.lanes import LANES, load, parity, store, zeros

WIDTH = 4 * LANES
TILE_BITS = 5
TILE = 1 << TILE_BITS  # rows whose coefficients are worked out at once
WAYS = 8  # flips per sweep over a tile; more would evict each other from the cache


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
    scratch: Array  # (workers, TILE, LANES)
    sums: Array  # (workers, strings, LANES) to read; empty to multiply
    workers: int


class Series(NamedTuple):
    coefficients: Array
    blocks: Array  # scratch, (workers, 2, rows, WIDTH)
    scratch: Array
    sums: Array
    workers: int


@partial(kernel, _nrt=False)
def _multiply(strings: Strings, x: Array, y: Array, scratch: Array, base: int, rows: int) -> None:
    """y <- H x - y on one tile."""
    table, flips = scratch.reshape(WAYS, TILE), strings.flips
    for first in range(0, len(flips), WAYS):
        ways = min(WAYS, len(flips) - first)
        for way in range(ways):
            a = b = c = d = zeros(x)
            for k in range(strings.starts[first + way], strings.starts[first + way + 1]):
                weight = strings.weights[k] * (1 - 2 * parity(base & strings.signs[k]))
                a = a + load(strings.tile_signs, 4 * k) * weight
                b = b + load(strings.tile_signs, 4 * k + 1) * weight
                c = c + load(strings.tile_signs, 4 * k + 2) * weight
                d = d + load(strings.tile_signs, 4 * k + 3) * weight
            store(table, 4 * way, a)
            store(table, 4 * way + 1, b)
            store(table, 4 * way + 2, c)
            store(table, 4 * way + 3, d)
        for row in range(rows):
            here = 4 * (base + row)
            a, b, c, d = load(y, here), load(y, here + 1), load(y, here + 2), load(y, here + 3)
            if first == 0:
                a, b, c, d = a * -1.0, b * -1.0, c * -1.0, d * -1.0
            for way in range(ways):
                entry = table[np.uintp(way), np.uintp(row)]
                there = here ^ 4 * flips[np.uintp(first + way)]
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
    """Add one tile's share of <x|P|y>. Lane l collects the columns l, l + LANES and so on."""
    for group in range(len(strings.flips)):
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
            store(sums, k, load(sums, k) + (a + b) * weight)


@kernel
def run(job: Job, strings: Strings, rows: int, worker: int) -> None:
    scratch, sums, tiles = job.scratch[worker], job.sums[worker], len(job.x) // rows
    for tile in range(tiles * worker // job.workers, tiles * (worker + 1) // job.workers):
        if len(sums):
            _read(strings, job.x, job.y, scratch, sums, tile * rows, rows)
        else:
            _multiply(strings, job.x, job.y, scratch, tile * rows, rows)


@partial(kernel, parallel=True)
def run_on_threads(job: Job, strings: Strings, rows: int) -> None:
    for worker in numba.prange(job.workers):
        run(job, strings, rows, numba.intp(worker))


@kernel
def trace(job: Series, doubled: Strings, readout: Strings, lifted: int, worker: int) -> None:
    """Sum <a|P|a> over this worker's columns a of sum_k c_k T_k(X), where `doubled` is 2 X.

    Clenshaw's recurrence b_k = c_k + 2 X b_k+1 - b_k+2 runs on one block at a time, in cache.
    The series is b_0 - X b_1, so the last step takes X in place of 2 X.
    """
    scratch, sums, size = job.scratch[worker], job.sums[worker], job.blocks.shape[2]
    halved = Strings(
        doubled.flips, doubled.starts, doubled.signs, doubled.weights / 2, doubled.tile_signs
    )
    for first in range(worker * WIDTH, size >> lifted, job.workers * WIDTH):
        job.blocks[worker] = 0
        current, previous = job.blocks[worker, 0], job.blocks[worker, 1]
        for order in range(len(job.coefficients) - 1, -1, -1):
            for base in range(0, size if order < len(job.coefficients) - 1 else 0, TILE):
                _multiply(
                    doubled if order else halved, current, previous, scratch, base, numba.intp(TILE)
                )
            current, previous = previous, current
            for column in range(WIDTH):
                current[first + column << lifted, column] += job.coefficients[order]
        for base in range(0, size, TILE):
            _read(readout, current, current, scratch, sums, base, numba.intp(TILE))


@partial(kernel, parallel=True)
def trace_on_threads(job: Series, doubled: Strings, readout: Strings, lifted: int) -> None:
    for worker in numba.prange(job.workers):
        trace(job, doubled, readout, lifted, numba.intp(worker))


@partial(kernel, fastmath=True)
def tridiagonalise(strings: Strings, start: Array, steps: int) -> tuple[Array, Array]:
    """The diagonal and off-diagonal of up to `steps` Lanczos steps from one unit vector."""
    size, flips = len(start), strings.flips
    entries = np.zeros((len(flips), size))
    for group in range(len(flips)):
        for k in range(strings.starts[group], strings.starts[group + 1]):
            for base in range(0, size, TILE):
                weight = strings.weights[k] * (1 - 2 * parity(base & strings.signs[k]))
                for row in range(TILE):
                    entries[group, np.uintp(base + row)] += weight * strings.tile_signs[k, row]
    alphas, betas = np.zeros(steps), np.zeros(steps)
    vector, following = start.copy(), np.zeros(size)
    for step in range(steps):
        for group in range(len(flips)):
            flip, line = flips[group], entries[group]
            for row in range(size):
                following[row] += line[row] * vector[np.uintp(row ^ flip)]
        alpha = square = 0.0
        for row in range(size):
            alpha += following[row] * vector[row]
        for row in range(size):
            following[row] -= alpha * vector[row]
            square += following[row] ** 2
        alphas[step], betas[step] = alpha, square**0.5
        if betas[step] < 1e-9:
            break
        for row in range(size):
            vector[row], following[row] = following[row] / betas[step], -betas[step] * vector[row]
    return alphas[: step + 1], betas[:step]
