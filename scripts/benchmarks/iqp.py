"""A training step of `IQPBornMachine`: `born.mmd` and its gradient, beside `jax.jit`.

Each wire has a gate, and the other gates act on random pairs, or on 2 to 4 wires where the case
says so. A step has as many masks, values of z and data rows as the case's batch, and the default
bandwidths. The first peer transcribes the formula with dense matrices. The second keeps the masks
of the gates sparse, which spares it two of its four large products. qtorch draws its masks and z
within the step, whereas the peers are handed the same ones. Losses and gradients must agree.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch import IQPBornMachine, born
from qtorch.born.discrepancy import bit_decays, draw_masks
from scripts.benchmarks.harness import Case, Step


def _problem(n_wires: int, n_gates: int, order: int, batch: int) -> tuple[IQPBornMachine, Tensor]:
    random = np.random.default_rng(0)
    sizes = random.integers(2, order + 1, n_gates - n_wires)
    gates = [[wire] for wire in range(n_wires)]
    gates += [random.choice(n_wires, size, replace=False).tolist() for size in sizes]
    data = (torch.randn(batch, n_wires) + 1).sign()
    machine = IQPBornMachine(n_wires, gates)
    machine.start_from(data, spread=0.5)
    return machine, data


def _ours(shape: tuple[int, int, int, int], device: str) -> Step:
    machine, data = _problem(*shape)
    machine, data, batch = machine.to(device), data.to(device), shape[-1]

    def step() -> list[Tensor]:
        generator = torch.Generator(device).manual_seed(0)
        loss = born.mmd(machine, data, masks=batch, draws=batch, generator=generator)
        (gradient,) = torch.autograd.grad(loss, machine.theta)
        return [loss.detach(), gradient / gradient.abs().max()]

    return step


def _jax(shape: tuple[int, int, int, int], device: str, indexed: bool) -> Step:
    import jax
    import jax.numpy as jnp

    machine, data = _problem(*shape)
    n_wires, batch = machine.n_wires, shape[-1]
    generator = torch.Generator(device).manual_seed(0)
    masks = draw_masks(batch, n_wires, bit_decays(None, n_wires), torch.device("cpu"), generator)
    z = machine.draw_signs(batch, generator).T < 0
    wires = machine.circuit.gates
    gates = wires.int() if indexed else torch.zeros(len(wires), n_wires + 1).scatter_(1, wires, 1)

    def parities(gates: Any, bits: Any) -> Any:
        """g·b mod 2, (rows, gates)."""
        bits = jnp.pad(bits, [(0, 0), (0, 1)])
        return (sum(bits[:, column] for column in gates.T) if indexed else bits @ gates.T) % 2

    def loss(theta: Any, gates: Any, a: Any, z: Any, x: Any) -> Any:
        model = jnp.cos((2 * theta * parities(gates, a)) @ (1 - 2 * parities(gates, z)).T)
        observed = 1 - 2 * (a @ x.T % 2)
        squares = (
            (terms.sum(1) ** 2 - (terms**2).sum(1)) / (batch * (batch - 1))
            for terms in (model, observed)
        )
        return (sum(squares) - 2 * model.mean(1) * observed.mean(1)).mean()

    bits = (masks.flatten(0, 1), z, data < 0)
    tensors = [machine.theta.detach(), gates, *(part.float() for part in bits)]
    arrays = jax.device_put([tensor.numpy() for tensor in tensors], jax.devices(device)[0])
    compiled = jax.jit(jax.value_and_grad(loss))

    def step() -> list[Any]:
        value, gradient = compiled(*arrays)
        return jax.block_until_ready([value, gradient / jnp.abs(gradient).max()])

    return step


def cases(device: str) -> list[Case]:
    def case(n_wires: int, n_gates: int, order: int, batch: int) -> Case:
        shape = (n_wires, n_gates, order, batch)
        contenders = {
            "qtorch": partial(_ours, shape, device),
            "jax.jit, dense": partial(_jax, shape, device, False),
            "jax.jit, indexed": partial(_jax, shape, device, True),
        }
        kind = " of up to 4 wires" if order > 2 else ""
        return Case(f"{n_wires:,} wires, {n_gates:,} gates{kind}, batch {batch:,}", contenders)

    return [
        case(32, 528, 2, 256),
        case(160, 12_880, 2, 512),
        case(1000, 100_000, 2, 256),
        case(1000, 100_000, 2, 1000),
        case(1000, 100_000, 4, 256),
    ]
