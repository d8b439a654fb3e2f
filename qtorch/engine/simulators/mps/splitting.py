"""Cut a gate into one operator site for each of its wires.

No decomposition runs on the gate's values. Whatever its angles, a gate's matrix combines a few
fixed operators on the wires to either side of one *pivot* wire: a controlled gate combines |0><0|
and |1><1| on its control. These are found once, from the matrices at random angles. The pivot's
site is then just some entries of the matrix, so it is as smooth in the angles as the gate itself.
"""

import functools
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qtorch.engine.compile.gates import GATES, DenseGate, Gate, lower
from qtorch.engine.compile.operations import Cnot
from qtorch.engine.simulators.statevector import dense
from qtorch.engine.simulators.statevector.matrices import gate_matrices
from qtorch.support.constants import Constant
from qtorch.support.torch_private import outside_transforms

MAX_NAMED_WIRES = 6  # a wider gate is lowered first
MAX_MATRIX_WIRES = 4
N_PROBES = 32  # more than the dimension that any named gate's matrices span
ZERO = 1e-9
LETTERS = "IXYZ"
PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])

Array = NDArray[np.complex128]
Indices = NDArray[np.intp]


class WideRotation(NamedTuple):
    """A one-wire gate on the last wire, where all the others are 1.

    With `letters`, the gate is an RX, and this Pauli string on the wires takes the place of its X.
    """

    gate: Gate
    wires: tuple[int, ...]
    letters: str = ""


Piece = Gate | DenseGate | WideRotation


def pieces_of(gate: Gate) -> Iterator[Piece]:
    """The gate as pieces that `split_of` takes, up to a global phase."""
    if gate.name in ("i", "globalphase") or not gate.wires:
        return
    if len(gate.wires) <= MAX_NAMED_WIRES:
        yield gate
        return
    if gate.name == "multirz" or gate.name.startswith("paulirot:"):  # its CNOTs would widen bonds
        letters = gate.name.partition(":")[2] or "Z" * len(gate.wires)
        yield WideRotation(Gate("rx", (0,), gate.angles, gate.inverse), gate.wires, letters)
        return
    for operation in lower(gate):
        if isinstance(operation, Cnot):
            yield Gate("cnot", (operation.control, operation.target))
        elif operation.target is not None:
            rotation = Gate(f"r{'xyz'[operation.axis]}", (0,), (operation.angle,))
            yield WideRotation(rotation, (*operation.controls, operation.target))
        elif operation.controls:
            yield WideRotation(Gate("p", (0,), (operation.angle * -0.5,)), operation.controls)


class Split:
    """The sites of a kind of gate, in ascending order of its wires."""

    def __init__(self, sites: list[Array], pivot: int, is_real: bool) -> None:
        self.fixed = [Constant(site.real if is_real else site) for site in sites]
        self.pivot = pivot  # its fixed site gives only its shape, or what is added to it
        self.is_real = is_real
        self.bonds = [site.shape[-1] for site in sites[:-1]]

    def pivot_sites(self, matrices: Tensor) -> Tensor:
        """The gate's matrices (..., 2**k, 2**k) -> (..., left, 2, 2, right)."""
        return matrices[..., None, :, :, None]


class _ByEntries(Split):
    def __init__(self, sites: list[Array], pivot: int, is_real: bool, entries: Indices) -> None:
        super().__init__(sites, pivot, is_real)
        self._entries = Constant(entries.ravel())

    def pivot_sites(self, matrices: Tensor) -> Tensor:
        chosen = matrices.flatten(-2).index_select(-1, self._entries.on(matrices.device))
        return chosen.unflatten(-1, self.fixed[self.pivot].values.shape)


class _ByControls(Split):
    """1 + |1><1| ⊗ ... ⊗ (U - 1): each bond says which of the two terms this is."""

    def __init__(self, n_wires: int, pivot: int, is_real: bool) -> None:
        sites = []
        for place in range(n_wires):
            site = np.zeros((1 + (place > 0), 2, 2, 1 + (place < n_wires - 1)), np.complex128)
            site[0, :, :, 0] = np.eye(2)
            site[-1, :, :, -1] += -np.eye(2) if place == pivot else np.diag([0, 1])
            sites.append(site)
        super().__init__(sites, pivot, is_real)

    def pivot_sites(self, matrices: Tensor) -> Tensor:
        rest = self.fixed[self.pivot].like(matrices)
        padding = rest.shape[-1] - 1, 0, 0, 0, 0, 0, rest.shape[0] - 1, 0
        return rest + torch.nn.functional.pad(super().pivot_sites(matrices), padding)


