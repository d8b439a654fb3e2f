"""Values and gradients for tensors (*axes, width), whose leading axes broadcast.

The last of those axes is the batch, and each `vmap` adds one. Axes along which the point varies
become the *rows* of a run. Along the others, the *calls*, only directions or cotangents vary, so
that all calls can share a forward run, or the Jacobian of each row.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.simulators.statevector.derivatives import running
from qtorch.engine.simulators.statevector.derivatives.running import (
    INITIAL,
    PER_SAMPLE,
    SHARED,
    Circuit,
    Point,
    Wanted,
)
from qtorch.support.precision import full_precision

Shapes = Sequence[tuple[int, ...] | None]  # of the value and the gradient's parts; None if unwanted
Results = list[Tensor | None]  # the value, and the gradient's parts

# With fewer amplitudes than this in a call, all calls run as one batch, and otherwise one by one.
FEW_ON_CPU = 1 << 11
FEW_ON_GPU = 1 << 20
FEW_FOR_DIRECTIONS = 16  # times as many, since such calls share nothing and cost more to start


def evaluate(
    circuit: Circuit,
    shapes: Shapes,
    cotangent: Tensor | None,
    point: Point,
    directions: Sequence[Point],
) -> Results:
    """Each result is summed over the axes along which its shape has size 1."""
    tensors = [t for group in ([cotangent], point, *directions) for t in group if t is not None]
    all_shapes = [t.shape for t in tensors] + [shape for shape in shapes if shape is not None]
    if any(0 in shape[:-1] for shape in all_shapes):
        return _zeros(circuit, shapes, point)
    axes = _Axes(all_shapes, [tensor.shape for tensor in point if tensor is not None])
    is_keeping = circuit.kept is not None and cotangent is None
    by_row = axes.has_rows(shapes[1 + SHARED]) or (
        is_keeping and circuit.keeps_by_row and axes.has_mapped_rows
    )
    wanted = Wanted(shapes[0] is not None, tuple(shape is not None for shape in shapes[1:]), by_row)
    results = _calls(
        circuit,
        axes.n_calls,
        axes.flatten(cotangent) if any(wanted.gradients) else None,
        axes.flatten_point(point),
        list(map(axes.flatten_point, directions)),
        wanted,
    )
    return [
        None if result is None or shape is None else axes.restore(result, shape)
        for result, shape in zip(results, shapes, strict=True)
    ]


def _zeros(circuit: Circuit, shapes: Shapes, point: Any) -> Results:
    real = point[PER_SAMPLE]
    are_complex = circuit.segment.readout == "state", False, False, True
    dtypes = [real.dtype.to_complex() if is_complex else real.dtype for is_complex in are_complex]
    pairs = zip(shapes, dtypes, strict=True)
    return [None if shape is None else real.new_zeros(shape, dtype=dtype) for shape, dtype in pairs]


class _Axes:
    """Between (*axes, width) and (calls or 1, rows or 1, width)."""

    def __init__(self, shapes: Sequence[Sequence[int]], of_point: Sequence[Sequence[int]]) -> None:
        self.sizes = list(map(max, zip(*shapes, strict=True)))[:-1]
        varies = [max(sizes) > 1 for sizes in zip(*of_point, strict=True)][:-1]
        self.calls = [axis for axis, is_row in enumerate(varies) if not is_row]
        self.rows = [axis for axis, is_row in enumerate(varies) if is_row]
        self.order = [*self.calls, *self.rows, len(varies)]
        self.n_calls = prod(self.sizes[axis] for axis in self.calls)
        self.n_rows = prod(self.sizes[axis] for axis in self.rows)
        self.has_mapped_rows = any(varies[:-1])

    def has_rows(self, shape: Sequence[int] | None) -> bool:
        return shape is not None and any(shape[axis] > 1 for axis in self.rows)

    def _grid(self, has_calls: bool, has_rows: bool) -> tuple[list[int], list[int]]:
        return (
            [self.sizes[axis] if has_calls else 1 for axis in self.calls],
            [self.sizes[axis] if has_rows else 1 for axis in self.rows],
        )

    def flatten(self, tensor: Tensor | None, may_be_shared: bool = False) -> Tensor | None:
        if tensor is None:
            return None
        shape = tensor.shape
        has_calls = any(shape[axis] > 1 for axis in self.calls)
        calls, rows = self._grid(has_calls, not may_be_shared or self.has_rows(shape))
        grid = tensor.permute(self.order).expand(*calls, *rows, shape[-1])
        return grid.reshape(prod(calls), prod(rows), shape[-1])

    def flatten_point(self, point: Point) -> Point:
        return [self.flatten(tensor, part == SHARED) for part, tensor in enumerate(point)]

    def restore(self, result: Tensor, shape: tuple[int, ...]) -> Tensor:
        n_calls, n_rows, width = result.shape
        calls, rows = self._grid(n_calls > 1, n_rows > 1)
        inverse = sorted(range(len(self.order)), key=self.order.__getitem__)
        grid = result.reshape(*calls, *rows, width).permute(inverse)
        full = [self.sizes[a] if a in self.calls else n for a, n in enumerate(grid.shape[:-1])]
        # Without `detach`, autograd would take it for a view, and refuse changes in place.
        return grid.expand(*full, width).sum_to_size(shape).contiguous().detach()


def _calls(
    circuit: Circuit,
    n_calls: int,
    cotangent: Tensor | None,
    point: Point,
    directions: Sequence[Point],
    wanted: Wanted,
) -> Results:
    """On tensors (calls or 1, rows or 1, width), of which the point's have one call."""
    segment = circuit.segment
    varying = [k for k, own in enumerate(directions) if any(_has_calls(t) for t in own)]
    if not varying and not _has_calls(cotangent):
        return _one_run(circuit, cotangent, point, directions, wanted)
    if segment.readout != "state":
        n_outputs = len(segment.terms) or 1 << segment.n_wires
        if cotangent is not None and not varying and n_calls > n_outputs:
            return _pulled_back(circuit, cotangent, point, directions, wanted)
        if cotangent is None and len(varying) == 1 and n_calls >= n_outputs:
            others = [own for k, own in enumerate(directions) if k not in varying]
            return _pushed_forward(circuit, n_outputs, point, others, directions[varying[0]])
    per_sample: Any = point[PER_SAMPLE]
    few = (FEW_ON_CPU if per_sample.is_cpu else FEW_ON_GPU) * (FEW_FOR_DIRECTIONS if varying else 1)
    if per_sample.shape[1] << segment.n_wires < few:
        return _as_rows(circuit, n_calls, cotangent, point, directions, wanted)
    if not varying:
        return _one_run(circuit, cotangent, point, directions, wanted)

    def one_call(call: int) -> Results:
        def pick(tensor: Any) -> Any:
            return tensor[call : call + 1] if _has_calls(tensor) else tensor

        own = [list(map(pick, direction)) for direction in directions]
        return _one_run(circuit, pick(cotangent), point, own, wanted)

    by_part: Any = zip(*map(one_call, range(n_calls)), strict=True)
    return [None if parts[0] is None else torch.cat(parts) for parts in by_part]


