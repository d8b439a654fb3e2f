"""Multiply a stage's gates into one operator site for each wire.

Wires that undergo the same gates are built together, so a regular circuit takes a number of tensor
operations that does not depend on its width. Tensors here are (wires, rows, left, out, in, right),
and have size 1 on an axis along which they are all alike.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from math import log2
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.engine.compile.gates import DenseGate, Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.simulators.interface import Inputs
from qtorch.engine.simulators.mps.plan import Placed, Plan
from qtorch.engine.simulators.mps.splitting import Split, WideRotation
from qtorch.engine.simulators.statevector import dense
from qtorch.engine.simulators.statevector.matrices import gate_matrices
from qtorch.support.constants import Constant
from qtorch.support.torch_private import under_transform

_ZERO_STATE = Constant(np.eye(2, 1).reshape(1, 2, 1, 1))
_IDENTITY = Constant(np.eye(2).reshape(1, 2, 2, 1))


class Kind(NamedTuple):
    """The pivots of gates whose matrices are computed together."""

    split: Split
    per_sample: bool


Factor = Kind | Constant


class Group(NamedTuple):
    wires: list[int]
    factors: tuple[Factor, ...]  # in the order in which they act


class Builder:
    """The tables that turn a call's tensors into sites."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._stages: list[list[Group]] = []
        uses: dict[Kind, list[list[Placed]]] = defaultdict(list)  # for each factor, by wire
        for number, stage in enumerate(plan.stages):
            histories = _histories(stage, plan.n_wires, _IDENTITY if number else _ZERO_STATE)
            alike: dict[tuple[Factor, ...], list[int]] = defaultdict(list)
            for wire, history in enumerate(histories):
                alike[tuple(factor for factor, _ in history)].append(wire)
            self._stages.append([Group(wires, factors) for factors, wires in alike.items()])
            for factors, wires in alike.items():
                for place, factor in enumerate(factors):
                    if isinstance(factor, Kind):
                        uses[factor].append([histories[wire][place][1] for wire in wires])
        self._pivots = {kind: _Pivots(kind, own) for kind, own in uses.items()}

    def stages(self, inputs: Inputs, fused: bool) -> Iterator[list[Tensor]]:
        """For each stage and wire, (rows or 1, left, out, in, right).

        The first stage includes |0>, so its sites are those of a state, with `in` of size 1.
        """
        for groups, built in zip(self._stages, self._build(inputs, fused), strict=True):
            sites: dict[int, Tensor] = {}
            for group, tensor in zip(groups, built, strict=True):
                each = tensor.expand(len(group.wires), *tensor.shape[1:]).unbind()
                sites.update(zip(group.wires, each, strict=True))
            yield [sites[wire] for wire in range(self.plan.n_wires)]

    def only_stage(self, inputs: Inputs, fused: bool) -> Tensor:
        """The state of a plan that has one stage: (wires, rows or 1, bond, 2, bond)."""
        (groups,), (built,) = self._stages, self._build(inputs, fused)
        rows = max(tensor.shape[1] for tensor in built)
        parts = [
            padded(tensor.squeeze(-2), self.plan.bond).expand(len(group.wires), rows, -1, -1, -1)
            for group, tensor in zip(groups, built, strict=True)
        ]
        sites = torch.cat(parts)
        return sites if self._order is None else sites.index_select(0, self._order.on(sites.device))

    @functools.cached_property
    def _order(self) -> Constant | None:
        """Where each wire lies among the groups of the first stage, unless they are in order."""
        wires = [wire for group in self._stages[0] for wire in group.wires]
        return None if wires == sorted(wires) else Constant(np.argsort(wires))

    def _build(self, inputs: Inputs, fused: bool) -> Iterator[list[Tensor]]:
        dtype = inputs.shared.dtype if self.plan.is_real else inputs.shared.dtype.to_complex()
        device = inputs.shared.device
        pivots = {kind: own.sites(inputs, fused, dtype) for kind, own in self._pivots.items()}

        def tensor_of(factor: Factor) -> Tensor:
            if isinstance(factor, Kind):
                return next(pivots[factor])
            return factor.on(device, dtype)[None, None]

        in_kernels = fused and device.type == "cpu" and not under_transform()
        multiply = _fused_product if in_kernels else product
        for groups in self._stages:
            yield [_product_of(list(map(tensor_of, group.factors)), multiply) for group in groups]


def _histories(
    stage: list[Placed], n_wires: int, start: Constant
) -> list[list[tuple[Factor, Placed]]]:
    """What acts on each wire. Both ends of a bond list its gates in the same order."""
    histories: list[list[tuple[Factor, Placed]]] = [[] for _ in range(n_wires)]
    for placed in stage:
        split = placed.split
        for place, wire in enumerate(placed.wires):
            if place == split.pivot:
                per_sample = any(angle.per_sample for angle in _angles_of(placed))
                histories[wire].append((Kind(split, per_sample), placed))
            else:
                histories[wire].append((split.fixed[place], placed))
        for first, last, size in placed.crossings():
            for wire in range(first + 1, last):
                histories[wire].append((_passing(size), placed))
    for history in histories:
        if start is _ZERO_STATE or not history:
            history.insert(0, (start, None))  # type: ignore[arg-type]
    return histories


