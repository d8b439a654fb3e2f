"""The noise model of a `QuantumLayer`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.engine.compile import kinds
from qtorch.engine.simulators import rates
from qtorch.engine.simulators.faults import DIRECTIONS, GATE_CHANNELS, Channels
from qtorch.support.torch_private import under_transform

__all__ = ["Channels", "Noise"]

CHANNELS = (*GATE_CHANNELS, "readout")
Probabilities = float | nn.Parameter | Sequence[float] | Mapping[Any, Any]


class Noise(nn.Module):
    """The errors of a device: three channels after every gate, and an error at readout.

    Give it to a `QuantumLayer` or to `accelerate` as `noise=`. The shapes of their outputs do not
    change. The channels act on every wire of every gate, in the order of the arguments.

    Each of the four errors is one probability, a list with one for each wire, or a dict. The keys
    of a dict are wires or, for the three channels, names of gates, as in
    `{"cnot": [0.01, 0.02], "default": 0.001}`. What a dict leaves out is as its "default", or else
    0. An `nn.Parameter`, scalar or with one entry for each wire, is trained within [0, 1].

    On n wires, exact noise costs `O(gates * 4**n)` for a sample, and each trajectory costs as much
    as a noiseless sample.

    Args:
        depolarizing: the p in `rho -> (1 - p) rho + p I / 2`.
        dephasing: the probability of a Z error.
        amplitude_damping: the probability that |1> decays to |0>.
        readout: the probability that a measured bit is flipped. To make it asymmetric, give a dict
            with the keys "0_to_1" and "1_to_0".
        method: "exact" evolves the density matrix, which is `4**n` real numbers for each sample.
            "trajectories" averages over random Pauli errors, and so cannot do amplitude damping.
            "auto" is exact, unless `trajectories` is given and more than 10 wires interact.
        trajectories: how many trajectories to average for each sample; 64 by default.

    Examples:
        Depolarising noise shrinks `<Z>` by 1 - p, and a readout error by 1 - 2 p.

        >>> import torch
        >>> import qtorch
        >>> def flip(qdev):
        ...     qdev.x(0)
        >>> noise = qtorch.Noise(depolarizing=0.1, readout=0.25)
        >>> qtorch.QuantumLayer(flip, 1, noise=noise)()
        tensor([-0.4500])
    """

    _calibration: str | None = None
    _before_readout: Probabilities = 0.0

    def __init__(
        self,
        depolarizing: Probabilities = 0.0,
        dephasing: Probabilities = 0.0,
        amplitude_damping: Probabilities = 0.0,
        readout: Probabilities = 0.0,
        *,
        method: str = "auto",
        trajectories: int | None = None,
    ) -> None:
        super().__init__()
        self.depolarizing = depolarizing
        self.dephasing = dephasing
        self.amplitude_damping = amplitude_damping
        self.readout = readout
        self.method = method
        self.trajectories = trajectories
        for name, weight in self.named_parameters():
            for value in weight.flatten().tolist():
                rates.check_probability(name, value)
        self.channels()

    @classmethod
    def from_qiskit(
        cls,
        source: Any,
        qubits: Sequence[int] | None = None,
        *,
        unlisted: str | None = None,
        method: str = "auto",
        trajectories: int | None = None,
    ) -> "Noise":
        """The noise that Aer simulates for a noise model, or for a back end's calibration.

        The result is a copy that needs no Qiskit. Wires are noisy only under gates and at readout.

        Args:
            source: a `qiskit_aer.noise.NoiseModel`, or a back end.
            qubits: the device's qubit for each wire. By default wire k is qubit k.
            unlisted: what happens to a gate that the source has no entry for, by name or on those
                wires: "refuse" it, "warn" and run it without noise, or run it as "ideal". By
                default a back end, or a model made from one, refuses, and any other model warns.
            method: as for `Noise`. Trajectories need a model that has only Pauli errors.
            trajectories: as for `Noise`.
        """
        from qtorch.engine.simulators import aer

        device = aer.read(source, qubits, unlisted)
        noise = cls(readout=device.readout, method=method, trajectories=trajectories)
        noise._calibration = device.calibration
        noise._before_readout = device.before_readout
        return noise

    def channels(self) -> Channels:
        """The values for one call, after undoing an optimiser's step across the edge of [0, 1]."""
        values: list[Any] = [_current(getattr(self, name)) for name in CHANNELS]
        values += [self.method, self.trajectories, self._calibration]
        values += [_current(self._before_readout)]
        return Channels(*values).checked()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in CHANNELS:
            keys = DIRECTIONS if name == "readout" else kinds.NAMES
            value = _stored(name, value, keys)
            self._modules.pop(name, None)
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        values = {name: _shown(getattr(self, name)) for name in CHANNELS}
        shown = [f"{name}={value}" for name, value in values.items() if value != "0"]
        return ", ".join(shown if self._calibration is None else ["from Qiskit", *shown])


def _stored(argument: str, value: Any, names: Collection[str]) -> Any:
    """A checked copy of what the user gave, in which a module finds the parameters."""
    if isinstance(value, Mapping | nn.ParameterDict):
        table = {str(key): _stored(argument, value[key], names) for key in value}
        _check_keys(argument, list(table), names)
        is_trained = any(isinstance(own, Tensor | nn.ParameterDict) for own in table.values())
        return nn.ParameterDict(table) if is_trained else table
    if isinstance(value, nn.Parameter) and value.dim() <= 1:
        return value
    is_list = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    entries = list(value) if is_list else []
    if isinstance(value, Tensor | str) or any(isinstance(own, Iterable) for own in entries):
        raise TypeError(
            f"{argument} must be a number, a list of one number for each wire, an nn.Parameter "
            f"of either shape, or a dict of those; got {value!r}"
        )
    return [float(own) for own in entries] if is_list else float(value)


def _check_keys(argument: str, keys: list[str], names: Collection[str]) -> None:
    named = [key for key in keys if key != rates.DEFAULT and not key.isdecimal()]
    if unknown := [key for key in named if key not in names]:
        choices = "'0_to_1' and '1_to_0'" if argument == "readout" else "names of gates"
        raise ValueError(
            f"{argument} has the key {unknown[0]!r}, but takes {choices}, wires and 'default'"
        )
    if named and any(key.isdecimal() for key in keys):
        raise ValueError(
            f"{argument} has both names and wires as keys; put the wires in a dict of their own, "
            "under a name or under 'default'"
        )
    if len({kinds.names_of(key) for key in named}) < len(named):
        raise ValueError(f"{argument} lists one gate under two of its names, among {named}")


def _current(value: Any) -> rates.Rate:
    if isinstance(value, (dict, nn.ParameterDict)):
        names = tuple(str(key) for key in value)
        return rates.Named(names, tuple(_current(own) for own in value.values()))
    if isinstance(value, list):
        return tuple(float(own) for own in value)
    if not isinstance(value, Tensor):
        return float(value)
    if torch.compiler.is_exporting() or under_transform():  # no weight may change there
        return value + (value.clamp(0, 1) - value).detach()
    value.data.clamp_(0, 1)
    return value


def _shown(value: Any) -> str:
    if isinstance(value, dict | nn.ParameterDict):
        return "{" + ", ".join(f"{key}: {_shown(value[key])}" for key in value) + "}"
    value = value.tolist() if isinstance(value, Tensor) else value
    return f"[{', '.join(map(_shown, value))}]" if isinstance(value, list) else f"{value:.4g}"