def _has_calls(tensor: Tensor | None) -> bool:
    return tensor is not None and len(tensor) > 1


def _one_run(
    circuit: Circuit,
    cotangent: Tensor | None,
    point: Point,
    directions: Sequence[Point],
    wanted: Wanted,
) -> Results:
    """If only the cotangent has several calls."""
    point, *directions = ([t if t is None else t[0] for t in own] for own in (point, *directions))
    cotangents = () if cotangent is None else cotangent.unbind()
    value, gradients = running.run(circuit, point, directions, cotangents, wanted)
    by_part: Any = zip(*gradients, strict=True) if gradients else [[None]] * 3
    return list(map(_stacked, ([value], *by_part)))


def _stacked(parts: Any) -> Tensor | None:
    if parts[0] is None:
        return None
    return parts[0][None] if len(parts) == 1 else torch.stack(parts)


def _as_rows(
    circuit: Circuit,
    n_calls: int,
    cotangent: Tensor | None,
    point: Point,
    directions: Sequence[Point],
    wanted: Wanted,
) -> Results:
    """All calls as one batch."""
    n_rows = point[PER_SAMPLE].shape[1]  # type: ignore[union-attr]

    def folded(tensor: Tensor | None, may_be_shared: bool = False) -> Tensor | None:
        if tensor is None or (may_be_shared and tensor.shape[:2] == (1, 1)):
            return tensor
        return tensor.expand(n_calls, n_rows, -1).flatten(0, 1)[None]

    point, *directions = (
        [folded(tensor, part == SHARED) for part, tensor in enumerate(own)]
        for own in (point, *directions)
    )
    wanted = wanted._replace(by_row=wanted.gradients[SHARED])
    results = _one_run(replace(circuit, kept=None), folded(cotangent), point, directions, wanted)
    return [None if r is None else r[0].unflatten(0, (n_calls, n_rows)) for r in results]


def _jacobians(
    circuit: Circuit, n_outputs: int, point: Point, directions: Sequence[Point], wanted: Wanted
) -> Results:
    """The value, and the gradient (outputs, rows, width) of each of its numbers."""
    per_sample: Any = point[PER_SAMPLE]
    basis = torch.eye(n_outputs, dtype=per_sample.dtype, device=per_sample.device)
    cotangent = basis[:, None].expand(-1, per_sample.shape[1], -1)
    wanted = wanted._replace(by_row=wanted.gradients[SHARED])
    return _calls(circuit, n_outputs, cotangent, point, directions, wanted)


def _pulled_back(
    circuit: Circuit, cotangent: Tensor, point: Point, directions: Sequence[Point], wanted: Wanted
) -> Results:
    """For more cotangents than a row has outputs."""
    value, *jacobians = _jacobians(circuit, cotangent.shape[2], point, directions, wanted)
    results = [None if value is None else value[:1]]
    with full_precision(cotangent.device):
        for part, jacobian in enumerate(jacobians):
            if jacobian is None:
                results.append(None)
            elif part == SHARED and not wanted.by_row:
                results.append(torch.einsum("cro,orw->cw", cotangent, jacobian)[:, None])
            else:
                results.append(torch.einsum("cro,orw->crw", cotangent.to(jacobian), jacobian))
    return results


def _pushed_forward(
    circuit: Circuit, n_outputs: int, point: Point, others: Sequence[Point], direction: Point
) -> Results:
    """For a direction with at least as many calls as a row has outputs."""
    wanted = Wanted(False, tuple(rates is not None for rates in direction), True)
    jacobians = _jacobians(replace(circuit, kept=None), n_outputs, point, others, wanted)[1:]
    terms = []
    for part, (rates, jacobian) in enumerate(zip(direction, jacobians, strict=True)):
        if rates is not None and jacobian is not None:
            with full_precision(rates.device):
                term = torch.einsum("crw,orw->cro", rates.conj(), jacobian)
            terms.append(term.real if part == INITIAL else term)
    return [sum(terms[1:], terms[0]), None, None, None]
