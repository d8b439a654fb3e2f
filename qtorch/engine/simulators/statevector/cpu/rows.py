"""What the kernels share: the job, and arithmetic on rows.

A state is an array (rows, 2, LANES): real and imaginary parts of one row lie together. A lane's
number holds `sample_bits` bits of the sample's index and, above them, the lowest bits of the
amplitude's address.
"""

from typing import Any, NamedTuple

from qtorch.engine.simulators.statevector.cpu.packed import pack, times_i, unpack
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import LANES, load, parity, select, shuffle, store

Vector = Any  # a `Lanes` value
Row = Any  # a vector of 16 lanes; see `packed`
Pair = tuple[Vector, Vector]  # real and imaginary part
Quaternion = tuple[Vector, Vector, Vector, Vector]  # w, x, y, z
Torque = tuple[Vector, Vector, Vector]  # about X, Y and Z

# A set of lanes is an integer, in which bit l stands for lane l. Higher bits are ignored.
ALL_LANES = (1 << LANES) - 1
LANES_WITH_BIT_0 = 0b10101010
LANES_WITH_BIT_1 = 0b11001100
LANES_WITH_BIT_2 = 0b11110000


class Job(NamedTuple):
    """The working arrays of one batch. From `tiles` on, they have a leading axis of workers."""

    psi: Array  # a state for each group, or for each worker; see `state_index`
    adjoint: Array  # likewise
    half_angles: Array  # rows (cos, sin): each worker's shared angles, then each state's other ones
    scales: Array  # (batch,): what normalises each initial state
    tiles: Array  # (rows, 2, LANES): psi in the first half, the adjoint in the second
    quaternions: Array  # (blocks, 4, LANES)
    torques: Array  # (blocks, 3, LANES)
    gradients: Array  # (angles, LANES): with respect to the half angles
    readings: Array  # (outputs, LANES): expectations, or their cotangents
    phases: Array  # (phase tables, entries, 2, LANES); see diagonals.py
    phase_sums: Array  # (phase tables, entries, LANES)
    batch: int
    per_sample_width: int  # of the tensors from which the angles are read
    shared_width: int
    n_shared: int  # angles that are the same in all samples; they come first
    n_per_sample: int
    sample_bits: int  # log2 of the samples in a group
    groups: int
    workers: int
    parts: int  # 1 if a worker has whole groups, else all workers share each state
    from_zero: bool  # the circuit starts from |0...0>, and not from given states
    real_start: bool  # the given states are real
    normalises: bool  # the given states may have any length
    reads_state: bool  # the output is the final state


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
def quaternion_of(quaternions: Array, block: int) -> Quaternion:
    return get(quaternions, 2 * block) + get(quaternions, 2 * block + 1)


@inline()
def twice(value: Vector) -> Row:
    """A real factor for both halves of a row."""
    return pack(value, value)


@inline()
def folded(row: Row) -> Vector:
    """The sum of a row's halves. That of the product of rows a and b is Re(conj(a) b)."""
    low, high = unpack(row)
    return low + high


@inline()
def shuffled(value: Pair, address: int, sample_bits: int) -> Pair:
    """Undo the address's lane bits, so that lane 0 holds the address itself."""
    mask = (address << sample_bits) & (LANES - 1)
    return shuffle(value[0], mask), shuffle(value[1], mask)


@inline()
def scaled(row: Row, factor: Pair) -> Row:
    """The complex product of a row and a pair of vectors."""
    return row * twice(factor[0]) + times_i(row) * twice(factor[1])


@inline()
def times(a: Pair, b: Pair) -> Pair:
    """The complex product a b."""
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
    """The set of lanes, in the row at address `base`, whose address has odd parity with `mask`."""
    low = mask << sample_bits
    lanes = LANES_WITH_BIT_0 * (low & 1)
    lanes ^= LANES_WITH_BIT_1 * (low >> 1 & 1)
    lanes ^= LANES_WITH_BIT_2 * (low >> 2 & 1)
    return lanes ^ -parity(mask & base)  # -1 has every bit set


@inline()
def negate(lanes: int, value: Vector) -> Vector:
    """Change the sign in a set of lanes."""
    return select(lanes, value * -1.0, value)


@inline()
def stretch(count: int, part: int, parts: int) -> range:
    """One of `parts` nearly equal stretches of range(count)."""
    return range(count * part // parts, count * (part + 1) // parts)


@inline()
def state_index(states: Array, job: Job, worker: int, group: int) -> int:
    """Where the group's state is. If there is not room for all, a worker reuses one place."""
    return group if len(states) == job.groups else worker
