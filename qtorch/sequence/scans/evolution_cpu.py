"""Numba kernels for evolution.py with angles, on groups of sequences in the lanes of a register.

A state is a contiguous column that holds each amplitude's real and imaginary part in turn.
"""

from math import factorial, pi
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from qtorch.sequence.scans import groups, workers
from qtorch.sequence.scans.evolution import Inputs, check_shapes
from qtorch.sequence.scans.groups import Groups, gather, gather_ending, scatter, scatter_ending
from qtorch.sequence.scans.matrices_cpu import (
    ONE,
    Matrix,
    add_product,
    at,
    clear,
    copy,
    matrix,
    part,
    put,
    transposed,
)
from qtorch.sequence.scans.workers import helper, inline
from qtorch.support.numba.compiling import Array
from qtorch.support.numba.lanes import rounded
from qtorch.support.numba.registers import load, spread, store

Complex = tuple[Any, Any]

AT_ONCE = 4  # amplitudes of a product that stay in registers
CHUNK = 25  # steps whose terms are added to the matrices' gradients together
# Rows of the scratch memory. From MIDDLE on, there is one for each step of a chunk. The image is
# the state before the phases, and the middle that after them.
ANGLES, BLOCH, D_STATE, MIDDLE = range(4)
D_IMAGE, D_NEW = MIDDLE + CHUNK, MIDDLE + 2 * CHUNK
N_ROWS = MIDDLE + 3 * CHUNK

# Taylor coefficients, highest first: exact in float64 up to pi / 2.
_COS = tuple((-1) ** k / factorial(2 * k) for k in range(10, -1, -1))
_SIN = tuple((-1) ** k / factorial(2 * k + 1) for k in range(10, -1, -1))


class Job(NamedTuple):
    groups: Groups
    matrices: Array  # (2, D / AT_ONCE, D * AT_ONCE * 2); going backward, their inverses
    angles: Array
    start: Array  # going backward: the cotangent of the final state
    output: Array  # going backward: its cotangent
    end: Array  # going backward: the gradient of the initial state
    d_angles: Array
    history: Array  # (groups, time + 1 or 2, width, lanes)
    scratch: Array  # (workers, N_ROWS * width, lanes)
    d_matrices: Array  # (workers, 2, 2 * D * width, lanes): as real matrices
    dim: int
    width: int  # of the memory for a state
    workers: int


@inline()
def _amplitude(state: Matrix, k: int) -> Complex:
    return load(state[0], state[1] + 2 * k), load(state[0], state[1] + 2 * k + 1)


@inline()
def _put_amplitude(state: Matrix, k: int, value: Complex) -> None:
    store(state[0], state[1] + 2 * k, value[0])
    store(state[0], state[1] + 2 * k + 1, value[1])


@inline()
def _times(x: Complex, y: Complex) -> Complex:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


@inline()
def _plus_times(total: Complex, x: Complex, y: Complex) -> Complex:
    return total[0] + x[0] * y[0] - x[1] * y[1], total[1] + x[0] * y[1] + x[1] * y[0]


@inline()
def _phase(angles: Matrix, k: int, sign: float) -> Complex:
    """exp(i sign angle), as the square of its root."""
    array = angles[0]
    periods = at(angles, k, 0) * spread(array, 0.5 / pi)
    half = (periods - rounded(periods)) * spread(array, sign * pi)
    square = half * half
    cos, sin = spread(array, _COS[0]), spread(array, _SIN[0])
    for order in range(1, len(_COS)):
        cos = cos * square + spread(array, _COS[order])
        sin = sin * square + spread(array, _SIN[order])
    return _times((cos, sin * half), (cos, sin * half))


@inline()
def _weight(panel: Matrix, k: int, j: int) -> Complex:
    return at(panel, k, 2 * j), at(panel, k, 2 * j + 1)


@helper()
def _multiply(out: Matrix, state: Matrix, panels: Array, dim: int) -> None:
    """out = state @ matrix."""
    zero = spread(panels, 0)
    for index in range(len(panels)):
        panel = matrix(panels[index], 0, 2 * AT_ONCE)
        a = b = c = d = (zero, zero)
        for k in range(dim):
            value = _amplitude(state, k)
            a = _plus_times(a, value, _weight(panel, k, 0))
            b = _plus_times(b, value, _weight(panel, k, 1))
            c = _plus_times(c, value, _weight(panel, k, 2))
            d = _plus_times(d, value, _weight(panel, k, 3))
        for j, total in enumerate((a, b, c, d)):
            _put_amplitude(out, AT_ONCE * index + j, total)


