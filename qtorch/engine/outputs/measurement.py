"""Choose what the engine reads for a layer's `measure`, and turn that into its output."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.compile.events import BIT_WIRE
from qtorch.engine.compile.measurement import Measurement, MixedStateError
from qtorch.engine.compile.segment import Readout
from qtorch.engine.outputs import samples
from qtorch.engine.outputs.given import NAMES, Measure, frozen, terms_with_bits
from qtorch.engine.outputs.kinds import OnWires, Probabilities, ReducedDensity, Samples, Variance
from qtorch.engine.outputs.states import FromStates, by_wires
from qtorch.engine.outputs.strings import FromStrings
from qtorch.engine.simulators import wide
from qtorch.engine.simulators.hardware.simulator import Hardware
from qtorch.engine.simulators.interface import Settings
from qtorch.engine.trace.cache import Recording
from qtorch.support.constants import on_device
from qtorch.support.observables import Hermitian
from qtorch.support.torch_private import break_graph

Record = Callable[[Readout, Settings], Recording]

NARROW = 16  # on so many wires a whole state is cheap, whatever light cones would save
WIDEST_STATE = 28
STRINGS_PER_PASS = 64  # cost about as much as one pass over the state in torch
MANY_STRINGS = 4096  # cost more than a wide state
FEW_WIRES = 4  # whose probabilities come from strings
SOME_WIRES = 10  # likewise, if the circuit is not narrow


class Outputs:
    """The plan for one `measure` on so many wires."""

    def __init__(self, measure: Measure, n_wires: int) -> None:
        self.measure = frozen(measure, n_wires)
        self._n_wires = n_wires
        self._named: Measurement | None = None
        self._strings: FromStrings | None = None
        self._states: FromStates | None = None
        self._samples: tuple[int, ...] = ()  # their wires
        self._marginal: tuple[int, ...] = ()  # the wires of probabilities that "probs" gives
        self._has_variance = False
        name = self.measure if isinstance(self.measure, str) else None
        if name in NAMES and name != "samples":
            self._named = Measurement(name, n_wires)
            self._shape = self._named.shape
            return
        listed = self.measure if isinstance(self.measure, list) else [self.measure]
        self._entries = [
            type(entry)(entry.wires or range(n_wires)) if isinstance(entry, OnWires) else entry
            for entry in ([Samples()] if name == "samples" else listed)
        ]
        self._plan(self._entries)

    def _plan(self, entries: list[Any]) -> None:
        first, n_wires = entries[0], self._n_wires
        for entry in entries if len(entries) > 1 else ():
            if isinstance(entry, ReducedDensity | Samples):
                raise ValueError(f"{entry} has a shape of its own, so it must be the only output")
        self._has_variance = any(isinstance(entry, Variance) for entry in entries)
        self._shape = (sum(1 << len(e.wires) if isinstance(e, OnWires) else 1 for e in entries),)
        if isinstance(first, ReducedDensity):
            self._shape = (1 << len(first.wires),) * 2
        elif isinstance(first, Samples):
            self._samples, self._shape = first.wires, (len(first.wires),)
        only_outcomes = len(entries) == 1 and isinstance(first, Probabilities | Samples)
        if only_outcomes and len(first.wires) > (FEW_WIRES if n_wires <= NARROW else SOME_WIRES):
            self._marginal = first.wires
        elif _state_pays(entries, n_wires):
            self._states = FromStates(entries, n_wires)
        else:
            self._strings = FromStrings(entries, n_wires)

    def __reduce__(self) -> tuple[type, tuple[Measure, int]]:
        return Outputs, (self.measure, self._n_wires)

    def shape(self, shots: int | None) -> tuple[int, ...]:
        """Of one sample's output."""
        return (self._required(shots), *self._shape) if self._samples else self._shape

    @property
    def is_expectation(self) -> bool:
        """Whether each output is real and linear in the density matrix."""
        if self._named is not None:
            return self._named.readout != "state"
        return not (self._has_variance or self._samples or len(self._shape) > 1)

    @property
    def readout(self) -> Readout:
        """What `finish` takes. For outputs that it refuses, this only stands in."""
        if self._named is not None:
            return self._named.readout
        if self._has_variance:  # not "probs", so that an export asks `finish` for observables
            return (tuple((wire, "X") for wire in range(self._n_wires)),)
        if self._marginal or not self.is_expectation:
            return "probs"
        return self._from_strings().readout

    def finish(self, readings: Tensor) -> Tensor:
        """Map the readings of `readout` to (batch, *shape)."""
        if self._named is not None:
            return self._named.finish(readings)
        if not self.is_expectation:
            raise ValueError(f"measure={self.measure!r} is not linear in one set of readings")
        return self._linear(readings)

    def check_estimator(self) -> None:
        if self._marginal or self._samples or (self._named and self._named.readout == "probs"):
            raise ValueError(
                f"an estimator measures Paulis, and gives no samples, no 'probs' and no "
                f"probabilities of over {FEW_WIRES} wires; got measure={self.measure!r}"
            )

    def readout_of_a_call(self, settings: Settings) -> Readout:
        """What `read` asks of the engine for a pure state, which is what the call costs."""
        if self._named is not None:
            return self._named.readout
        if self._draws_whole_outcomes(settings):
            return "samples"
        if self._states is not None and not (self._samples or _names_wide_simulator(settings)):
            return "state"
        return "probs" if self._reads_table(settings) else self._from_strings().readout

    def _reads_table(self, settings: Settings) -> bool:
        """Whether "probs" gives the marginal. A simulator that has none reads a few by strings."""
        return len(self._marginal) > (SOME_WIRES if _names_wide_simulator(settings) else 0)

    def _draws_whole_outcomes(self, settings: Settings) -> bool:
        may_pay = bool(self._samples and (self._marginal or settings.choice))
        return may_pay and wide.draws_samples(self._n_wires, settings)

    def read(self, record: Record, settings: Settings) -> Tensor:
        """Record the circuit and run it: (batch, *shape)."""
        if self._named is not None:
            readout = self._named.readout
            return self._named.finish(record(readout, settings).run(readout))
        if self._samples:
            return self._draw(record, settings)
        output = None if self._states is None else self._read_states(record, settings)
        if output is None:
            output = self._read_expectations(record, settings)
        return output if len(self._shape) == 1 else output.unflatten(1, self._shape)

    def _read_states(self, record: Record, settings: Settings) -> Tensor | None:
        """None unless the circuit has exact amplitudes."""
        assert self._states is not None
        if settings.simulator is not None or _names_wide_simulator(settings):
            return None
        try:
            states = record("state", settings).run("state")
        except MixedStateError:
            self._states = None
            return None
        return self._states.finish(states, settings)

    def _read_expectations(self, record: Record, settings: Settings) -> Tensor:
        if self._reads_table(settings):
            return self._linear(record("probs", settings).run("probs"))
        strings = self._from_strings()
        recording = record(strings.readout, settings)
        readings = recording.run(strings.readout)
        if self._has_variance and _is_random(settings):
            return strings.finish(readings, recording.run(strings.readout))
        return strings.finish(readings)

    def _linear(self, readings: Tensor) -> Tensor:
        if self._marginal:
            return by_wires(readings, self._marginal).sum(2)
        return self._from_strings().finish(readings)

    def _from_strings(self) -> FromStrings:
        """Where a state usually serves, the strings are many, and are listed only when needed."""
        if self._strings is not None:
            return self._strings
        if torch.compiler.is_dynamo_compiling():
            break_graph("call the layer once before compiling, so that it lists its Pauli strings")
        strings = FromStrings(self._entries, self._n_wires)
        if not torch.compiler.is_compiling():  # its tensors would hold no data
            self._strings = strings
        return strings

    def _draw(self, record: Record, settings: Settings) -> Tensor:
        device = settings.simulator
        shots = self._required(device.shots if isinstance(device, Hardware) else None)
        assert isinstance(device, Hardware)
        if self._draws_whole_outcomes(settings):
            with torch.no_grad():
                bits = record("samples", settings).run("samples").unflatten(1, (shots, -1))
            return bits.index_select(2, on_device(self._samples, torch.int64, bits.device))
        generator = device.resources.generator
        exact = None if device.noise is None else device._replace(shots=None, shifts=False)
        settings = settings._replace(simulator=exact)
        with torch.no_grad():
            chances = self._read_expectations(record, settings)
            return samples.from_probabilities(chances, shots, generator)

    def _required(self, shots: int | None) -> int:
        if shots is None:
            raise ValueError("samples need their number; give the layer shots=")
        return shots


