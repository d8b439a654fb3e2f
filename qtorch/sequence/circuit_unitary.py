"""The unitaries of a circuit, with the interface of the free ones in unitaries.py."""

import threading
from contextlib import nullcontext
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from qtorch.circuits.parts import Device
from qtorch.engine import takes_input
from qtorch.layer import QuantumLayer
from qtorch.support.torch_private import under_transform

MAX_STRIDE = 8  # steps in one call of the engine
MAX_STRIDED_AMPLITUDES = 1 << 14  # in a batch; above it, a step's work outweighs the call
TRIAL_ROWS = 1024  # of the input on which a circuit must repeat itself
TRIALS = 4
_swapping = threading.RLock()  # `functional_call` puts other weights into a module while it runs


class _Steps(nn.Module):
    """Rows hold a state's real and imaginary parts in turn, then the angles of one or more steps.

    Angles are the circuit's input if it takes one, and otherwise stand in for its weights.
    """

    has_fixed_states = False  # whether the states are constants, as shift gradients require

    def __init__(self, circuit: nn.Module, n_wires: int, n_features: int | None) -> None:
        super().__init__()
        self.inner = circuit
        self.dim = 1 << n_wires
        self.shapes: dict[str, tuple[int, ...]] = {}  # of the weights that angles stand in for
        if takes_input(circuit):
            self.n_angles = n_features or getattr(circuit, "n_features", n_wires)
            return
        self.shapes = {n: tuple(p.shape) for n, p in circuit.named_parameters() if p.requires_grad}
        self.n_angles = sum(map(prod, self.shapes.values()))
        if not self.shapes:
            raise ValueError("the circuit has neither an input nor weights for the input to move")

    def forward(self, qdev: Device, x: Tensor) -> None:
        parts = x[:, : 2 * self.dim].clone(memory_format=torch.contiguous_format)
        if self.has_fixed_states:
            parts = parts.detach()
        qdev.set_states(torch.view_as_complex(parts.view(-1, self.dim, 2)))
        tape = getattr(qdev, "tape", None)  # TorchQuantum's own device has none
        gates = None if tape is None else tape.entries  # a new state starts a new list
        for start in range(2 * self.dim, x.shape[1], self.n_angles):
            angles = x[:, start : start + self.n_angles]
            if self.shapes:
                functional_call(self.inner, self._as_weights(angles), (qdev,))
            else:
                self.inner(qdev, angles)
        if tape is not None and (tape.entries is not gates or tape.was_read or tape.n_discarded):
            raise ValueError(
                "the circuit sets, resets or reads the state, so it is no unitary on the memory; "
                "leave out reset_states, amplitude encoders and measurements"
            )

    def _as_weights(self, angles: Tensor) -> dict[str, Tensor]:
        """This runs under `vmap`, where there is one row."""
        pieces = zip(self.shapes, angles[0].split([*map(prod, self.shapes.values())]), strict=True)
        return {name: piece.view(self.shapes[name]) for name, piece in pieces}


