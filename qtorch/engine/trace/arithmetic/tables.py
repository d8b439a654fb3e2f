"""Make the two tables of angles outside autograd, with the sums and products among them."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.record.layout import Layout
from qtorch.engine.trace.arithmetic import kernels
from qtorch.engine.trace.columns import Bundle, Column
from qtorch.engine.trace.operations import name_of

Root = tuple[int, bool]  # a slot, and whether it is read per sample


class Tables:
    """They start with the columns of `layout`, and go on with those that only operands read.

    Args:
        layout: of the `roots`.
        roots: what the circuit's angles read.
        bundles: all of the circuit's, in their order.
        shapes: of the roots and of the bundles' operands, without the batch axis.

    The caller runs the bundles in `left_to_torch`, and then passes the tensors of `slots`.
    """

    def __init__(
        self,
        layout: Layout,
        roots: Sequence[Root],
        bundles: Sequence[Bundle],
        shapes: dict[Root, tuple[int, ...]],
    ) -> None:
        self.bundles, self.left_to_torch = _split(bundles)
        self._shapes = shapes
        self._starts: dict[Root, int] = {}
        self._widths = [0, 0]  # of the shared table, and of the other
        for number, root in enumerate(roots):
            first = layout.column(number, 0)
            self._starts[root] = first if root[1] else ~first
            self._widths[root[1]] += prod(shapes[root])
        columns, affine = [], []
        for bundle in self.bundles:
            name = name_of(bundle.function)
            sign = -1 if name == "sub" else 1
            for (a, b), member in bundle.members.items():
                result = Column(bundle.slot, bundle.per_sample, member)
                columns.append([*map(self._place, (result, a, b)), name == "mul"])
                affine.append([a.scale, a.offset, sign * b.scale, sign * b.offset])
        self._steps = np.array(columns, np.int64).reshape(-1, 4), np.array(affine).reshape(-1, 4)
        computed = {bundle.slot for bundle in self.bundles}
        given = [root for root in self._starts if root[0] not in computed]
        self.slots = [slot for slot, _ in given]
        self._given = [
            (root[1], slice(self._starts[root], self._starts[root] + prod(shapes[root])), shape)
            for root, shape in zip(given, map(shapes.__getitem__, given), strict=True)
        ]

    def _place(self, column: Column) -> int:
        """Its number in the tables, which grow if they lack its tensor."""
        root = column.slot, column.per_sample
        if root not in self._starts:
            self._starts[root] = self._widths[column.per_sample]
            self._widths[column.per_sample] += prod(self._shapes[root])
        place = self._starts[root] + column.element
        return place if column.per_sample else ~place

    def fill(self, tensors: Sequence[Tensor], batch: int) -> tuple[Tensor, Tensor]:
        """Per-sample angles (batch, p) and shared ones (s,), from CPU tensors of one dtype."""
        arrays = [tensor.numpy(force=True) for tensor in tensors]
        shared = np.empty(self._widths[False], arrays[0].dtype)
        per_sample = np.empty((batch, self._widths[True]), shared.dtype)
        for array, (is_per_sample, place, _) in zip(arrays, self._given):  # noqa: B905
            if is_per_sample:
                per_sample[:, place] = array.reshape(batch, -1)
            else:
                shared[place] = array.ravel()
        if self.bundles:
            kernels.forward(*self._steps, per_sample, shared)
        return torch.from_numpy(per_sample), torch.from_numpy(shared)

    def spread(self, tables: Sequence[Tensor], gradients: Sequence[Tensor]) -> list[Tensor]:
        """The gradients of the tensors of `fill`, from those of its tables, which it overwrites."""
        d_per_sample, d_shared = gradients[0].numpy(), gradients[1].numpy()
        if self.bundles:
            values = tables[0].numpy(), tables[1].numpy()
            kernels.backward(*self._steps, *values, d_per_sample, d_shared)
        parts: list[Any] = [
            d_per_sample[:, place].reshape(-1, *shape)
            if is_per_sample
            else d_shared[place].reshape(shape)
            for is_per_sample, place, shape in self._given
        ]
        return [torch.from_numpy(part.copy()) for part in parts]


def _split(bundles: Sequence[Bundle]) -> tuple[list[Bundle], list[Bundle]]:
    """Sums and products of two columns that no other kind of bundle needs, and all the rest."""
    own: list[Bundle] = []
    others: list[Bundle] = []
    needed_by_torch = set[int]()
    for bundle in reversed(bundles):
        is_arithmetic = name_of(bundle.function) in ("mul", "add", "sub")
        if is_arithmetic and len(bundle.operands) == 2 and bundle.slot not in needed_by_torch:
            own.append(bundle)
        else:
            others.append(bundle)
            needed_by_torch.update(slot for slot, _ in bundle.operands)
    return own[::-1], others[::-1]
