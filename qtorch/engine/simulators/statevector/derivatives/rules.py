"""The value and the gradient as one autograd function, whose every derivative is itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.simulators.interface import needs_gradient
from qtorch.engine.simulators.statevector.derivatives import batching
from qtorch.engine.simulators.statevector.derivatives.batching import Results, Shapes
from qtorch.engine.simulators.statevector.derivatives.running import Circuit, Point
from qtorch.support.torch_private import (
    BatchedCotangents,
    apply_by_level,
    is_batched_cotangent,
    under_functionalize,
    under_make_fx,
    under_transform,
    with_forward_mode,
)

PARTS = 3  # of a point


def are_usable() -> bool:
    """Whether all that is watching can do without seeing the work as operations of torch."""
    return not (under_functionalize() or under_make_fx())


def output(circuit: Circuit, per_sample: Tensor, shared: Tensor, initial: Tensor | None) -> Tensor:
    """The segment's output (batch, outputs), under any transform."""
    segment = circuit.segment
    shape = per_sample.shape[0], len(segment.terms) or 1 << segment.n_wires
    point = per_sample, shared[None], initial
    return _evaluate(circuit, (shape, None, None, None), None, point, [])[0]  # type: ignore[return-value]


def gradients(
    circuit: Circuit, inputs: Point, needed: Sequence[bool], cotangent: Tensor
) -> list[Tensor | None]:
    """A backward pass that may be mapped or differentiated. Angles may have any shape."""
    per_sample, shared, initial = inputs
    assert per_sample is not None
    assert shared is not None
    point = per_sample.unsqueeze(-1).flatten(1), shared.reshape(1, -1), initial
    found = _evaluate(circuit, (None, *_shapes(point, needed)), cotangent, point, [])[1:]
    pairs = zip(found, inputs, strict=True)
    return [None if g is None else g.reshape(given.shape) for g, given in pairs]  # type: ignore[union-attr]


def _shapes(tensors: Point, needed: Sequence[bool]) -> list[tuple[int, ...] | None]:
    pairs = zip(tensors, needed, strict=True)
    return [tuple(t.shape) if t is not None and is_needed else None for t, is_needed in pairs]


def _evaluate(
    circuit: Circuit,
    shapes: Shapes,
    cotangent: Tensor | None,
    point: Point,
    directions: Sequence[Point],
) -> Results:
    """`batching.evaluate` with derivatives. Results that are zero for lack of a factor are None."""
    directions = [[t if t is not None and t.shape[-1] else None for t in d] for d in directions]
    if cotangent is None:
        shapes = shapes[0], None, None, None
    if not any(shapes) or any(all(rates is None for rates in d) for d in directions):
        return [None] * len(shapes)
    if not any(shapes[1:]):
        cotangent = None
    tensors = [cotangent, *point, *(rates for direction in directions for rates in direction)]
    if any(t is not None and is_batched_cotangent(t) for t in tensors):
        mapped = BatchedCotangents(tensors)
        shapes = [shape and (*mapped.sizes, *shape) for shape in shapes]
        return mapped.wrap(_evaluate(circuit, shapes, *_split(mapped.unwrapped)))
    if not (under_transform() or needs_gradient(*tensors)):
        return batching.evaluate(circuit, shapes, cotangent, point, directions)
    return _spread(apply_by_level(_Derivative, _Request(circuit, shapes), *tensors), shapes)


def _split(flat: Sequence[Any]) -> tuple[Any, Sequence[Any], list[Sequence[Any]]]:
    """What belongs to the cotangent, to the point and to each direction."""
    point, *directions = (flat[start : start + PARTS] for start in range(1, len(flat), PARTS))
    return flat[0], point, directions


def _spread(tensors: Sequence[Tensor | None], shapes: Shapes) -> Results:
    """One for each wanted result, put in their places."""
    remaining = iter(tensors)
    return [None if shape is None else next(remaining) for shape in shapes]


def _sums(terms: Sequence[Results]) -> Results:
    present = ([t for t in column if t is not None] for column in zip(*terms, strict=True))
    return [sum(column[1:], column[0]) if column else None for column in present]


@dataclass(frozen=True)
class _Request:
    """Not a tuple, which `torch.func` would take apart."""

    circuit: Circuit
    shapes: Shapes


class _Derivative(torch.autograd.Function):
    """From a cotangent, a point and directions, all in one row, to the wanted results."""

    @staticmethod
    def forward(request: _Request, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        results = batching.evaluate(request.circuit, request.shapes, *_split(tensors))
        return tuple(result for result in results if result is not None)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.request, *tensors = inputs
        ctx.dtypes = [result.dtype for result in output]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        """The loss is <of_value, value>, plus <cotangent, value> with one more direction."""
        tensors = ctx.saved_tensors
        cotangent, point, directions = _split(tensors)
        needed = _shapes(tensors, ctx.needs_input_grad[1:])
        for_cotangent, for_point, for_directions = _split(needed)
        of_value, *of_gradient = _spread(given, ctx.request.shapes)
        circuit = ctx.request.circuit
        if directions or cotangent is not None:  # only a first derivative uses the forward run
            circuit = replace(circuit, kept=None)

        def term(weights: Tensor | None, for_weights: Any, more: list[Point]) -> Results:
            shapes = for_weights, *for_point
            results = _evaluate(circuit, shapes, weights, point, [*directions, *more])
            for k, for_direction in enumerate(for_directions):
                others = [*directions[:k], *directions[k + 1 :], *more]
                results += _evaluate(circuit, (None, *for_direction), weights, point, others)[1:]
            return results

        terms = [term(of_value, None, [])]
        if cotangent is not None:
            terms.append(term(cotangent, for_cotangent, [of_gradient]))
        return None, *_sums(terms)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        """A moving point is one more direction, and the results are linear in all else."""
        cotangent, point, directions = _split(ctx.saved_tensors)
        of_cotangent, of_point, of_directions = _split(tangents)
        circuit, shapes = replace(ctx.request.circuit, kept=None), ctx.request.shapes
        terms = [
            _evaluate(circuit, shapes, cotangent, point, [*directions, of_point]),
            _evaluate(circuit, (None, *shapes[1:]), of_cotangent, point, directions),
        ]
        for k, of_direction in enumerate(of_directions):
            changed = [*directions[:k], of_direction, *directions[k + 1 :]]
            terms.append(_evaluate(circuit, shapes, cotangent, point, changed))
        with with_forward_mode():  # or an outer `jvp` would take the sums for constants
            sums = _sums(terms)
        wanted = [(total, shape) for total, shape in zip(sums, shapes, strict=True) if shape]
        return tuple(
            torch.zeros(shape, dtype=dtype, device=point[0].device) if total is None else total
            for (total, shape), dtype in zip(wanted, ctx.dtypes, strict=True)
        )

    @staticmethod
    def vmap(
        info: Any, axes: tuple[Any, ...], request: _Request, *tensors: Tensor | None
    ) -> tuple[tuple[Tensor, ...], int]:
        """One more leading axis."""
        leading = [
            t if t is None else t[None] if axis is None else t.movedim(axis, 0)
            for t, axis in zip(tensors, axes[1:], strict=True)
        ]
        shapes = [shape and (info.batch_size, *shape) for shape in request.shapes]
        results = _evaluate(request.circuit, shapes, *_split(leading))
        return tuple(result for result in results if result is not None), 0
