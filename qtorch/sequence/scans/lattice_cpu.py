"""Numba kernels for the recurrence of lattice.py, whose symbols they use.

Sequences are sorted by length and run in groups, one in each lane of a register. One that has ended
keeps running on its padding until its group ends, with no effect on the results.

Of long sequences, the history holds only every few states, and going backward recomputes those in
between. That is cheaper than fresh memory for all of them.
"""

from math import prod
from typing import Any, NamedTuple

from torch import Tensor

from qtorch.sequence.scans import groups, workers
from qtorch.sequence.scans.groups import Groups, gather, gather_ending, scatter, scatter_ending
from qtorch.sequence.scans.lattice import Inputs, check_shapes
from qtorch.sequence.scans.matrices_cpu import (
    NO,
    ONE,
    PANEL,
    YES,
    ZERO,
    Matrix,
    add,
    add_product,
    apply,
    at,
    clear,
    copy,
    factorise,
    lower_product,
    matrix,
    mirror,
    packed,
    part,
    product,
    put,
    solve,
    symmetrise,
    transposed,
)
from qtorch.sequence.scans.workers import helper, inline
from qtorch.support.numba.compiling import Array
from qtorch.support.numba.registers import spread

SHORT = 16  # steps up to which the history holds every state
INTERVAL = 6  # steps between the states that it holds of longer sequences

# Slots of the scratch memory. Those from D_BLOCKS on are the four blocks' gradients.
MAPPED, _, B, T, Z, FEATURES, DRIVES, OUTPUT, D_MAPPED, _, D_STATE, _, D_BLOCKS = range(13)
N_SLOTS = D_BLOCKS + 4
X, FACTORS = MAPPED, B  # the readout reuses the update's slots, to stay in the cache


class Job(NamedTuple):
    groups: Groups
    maps: Array  # these three are packed
    maps_back: Array  # transposed; empty if the features need no gradient
    readout: Array  # of X going forward; of c' X, and transposed, going backward
    blocks: Array  # flat
    features: Array
    drives: Array
    start: Array  # going backward: the cotangent of the final state
    output: Array  # going backward: its cotangent
    end: Array  # going backward: the gradient of the initial state
    d_features: Array
    d_drives: Array
    kept: Array  # (groups, states, size, lanes): the state before every `interval`-th step
    phases: Array  # (groups, time or 1, n, lanes): X[:, -1] of each step
    recent: Array  # (workers, interval - 1, size, lanes): the states in between
    scratch: Array  # (workers, N_SLOTS * slot, lanes)
    n: int
    w: int
    epsilon: float
    interval: int
    is_read: bool  # False if the output's cotangent is zero, as an encoder's is
    workers: int