@helper()
def _normalise(state: Matrix, dim: int) -> None:
    """Only rounding has moved the norm, so one step of Newton's method restores it."""
    array = state[0]
    real = imaginary = spread(array, 0)
    for k in range(dim):
        value = _amplitude(state, k)
        real, imaginary = real + value[0] * value[0], imaginary + value[1] * value[1]
    scale = spread(array, 1.5) - (real + imaginary) * spread(array, 0.5)
    for k in range(2 * dim):
        put(state, k, 0, at(state, k, 0) * scale)


@helper()
def _read(bloch: Matrix, state: Matrix, dim: int, n_wires: int) -> None:
    for wire in range(n_wires):
        mask = dim >> wire + 1
        x = y = z = spread(state[0], 0)
        for pair in range(dim // 2):
            k = pair + (pair & -mask)  # with a 0 inserted as the wire's bit
            a, b = _amplitude(state, k), _amplitude(state, k + mask)
            x = x + (a[0] * b[0] + a[1] * b[1])
            y = y + (a[0] * b[1] - a[1] * b[0])
            z = z + (a[0] * a[0] + a[1] * a[1] - b[0] * b[0] - b[1] * b[1])
        put(bloch, 3 * wire, 0, x + x)
        put(bloch, 3 * wire + 1, 0, y + y)
        put(bloch, 3 * wire + 2, 0, z)


@helper()
def _unread(d_state: Matrix, d_bloch: Matrix, state: Matrix, dim: int, n_wires: int) -> None:
    """Add 2 (x X + y Y + z Z) psi for each wire's cotangents x, y and z."""
    zero, two = spread(state[0], 0), spread(state[0], 2)
    for wire in range(n_wires):
        mask = dim >> wire + 1
        x = at(d_bloch, 3 * wire, 0) * two
        y = at(d_bloch, 3 * wire + 1, 0) * two
        z = at(d_bloch, 3 * wire + 2, 0) * two
        for pair in range(dim // 2):
            k = pair + (pair & -mask)
            a, b = _amplitude(state, k), _amplitude(state, k + mask)
            d_a = _plus_times(_amplitude(d_state, k), b, (x, zero - y))
            d_b = _plus_times(_amplitude(d_state, k + mask), a, (x, y))
            _put_amplitude(d_state, k, (d_a[0] + z * a[0], d_a[1] + z * a[1]))
            _put_amplitude(d_state, k + mask, (d_b[0] - z * b[0], d_b[1] - z * b[1]))


@inline()
def _row(job: Job, worker: int, index: int) -> Matrix:
    return matrix(job.scratch[worker], index * job.width, 1)


@inline()
def _state(job: Job, group: int, step: int) -> Matrix:
    """The state before this step."""
    return matrix(job.history[group, step % job.history.shape[1]], 0, 1)


@workers.kernel
def _forward(job: Job, worker: int, _round: int) -> None:
    dim = job.dim
    angles = _row(job, worker, ANGLES)
    bloch = _row(job, worker, BLOCH)
    middle = _row(job, worker, MIDDLE)
    for group in range(worker, len(job.history), job.workers):
        groups.gather_rows(_state(job, group, 0), job.groups, group, job.start)
        for step in range(job.groups.lengths[group, 0]):
            new = _state(job, group, step + 1)
            gather(angles, job.groups, group, job.angles, step)
            _multiply(middle, _state(job, group, step), job.matrices[0], dim)
            for k in range(dim):
                _put_amplitude(middle, k, _times(_amplitude(middle, k), _phase(angles, k, 1.0)))
            _multiply(new, middle, job.matrices[1], dim)
            _normalise(new, dim)
            _read(bloch, new, dim, job.output.shape[2] // 3)
            scatter(job.output, step, job.groups, group, bloch)
            scatter_ending(job.end, step, job.groups, group, new)


@inline()
def _unstep(job: Job, worker: int, group: int, step: int) -> None:
    """With m the state after the phases and h its cotangent, dangle = Im(conj(m) h)."""
    dim = job.dim
    new = _state(job, group, step + 1)
    angles = _row(job, worker, ANGLES)
    d_bloch = _row(job, worker, BLOCH)
    d_state = _row(job, worker, D_STATE)
    middle = _row(job, worker, MIDDLE + step % CHUNK)
    d_image = _row(job, worker, D_IMAGE + step % CHUNK)
    gather_ending(d_state, job.groups, group, job.start, step)
    gather(d_bloch, job.groups, group, job.output, step)
    gather(angles, job.groups, group, job.angles, step)
    _unread(d_state, d_bloch, new, dim, job.output.shape[2] // 3)
    copy(_row(job, worker, D_NEW + step % CHUNK), d_state, 1.0, 2 * dim, ONE)
    _multiply(middle, new, job.matrices[1], dim)
    _multiply(d_image, d_state, job.matrices[1], dim)
    for k in range(dim):
        m, h = _amplitude(middle, k), _amplitude(d_image, k)
        _put_amplitude(d_image, k, _times(h, _phase(angles, k, -1.0)))
        put(angles, k, 0, m[0] * h[1] - m[1] * h[0])
    scatter(job.d_angles, step, job.groups, group, angles)
    _multiply(d_state, d_image, job.matrices[0], dim)


@workers.kernel
def _backward(job: Job, worker: int, _round: int) -> None:
    size = 2 * job.dim
    d_state = _row(job, worker, D_STATE)
    rows = matrix(job.scratch[worker], 0, job.width)
    d_first = matrix(job.d_matrices[worker, 0], 0, job.width)
    d_second = matrix(job.d_matrices[worker, 1], 0, job.width)
    for group in range(worker, len(job.history), job.workers):
        clear(d_state, size, ONE)
        length = job.groups.lengths[group, 0]
        for step in range(length - 1, -1, -1):
            _unstep(job, worker, group, step)
            if step % CHUNK == 0:
                count = min(CHUNK, length - step)
                olds = transposed(matrix(job.history[group, step], 0, job.width))
                middles = transposed(part(rows, MIDDLE, 0))
                add_product(d_first, olds, part(rows, D_IMAGE, 0), size, count, size)
                add_product(d_second, middles, part(rows, D_NEW, 0), size, count, size)
        groups.scatter_rows(job.end, job.groups, group, d_state)


def history_shape(inputs: list[Tensor], keep: bool) -> tuple[int, ...]:
    given = Inputs(*inputs)
    batch, steps, dim = given.angles.shape
    count, lanes = groups.shape(batch, given.state.dtype)
    width = 2 * max(dim, AT_ONCE) + 1  # odd, so that rows share few cache sets
    return count, steps + 1 if keep else 2, width, lanes


def _in_turn(states: Tensor) -> Tensor:
    """From the real and then the imaginary parts to pairs."""
    return torch.stack(states.chunk(2, 1), -1).flatten(1)


def _in_halves(states: Tensor) -> Tensor:
    return states.unflatten(1, (-1, 2)).mT.flatten(1)


def _launch(kernel: Any, given: Inputs, history: Tensor, *tensors: Tensor) -> Tensor:
    """`tensors` are the fields from `start` to `d_angles`. Returns `d_matrices`."""
    _, steps, dim = given.angles.shape
    n_groups, _, width, lanes = history.shape
    count = workers.count(n_groups, int(given.lengths.sum()) * 8 * dim * (dim + 8))
    panels = pad(given.matrices, (0, 0, 0, -dim % AT_ONCE)).unflatten(2, (-1, AT_ONCE))
    panels = panels.transpose(1, 2).contiguous().flatten(2)
    scratch = history.new_empty(count, N_ROWS * width, lanes)
    d_matrices = history.new_zeros(count if kernel is _backward else 0, 2, 2 * dim * width, lanes)
    arrays = [t.numpy() for t in (panels, given.angles, *tensors, history, scratch, d_matrices)]
    job = Job._make([groups.of(given.lengths, steps, history.dtype), *arrays, dim, width, count])
    kernel.launch((job,), job.history.dtype, count)
    return d_matrices


def forward(inputs: list[Tensor], _: float, output: Tensor, state: Tensor, history: Tensor) -> None:
    given = Inputs(*inputs)
    check_shapes(given)
    if not given.angles.shape[2]:
        raise ValueError("the weights, the input and the state do not match")
    final = torch.empty_like(state)
    _launch(_forward, given, history, _in_turn(normalize(given.state)), output, final, output)
    state.copy_(_in_halves(final))


def backward(
    inputs: list[Tensor],
    _: float,
    output: Tensor,
    history: Tensor,
    d_output: Tensor,
    d_state: Tensor,
    gradients: list[Tensor],
) -> None:
    given = Inputs(*inputs)
    d_matrices, d_angles, d_start = gradients
    dim = given.angles.shape[2]
    inverses = torch.view_as_real(torch.view_as_complex(given.matrices).mH.resolve_conj())
    tensors = _in_turn(d_state), d_output, d_start, d_angles
    sums = _launch(_backward, given._replace(matrices=inverses), history, *tensors)
    real = sums.sum(3).sum(0).view(2, dim, 2, -1)[..., : 2 * dim].unflatten(3, (dim, 2))
    d_matrices[..., 0] = real[:, :, 0, :, 0] + real[:, :, 1, :, 1]
    d_matrices[..., 1] = real[:, :, 0, :, 1] - real[:, :, 1, :, 0]
    # The start was normalised, which removes the part of the cotangent that points along it.
    norms = given.state.norm(dim=1, keepdim=True)
    unit, d_unit = given.state / norms, _in_halves(d_start)
    d_start.copy_((d_unit - unit * (unit * d_unit).sum(1, keepdim=True)) / norms)