class _Evolution(nn.Module):
    """The rows of `_Steps` -> the new states, or else the `measure` among the options.

    Angles that stand in for weights are offsets to them.
    """

    _repeats_in: tuple[bool, ...] = ()  # the values of `training` for which it has been tried

    def __init__(self, steps: _Steps, n_wires: int, options: dict[str, Any]) -> None:
        super().__init__()
        steps.has_fixed_states = "measure" in options
        options = {"measure": "state", **options}
        self.layer: Any = QuantumLayer(steps, n_wires, **options)

    def forward(self, x: Tensor) -> Tensor:
        steps = self.layer.circuit
        is_eager = not (torch.compiler.is_compiling() or under_transform())
        if is_eager and steps.inner.training not in self._repeats_in:
            self._refuse_if_random(x)
            self._repeats_in += (steps.inner.training,)
        if not steps.shapes:
            return self.layer(x)
        with nullcontext() if torch.compiler.is_dynamo_compiling() else _swapping:
            own = dict(steps.inner.named_parameters())
            weights = torch.cat([own[name].flatten() for name in steps.shapes])
            weights = weights.repeat((x.shape[1] - 2 * steps.dim) // steps.n_angles)
            x = x + nn.functional.pad(weights, (2 * steps.dim, 0))
            if not x.shape[0]:
                return self.layer(x)
            # Given the module itself, `vmap` would spend longer on its repr than on the call.
            return torch.vmap(lambda row: self.layer(row))(x)

    @torch.no_grad()
    def _refuse_if_random(self, like: Tensor) -> None:
        """A step runs several times, on different states, and must be the same on all."""
        steps = self.layer.circuit
        x = None if steps.shapes else like.new_ones(TRIAL_ROWS, steps.n_angles)
        layer = QuantumLayer(steps.inner, self.layer.n_wires)
        with _swapping:
            first, *others = (layer.tape(None if x is None else x.clone()) for _ in range(TRIALS))
        for other in others:
            pairs = zip(
                first.tensors + first.matrices, other.tensors + other.matrices, strict=False
            )
            if (first.entries, first.numbers) != (other.entries, other.numbers) or not all(
                torch.allclose(a, b, equal_nan=True) for a, b in pairs
            ):
                raise ValueError(
                    "the circuit applies other gates on each call, so it is no fixed unitary; "
                    "leave out dropout and random numbers, and use noise= or dropout= instead"
                )


class CircuitUnitary(nn.Module):
    """A circuit whose angles are an affine map of the features, or each token's own."""

    def __init__(
        self,
        input_size: int,
        n_wires: int,
        tokens: bool,
        circuit: nn.Module,
        n_features: int | None,
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        if not isinstance(circuit, nn.Module):
            raise TypeError(f"circuit must be an nn.Module, got {type(circuit).__name__}")
        if (own := getattr(circuit, "n_wires", None)) not in (None, n_wires):
            raise ValueError(
                f"the circuit has {own} wires but the cell has {n_wires}, counting its ancillas"
            )
        steps = _Steps(circuit, n_wires, n_features)
        self.evolution = _Evolution(steps, n_wires, options)
        self.dim = 1 << n_wires
        self.angles = (nn.Embedding if tokens else nn.Linear)(input_size, steps.n_angles)

    def run(self, psi: Tensor, angles: Tensor) -> Tensor:
        """States (..., 2**n) after the steps of their angles (..., steps * n_angles)."""
        rows = torch.cat([torch.view_as_real(psi).flatten(-2), angles], -1)
        return self.evolution(rows.flatten(0, -2)).unflatten(0, psi.shape[:-1])

    def columns(self, x: Tensor | None, count: int) -> Tensor:
        """Without x, for every token."""
        angles = self.angles.weight if x is None else self.angles(x)
        dtype = torch.complex128 if angles.dtype == torch.float64 else torch.complex64
        basis = torch.eye(count, self.dim, dtype=dtype, device=angles.device)
        basis = basis.expand(angles.shape[0], -1, -1)
        return self.run(basis, angles[:, None].expand(-1, count, -1)).mT

    def steps(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.columns(x.flatten(0, 1), self.dim).mT, x.new_empty(*x.shape[:2], 0)

    def evolve(self, x: Tensor, psi: Tensor) -> Tensor:
        """A small step costs less than a call of the engine. So first stride through time, several
        steps to a call, and then take the single steps of all strides side by side."""
        batch, steps = x.shape[:2]
        stride = 1
        while (
            (torch.compiler.is_exporting() or batch * self.dim <= MAX_STRIDED_AMPLITUDES)
            and 2 * stride <= MAX_STRIDE
            and 2 * stride**2 < steps
        ):
            stride *= 2
        angles = self.angles(nn.functional.pad(x, (0, 0, 0, -steps % stride)))
        strides = angles.unflatten(1, (-1, stride))
        states = [psi]
        for own in strides.flatten(2).unbind(1)[: None if stride == 1 else -1]:
            states.append(self.run(states[-1], own))
        if stride == 1:
            return torch.stack(states[1:], 1)
        states = [torch.stack(states, 1)]
        for own in strides.unbind(2):
            states.append(self.run(states[-1], own))
        return torch.stack(states[1:], 2).flatten(1, 2)[:, :steps]
