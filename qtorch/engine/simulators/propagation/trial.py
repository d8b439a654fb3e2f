"""Try the Triton kernels on a card before they are trusted with a user's circuit."""

import functools
from typing import Any

import numpy as np
import torch

from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Angle, evaluate_angles
from qtorch.engine.simulators.propagation import plain
from qtorch.engine.simulators.propagation.plan import Plan, pruned
from qtorch.engine.simulators.propagation.walk import Limits, Walk
from qtorch.engine.simulators.statevector.gpu import selfcheck
from qtorch.support import memory

N_WIRES, MAX_WEIGHT, N_ROWS = 4, 3, 40


@functools.cache
def working_gpu_kernels(device: torch.device) -> Any:
    """The module gpu.py, or None after a warning."""
    if not selfcheck.trial_passes(device, largest_error, " for Pauli propagation"):
        return None
    from qtorch.engine.simulators.propagation import gpu

    return gpu


def trial_plan() -> Plan:
    """A noisy, truncated circuit, which has steps of every kind."""
    gates = [Gate("ry", (wire,), (Angle(wire, 1.0),)) for wire in range(N_WIRES)]
    gates += [Gate("rzx", (wire, wire + 1), (Angle(wire, 0.7),)) for wire in range(N_WIRES - 1)]
    outputs = [((wire, "Z"),) for wire in range(N_WIRES)]
    factors = np.array([1, 0.9, 0.8, 0.7])

    def noise_after(gate: Gate) -> Any:
        return [((wire,), factors) for wire in gate.wires]

    walk = Walk(N_WIRES, 2 * gates, outputs, MAX_WEIGHT, noise_after, Limits(memory.SMALL))
    return pruned(walk, N_WIRES)


def largest_error(device: torch.device) -> float:
    """Of the outputs and gradients, against plain torch on the CPU."""
    from qtorch.engine.simulators.propagation import gpu

    plan, generator = trial_plan(), torch.Generator().manual_seed(0)
    x, cotangent = torch.rand(
        2, N_ROWS, N_WIRES, generator=generator, dtype=torch.float32, device="cpu"
    )
    angles = evaluate_angles(plan.angles, x, x.new_empty(0))
    got = (
        gpu.forward(plan, angles.to(device), memory.SMALL),
        gpu.backward(plan, angles.to(device), cotangent.to(device), memory.SMALL),
    )
    output = plain.run(plan, angles.requires_grad_(), memory.SMALL)
    expected = output.detach(), *torch.autograd.grad(output, angles, cotangent)
    errors = [(a.cpu() - b).abs().max() for a, b in zip(got, expected, strict=True)]
    return torch.stack(errors).max().item()