class _ByLetters(Split):
    """cos 1 - i sin P: each bond says which of the two terms this is. The pivot comes first."""

    def __init__(self, letters: str) -> None:
        terms = [np.stack([PAULIS[0], PAULIS[LETTERS.index(letter)]]) for letter in letters]
        sites = [np.einsum("lst,lr->lstr", own, np.eye(2)) for own in terms]
        sites[0], sites[-1] = sites[0].sum(0, keepdims=True), sites[-1].sum(-1, keepdims=True)
        super().__init__(sites, 0, is_real=False)

    def pivot_sites(self, matrices: Tensor) -> Tensor:
        return self.fixed[0].like(matrices) * matrices[..., None, None, None, 0, :]


def split_of(piece: Piece) -> Split:
    """Pieces that differ only in their angles, and in wires of the same order, share one.

    No others do, so gates with the same split can have their matrices computed together.
    """
    wires = piece.wires
    order = tuple(sorted(range(len(wires)), key=wires.__getitem__))
    if isinstance(piece, Gate):
        return _split_named(piece.name, piece.inverse, order)
    if isinstance(piece, DenseGate):
        return _split_dense(piece.n_controls, piece.inverse, piece.checked, order)
    if piece.letters:
        return _split_letters("".join(piece.letters[place] for place in order), piece.gate.inverse)
    return _split_wide(piece.gate.name, len(wires), order.index(len(wires) - 1))


@functools.lru_cache(maxsize=1024)
def _split_named(name: str, inverse: bool, order: tuple[int, ...]) -> Split:
    angles = np.random.default_rng(0).uniform(-6, 6, (N_PROBES, GATES[name].n_angles))
    with outside_transforms(), torch.no_grad():
        probes = gate_matrices(name, len(order), inverse, torch.from_numpy(angles), fused=False)
        return _best_split(probes.numpy(force=True), order)


@functools.lru_cache(maxsize=1024)
def _split_dense(n_controls: int, _inverse: bool, _checked: bool, order: tuple[int, ...]) -> Split:
    size = 1 << len(order) - n_controls
    parts = np.random.default_rng(0).normal(size=(2, size**2 + 1, size, size))
    with outside_transforms(), torch.no_grad():
        matrices = torch.from_numpy(parts[0] + 1j * parts[1])
        probes = dense.full_matrix(DenseGate(order, n_controls), matrices)
        return _best_split(probes.numpy(force=True), order)


@functools.lru_cache(maxsize=1024)
def _split_wide(name: str, n_wires: int, pivot: int) -> Split:
    return _ByControls(n_wires, pivot, is_real=name == "ry")


@functools.lru_cache(maxsize=1024)
def _split_letters(letters: str, _inverse: bool) -> Split:
    return _ByLetters(letters)


def _best_split(probes: Array, order: tuple[int, ...]) -> Split:
    """The split with the narrowest bonds, for matrices (probes, 2**k, 2**k) of one kind."""
    width = len(order)
    is_real = bool(np.abs(probes.imag).max() < ZERO)
    if width == 1:
        return Split([np.zeros((1, 2, 2, 1), np.complex128)], 0, is_real)
    by_wire = [axis for place in order for axis in (place, width + place)]
    entries = np.arange(4**width).reshape((2,) * 2 * width).transpose(by_wire)
    values = probes.reshape(len(probes), -1).T
    splits = [_split_at(pivot, entries, values, is_real) for pivot in reversed(range(width))]
    return min(splits, key=lambda split: sum(split.bonds))


def _split_at(pivot: int, entries: Indices, values: Array, is_real: bool) -> Split:
    """Peel off the wires before the pivot, then those after it. `entries` index `values`."""
    width = entries.ndim // 2
    before, after = [], []
    left = right = 1
    for _ in range(pivot):
        entries = entries.reshape(4 * left, -1)
        basis, rows = _interpolation(values[entries].reshape(len(entries), -1))
        before.append(basis.reshape(left, 2, 2, -1))
        entries, left = entries[rows], len(rows)
    for _ in range(width - 1 - pivot):
        entries = entries.reshape(-1, 4 * right)
        basis, rows = _interpolation(values[entries.T].reshape(4 * right, -1))
        after.append(basis.T.reshape(-1, 2, 2, right))
        entries, right = entries[:, rows], len(rows)
    sites = [*before, np.zeros((left, 2, 2, right), np.complex128), *reversed(after)]
    assert all(first.shape[-1] == second.shape[0] for first, second in pairwise(sites))
    return _ByEntries(sites, pivot, is_real, entries)


def _interpolation(matrix: Array) -> tuple[Array, list[int]]:
    """A basis and the fewest rows such that matrix = basis @ matrix[rows]."""
    rest, rows = matrix, []
    while (norms := np.linalg.norm(rest, axis=1)).max() > ZERO:
        rows.append(int(norms.argmax()))
        unit = rest[rows[-1]] / norms.max()
        rest = rest - np.outer(rest @ unit.conj(), unit)
    basis = matrix @ np.linalg.pinv(matrix[sorted(rows)])
    whole = basis.round()  # so that what is impossible has amplitude 0 exactly
    return np.where(np.abs(basis - whole) < ZERO, whole, basis), sorted(rows)
