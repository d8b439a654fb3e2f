"""Take the observables backwards through the circuit, and list the steps that they need."""

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Angle, Wires
from qtorch.engine.simulators.propagation.kernels import strings as kernels
from qtorch.engine.simulators.propagation.kernels.strings import ENTRIES, WEIGHT
from qtorch.engine.simulators.propagation.kernels.sweeps import DAMP, DROP, SHRINK, TURN
from qtorch.engine.simulators.propagation.turns import Turn, turns_of
from qtorch.support.numba.compiling import Array
from qtorch.support.paulis import PauliString

PROGRESS_DELAY = 2.0  # seconds
MAX_STRINGS = 1 << 30  # they are counted in 32 bits
# The Pauli channels after a gate: their wires, and a factor for each string on those.
NoiseAfter = Callable[[Gate], Sequence[tuple[Wires, Array]]]


class Run(NamedTuple):
    """Steps of one kind, as kernels/sweeps.py describes them, on strings or on slots."""

    kind: int
    angle: Angle | None
    strings: Array
    numbers: Array | None = None
    first_new: int = 0  # no later step reads the strings from this one on


class Shelf:
    """Many small arrays as views of a few large ones, whose memory the system gets back."""

    LENGTH = 9 << 20  # above the 32 MiB up to which a C library may keep what is freed

    def __init__(self) -> None:
        self._free = np.empty(0, np.int32)

    def keep(self, values: Array) -> Array:
        if len(values) > len(self._free):
            self._free = np.empty(max(len(values), self.LENGTH), np.int32)
        kept, self._free = self._free[: len(values)], self._free[len(values) :]
        kept[:] = values
        return kept


class Limits(NamedTuple):
    n_bytes: int
    n_visits: float = inf  # of a string by a gate. With this limit there is no progress bar.


