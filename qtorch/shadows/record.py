"""`ClassicalShadow`: a frozen record of Pauli measurements, and the estimates it gives."""

from __future__ import annotations

import io
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Sequence, Sized
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.functions import Circuit, as_circuit
from qtorch.shadows import bounds, device_sampling, fingerprints, sampling, tapes
from qtorch.shadows.bounds import CONFIDENCE, STATISTICS
from qtorch.shadows.counting import LETTERS, Array, count
from qtorch.support.arguments import wires_of
from qtorch.support.checks import check_choice, check_positive
from qtorch.support.files import write_atomically
from qtorch.support.paulis import Observable, PauliString, PauliSums, parse_string, spell

FORMAT = 2  # format 1 differs only in its shorter fingerprint
SNAPSHOTS_AT_ONCE = 1 << 20  # of a batch of states
NEAR_CERTAINTY = 1 - 1e-9  # the confidence of checks that refuse a record


class UncoveredPauliWarning(UserWarning):
    """No snapshot measured a Pauli string, so its estimate is 0 and its error bound 1."""


class Estimates(NamedTuple):
    """With the confidence asked for, all true values lie within `errors` of `values` at once."""

    values: Tensor
    errors: Tensor
    uncovered: tuple[str, ...]  # the strings that no snapshot measured