def _angles_of(placed: Placed) -> tuple[Angle, ...]:
    piece = placed.piece.gate if isinstance(placed.piece, WideRotation) else placed.piece
    return piece.angles if isinstance(piece, Gate) else ()


@functools.cache
def _passing(size: int) -> Constant:
    """The site of a wire that a gate's bond only passes."""
    return Constant(np.einsum("lr,st->lstr", np.eye(size), np.eye(2)))


class _Pivots:
    """The pivot sites of all gates of one kind."""

    def __init__(self, kind: Kind, uses: list[list[Placed]]) -> None:
        self._kind = kind
        self._counts = [len(use) for use in uses]
        every = [placed for use in uses for placed in use]
        piece = every[0].piece
        self._gate = piece.gate if isinstance(piece, WideRotation) else piece
        self._matrices = [placed.matrix for placed in every]
        angles = [angle for placed in every for angle in _angles_of(placed)]
        self._n_angles = len(angles) // len(every)
        # Per-sample columns count from the front of a table. Shared ones count from its end, and
        # come after the zero that constants read.
        columns = [-1 if a.column is None else a.column - (a.column < 0) for a in angles]
        self._columns = Constant(np.array(columns, np.int64))
        self._scales = Constant(np.array([angle.scale for angle in angles], float))
        self._offsets = Constant(np.array([angle.offset for angle in angles], float))

    def sites(self, inputs: Inputs, fused: bool, dtype: torch.dtype) -> Iterator[Tensor]:
        """One tensor for each use."""
        gate = self._gate
        if isinstance(gate, DenseGate):
            given = torch.broadcast_tensors(*[inputs.matrices[k] for k in self._matrices])
            matrices = dense.full_matrix(gate, torch.cat(given).to(dtype))
        else:
            angles = self._angles(inputs)
            matrices = gate_matrices(gate.name, len(gate.wires), gate.inverse, angles, fused)
        sites = self._kind.split.pivot_sites(matrices if dtype.is_complex else matrices.real)
        if isinstance(gate, Gate) and not self._n_angles:
            return iter([_without_rounding(sites)[None]] * len(self._counts))
        return iter(sites.unflatten(0, (sum(self._counts), -1)).split(self._counts))

    def _angles(self, inputs: Inputs) -> Tensor:
        """(gates * rows, angles), or a single row for a gate without angles."""
        shared = inputs.shared
        if not self._n_angles:
            return shared.new_empty(1, 0)
        table = nn.functional.pad(shared.flip(0), (0, 1))[None]
        if self._kind.per_sample:
            table = torch.cat([inputs.per_sample, table.expand(len(inputs.per_sample), -1)], 1)
        chosen = table.index_select(1, self._columns.on(shared.device) % table.shape[1])
        values = chosen * self._scales.like(shared) + self._offsets.like(shared)
        return values.unflatten(1, (-1, self._n_angles)).transpose(0, 1).flatten(0, 1)


def _without_rounding(sites: Tensor) -> Tensor:
    """A fixed gate's matrix comes from rotations, which leave traces where it should be 0."""
    return sites.where(sites.abs() > 8 * torch.finfo(sites.dtype).eps, 0)


def product(later: Tensor, earlier: Tensor) -> Tensor:
    """Of two operator sites (..., left, out, in, right). Their bonds multiply."""
    joined = torch.einsum("...astb,...ctud->...acsubd", later, earlier)
    return joined.flatten(-6, -5).flatten(-2)


def _fused_product(later: Tensor, earlier: Tensor) -> Tensor:
    from qtorch.engine.simulators.mps.cpu.products import Product  # loads Numba

    return Product.apply(later, earlier, product)


def _product_of(factors: Sequence[Tensor], multiply: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Halves of equal size are multiplied first, so only the last product is large."""
    if len(factors) == 1:
        return factors[0]
    sizes = list(accumulate(0.01 + log2(f.shape[-4] * f.shape[-1]) for f in factors))
    middle = min(range(1, len(factors)), key=lambda k: abs(2 * sizes[k - 1] - sizes[-1]))
    return multiply(
        _product_of(factors[middle:], multiply), _product_of(factors[:middle], multiply)
    )


def padded(site: Tensor, bond: int) -> Tensor:
    """A state's site (..., left, 2, right), with zeros up to (..., bond, 2, bond)."""
    left, _, right = site.shape[-3:]
    if left == right == bond:
        return site
    return nn.functional.pad(site, (0, bond - right, 0, 0, 0, bond - left))
