"""What the kernels share: the job, and arithmetic on rows.

A state is an array (groups, rows, 2, LANES): real and imaginary parts of one row lie together.
A lane's number holds `sample_bits` bits of the sample's index and, above them, the lowest bits of
the amplitude's address.
"""

from typing import Any, NamedTuple

from qtorch.engine.compile.plan import Table
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import LANES, load, parity, select, shuffle, store

Vector = Any  # a `Lanes` value
Pair = tuple[Vector, Vector]  # real and imaginary part
ALL_LANES = (1 << LANES) - 1


class Job(NamedTuple):
    """The working arrays of one batch. From `tiles` on, they have a leading axis of workers."""

    psi: Array  # a state for each group, or for each worker
    adjoint: Array  # likewise
    turns: Array  # cos and sin of half angles: each worker's shared ones, then each state's own
    scales: Array  # (batch,): what normalises each initial state
    tiles: Array  # (rows, 2, LANES): psi in the first half, the adjoint in the second
    quaternions: Array  # (blocks, 4, LANES)
    torques: Array  # (blocks, 3, LANES)
    gradients: Array  # (angles, LANES)
    readings: Array  # (outputs, LANES): expectations, or their cotangents
    phases: Array  # (groups of diagonal blocks, entries, 2, LANES)
    phase_sums: Array  # (groups of diagonal blocks, entries, LANES)
    integers: Table  # (128,)
    batch: int
    width: int  # of the per-sample tensor
    shared_width: int
    n_shared: int  # angles
    n_own: int
    sample_bits: int
    groups: int
    workers: int
    parts: int  # 1 if a worker has whole groups, else all workers share each state
    from_zero: bool
    real_start: bool
    normalises: bool
    reads_state: bool


@inline()
def add_to(array: Array, index: int, value: Vector) -> None:
    store(array, index, load(array, index) + value)


@inline()
def get(state: Array, row: int) -> Pair:
    return load(state, 2 * row), load(state, 2 * row + 1)


@inline()
def put(state: Array, row: int, value: Pair) -> None:
    store(state, 2 * row, value[0])
    store(state, 2 * row + 1, value[1])


@inline()
def shuffled(value: Pair, address: int, sample_bits: int) -> Pair:
    """Undo the address's lane bits, so that lane 0 holds the address itself."""
    mask = address << sample_bits & LANES - 1
    return (shuffle(value[0], mask), shuffle(value[1], mask)) if mask else value


@inline()
def times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@inline()
def dot(a: Pair, b: Pair) -> Vector:
    """Re(conj(a) b)."""
    return a[0] * b[0] + a[1] * b[1]


@inline()
def cross(a: Pair, b: Pair) -> Vector:
    """Im(conj(a) b)."""
    return a[0] * b[1] - a[1] * b[0]


@inline()
def odd_lanes(mask: int, base: int, sample_bits: int) -> int:
    """Bit l is the parity of `mask` with lane l's address in the row at `base`."""
    low = mask << sample_bits
    lanes = 0xAA * (low & 1) ^ 0xCC * (low >> 1 & 1) ^ 0xF0 * (low >> 2 & 1)
    return lanes ^ -parity(mask & base)


@inline()
def negate(lanes: int, value: Vector) -> Vector:
    return select(lanes, value * -1.0, value)


@inline()
def share(count: int, part: int, parts: int) -> range:
    return range(count * part // parts, count * (part + 1) // parts)


@inline()
def slot(states: Array, job: Job, worker: int, group: int) -> int:
    return group if len(states) == job.groups else worker
