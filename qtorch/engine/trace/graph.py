"""Follow a circuit's tensor operations, so that they can be resolved to indices or replayed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from qtorch.engine.record.understood import IMMUTABLE_TYPES, Untraceable, is_pure
from qtorch.engine.trace.reads import Reads

# Operations by name. A selection only rearranges elements; a copy leaves even their order.
COPIES = {"clone", "contiguous"}
SELECTIONS = COPIES | {"__getitem__", "select", "narrow", "unbind", "split", "chunk", "T", "t"}
SELECTIONS |= {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "transpose"}
SELECTIONS |= {"permute", "movedim", "expand", "repeat", "flip", "roll"}
ELEMENTWISE = {"mul", "div", "add", "sub", "pow", "__rdiv__", "__rsub__", "square", "sqrt", "abs"}
ELEMENTWISE |= {"sin", "cos", "tan", "tanh", "sigmoid", "exp", "log", "neg", "asin", "acos", "atan"}
ELEMENTWISE |= {"arcsin", "arccos", "arctan"}
SIZES = {"shape", "size", "__len__", "numel", "nelement"}
METADATA = {"dim", "ndim", "dtype", "device", "is_cuda", "is_complex", "is_floating_point"}
METADATA |= {"requires_grad", "layout"}
# Their shapes depend on values. Any other such operation is caught when it is replayed.
FILTERS = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
# (scale, offset) of the result, from the number involved.
AFFINE: dict[str, Callable[..., tuple[float, float]]] = {
    "mul": lambda number: (number, 0.0),
    "div": lambda number: (1 / number, 0.0),
    "add": lambda number: (1.0, number),
    "sub": lambda number: (1.0, -number),
    "__rsub__": lambda number: (-1.0, number),
    "neg": lambda: (-1.0, 0.0),
}


@dataclass(frozen=True)
class Slot:
    number: int


@dataclass(frozen=True)
class View:
    """A tensor as `scale * root.flatten()[index] + offset`. Without an index it is in order."""

    root: int
    index: Tensor | None = None
    scale: float = 1.0
    offset: float = 0.0


class Node(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]  # with slots in place of tensors
    kwargs: dict[str, Any]
    reads: list[int]
    writes: list[int]
    shapes: list[torch.Size] | None  # to verify on replay; None if they cannot depend on data
    elementwise: bool


class Graph(TorchFunctionMode):
    """While active, gives every tensor a slot. Slot 0 is the input x, if there is one."""

    def __init__(self, x: Tensor | None, reads: Reads) -> None:
        super().__init__()
        self.leaves: list[int] = []  # the slots of weights and other tensors older than the call
        self.busy = False  # whether an operation is running, whose Python code is replayed with it
        self._reads = reads
        self.values: list[Tensor] = []
        self.views: list[View] = []
        self.nodes: list[Node] = []
        self.failure: str | None = None
        self.uses_batch_size = False
        self._slots: dict[int, int] = {}
        self._paused = False
        self._grad_mode = torch.is_grad_enabled()
        self._rowwise = set[int]()  # slots whose row i comes from x[i] alone
        if x is not None:
            self._rowwise.add(self._add(x, None))

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason

    @contextmanager
    def bookkeeping(self) -> Iterator[None]:
        """Sizes read inside do not tie the trace to this batch size."""
        self._paused = True
        try:
            yield
        except Exception:
            self.fail("a gate raised an error")
            raise
        finally:
            self._paused = False

    def slot(self, tensor: Tensor) -> int:
        if id(tensor) not in self._slots:
            if id(tensor) not in self._reads.places:
                raise Untraceable("it uses a tensor made outside torch's operations")
            self.leaves.append(self._add(tensor, None))
        return self._slots[id(tensor)]

    def original(self, tensor: Tensor) -> int:
        """The slot of the tensor that this one is a plain copy of, or else its own."""
        view = self.views[slot := self.slot(tensor)]
        return view.root if view.index is None and (view.scale, view.offset) == (1, 0) else slot

    def is_rowwise(self, slot: int) -> bool:
        return slot in self._rowwise

    def index(self, slot: int) -> Tensor:
        index, value = self.views[slot].index, self.values[slot]
        return (
            torch.arange(value.numel(), device="cpu").view(value.shape) if index is None else index
        )

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.failure:
            return func(*args, **kwargs)
        self.busy = True
        try:
            result = func(*args, **kwargs)
        except Exception:
            self.fail("a tensor operation raised an error")
            raise
        else:
            try:
                self._note(func, args, kwargs, result)
            except Untraceable as reason:
                self.fail(str(reason))
        finally:
            self.busy = False
        return result

    def _add(self, tensor: Tensor, view: View | None) -> int:
        slot = self._slots[id(tensor)] = len(self.values)
        self.values.append(tensor)
        self.views.append(view or View(slot))
        return slot

    def _note(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name
        if name in SIZES or name in METADATA:
            slot = self.slot(args[0] if args else kwargs["input"])
            if name in SIZES and not self._paused and slot in self._rowwise:
                axis = args[1] if len(args) > 1 else kwargs.get("dim", 0)
                self.uses_batch_size |= (
                    not isinstance(axis, int) or axis % self.values[slot].dim() == 0
                )
            return
        inputs: list[Tensor] = []
        slotted = self._with_slots((args, kwargs), inputs)
        outputs = [result] if isinstance(result, Tensor) else result
        if not isinstance(outputs, list | tuple) or not all(isinstance(o, Tensor) for o in outputs):
            if inputs:
                raise Untraceable(f"it reads or overwrites a tensor's values in Python ({name})")
            return
        in_place = (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
        if in_place or kwargs.get("inplace") or kwargs.get("out") is not None:
            raise Untraceable(f"it changes a tensor in place ({name})")
        if torch.is_grad_enabled() != self._grad_mode:
            raise Untraceable("it switches gradient mode or uses a custom autograd function")
        is_masking = name == "__getitem__" and any(t.dtype == torch.bool for t in inputs[1:])
        if is_masking or name in FILTERS or (name == "where" and len(args) + len(kwargs) == 1):
            raise Untraceable(f"it makes a tensor whose shape depends on values ({name})")
        reads = list(map(self.slot, inputs))
        views = None
        if len(inputs) == 1 and args and args[0] is inputs[0] and inputs[0].is_floating_point():
            views = self._resolve(name, func, reads[0], args[1:], kwargs, outputs)
        simple = all(isinstance(argument, Tensor | int | float) for argument in args) and not kwargs
        elementwise = views is None and name in ELEMENTWISE and simple
        keeps_rows = rowwise = not self._rowwise.isdisjoint(reads)
        if elementwise:
            keeps_rows &= all(self._broadcasts_by_row(slot, outputs[0]) for slot in reads)
        else:
            keeps_rows &= views is not None and _keeps_rows(name, args, kwargs)
        self.uses_batch_size |= rowwise and not keeps_rows
        writes = [self._add(out, views[k] if views else None) for k, out in enumerate(outputs)]
        self._rowwise.update(writes if keeps_rows else ())
        shapes = None if views is not None or elementwise else [output.shape for output in outputs]
        self.nodes.append(Node(func, slotted[0], slotted[1], reads, writes, shapes, elementwise))

    def _with_slots(self, argument: Any, tensors: list[Tensor]) -> Any:
        """The argument with a `Slot` for each tensor. These are added to `tensors`."""
        kind = type(argument)
        if kind in IMMUTABLE_TYPES or kind is torch.Generator:
            return argument
        if isinstance(argument, Tensor):
            tensors.append(argument)
            return Slot(self.slot(argument))
        if kind is tuple or kind is list:
            return kind([self._with_slots(item, tensors) for item in argument])
        if kind is dict:
            return {key: self._with_slots(item, tensors) for key, item in argument.items()}
        if kind is slice:
            if {type(argument.start), type(argument.stop), type(argument.step)} <= IMMUTABLE_TYPES:
                return argument
            raise Untraceable("it slices by a tensor's value")
        if kind is np.ndarray:
            self._reads.array(argument)
            return argument
        if is_pure(argument):
            return argument
        raise Untraceable(f"it passes a {kind.__name__} to a tensor operation")

    def _broadcasts_by_row(self, slot: int, output: Tensor) -> bool:
        value = self.values[slot]
        if slot in self._rowwise:
            return value.dim() == output.dim()
        return value.dim() < output.dim() or value.shape[:1] == (1,)

    def _resolve(
        self,
        name: str,
        func: Any,
        slot: int,
        rest: tuple[Any, ...],
        kwargs: dict[str, Any],
        outputs: Sequence[Tensor],
    ) -> list[View] | None:
        view = self.views[slot]
        if any(output.dtype != self.values[slot].dtype for output in outputs):
            return None
        if name in COPIES:
            return [view]
        if name in SELECTIONS:
            if view.index is None:
                view = self.views[slot] = replace(view, index=self.index(slot))
            picked = func(view.index.contiguous(), *rest, **kwargs)  # type: ignore[union-attr]
            indices = [picked] if isinstance(picked, Tensor) else picked
            return [View(view.root, index, view.scale, view.offset) for index in indices]
        numbers = all(isinstance(number, int | float) and number != 0 for number in rest)
        if name in AFFINE and numbers and len(rest) == (name != "neg") and not kwargs:
            scale, offset = AFFINE[name](*rest)
            return [replace(view, scale=view.scale * scale, offset=view.offset * scale + offset)]
        return None

    def needed_for(self, slots: Sequence[int]) -> list[Node]:
        """The nodes behind the slots, and all that may be random or have a varying shape."""
        needed, kept = set(slots), []
        for node in reversed(self.nodes):
            if node.shapes is not None or not needed.isdisjoint(node.writes):
                needed.update(node.reads)
                kept.append(node)
        return kept[::-1]


def replay(nodes: Sequence[Node], values: dict[int, Tensor]) -> bool:
    """Fill `values`. False means that the circuit's own code must run: on these values a shape
    differs, or an operation raises an error, which the circuit may catch."""
    for function, args, kwargs, _, writes, shapes, _ in nodes:
        try:
            result = function(*_fill(args, values), **_fill(kwargs, values))
        except (RuntimeError, ValueError, IndexError):
            return False
        outputs = [result] if isinstance(result, Tensor) else result
        if shapes is not None and shapes != [output.shape for output in outputs]:
            return False
        values.update(zip(writes, outputs, strict=True))
    return True


def _fill(template: Any, values: dict[int, Tensor]) -> Any:
    """A cheaper `tree_map`, for the three containers that arguments come in."""
    kind = type(template)
    if kind is Slot:
        return values[template.number]
    if kind is tuple or kind is list:
        return kind([_fill(item, values) for item in template])
    return (
        {key: _fill(item, values) for key, item in template.items()} if kind is dict else template
    )


def _keeps_rows(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a view leaves the leading axis alone, whatever its length."""
    if name == "unbind":
        return bool((args[1] if len(args) > 1 else kwargs.get("dim", 0)) % args[0].dim())
    if name == "__getitem__" and isinstance(args[1], tuple) and len(args[1]) == 2:
        first, second = args[1]
        whole = (first is ... and args[0].dim() > 1) or (
            isinstance(first, slice) and first == slice(None)
        )
        return whole and not isinstance(second, bool)
    return name in COPIES or name in AFFINE