class Walk:
    """`runs` are in the order in which they act, and string k is the k-th of the distinct outputs.

    It takes time in proportion to the visits of strings by gates that touch them.
    """

    def __init__(
        self,
        n_wires: int,
        gates: Sequence[Gate],
        outputs: Sequence[PauliString],
        max_weight: int | None,
        noise_after: NoiseAfter | None,
        limits: Limits,
    ) -> None:
        self.runs: list[Run] = []
        self._shelf = Shelf()
        self._n_wires = n_wires
        self._max_weight = n_wires if max_weight is None else min(max_weight, n_wires)
        self._noise_after = noise_after
        self._limits = limits
        self._n_strings = self._n_steps = self._n_visits = self._run_bytes = 0
        self._n_gates, self._n_gates_done = len(gates), 0
        self._strings = np.empty((0, ENTRIES), np.int32)
        self._scales = np.empty(0)
        self._queues = np.zeros((len(gates), 2), np.int64)
        self._next_gate, earlier_gates = _neighbours(n_wires, gates)
        self._keys = _hash_keys(n_wires)
        self._start_from(outputs)
        quiet = limits.n_visits < inf or None  # None: shown on a terminal
        options = {"unit": "gate", "delay": PROGRESS_DELAY, "leave": False, "disable": quiet}
        with tqdm(range(len(gates))[::-1], "Pauli strings", **options) as places:
            for place in places:
                self._next_gate[list(gates[place].wires)] = earlier_gates[place]
                self._undo(gates[place], place)
                self._n_gates_done += 1
        self.runs.reverse()
        self.first_values = kernels.first_values(self._strings, self._scales, self._n_strings)
        del self._strings, self._scales

    def _start_from(self, outputs: Sequence[PauliString]) -> None:
        self._make_room(len(outputs), max(map(len, outputs)))
        for row, string in zip(self._strings, outputs, strict=False):
            entries = sorted(4 * wire + "IXYZ".index(letter) for wire, letter in string)
            row[WEIGHT : ENTRIES + len(string)] = len(string), *entries
        self._n_strings = len(outputs)
        self._scales[: len(outputs)] = 1
        self._hand_on(np.arange(len(outputs), dtype=np.int32))

    def _undo(self, gate: Gate, place: int) -> None:
        """Heavy strings are dropped after the whole gate, whatever it is made of."""
        members, heaviest = kernels.dequeue(self._strings, self._queues, place)
        if not len(members):
            return
        for wires, factors in self._noise_after(gate) if self._noise_after else ():
            kernels.apply_noise(self._strings, self._scales, members, np.array(wires), factors)
        turns = turns_of(gate)
        # The heavy partners of a plain rotation would be dropped at once, so they are never made.
        is_plain = len(turns) == 1 and turns[0].quarters is None
        max_weight = self._max_weight if is_plain else self._n_wires
        width = min(heaviest + len(gate.wires) - 1, max_weight)
        for turn in reversed(turns):
            self._n_visits += len(members)
            entries = [4 * w + letter for w, letter in zip(gate.wires, turn.word, strict=True)]
            generator = np.array(sorted(entry for entry in entries if entry & 3), np.int32)
            if (quarters := turn.quarters) is None:
                self._make_room(len(members), width)
                members = self._rotate(members, generator, turn, max_weight)
            elif quarters:
                self._make_room(1, width)
                spare = self._n_strings
                kernels.rename(self._strings, self._scales, spare, members, generator, quarters)
        self._hand_on(members)

    def _rotate(self, members: Array, generator: Array, turn: Turn, max_weight: int) -> Array:
        """Returns the members with their new partners."""
        first_new = self._n_strings
        self._n_strings, pairs, lone, damped, factors = kernels.rotate(
            self._strings, self._scales, first_new, members, generator, max_weight, self._keys
        )
        self._note(Run(DAMP, None, damped, factors))
        self._note(Run(TURN, turn.angle, pairs, None, first_new))
        self._note(Run(SHRINK, turn.angle, lone, self._noisy_scales(lone)))
        return np.concatenate([members, np.arange(first_new, self._n_strings, dtype=np.int32)])

    def _hand_on(self, members: Array) -> None:
        dropped = kernels.enqueue(
            self._strings, self._scales, self._queues, members, self._next_gate, self._max_weight
        )
        if len(dropped):
            self._note(Run(DROP, None, dropped, self._noisy_scales(dropped)))
            self._scales[dropped] = 0

    def _noisy_scales(self, strings: Array) -> Array | None:
        return self._scales[strings].astype(np.float32) if self._noise_after else None

    def _note(self, run: Run) -> None:
        if len(run.strings):
            self.runs.append(run._replace(strings=self._shelf.keep(run.strings)))
            self._n_steps += len(run.strings) >> (run.kind == TURN)
            self._run_bytes += run.strings.nbytes + getattr(run.numbers, "nbytes", 0)

    def _make_room(self, n_new: int, weight: int) -> None:
        """For this many more strings, up to this weight. It stops at the limits."""
        n_rows, n_columns = self._strings.shape
        needed, used = self._n_strings + n_new, self._n_strings
        if ENTRIES + weight > n_columns:
            n_columns = ENTRIES + min(weight + weight // 4, self._n_wires)
        # Growing the table and joining the runs each hold two copies for a moment.
        n_bytes = 2 * (needed * (4 * n_columns + 8) + self._run_bytes)
        is_too_long = self._n_visits > self._limits.n_visits or needed > MAX_STRINGS
        if n_bytes > self._limits.n_bytes or is_too_long:
            raise MemoryError(self._why_it_stopped())
        if needed > n_rows or n_columns > self._strings.shape[1]:
            n_rows = 2 * needed if needed > n_rows else n_rows
            strings, scales = np.empty((n_rows, n_columns), np.int32), np.empty(n_rows)
            strings[:used, : self._strings.shape[1]] = self._strings[:used]
            scales[:used] = self._scales[:used]
            self._strings, self._scales = strings, scales

    def _why_it_stopped(self) -> str:
        has_cutoff = self._max_weight < self._n_wires
        cutoff = (
            f"lower max_weight={self._max_weight}" if has_cutoff else "set max_weight, such as 4"
        )
        return (
            f"Pauli propagation stopped at {self._n_strings:,} strings and {self._n_steps:,} "
            f"steps, after {self._n_gates_done:,} of {self._n_gates:,} gates, since more would "
            f"pass the memory budget of {self._limits.n_bytes:,} bytes; {cutoff}, measure fewer "
            "observables, or raise memory_budget"
        )


def _neighbours(n_wires: int, gates: Sequence[Gate]) -> tuple[Array, list[list[int]]]:
    """The last gate on each wire, and for each gate the one before it on each of its wires."""
    last = [-1] * n_wires
    earlier = []
    for place, gate in enumerate(gates):
        earlier.append([last[wire] for wire in gate.wires])
        for wire in gate.wires:
            last[wire] = place
    return np.array(last), earlier


def _hash_keys(n_wires: int) -> Array:
    x, z = np.random.default_rng(0).integers(1 << 62, size=(2, n_wires))
    return np.stack([np.zeros_like(x), x, x ^ z, z], axis=1).ravel()
