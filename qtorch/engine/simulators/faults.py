"""A noise model as the values of one call, and where in a program its channels act."""

import functools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile.channels import (
    MEASURE,
    NOISELESS,
    READOUT,
    RESET,
    Channel,
    Fault,
    NoiseSite,
)
from qtorch.engine.compile.gates import DenseGate, Gate
from qtorch.engine.compile.kinds import kind_of, names_of
from qtorch.engine.compile.operations import Wires
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators import calibration, rates
from qtorch.engine.simulators.rates import Probability, Rate
from qtorch.support.constants import on_device

METHODS = ("auto", "exact", "trajectories")
GATE_CHANNELS = ("depolarizing", "dephasing", "amplitude_damping")
DIRECTIONS = ("0_to_1", "1_to_0")
CALIBRATED = "calibrated"
Source = tuple[str, Wires]  # (CALIBRATED, (place,)), or READOUT or a gate's kind with one wire

_RATES = (*GATE_CHANNELS, "readout", "before_readout")


class Channels(NamedTuple):
    """A `Noise` as the plain values of one call."""

    depolarizing: Rate
    dephasing: Rate
    amplitude_damping: Rate
    readout: Rate
    method: str
    trajectories: int | None
    calibration: str | None = None  # the text of a `Calibration`
    before_readout: Rate = 0.0  # how the calibration's error on MEASURE flips a final outcome

    def checked(self) -> "Channels":
        """Tensors are not read, since that would make a GPU wait."""
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}, got {self.method!r}")
        count = self.trajectories
        if count is not None and (not isinstance(count, int) or count < 1):
            raise ValueError(f"trajectories must be a positive integer, got {count!r}")
        for name in _RATES:
            for value in rates.leaves(getattr(self, name)):
                if not isinstance(value, Tensor):
                    rates.check_probability(name, value)
        return self

    def to_data(self) -> list[Any]:
        """As JSON can hold it, without `tensors`."""
        return [rates.to_data(value) for value in self]  # type: ignore[arg-type]

    @staticmethod
    def from_data(data: list[Any], tensors: Iterator[Tensor]) -> "Channels":
        values: list[Any] = [rates.from_data(value, tensors) for value in data]
        return Channels(*values).checked()

    @property
    def tensors(self) -> list[Tensor]:
        return [value for value in self._leaves(_RATES) if isinstance(value, Tensor)]

    @property
    def largest(self) -> float:
        """The largest of the probabilities that are not trained."""
        return max([0.0, *(p for p in self._leaves(_RATES) if not isinstance(p, Tensor))])

    @property
    def on_gates(self) -> tuple[Rate, Rate, Rate]:
        return self.depolarizing, self.dephasing, self.amplitude_damping

    @property
    def acts_on_gates(self) -> bool:
        return self.calibration is not None or self.has(*GATE_CHANNELS)

    @property
    def misreads(self) -> bool:
        return self.has("readout", "before_readout")

    @property
    def has_symmetric_readout(self) -> bool:
        """Whether each wire is known to misread 0 and 1 equally often."""
        return not _has_key((self.readout, self.before_readout), DIRECTIONS)

    @property
    def knows_resets(self) -> bool:
        """Whether a reset has errors of its own, and not just those of any gate."""
        return self.calibration is not None or _has_key(self.on_gates, (RESET,))

    def has(self, *names: str) -> bool:
        """Whether any of these rates can be above zero on some gate and wire."""
        return not all(rates.is_zero(value) for value in self._leaves(names))

    def _leaves(self, names: Sequence[str]) -> list[Probability]:
        return [value for name in names for value in rates.leaves(getattr(self, name))]

    def outline(self) -> "Channels":
        """A key for caches: it has the same faults, but numbers in place of tensors."""

        def stand_in(trained: Tensor) -> Rate:
            return (0.5,) * len(trained) if trained.dim() else 0.5

        values: list[Any] = list(self)
        return Channels(*(rates.with_tensors_replaced(v, stand_in) for v in values))  # type: ignore[arg-type]

    def misreading(self, wire: int) -> tuple[Probability, Probability]:
        """The chances of reading 1 for 0, and 0 for 1, when the wire is measured at the end."""
        up, down = _flips(self.readout, wire)
        if not self.has("before_readout"):
            return up, down
        early_up, early_down = _flips(self.before_readout, wire)
        return up + early_up * (1 - up - down), down + early_down * (1 - up - down)

    def confusion(self, wires: Sequence[int | None], like: Tensor) -> Tensor:
        """(wires, 2, 2): the chance of reading the row's bit for the column's. None is exact."""
        flips = [(0.0, 0.0) if wire is None else self.misreading(wire) for wire in wires]
        entries = [entry for up, down in flips for entry in (1 - up, down, up, 1 - down)]
        return _stacked(entries, like).view(-1, 2, 2)

    def faults(self, site: NoiseSite) -> list[Fault]:
        """The channels that act at a site, in order."""
        bits, wires = site.wires[: site.n_bits], site.wires[site.n_bits :]
        labels = site.labels or wires
        found = []
        if self.calibration is not None and site.name != READOUT:
            device = calibration.read(self.calibration)
            if (place := device.channel(site.name, labels)) is not None:
                source = CALIBRATED, (place,)
                found.append(Fault(source, site.wires, site.n_bits, device.keeps_z[place]))
        if site.name != MEASURE:
            for wire, label in zip(wires, labels, strict=True):
                source = site.name, (label,)
                if not all(map(rates.is_zero, self._probabilities(source))):
                    found.append(Fault(source, (*bits, wire), site.n_bits))
        return found

    def check_listed(self, sites: Iterable[NoiseSite]) -> None:
        """Object to operations that a calibration knows nothing about."""
        if self.calibration is None:
            return
        device = calibration.read(self.calibration)
        used = dict.fromkeys((s.name, s.labels or s.wires[s.n_bits :]) for s in sites)
        missing = [own for own in used if own[0] != READOUT and not device.lists(*own)]
        if missing and device.unlisted == "refuse":
            raise ValueError(device.complaint(missing))
        if missing and device.unlisted == "warn":
            warnings.warn(f"{device.complaint(missing)}, and without this warning", stacklevel=2)

    def _probabilities(self, source: Source) -> tuple[Probability, ...]:
        """The two flips of a READOUT, or else those of the three channels."""
        kind, (wire,) = source
        if kind == READOUT:
            return _flips(self.readout, wire)
        names = names_of(kind)
        return tuple(rates.pick(getattr(self, name), names, wire, name) for name in GATE_CHANNELS)

    def obstacle_to_pauli(self, source: Source) -> str | None:
        """What keeps the channel from being a random Pauli string, if anything."""
        if source[0] == CALIBRATED:
            assert self.calibration is not None
            is_pauli = calibration.read(self.calibration).is_pauli[source[1][0]]
            return None if is_pauli else "a noise model's non-Pauli errors, such as relaxation"
        if source[0] == READOUT:
            return None if self.has_symmetric_readout else "asymmetric readout in mid-circuit"
        return None if rates.is_zero(self._probabilities(source)[2]) else "amplitude_damping"

    def is_trained(self, source: Source) -> bool:
        values = () if source[0] == CALIBRATED else self._probabilities(source)
        return any(isinstance(value, Tensor) for value in values)

    def transfer_matrices(self, sources: Iterable[Source], like: Tensor) -> dict[Source, Tensor]:
        """What each channel does to the expectations of its wires' Pauli strings, (4**k, 4**k)."""
        found: dict[Source, Tensor] = {}
        plain: list[Source] = []
        for source in dict.fromkeys(sources):
            if source[0] == CALIBRATED:
                assert self.calibration is not None
                found[source] = (
                    calibration.read(self.calibration).transfers[source[1][0]].like(like)
                )
            elif source[0] == READOUT:
                up, down = _stacked(self._probabilities(source), like)[:, None]
                found[source] = _one_wire(torch.zeros_like(up), 1 - up - down, down - up)[0]
            else:
                plain.append(source)
        if plain:
            columns = zip(*map(self._probabilities, plain), strict=True)
            depolarizing, dephasing, damping = (_stacked(column, like) for column in columns)
            plane = (1 - depolarizing) * (1 - 2 * dephasing) * (1 - damping).sqrt()
            matrices = _one_wire(plane, (1 - depolarizing) * (1 - damping), damping)
            found |= zip(plain, matrices.unbind(), strict=True)
        return found

    def pauli_noise(self, gate: Gate | DenseGate, like: Tensor) -> list[tuple[Wires, Tensor]]:
        """The channels after a gate: their wires, and the factor for each string on them (4**k,).

        Channels that do more than scale each string are refused.
        """
        site = NoiseSite(kind_of(gate), gate.wires)
        self.check_listed([site])
        faults = self.faults(site)
        for fault in faults:
            if obstacle := self.obstacle_to_pauli(fault.source):
                raise ValueError(f"only Pauli noise can be simulated in this way, not {obstacle}")
        matrices = self.transfer_matrices([fault.source for fault in faults], like)
        return [(fault.wires, matrices[fault.source].diagonal()) for fault in faults]