@inline()
def _slot(scratch: Array, index: int, columns: int) -> Matrix:
    return matrix(scratch, index * (len(scratch) // N_SLOTS), columns)


@inline()
def _block(job: Job, index: int) -> Matrix:
    """a, b, a' or c'."""
    return matrix(job.blocks, index * job.n * job.n, job.n)


@inline()
def _state(job: Job, worker: int, group: int, step: int) -> Matrix:
    """Where A lies before this step."""
    if step % job.interval:
        return matrix(job.recent[worker, step % job.interval - 1], 0, job.n)
    return matrix(job.kept[group, step // job.interval % job.kept.shape[1]], 0, job.n)


@inline()
def _rest(job: Job, graph: Matrix) -> Matrix:
    """[P | alpha], which follows A."""
    return matrix(graph[0], graph[1] + job.n * job.n, job.w)


@inline()
def _phases(job: Job, group: int, step: int) -> Matrix:
    return matrix(job.phases[group, step % job.phases.shape[1]], 0, 1)


@helper()
def _fill_ancilla(job: Job, scratch: Array, group: int, step: int) -> None:
    """The slots of r, K and B."""
    n = job.n
    features = _slot(scratch, FEATURES, 1)
    root = _slot(scratch, MAPPED, n)
    graph = _slot(scratch, B, n)
    gather(features, job.groups, group, job.features, step)
    apply(root, job.maps, features)
    lower_product(graph, root, transposed(root), n, NO)
    mirror(graph, n)
    for i in range(n):
        put(graph, i, i, at(graph, i, i) + spread(scratch, job.epsilon))


@helper()
def _step_memory(job: Job, scratch: Array, group: int, step: int, old: Matrix, new: Matrix) -> None:
    """The new A and P."""
    n = job.n
    w = job.w
    a, b = _block(job, 0), _block(job, 1)
    t = _slot(scratch, T, n)
    rest = _rest(job, new)
    product(t, a, old, n, n, n)
    lower_product(new, a, transposed(t), n, NO)
    _fill_ancilla(job, scratch, group, step)
    product(t, b, transposed(_slot(scratch, B, n)), n, n, n)
    lower_product(new, b, transposed(t), n, YES)
    mirror(new, n)
    product(rest, a, _rest(job, old), n, n, w - 1)
    add_product(rest, t, matrix(scratch, n * n, n), n, n, w - 1)


@helper()
def _fill_solution(
    job: Job, scratch: Array, group: int, step: int, old: Matrix, first: int, sign: float
) -> None:
    """The slots of the drives, of A's factors, and of X = sign A^-1 [P | f] from a column on."""
    n = job.n
    w = job.w
    x = _slot(scratch, X, w)
    drives = _slot(scratch, DRIVES, 1)
    factors = _slot(scratch, FACTORS, n + 1)
    gather(drives, job.groups, group, job.drives, step)
    factorise(factors, old, n)
    copy(part(x, 0, first), part(_rest(job, old), 0, first), sign, n, w - 1 - first)
    copy(part(x, 0, w - 1), drives, sign, n, ONE)
    solve(part(x, 0, first), factors, n, w - first)


@helper()
def _step_readout(
    job: Job, scratch: Array, group: int, step: int, old: Matrix, new: Matrix
) -> None:
    """The output and the new alpha."""
    n = job.n
    w = job.w
    x = _slot(scratch, X, w)
    u = part(x, 0, w - 1)
    alpha = part(_rest(job, new), 0, w - 1)
    _fill_solution(job, scratch, group, step, old, ZERO, 1.0)
    add(u, part(_rest(job, old), 0, w - 1), n, ONE)
    copy(_phases(job, group, step), u, 1.0, n, ONE)
    apply(_slot(scratch, OUTPUT, 1), job.readout, x)
    scatter(job.output, step, job.groups, group, _slot(scratch, OUTPUT, 1))
    product(alpha, _block(job, 2), u, n, n, ONE)
    add(alpha, part(_slot(scratch, DRIVES, 1), n, 0), n, ONE)


@helper()
def _unstep_memory(job: Job, scratch: Array, group: int, step: int, old: Matrix) -> None:
    """With G, H the cotangents of the new A (symmetric) and P, and Z = G b + H K^T:

    db = (Z + G b) B,   dB = b^T Z,   dr = (dB + dB^T) r,   dK = B b^T H
    da = 2 G a A + H P^T,   dA = a^T G a,   dP = a^T H
    """
    n = job.n
    w = job.w
    a, b = _block(job, 0), _block(job, 1)
    d_a = _slot(scratch, D_BLOCKS, n)
    g = _slot(scratch, D_STATE, n)
    t = _slot(scratch, T, n)
    z = _slot(scratch, Z, n)
    h = _rest(job, g)
    ancilla = _slot(scratch, B, n)
    symmetrise(g, 0.5, n)
    _fill_ancilla(job, scratch, group, step)
    product(t, transposed(b), transposed(g), n, n, n)  # t and z hold transposes
    copy(z, t, 1.0, n, n)
    add_product(z, matrix(scratch, n * n, n), transposed(h), n, w - 1, n)
    add(t, z, n, n)
    add_product(_slot(scratch, D_BLOCKS + 1, n), transposed(t), transposed(ancilla), n, n, n)
    if len(job.maps_back):
        d_root = _slot(scratch, D_MAPPED, n)
        product(t, transposed(b), transposed(z), n, n, n)
        symmetrise(t, 1.0, n)
        product(d_root, t, _slot(scratch, MAPPED, n), n, n, n)
        product(t, transposed(b), h, n, n, w - 1)
        product(matrix(scratch, d_root[1] + n * n, n), ancilla, t, n, n, w - 1)
        apply(_slot(scratch, FEATURES, 1), job.maps_back, d_root)
        scatter(job.d_features, step, job.groups, group, _slot(scratch, FEATURES, 1))
    product(t, transposed(a), transposed(g), n, n, n)
    lower_product(g, transposed(a), transposed(t), n, NO)
    mirror(g, n)
    copy(t, t, 2.0, n, n)
    add_product(d_a, transposed(t), transposed(old), n, n, n)
    add_product(d_a, h, transposed(_rest(job, old)), n, w - 1, n)
    product(t, transposed(a), h, n, n, w - 1)
    copy(h, t, 1.0, n, w - 1)


@helper()
def _unstep_readout(job: Job, scratch: Array, group: int, step: int, old: Matrix) -> None:
    """With Y and g the cotangents of c' X and of the new alpha, u = X[:, -1] and M = [P | f]:

    dc' = Y X^T,   da' = g u^T,   dpush = g,   dX = c'^T Y + [0 | a'^T g]
    dalpha = dX[:, -1],   dM = A^-1 dX,   dA -= dM (A^-1 M)^T
    """
    n = job.n
    w = job.w
    last = w - 1
    first = 0 if job.is_read else last  # the columns before it have no cotangent
    x = _slot(scratch, X, w)
    y = _slot(scratch, Z, w)
    d_x = _slot(scratch, T, w)
    d_graph = _slot(scratch, D_STATE, n)
    d_drives = _slot(scratch, DRIVES, 1)
    d_rest = _rest(job, d_graph)
    g = part(d_rest, 0, last)
    u = _phases(job, group, step)
    _fill_solution(job, scratch, group, step, old, first, -1.0)
    if job.is_read:
        gather(_slot(scratch, OUTPUT, 1), job.groups, group, job.output, step)
        apply(y, job.readout, _slot(scratch, OUTPUT, 1))
        product(d_x, transposed(_block(job, 3)), y, n, n, w)
    else:
        clear(part(d_x, 0, last), n, ONE)
    add_product(part(d_x, 0, last), transposed(_block(job, 2)), g, n, n, ONE)
    add_product(_slot(scratch, D_BLOCKS + 2, n), g, transposed(u), n, ONE, n)
    copy(part(d_drives, n, 0), g, 1.0, n, ONE)
    copy(g, part(d_x, 0, last), 1.0, n, ONE)
    d_m = part(d_x, 0, first)
    solve(d_m, _slot(scratch, FACTORS, n + 1), n, w - first)
    add(d_rest, d_x, n, last - first)
    add_product(d_graph, d_m, transposed(part(x, 0, first)), n, w - first, n)
    copy(d_drives, part(d_x, 0, last), 1.0, n, ONE)
    scatter(job.d_drives, step, job.groups, group, d_drives)
    if job.is_read:  # like the slot of X, that of dc' has the opposite sign
        copy(part(x, 0, last), u, -1.0, n, ONE)
        add_product(_slot(scratch, D_BLOCKS + 3, n), y, transposed(x), n, w, n)


@workers.kernel
def _forward(job: Job, worker: int, _round: int) -> None:
    scratch = job.scratch[worker]
    for group in range(worker, len(job.kept), job.workers):
        groups.gather_rows(matrix(job.kept[group, 0], 0, job.n), job.groups, group, job.start)
        for step in range(job.groups.lengths[group, 0]):
            old = _state(job, worker, group, step)
            new = _state(job, worker, group, step + 1)
            _step_readout(job, scratch, group, step, old, new)
            _step_memory(job, scratch, group, step, old, new)
            scatter_ending(job.end, step, job.groups, group, new)


@workers.kernel
def _backward(job: Job, worker: int, _round: int) -> None:
    scratch = job.scratch[worker]
    d_state = _slot(scratch, D_STATE, 1)
    for group in range(worker, len(job.kept), job.workers):
        clear(d_state, job.start.shape[1], ONE)
        last = job.groups.lengths[group, 0] - 1
        for step in range(last, -1, -1):
            if step == last or (step + 1) % job.interval == 0:
                for earlier in range(step - step % job.interval, step):
                    old = _state(job, worker, group, earlier)
                    new = _state(job, worker, group, earlier + 1)
                    _step_memory(job, scratch, group, earlier, old, new)
            gather_ending(d_state, job.groups, group, job.start, step)
            old = _state(job, worker, group, step)
            _unstep_memory(job, scratch, group, step, old)
            _unstep_readout(job, scratch, group, step, old)
        groups.scatter_rows(job.end, job.groups, group, d_state)


def _interval(steps: int) -> int:
    return 1 if steps <= SHORT else INTERVAL


def _history_parts(given: Inputs, keep: bool) -> list[tuple[int, ...]]:
    """The shapes of `kept` and `phases`."""
    batch, steps, _ = given.features.shape
    count, lanes = groups.shape(batch, given.state.dtype)
    states = steps // _interval(steps) + 1 if keep else 2
    size, n = given.state.shape[1], given.blocks.shape[1]
    return [(count, states, size, lanes), (count, steps if keep else 1, n, lanes)]


def history_shape(inputs: list[Tensor], keep: bool) -> tuple[int, ...]:
    return (sum(map(prod, _history_parts(Inputs(*inputs), keep))),)


def _launch(
    kernel: Any,
    given: Inputs,
    epsilon: float,
    history: Tensor,
    weights: tuple[Tensor, Tensor],
    tensors: tuple[Tensor, ...],
    is_read: bool = True,
) -> Tensor:
    """`weights` are `maps_back` and `readout`, and `tensors` the fields from `start` to `d_drives`.
    Returns the scratch memory."""
    n = given.blocks.shape[1]
    _, steps, d = given.features.shape
    shapes = _history_parts(given, keep=len(history) > history_shape(list(given), False)[0])
    parts = history.split([prod(shape) for shape in shapes])
    kept, phases = (own.view(shape) for own, shape in zip(parts, shapes, strict=True))
    n_groups, _, size, lanes = kept.shape
    count = workers.count(n_groups, int(given.lengths.sum()) * 10 * n**3)
    slot = (max(n * (n + 1), d, len(given.readout)) + PANEL) | 1  # odd, to share few cache sets
    scratch = history.new_empty(count, N_SLOTS, slot, lanes)
    scratch[:, D_BLOCKS:] = 0
    recent = history.new_empty(count, _interval(steps) - 1, size, lanes)
    constants = *map(packed, (given.maps.flatten(0, 1), *weights)), given.blocks.flatten()
    buffers = kept, phases, recent, scratch.flatten(1, 2)
    arrays = [t.numpy() for t in (*constants, given.features, given.drives, *tensors, *buffers)]
    numbers = n, given.readout.shape[1] // n, float(epsilon), _interval(steps), is_read, count
    job = Job._make([groups.of(given.lengths, steps, history.dtype), *arrays, *numbers])
    kernel.launch((job,), job.scratch.dtype, count)
    return scratch


def forward(
    inputs: list[Tensor], epsilon: float, output: Tensor, state: Tensor, history: Tensor
) -> None:
    given = Inputs(*inputs)
    check_shapes(given)
    dual_c = given.blocks[3]
    readout = (dual_c.T @ given.readout.unflatten(1, (len(dual_c), -1))).flatten(1)
    tensors = given.state, output, state, output, output
    _launch(_forward, given, epsilon, history, (readout[:0], readout), tensors)


def backward(
    inputs: list[Tensor],
    epsilon: float,
    output: Tensor,
    history: Tensor,
    d_output: Tensor,
    d_state: Tensor,
    gradients: list[Tensor],
) -> None:
    given = Inputs(*inputs)
    d_blocks, d_features, d_drives, d_start = gradients
    weights = given.maps.flatten(0, 1).T[: d_features.shape[2]], given.readout.T
    tensors = d_state, d_output, d_start, d_features, d_drives
    scratch = _launch(_backward, given, epsilon, history, weights, tensors, bool(d_output.any()))
    d_blocks.copy_(scratch[:, D_BLOCKS:, : d_blocks[0].numel()].sum((0, 3)).view_as(d_blocks))
    d_blocks[3].neg_()
