"""Read the frequencies of a circuit off its gates.

A rotation by the angle a . x + b multiplies amplitudes by exp(-+i (a . x + b) / 2), so it adds -a,
0 or a to each frequency of an expectation. With a control it can also add -a / 2 or a / 2.
"""

import copy
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.engine import GATES, Angle, Entry, Event, Gate, Rotation, Tape, lower
from qtorch.shadows import tapes
from qtorch.shadows.counting import Array

TOLERANCE = 1e-6  # relative; angles may have passed through float32
MAX_DENOMINATOR = 32  # of the ratio of two scales that count as commensurate
PROBE_SIZES = (0.1, 1.0, 10.0, 1e3)
DRAWS_PER_FREQUENCY = 32


class Spectrum(NamedTuple):
    """The frequencies k @ directions, for all integer vectors k with |k_j| <= degrees[j]."""

    directions: Array  # (variables, features)
    steps: Array  # (steps, variables) of integers; k is a sum of steps, each times -1, 0 or 1

    @property
    def degrees(self) -> list[int]:
        return np.abs(self.steps).sum(0).tolist()

    @property
    def size(self) -> int:
        """The number of frequencies, and of points in the grid."""
        return math.prod(2 * degree + 1 for degree in self.degrees)

    @property
    def has_grid(self) -> bool:
        """Whether x can set the variables `directions @ x` independently of each other."""
        unit = self.directions / np.linalg.norm(self.directions, axis=1, keepdims=True)
        return bool(np.linalg.matrix_rank(unit, tol=TOLERANCE) == len(unit))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """At most `count` vectors k, ordered so that reversing negates them.

        They are the commonest results of walks that take each step with one chance, itself drawn
        log-uniformly. Low orders, where circuits have most of their weight, therefore come first.
        """
        n_steps, wanted = len(self.steps), (count - 1) // 2
        n_draws = DRAWS_PER_FREQUENCY * max(wanted, 32)
        chances = (float(n_steps) ** -rng.random((n_draws, 1))).astype(np.float32)
        draws = rng.random((n_draws, n_steps), np.float32)
        moves = (draws < chances) - np.float32(2) * (draws < chances / 2)
        walks = (moves @ self.steps.astype(np.float32)).astype(np.int32)
        walks = walks[walks.any(1)]
        walks *= np.sign(walks[np.arange(len(walks)), (walks != 0).argmax(1)])[:, None]
        keys = walks.view(np.dtype((np.void, walks.strides[0])))
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        chosen = walks[first[np.lexsort((first, -counts))[:wanted]]]
        return np.concatenate([-chosen[::-1], np.zeros((1, walks.shape[1]), int), chosen])


def read_spectrum(circuit: nn.Module, n_wires: int, n_features: int) -> Spectrum:
    """The smaller of two lattices: one variable per feature, or one per direction of the angles."""
    steps = _steps(circuit, n_wires, n_features)
    if not len(steps):
        raise ValueError("no gate's angle depends on x, so there are no frequencies to fit")
    by_feature = _by_feature(steps)
    if by_feature is not None and np.count_nonzero(steps) == len(steps):
        return by_feature  # no angle mixes features, so the two are the same
    candidates = [s for s in (by_feature, _by_direction(steps)) if s is not None]
    return min(candidates, key=lambda spectrum: (not spectrum.has_grid, spectrum.size))


def _steps(circuit: nn.Module, n_wires: int, n_features: int) -> Array:
    """(steps, features). Angles are probed, so any Python that is affine in x qualifies."""
    rng = np.random.default_rng(0)
    checks = np.concatenate([size * rng.standard_normal((8, n_features)) for size in PROBE_SIZES])
    # Around x = 1, since some encodings refuse a row of zeros.
    probes = np.concatenate([1 + np.eye(1 + n_features, n_features, -1), checks])
    # A second batch exposes what depends on the batch as a whole, or on one row of it.
    batches = probes, -2 * probes - 1
    precise = copy.deepcopy(circuit).to("cpu").double()  # or a large offset would swamp a slope
    first, second = (tapes.record(precise, n_wires, torch.from_numpy(x)) for x in batches)
    if first.entries != second.entries or first.numbers != second.numbers:
        raise _no_spectrum("the circuit chooses its gates by the values of x, or at random")
    if not _same(_dense_parts(first), _dense_parts(second)):
        raise _no_spectrum("x enters through amplitudes or a matrix")
    if any(isinstance(entry, Event) and entry.name == "postselect" for entry in first.entries):
        raise ValueError("a post-selected output is a quotient, so it has no finite spectrum")
    entries = [entry for entry in first.entries if isinstance(entry, Entry) and entry.source]
    tested = np.concatenate([x[-len(checks) :] for x in batches])
    steps = []
    for entry, *recorded in zip(entries, first.tensors, second.tensors, strict=True):
        shape = (len(probes), GATES[entry.name].n_angles)
        angles = [
            np.broadcast_to(a.double().numpy(force=True).reshape(-1, shape[1]), shape)
            for a in recorded
        ]
        found = np.concatenate([a[-len(checks) :] for a in angles])
        steps += _steps_of_gate(entry, _slopes(entry, angles[0][: 1 + n_features], tested, found))
    return np.array(steps).reshape(-1, n_features)