def _has_key(values: Sequence[Rate], keys: Sequence[str]) -> bool:
    return any(
        any(name in keys for name in rate.names) or _has_key(rate.rates, keys)
        for rate in values
        if isinstance(rate, rates.Named)
    )


def _flips(rate: Rate, wire: int) -> tuple[Probability, Probability]:
    up, down = (rates.pick(rate, (direction,), wire, "readout") for direction in DIRECTIONS)
    return up, down


def _stacked(values: Sequence[Probability], like: Tensor) -> Tensor:
    if not any(isinstance(value, Tensor) for value in values):
        return on_device(tuple(values), like.dtype, like.device)
    return torch.stack(
        [v.to(like) if isinstance(v, Tensor) else like.new_full((), v) for v in values]
    )


def _one_wire(plane: Tensor, z: Tensor, shift: Tensor) -> Tensor:
    """(count, 4, 4): <X> and <Y> are scaled by `plane`, and <Z> becomes z <Z> + shift."""
    diagonal = torch.stack([torch.ones_like(plane), plane, plane, z], dim=1)
    return diagonal.diag_embed() + shift[:, None].diag_embed(-3)


class Placed(NamedTuple):
    program: Program  # with faults, and without sites
    labels: tuple[int | None, ...]  # whose readout error each wire has; None for bookkeeping