def _names_wide_simulator(settings: Settings) -> bool:
    return settings.choice is not None and settings.choice.simulator != "statevector"


def _is_random(settings: Settings) -> bool:
    device = settings.simulator
    if not isinstance(device, Hardware):
        return False
    if device.shots is not None or device.resources.estimator is not None:
        return True
    noise = device.noise
    return noise is not None and (noise.method == "trajectories" or noise.trajectories is not None)


def _state_pays(entries: list[Any], n_wires: int) -> bool:
    """Whether the amplitudes are cheaper than the strings. A measured bit has none."""
    extra = 0  # strings, beyond those that have to be read in any case
    has_bits = False
    for entry in entries:
        is_variance = isinstance(entry, Variance)
        observable = entry.observable if is_variance else entry
        if isinstance(observable, Hermitian | ReducedDensity):
            extra += 4 ** len(observable.wires)
        elif isinstance(observable, OnWires):
            extra += 2 ** len(observable.wires)
        else:
            terms = terms_with_bits(observable, n_wires)
            names_a_bit = any(string and string[0][0] == BIT_WIRE for string in terms)
            if names_a_bit and is_variance:
                raise ValueError(f"{entry} names a bit; a bit of mean p has the variance p (1 - p)")
            has_bits |= names_a_bit
            extra += min(len(terms) ** 2 // 2, 4**n_wires) if is_variance else 0
    least = STRINGS_PER_PASS * len(entries) + (0 if n_wires <= NARROW else MANY_STRINGS)
    return extra > least and n_wires <= WIDEST_STATE and not has_bits