def _dense_parts(tape: Tape) -> list[Tensor]:
    return tape.matrices + ([] if tape.start is None else [tape.start])


def _same(first: list[Tensor], second: list[Tensor]) -> bool:
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def _slopes(entry: Entry, at_units: Array, x: Array, found: Array) -> Array:
    """(angles, features), from the angles at 1 and a unit beside it. `found` are those at x."""
    with np.errstate(invalid="ignore"):
        slopes = at_units[1:] - at_units[0]
        offsets = at_units[0] - slopes.sum(0)
        slack = TOLERANCE * (np.abs(x) @ np.abs(slopes) + np.abs(offsets) + 1)
        affine = np.abs(x @ slopes + offsets - found) <= slack
    if not affine.all():
        raise _no_spectrum(
            f"the angle of {entry.name} on wires {[*entry.wires]} is not affine in x"
        )
    return np.where(np.abs(slopes) > 1e-12, slopes, 0).T


def _steps_of_gate(entry: Entry, slopes: Array) -> list[Array]:
    steps = []
    angles = tuple(Angle(column, 1.0) for column in range(len(slopes)))
    for part in lower(Gate(entry.name, entry.wires, angles)) if slopes.any() else ():
        if isinstance(part, Rotation) and part.angle.column is not None:
            slope = part.angle.scale * slopes[part.angle.column]
            if part.controls:  # eigenvalues 0 and 1/2, and with a target also -1/2
                steps += [slope / 2] * (1 if part.target is None else 2)
            elif part.target is not None:
                steps.append(slope)
    return [step for step in steps if step.any()]


def _no_spectrum(cause: str) -> ValueError:
    return ValueError(
        f"the encoding has no finite spectrum: {cause}. Compute the angles in a module before the "
        "layer, feed them to rotations as they are, and build the surrogate of that layer"
    )


def _common_unit(values: Array) -> float | None:
    """The largest number of which all the values are integer multiples, if there is one."""
    values = np.abs(values[values != 0])
    ratios = np.unique(values / values.min())
    fractions = [Fraction(ratio).limit_denominator(MAX_DENOMINATOR) for ratio in ratios]
    if not np.allclose(ratios, np.array(fractions, float), rtol=TOLERANCE, atol=0):
        return None
    return float(values.min()) / math.lcm(*(fraction.denominator for fraction in fractions))


def _by_feature(steps: Array) -> Spectrum | None:
    used = np.flatnonzero(steps.any(0))
    units = np.array([_common_unit(steps[:, feature]) or np.nan for feature in used])
    if np.isnan(units).any():
        return None
    directions = np.zeros((len(used), steps.shape[1]))
    directions[np.arange(len(used)), used] = units
    return Spectrum(directions, np.rint(steps[:, used] / units).astype(int))


def _by_direction(steps: Array) -> Spectrum:
    """Steps that are parallel and commensurate share a variable."""
    directions, columns = [], []
    left = np.ones(len(steps), bool)
    while left.any():
        leader = steps[left.argmax()]
        ratios = steps @ leader / (leader @ leader)
        askew = np.linalg.norm(steps - ratios[:, None] * leader, axis=1)
        members = left & (askew <= TOLERANCE * np.linalg.norm(steps, axis=1))
        for row in np.flatnonzero(members):
            members[row] = _common_unit(np.array([1, ratios[row]])) is not None
        if (unit := _common_unit(ratios[members])) is None:
            members, unit = members & np.isclose(np.abs(ratios), 1, TOLERANCE, 0), 1.0
        directions.append(unit * leader)
        columns.append(np.rint(members * ratios / unit))
        left &= ~members
    return Spectrum(np.array(directions), np.array(columns, int).T)
