"""Trace each angle back to a column of some tensor, so that a replay does no work per gate.

The kernels take two tables of angles, one with a row per sample and one that all samples share.
An angle such as `2 * x[:, 1]` is a view of x, and so already a `Column`: element 1 of each row of
x, times 2. Circuits also compute angles one gate at a time:

    for k in range(30):
        qdev.ry(k, x[:, k] * weight[k])

Replaying that would take 30 small products. Operations that apply one function to columns of the
same tensors are therefore gathered into a `Bundle`, here the single product `x * weight`, and each
angle becomes a column of its result. `graph` explains slots and views.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.trace.graph import Graph
from qtorch.engine.trace.nodes import Slot
from qtorch.support.constants import on_device
from qtorch.support.torch_private import outside_transforms


class Column(NamedTuple):
    """`scale * value + offset`, with the value an element of a slot, or of each of its rows."""

    slot: int
    per_sample: bool
    element: int
    scale: float = 1.0
    offset: float = 0.0


class _Operand(NamedTuple):
    """One argument of a bundle's function: a column of one tensor for each member."""

    slot: int
    per_sample: bool
    elements: Tensor | None  # None for all of them, in order
    scales: Tensor | None  # None, like `offsets`, if no column is scaled or shifted
    offsets: Any

    def pick(self, values: dict[int, Tensor]) -> Tensor:
        """(batch, members) or (members,)."""
        slot, per_sample, elements, scales, offsets = self
        flat = values[slot]
        if flat.dim() != 1 + per_sample:
            flat = flat.reshape(flat.shape[0], -1) if per_sample else flat.reshape(-1)
        picked = flat if elements is None else flat.index_select(-1, elements)
        return picked if scales is None else torch.addcmul(offsets, picked, scales)


class Bundle:
    """One elementwise function over many columns. Its result is (batch, members) or (members,).

    A member is one of the circuit's own calls of the function, known by its arguments.
    """

    def __init__(self, slot: int, function: Any, arguments: tuple[Any, ...], like: Tensor) -> None:
        self.slot = slot  # of the result
        self.function = function
        self.members: dict[tuple[Any, ...], int] = {}  # the column of each in the result
        self.per_sample = any(isinstance(a, Column) and a.per_sample for a in arguments)
        self.operands = [(a.slot, a.per_sample) for a in arguments if isinstance(a, Column)]
        self._dtype = like.dtype
        self._device = like.device
        self._arguments: list[Any] = []

    def freeze(self, shape_of: Callable[[int, bool], tuple[int, ...]]) -> None:
        """Once all members have joined, turn their arguments into operands."""
        for given in zip(*self.members, strict=True):
            first = given[0]
            if not isinstance(first, Column):  # a number, which all members share
                self._arguments.append(first)
                continue
            _, _, elements, scales, offsets = zip(*given, strict=True)
            is_whole = elements == tuple(range(prod(shape_of(first.slot, first.per_sample))))
            is_plain = set(scales) == {1} and set(offsets) == {0}
            operand = _Operand(
                first.slot,
                first.per_sample,
                None if is_whole else on_device(elements, torch.int64, self._device),
                None if is_plain else on_device(scales, self._dtype, self._device),
                None if is_plain else on_device(offsets, self._dtype, self._device),
            )
            self._arguments.append(operand)

    def run(self, values: dict[int, Tensor]) -> Tensor:
        return self.function(
            *[each.pick(values) if type(each) is _Operand else each for each in self._arguments]
        )


class Columns:
    """Finds the columns of a graph's tensors. Bundles get the slots after the graph's own."""

    MAX_NESTING = 16  # of bundles that read bundles; deeper operations are replayed one by one

    def __init__(self, graph: Graph, batch: int) -> None:
        self.graph = graph
        self.batch = batch
        self.bundles: dict[Any, Bundle] = {}  # each reads only earlier ones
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
        """Columns of the view's root where that is possible, and otherwise of the view itself."""
        view = self.graph.views[slot]
        root = self.graph.values[view.root]
        with outside_transforms():
            index = self.graph.index(slot).numpy()
        index = index.reshape(len(index) if per_sample else 1, -1)
        rows = np.arange(len(index))[:, None]
        if (index == index[0]).all():  # every row holds the same elements, as after `expand`
            per_sample = False
        elif root.shape[:1] != (len(index),) or (index - rows * root[0].numel() != index[0]).any():
            # Rows do not take the same elements from their own rows of the root.
            return [Column(slot, True, element) for element in range(index.shape[1])]
        return [
            Column(view.root, per_sample, k, view.scale, view.offset) for k in index[0].tolist()
        ]

    def _bundle(self, slot: int, per_sample: bool, nesting: int) -> Column | None:
        """Add the operation that made this slot to a bundle, if it made a single column."""
        node = self._elementwise.get(slot)
        value = self.graph.values[slot]
        is_one_column = value.numel() == (self.batch if per_sample else 1)
        if node is None or not is_one_column or nesting > self.MAX_NESTING:
            return None
        for operand in (self.graph.values[read] for read in node.reads):
            is_alike = (operand.dtype, operand.device) == (value.dtype, value.device)
            if not is_alike or (operand.numel() > 1 and operand.shape[0] != self.batch):
                return None
        arguments = tuple(self._as_column(argument, nesting) for argument in node.args)
        tensors = ((a.slot, a.per_sample) if isinstance(a, Column) else a for a in arguments)
        key = node.function, *tensors
        if key not in self.bundles:
            own_slot = len(self.graph.values) + len(self.bundles)
            self.bundles[key] = Bundle(own_slot, node.function, arguments, value)
        bundle = self.bundles[key]
        member = bundle.members.setdefault(arguments, len(bundle.members))
        return Column(bundle.slot, bundle.per_sample, member)

    def _as_column(self, argument: Any, nesting: int) -> Any:
        """A number stays as it is."""
        if not isinstance(argument, Slot):
            return argument
        per_sample = self.graph.values[argument.number].numel() > 1
        return self.of(argument.number, per_sample, nesting + 1)[0]

    def finish(self) -> list[Bundle]:
        """The bundles, in the order in which they must run."""
        for bundle in self.bundles.values():
            bundle.freeze(self.shape)
        return list(self.bundles.values())

    def shape(self, slot: int, per_sample: bool) -> tuple[int, ...]:
        """Without the batch axis."""
        if slot < len(self.graph.values):
            return tuple(self.graph.values[slot].shape[int(per_sample) :])
        return (len(list(self.bundles.values())[slot - len(self.graph.values)].members),)