@functools.lru_cache(maxsize=128)
def place(program: Program, outline: Channels | None) -> Placed:
    """Write the noise into the program. Its wires may then be renumbered freely."""
    marked = list(_with_sites(program.steps))
    sites = [step for step in marked if isinstance(step, NoiseSite)]
    if outline is not None:
        outline.check_listed(sites)
    steps: list[Any] = []
    for step in marked:
        if not isinstance(step, NoiseSite):
            steps.append(step)
        elif outline is not None:
            steps += outline.faults(step)
    if tuple(steps) != program.steps:
        program = program.with_steps(tuple(steps), program.readout)
    return Placed(program, _labels(program.n_wires, marked))


def _with_sites(steps: Sequence[Any]) -> Iterator[Any]:
    """The steps with every site written out."""
    for step, following in zip(steps, (*steps[1:], None), strict=False):
        if step != NOISELESS:
            yield step
        if following == NOISELESS or not step.wires:
            continue
        if isinstance(step, Gate | DenseGate):
            yield NoiseSite(kind_of(step), step.wires)
        elif isinstance(step, Channel) and step.name == RESET:
            yield NoiseSite(RESET, step.wires)


def _labels(n_wires: int, steps: Sequence[Any]) -> tuple[int | None, ...]:
    """A wire is bookkeeping if it holds a bit, or if gates act on it and noise never does."""
    labels: dict[int, int | None] = {
        wire: None for step in steps if isinstance(step, Gate | DenseGate) for wire in step.wires
    }
    sites = [step for step in steps if isinstance(step, NoiseSite)]
    for site in sites:
        wires = site.wires[site.n_bits :]
        labels |= zip(wires, site.labels or wires, strict=True)
    labels |= {site.wires[-1]: None for site in sites if site.name == READOUT}
    return tuple(labels.get(wire, wire) for wire in range(n_wires))
