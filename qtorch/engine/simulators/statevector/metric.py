"""The Fubini-Study metric of a circuit's state, from shifted circuits on the fused kernels.

The state holds an angle t of a rotation only as exp(+-it/2), and where controls are 0 not at all:

    d psi / dt = (psi(t + pi) - psi(t - pi)) / 4,  which is psi(t + pi) / 2 without controls.

Every use of an angle is shifted on its own, all in one batch. The chain rule through the circuit's
own tensor operations then gives the derivatives by weights, however they are shared or transformed.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from math import pi
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from qtorch.engine.compile.frame import Block
from qtorch.engine.compile.gates import DenseGate
from qtorch.engine.compile.operations import Angle, evaluate_angles
from qtorch.engine.compile.program import Program
from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR, run_chain
from qtorch.support import higher_order, memory
from qtorch.support.constants import on_device
from qtorch.support.jacobians import depends_on, jacobian, real_size

CHUNK_BYTES = 1 << 26  # of shifted states in one run of the kernels
CPU_SAMPLE_BYTES = 1 << 23  # of several samples' states; more would be fresh pages each time


class _Shifts(NamedTuple):
    """A chain in which each moving angle has a per-sample column of its own, after the others."""

    chain: list[Segment | DenseGate]
    angles: list[Angle]
    # For each shifted circuit: which angle moves, how far, and its state's share in the derivative.
    moved: tuple[int, ...]
    distances: tuple[float, ...]
    shares: tuple[float, ...]


def mean_metric(
    program: Program, inputs: Inputs, settings: Settings, weights: Sequence[Tensor]
) -> Tensor:
    """(P, P) for the P real numbers in `weights`, from which `inputs` were computed."""
    program = program.with_steps(program.steps, "state")
    n_weights = sum(real_size(weight) for weight in weights)
    memory.require_states(4 * (n_weights + 1), program.n_wires, settings.dtype, settings.device)
    if depends_on([*inputs.matrices, inputs.initial], weights):
        return _by_autograd(program, inputs, settings, weights)
    per_sample_moves = depends_on([inputs.per_sample], weights)
    shifts = _separate(program, inputs.per_sample.shape[1], per_sample_moves)
    if not shifts.moved:
        return inputs.shared.new_zeros(n_weights, n_weights)
    with torch.enable_grad():
        rows = inputs.per_sample if per_sample_moves else inputs.per_sample[:1]
        values = evaluate_angles(shifts.angles, rows, inputs.shared)
    slopes = jacobian(values, weights).movedim(0, 1)  # (rows or 1, P, angles)

    def total(tensors: list[Any]) -> list[Tensor]:
        own_values, own_slopes, per_sample, shared, initial, *matrices = tensors
        own = Inputs(per_sample, shared, matrices, initial)
        return [_sum_over_samples(shifts, program.n_wires, own, settings, own_values, own_slopes)]

    tensors = [values, slopes, inputs.per_sample, inputs.shared, inputs.initial, *inputs.matrices]
    return higher_order.recomputed(total, tensors) / inputs.rows


@functools.lru_cache(maxsize=16)
def _separate(program: Program, width: int, per_sample_moves: bool) -> _Shifts:
    angles: list[Angle] = []
    circuits: list[tuple[int, float, float]] = []

    def own_column(angle: Angle, block: Block) -> Angle:
        is_global_phase = not (block.sign or block.controls)
        if angle.column is None or is_global_phase or (angle.per_sample and not per_sample_moves):
            return angle
        rule = [(pi, 0.25), (-pi, -0.25)] if block.controls else [(pi, 0.5)]
        circuits.extend((len(angles), distance, share) for distance, share in rule)
        angles.append(angle)
        return Angle(width + len(angles) - 1, 1.0)

    def separated(block: Block) -> Block:
        rotations = [(axis, own_column(angle, block)) for axis, angle in block.rotations]
        return replace(block, rotations=rotations)

    chain = [
        link.with_blocks(map(separated, link.blocks)) if isinstance(link, Segment) else link
        for link in program.chain
    ]
    moved, distances, shares = zip(*circuits, strict=True) if circuits else ((), (), ())
    return _Shifts(chain, angles, moved, distances, shares)


def _sum_over_samples(
    shifts: _Shifts,
    n_wires: int,
    inputs: Inputs,
    settings: Settings,
    values: Tensor,
    slopes: Tensor,
) -> Tensor:
    """`values` (rows or 1, angles) has the derivatives `slopes` (rows or 1, P, angles)."""
    dtype, device = settings.dtype, settings.device
    n_rows, n_weights, n_angles = inputs.rows, slopes.shape[1], len(shifts.angles)
    # The first circuit is not shifted, and has no share in any derivative.
    moved = on_device((0, *shifts.moved), torch.int64, device)
    distances = on_device((0.0, *shifts.distances), dtype, device)
    shares = on_device((0.0, *shifts.shares), dtype, device)
    bytes_per_circuit = memory.state_bytes(n_wires, dtype) + 32 * n_angles
    n_circuits = max(1, (settings.memory_budget or CHUNK_BYTES) // bytes_per_circuit)
    at_once = n_circuits
    if device.type == "cpu":
        at_once = min(at_once, CPU_SAMPLE_BYTES // bytes_per_circuit)
    n_samples = max(1, at_once // max(len(moved), n_weights))

    def states_of(samples: Tensor, circuits: Tensor) -> Tensor:
        """(samples, circuits, 2**n)."""
        offsets = nn.functional.one_hot(moved[circuits], n_angles) * distances[circuits, None]
        angles = (values.expand(n_rows, -1)[samples, None] + offsets).flatten(0, 1)
        chosen = inputs.select(samples.repeat_interleave(len(circuits)))
        chosen = chosen._replace(per_sample=torch.cat([chosen.per_sample, angles], dim=1))
        return run_chain(shifts.chain, n_wires, chosen, settings).unflatten(0, (len(samples), -1))

    metric = slopes.new_zeros(n_weights, n_weights)
    for samples in torch.arange(n_rows, device=device).split(n_samples):
        own_slopes = slopes if len(slopes) == 1 else slopes[samples]
        state = derivatives = None
        for circuits in torch.arange(len(moved), device=device).split(n_circuits):
            states = states_of(samples, circuits)
            part = (own_slopes[..., moved[circuits]] * shares[circuits]) @ _as_real(states)
            state = states[:, 0] if state is None else state
            derivatives = part if derivatives is None else derivatives + part
        assert state is not None
        assert derivatives is not None
        metric = metric + _overlaps(state, derivatives)
    return metric


def _by_autograd(
    program: Program, inputs: Inputs, settings: Settings, weights: Sequence[Tensor]
) -> Tensor:
    """For weights in a matrix or in the initial state, which no shift can move. In plain torch."""
    metric = inputs.shared.new_zeros(())
    for sample in torch.arange(inputs.rows, device=settings.device).split(1):
        with torch.enable_grad():
            state = STATE_VECTOR.run(program, inputs.select(sample), settings._replace(fused=False))
            parts = _as_real(state)
        derivatives = jacobian(parts, weights).movedim(0, 1)
        metric = metric + _overlaps(state, derivatives)
    return metric / inputs.rows


def _overlaps(state: Tensor, derivatives: Tensor) -> Tensor:
    """The sum over samples of Re <d_i|d_j>, with each d first made orthogonal to its state.

    `state` is (samples, 2**n), and `derivatives` (samples, P, 2 * 2**n) as `_as_real` gives them.
    """
    plane = _as_real(torch.stack([state, 1j * state], dim=1))  # all complex multiples of the state
    squared = plane[:, :1].square().sum(-1, keepdim=True)
    across = torch.baddbmm(derivatives, derivatives @ plane.mT / squared, plane, alpha=-1)
    return (across @ across.mT / squared).sum(0)


def _as_real(states: Tensor) -> Tensor:
    return torch.view_as_real(states).flatten(-2)
