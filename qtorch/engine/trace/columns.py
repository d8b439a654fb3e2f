"""Trace each angle back to a column of some tensor.

Circuits often compute angles one gate at a time, as in `x[:, k] * weight[k]`. Such operations are
gathered into bundles, each of which runs once for all its gates.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.trace.graph import Graph, Slot
from qtorch.support.constants import on_device


class Column(NamedTuple):
    """`scale * value + offset`, with the value an element of a slot, or of each of its rows."""

    slot: int
    per_sample: bool
    element: int
    scale: float = 1.0
    offset: float = 0.0


class Bundle:
    """One elementwise function over many columns. Its result is (batch, members) or (members,)."""

    def __init__(self, slot: int, function: Any, arguments: tuple[Any, ...]) -> None:
        self.slot, self.function = slot, function
        self.members: dict[tuple[Any, ...], int] = {}  # the arguments of each
        self.per_sample = any(isinstance(a, Column) and a.per_sample for a in arguments)
        self.reads = [a.slot for a in arguments if isinstance(a, Column)]

    def freeze(self, like: Tensor, shape_of: Callable[[int, bool], tuple[int, ...]]) -> None:
        self._operands: list[Any] = []
        for given in zip(*self.members, strict=True):
            if not isinstance(given[0], Column):
                self._operands.append(given[0])
                continue
            _, _, elements, scales, offsets = zip(*given, strict=True)
            plain = set(scales) == {1} and set(offsets) == {0}
            whole = elements == tuple(range(prod(shape_of(*given[0][:2]))))
            index = None if whole else on_device(elements, torch.int64, like.device)
            affine = [on_device(v, like.dtype, like.device) for v in (offsets, scales) if not plain]
            self._operands.append((given[0], index, affine))

    def run(self, values: dict[int, Tensor]) -> Tensor:
        return self.function(
            *(_pick(values, *o) if isinstance(o, tuple) else o for o in self._operands)
        )


def _pick(
    values: dict[int, Tensor], first: Column, index: Tensor | None, affine: list[Tensor]
) -> Tensor:
    flat = values[first.slot]
    if flat.dim() != 1 + first.per_sample:
        flat = flat.reshape(flat.shape[0], -1) if first.per_sample else flat.reshape(-1)
    picked = flat if index is None else flat.index_select(-1, index)
    return torch.addcmul(affine[0], picked, affine[1]) if affine else picked


class Columns:
    """Finds the columns of a graph's tensors. Bundles get the slots after the graph's own."""

    MAX_NESTING = 16

    def __init__(self, graph: Graph, batch: int) -> None:
        self.graph, self.batch = graph, batch
        self.bundles: dict[Any, Bundle] = {}  # each reads only earlier ones
        self.likes: dict[int, Tensor] = {}
        self._elementwise = {node.writes[0]: node for node in graph.nodes if node.elementwise}
        self._bundled: dict[tuple[int, bool], Column | None] = {}

    def of(self, slot: int, per_sample: bool, nesting: int = 0) -> list[Column]:
        """The columns of one row of the slot's tensor, or of all of it if it is shared."""
        columns = self._in_root(slot, per_sample)
        root = columns[0].slot, columns[0].per_sample
        if root not in self._bundled:
            self._bundled[root] = self._bundle(*root, nesting)
        if (bundled := self._bundled[root]) is None:
            return columns
        return [bundled._replace(scale=c.scale, offset=c.offset) for c in columns]

    def _in_root(self, slot: int, per_sample: bool) -> list[Column]:
        view, index = self.graph.views[slot], self.graph.index(slot).numpy()
        index = index.reshape(len(index) if per_sample else 1, -1)
        root, rows = self.graph.values[view.root], np.arange(len(index))[:, None]
        if (index == index[0]).all():
            per_sample = False
        elif root.shape[:1] != (len(index),) or (index - rows * root[0].numel() != index[0]).any():
            return [Column(slot, True, element) for element in range(index.shape[1])]
        return [
            Column(view.root, per_sample, k, view.scale, view.offset) for k in index[0].tolist()
        ]

    def _bundle(self, slot: int, per_sample: bool, nesting: int) -> Column | None:
        node, value = self._elementwise.get(slot), self.graph.values[slot]
        if (
            node is None
            or nesting > self.MAX_NESTING
            or value.numel() != (self.batch if per_sample else 1)
        ):
            return None
        operands = [self.graph.values[read] for read in node.reads]
        if any((t.dtype, t.device) != (value.dtype, value.device) for t in operands) or any(
            t.numel() > 1 and t.shape[0] != self.batch for t in operands
        ):
            return None
        arguments = tuple(
            self.of(a.number, self.graph.values[a.number].numel() > 1, nesting + 1)[0]
            if isinstance(a, Slot)
            else a
            for a in node.args
        )
        key = node.function, tuple(a[:2] if isinstance(a, Column) else a for a in arguments)
        if key not in self.bundles:
            self.bundles[key] = Bundle(
                len(self.graph.values) + len(self.bundles), node.function, arguments
            )
            self.likes[self.bundles[key].slot] = value
        bundle = self.bundles[key]
        return Column(
            bundle.slot,
            bundle.per_sample,
            bundle.members.setdefault(arguments, len(bundle.members)),
        )

    def finish(self) -> list[Bundle]:
        for bundle in self.bundles.values():
            bundle.freeze(self.likes[bundle.slot], self.shape)
        return list(self.bundles.values())

    def shape(self, slot: int, per_sample: bool) -> tuple[int, ...]:
        """Without the batch axis."""
        if slot < len(self.graph.values):
            return tuple(self.graph.values[slot].shape[int(per_sample) :])
        return (len(list(self.bundles.values())[slot - len(self.graph.values)].members),)