class ClassicalShadow:
    """A record of snapshots of one state, in each of which every wire is measured in a Pauli basis.

    Make one from a device's outcomes, or simulate one with `collect` or `from_state`. It takes two
    bytes for each snapshot and wire. `expectations` gives estimates `(observables,)`, at a cost of
    at most `O(snapshots * k)` for a string of weight k.

    A `statistic` estimates such a string from the products of its wires' ±1 outcomes:

    - "matched" is their mean over the snapshots whose bases match. It is right for any bases that
      were chosen without seeing outcomes, stays in [-1, 1] and has the tightest bound.
    - "mean" is `3**k` times their sum over the matches, divided by all snapshots. It is unbiased.
    - "median" is the median of "mean" over ceil(2 ln(2 M / (1 - confidence))) groups, for M
      strings.

    Args:
        bases: an array `(snapshots, wires)` of 0, 1 and 2 for X, Y and Z. PennyLane calls these
            `recipes`.
        bits: an array of the same shape, with 0 for the eigenvalue +1 and 1 for -1.
        random_bases: whether the bases were drawn uniformly, as "mean" and "median" need.
        fingerprint: names the circuit and weights that were measured, if known.

    Examples:
        Four snapshots measured Z on wire 0, and three of them gave +1.

        >>> import qtorch
        >>> bases = [[2, 0], [2, 1], [2, 2], [2, 0], [0, 0]]
        >>> bits = [[0, 0], [0, 1], [0, 0], [1, 0], [1, 1]]
        >>> qtorch.ClassicalShadow(bases, bits).expectations(["ZI", "XX"])
        tensor([0.5000, 1.0000], dtype=torch.float64)
    """

    def __init__(
        self, bases: Any, bits: Any, *, random_bases: bool = True, fingerprint: str | None = None
    ) -> None:
        self.bases = _as_bases(bases)
        self.bits = _as_codes(
            "bits", bits, 2, "0 for eigenvalue +1 or 1 for -1 (the arguments are bases, then bits)"
        )
        if self.bases.shape != self.bits.shape:
            raise ValueError(
                f"bases has shape {self.bases.shape} but bits has {self.bits.shape}; both need "
                "one row per snapshot and one column per wire"
            )
        self.random_bases, self.fingerprint = random_bases, fingerprint

    @classmethod
    def collect(
        cls,
        circuit: Circuit,
        n_wires: int | None = None,
        snapshots: Any = None,
        *,
        generator: torch.Generator | None = None,
    ) -> ClassicalShadow:
        """Run a circuit once, in eval mode, and measure its state again and again.

        Wires that never interact are simulated apart. T snapshots of n entangled wires cost
        `O(2**n * T**0.62 + n * T)` time, on the circuit's device. A CPU holds two state vectors for
        each thread.

        Args:
            circuit: a module or a function that takes no input.
            n_wires: the number of qubits; by default the circuit's own `n_wires`.
            snapshots: their number, for random bases, or the bases `(snapshots, wires)` themselves.
                It is required.
            generator: the source of the bases and outcomes; by default torch's.
        """
        if snapshots is None:
            raise TypeError("give the number of snapshots, as in collect(circuit, snapshots=1000)")
        circuit = as_circuit(circuit)
        n_wires = wires_of(circuit, n_wires)
        tape = tapes.record(circuit, n_wires)
        with torch.no_grad():
            shadow = cls._measure(tapes.single_states(tape), n_wires, snapshots, generator)
        shadow.fingerprint = fingerprints.fingerprint(circuit, tape)
        return shadow

    @classmethod
    def from_state(
        cls, state: Any, snapshots: Any, *, generator: torch.Generator | None = None
    ) -> ClassicalShadow:
        """Measure a given state again and again, as `collect` does.

        Args:
            state: a state vector `(2**n,)`, which is normalised first.
            snapshots: their number, for random bases, or the bases `(snapshots, wires)` themselves.
                It is required.
            generator: the source of the bases and outcomes; by default torch's.
        """
        state = torch.as_tensor(state)
        n_wires = state.numel().bit_length() - 1
        if n_wires < 1 or state.shape != (1 << n_wires,):
            raise ValueError(f"state must have shape (2**n_wires,), got {tuple(state.shape)}")
        state = state.to(torch.promote_types(state.dtype, torch.complex64))
        return cls._measure([(list(range(n_wires)), state)], n_wires, snapshots, generator)

    @classmethod
    def _measure(
        cls,
        states: Iterable[tuple[list[int], Tensor]],
        n_wires: int,
        snapshots: Any,
        generator: torch.Generator | None,
    ) -> ClassicalShadow:
        if random_bases := not isinstance(snapshots, Sized):
            check_positive(snapshots=snapshots)
            snapshots = sampling.random_bases(snapshots, n_wires, generator)
        bases = _as_bases(snapshots)
        if bases.shape[1] != n_wires:
            raise ValueError(f"bases has {bases.shape[1]} columns but there are {n_wires} wires")
        bits = np.empty_like(bases)
        for wires, state in states:
            columns = wires if len(wires) < n_wires else slice(None)
            bits[:, columns] = sampling.sample(state[None], bases[:, columns], generator)
        return cls(bases, bits, random_bases=random_bases)

    @property
    def n_wires(self) -> int:
        return self.bases.shape[1]

    def __len__(self) -> int:
        return len(self.bases)

    def __getitem__(self, snapshots: slice) -> ClassicalShadow:
        if not isinstance(snapshots, slice):
            raise TypeError(f"take snapshots with a slice such as [:100], got {snapshots!r}")
        return ClassicalShadow(
            self.bases[snapshots],
            self.bits[snapshots],
            random_bases=self.random_bases,
            fingerprint=self.fingerprint,
        )

    def __repr__(self) -> str:
        return f"ClassicalShadow({len(self):,} snapshots of {self.n_wires} wires)"

    def matches(self, strings: Sequence[str]) -> Tensor:
        """How many snapshots measured each Pauli string, (strings,)."""
        parsed = [parse_string(text, self.n_wires) for text in strings]
        return torch.from_numpy(count(self.bases, self.bits, parsed)[0, 0])

    def expectations(self, observables: Sequence[Observable], statistic: str = "matched") -> Tensor:
        """Estimate the observables' means, as a float64 tensor `(observables,)`.

        Args:
            observables: a list of them, in any form that a layer's `measure` takes.
            statistic: "matched", "mean" or "median".
        """
        return self.estimate(observables, statistic).values

    def estimate(
        self,
        observables: Sequence[Observable],
        statistic: str = "matched",
        confidence: float = CONFIDENCE,
        *,
        warn: bool = True,
    ) -> Estimates:
        """Estimate the observables' means, with error bounds that hold for all of them at once.

        Args:
            observables: a list of them, in any form that a layer's `measure` takes.
            statistic: "matched", "mean" or "median".
            confidence: the probability with which the bounds hold.
            warn: whether a Pauli string that no snapshot measured gives an `UncoveredPauliWarning`.

        Returns:
            A named tuple of `values` and `errors`, both `(observables,)` in float64, and of the
            `uncovered` strings.
        """
        check_choice("statistic", statistic, STATISTICS)
        sums = PauliSums(observables, self.n_wires)
        values, errors, matches = self._estimate_strings(sums.strings, statistic, confidence)
        missed = np.flatnonzero(matches == 0)
        uncovered = tuple(spell(dict(sums.strings[k]), self.n_wires) for k in missed)
        if uncovered and warn:
            warnings.warn(
                f"none of the {len(self):,} snapshots measured {len(uncovered)} of the Pauli "
                f"strings ({', '.join(uncovered[:3])}{', ...' * (len(uncovered) > 3)}), so each "
                "counts as 0 with an error of 1; take more snapshots, or derandomised ones",
                UncoveredPauliWarning,
                stacklevel=2,
            )
        return Estimates(
            sums.combine(torch.from_numpy(values)[None])[0],
            sums.combine(torch.from_numpy(errors)[None], absolute=True)[0],
            uncovered,
        )

    def _estimate_strings(
        self, strings: Sequence[PauliString], statistic: str, confidence: float
    ) -> tuple[Array, Array, Array]:
        exponent = bounds.log_odds(len(strings), confidence)
        weights = np.array(list(map(len, strings)))
        n_groups = min(bounds.n_groups(exponent), len(self)) if statistic == "median" else 1
        by_group = count(self.bases, self.bits, [(), *strings], n_groups)
        sizes, (matches, totals) = by_group[0, :, :1], by_group[..., 1:].sum(1)
        if statistic == "matched":
            values = totals / np.maximum(matches, 1)
            errors = bounds.matched_error(matches, totals, exponent)
        else:
            variances = 3.0**weights
            self._require_random_bases(statistic, variances * matches / len(self), variances)
            values = variances * np.median(by_group[1, :, 1:] / sizes, 0)
            error_of = bounds.mean_error if statistic == "mean" else bounds.median_error
            errors = error_of(variances, len(self), exponent)
        errors = np.where(matches, np.minimum(errors, 1 + np.abs(values)), 1.0)
        return values, errors * (weights > 0), matches

    def _require_random_bases(self, statistic: str, rates: Array, variances: Array) -> None:
        """`rates` are the matches relative to those expected, which obey the mean's own bound."""
        exponent = bounds.log_odds(len(rates), NEAR_CERTAINTY)
        uneven = np.abs(rates - 1) > bounds.mean_error(variances, len(self), exponent)
        if not self.random_bases or uneven.any():
            raise ValueError(
                f"statistic={statistic!r} needs bases drawn uniformly at random, and this "
                "record's are not; use statistic='matched'"
            )

    def save(self, path: str | Path) -> None:
        """Write an NPZ archive of `format`, `bases`, `bits`, `random_bases` and `fingerprint`."""
        np.savez_compressed(
            file := io.BytesIO(),
            format=FORMAT,
            bases=self.bases,
            bits=self.bits,
            random_bases=self.random_bases,
            fingerprint=self.fingerprint or "",
        )
        write_atomically(Path(path), file.getvalue())

    @classmethod
    def load(cls, path: str | Path) -> ClassicalShadow:
        """Read what `save` wrote, or any NPZ archive with `bits` and `bases` or `recipes`."""
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                stored = dict(archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise ValueError(
                f"{path} is not an NPZ archive of plain arrays, or is cut short"
            ) from error
        if int(stored.get("format", FORMAT)) > FORMAT:
            raise ValueError(f"{path} has format {stored['format']}; upgrade qtorch")
        bases = stored.get("bases", stored.get("recipes"))
        if bases is None or "bits" not in stored:
            raise ValueError(f"{path} must hold the arrays bases and bits, but has {list(stored)}")
        return cls(
            bases,
            stored["bits"],
            random_bases=bool(stored.get("random_bases", True)),
            fingerprint=str(stored.get("fingerprint", "")) or None,
        )


def estimate_states(
    states: Tensor, n_snapshots: int, strings: Sequence[str], generator: torch.Generator | None
) -> Tensor:
    """Matched estimates (rows, strings), from a record of each of the states (rows, 2**n).

    They have the states' precision and device.
    """
    n_wires = states.shape[1].bit_length() - 1
    parsed = PauliSums(strings, n_wires)
    if not len(states):
        return states.real.new_empty(0, len(strings))
    if not states.is_cpu:
        found = device_sampling.estimate(states, n_snapshots, parsed.strings, generator)
        return parsed.combine(found)
    estimates = []
    for part in states.split(max(1, SNAPSHOTS_AT_ONCE // n_snapshots)):
        bases = sampling.random_bases(len(part) * n_snapshots, n_wires, generator)
        bits = sampling.sample(part, bases, generator)
        matches, totals = count(bases, bits, parsed.strings, len(part))
        estimates.append(parsed.combine(torch.from_numpy(totals / np.maximum(matches, 1))))
    return torch.cat(estimates).to(states.real.dtype)


def _as_bases(bases: Any) -> Array:
    return _as_codes("bases", bases, len(LETTERS), "0, 1 or 2 for X, Y or Z")


def _as_codes(name: str, given: Any, n_codes: int, meaning: str) -> Array:
    """A read-only uint8 copy."""
    shape = f"{name} must have shape (snapshots, wires) with at least one of each"
    try:
        array = given.numpy(force=True) if isinstance(given, Tensor) else np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{shape}, but its rows differ in length") from error
    if array.ndim != 2 or not array.size:
        raise ValueError(f"{shape}, got {array.shape}")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, {meaning}; got dtype {array.dtype}")
    with np.errstate(invalid="ignore"):
        codes = array.astype(np.uint8, order="C")
    if codes.max() >= n_codes or not np.array_equal(codes, array):
        wrong = (codes != array) | (codes >= n_codes)
        snapshot, wire = divmod(int(wrong.argmax()), array.shape[1])
        raise ValueError(f"{name}[{snapshot}, {wire}] is {array[snapshot, wire]}; give {meaning}")
    codes.flags.writeable = False
    return codes
