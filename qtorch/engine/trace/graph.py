"""Follow a circuit's tensor operations while it is recorded, so that later calls can skip it.

Each tensor that the circuit touches gets a number, its slot, and each operation becomes a `Node`
from slots to slots, which can be replayed on the tensors of another call. Most need no replay:

    angle = 2 * x[:, 1] + 0.5

only picks elements and scales them, so it is also noted as a `View`: 2 * (these elements of x) +
0.5. The kernels then read x themselves. To learn which elements an operation picks, it is run again
on a tensor of indices.

The graph also tracks which tensors are row-wise: row i comes from x[i] alone, by operations that do
not mention the batch size. If all angles are, one trace serves batches of any size.

What cannot be replayed, such as `.item()` or a write in place, sets `failure`. The circuit then
runs on undisturbed, and leaves no trace.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from qtorch.engine.record.understood import IMMUTABLE_TYPES, Untraceable, is_pure
from qtorch.engine.trace import operations
from qtorch.engine.trace.nodes import Node, Slot
from qtorch.engine.trace.operations import AFFINE, COPIES, ELEMENTWISE, METADATA, SELECTIONS, SIZES
from qtorch.engine.trace.reads import Reads
from qtorch.support.torch_private import outside_transforms, tree_map_only


@dataclass(frozen=True)
class View:
    """A tensor as `scale * root.flatten()[index] + offset`. Without an index it is in order."""

    root: int  # the slot of a tensor that is not itself a view
    index: Tensor | None = None
    scale: float = 1.0
    offset: float = 0.0


class Graph(TorchFunctionMode):
    """While active, gives every tensor a slot. Slot 0 is the input x, if there is one."""

    def __init__(self, x: Tensor | None, reads: Reads) -> None:
        super().__init__()
        self.leaves: list[int] = []  # the slots of weights and other tensors older than the call
        self.busy = False  # whether an operation is running, whose Python code is replayed with it
        self._reads = reads
        self.values: list[Tensor] = []  # by slot
        self.views: list[View] = []  # by slot; a tensor that is no view is its own root
        self.nodes: list[Node] = []
        self.failure: str | None = None  # why there can be no trace
        self.uses_batch_size = False  # whether a trace is right for this batch size only
        self._slots: dict[int, int] = {}  # by the id of a tensor
        self._paused = False
        self._is_blind = False
        self._grad_mode = torch.is_grad_enabled()
        self._rowwise = set[int]()  # slots whose row i comes from x[i] alone
        if x is not None:
            slot = self.add(x)
            if x.dim():  # a model may be given a scalar, which has no rows
                self._rowwise.add(slot)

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

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """What runs inside is left out, code and operations, so the caller must replay it."""
        before = self._is_blind, self.busy
        self._is_blind = self.busy = True
        try:
            yield
        except Exception:
            self.fail("a measurement raised an error")
            raise
        finally:
            self._is_blind, self.busy = before

    def slot(self, tensor: Tensor) -> int:
        """A tensor that no operation made must be one that the circuit was seen to fetch."""
        if id(tensor) not in self._slots:
            if id(tensor) not in self._reads.places:
                raise Untraceable("it uses a tensor made outside torch's operations")
            self.leaves.append(self.add(tensor))
        return self._slots[id(tensor)]

    def original(self, tensor: Tensor) -> int:
        """The slot of the tensor that this one is a plain copy of, or else its own."""
        view = self.views[slot := self.slot(tensor)]
        return view.root if view.index is None and (view.scale, view.offset) == (1, 0) else slot

    def is_rowwise(self, slot: int) -> bool:
        return slot in self._rowwise

    def index(self, slot: int) -> Tensor:
        """For each element of the slot's tensor, its position in the flattened root."""
        index = self.views[slot].index
        if index is not None:
            return index
        value = self.values[slot]
        with outside_transforms():  # `grad` would wrap it, and NumPy could not read it
            return torch.arange(value.numel(), device="cpu").view(value.shape)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.failure or self._is_blind:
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
            except Exception as error:  # it would be raised inside the circuit
                self.fail(f"a tensor operation could not be followed: {error!r}")
        finally:
            self.busy = False
        return result

    def add(self, tensor: Tensor, view: View | None = None) -> int:
        """Give the tensor a new slot."""
        slot = self._slots[id(tensor)] = len(self.values)
        self.values.append(tensor)
        self.views.append(view or View(slot))
        return slot

    def _note(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        """Write down an operation that has just run, or raise `Untraceable`."""
        name = operations.name_of(func)
        if name in SIZES or name in METADATA:
            return self._note_question(name, args, kwargs)
        inputs: list[Tensor] = []
        slotted_args, slotted_kwargs = self._with_slots((args, kwargs), inputs)
        outputs = [result] if isinstance(result, Tensor) else result
        if not isinstance(outputs, list | tuple) or not all(isinstance(o, Tensor) for o in outputs):
            if inputs:
                raise Untraceable(f"it reads or overwrites a tensor's values in Python ({name})")
            return None
        if operations.overwrites(name, kwargs):
            raise Untraceable(f"it changes a tensor in place ({name})")
        if torch.is_grad_enabled() != self._grad_mode:
            raise Untraceable("it switches gradient mode or uses a custom autograd function")
        if operations.filters(name, len(args) + len(kwargs), inputs):
            raise Untraceable(f"it makes a tensor whose shape depends on values ({name})")
        if self.failure:  # an input is too large, and a view of it would need as large an index
            return None

        reads = list(map(self.slot, inputs))
        views = None
        if len(inputs) == 1 and args and args[0] is inputs[0] and inputs[0].is_floating_point():
            views = self._as_views(name, func, reads[0], args[1:], kwargs, outputs)
        simple = all(isinstance(argument, Tensor | int | float) for argument in args) and not kwargs
        elementwise = views is None and name in ELEMENTWISE and simple
        if elementwise:
            keeps_rows = all(self._broadcasts_by_row(slot, outputs[0]) for slot in reads)
        else:
            keeps_rows = views is not None and operations.keeps_rows(name, args, kwargs)
        reads_rows = not self._rowwise.isdisjoint(reads)
        writes = [self.add(out, views[k] if views else None) for k, out in enumerate(outputs)]
        if reads_rows and keeps_rows:
            self._rowwise.update(writes)
        elif reads_rows:
            self.uses_batch_size = True
        shapes = None if views is not None or elementwise else [output.shape for output in outputs]
        if name == "__getitem__":
            slotted_args = slotted_args[0], operations.index_on(args[0].device, slotted_args[1])
        node = Node(func, slotted_args, slotted_kwargs, reads, writes, shapes, elementwise)
        return self.nodes.append(node)

    def _note_question(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """A look at a tensor's shape or type. Of the answers, only the batch size can change."""
        slot = self.slot(args[0] if args else kwargs["input"])
        if name in SIZES and not self._paused and slot in self._rowwise:
            axis = args[1] if len(args) > 1 else kwargs.get("dim", 0)
            self.uses_batch_size |= not isinstance(axis, int) or axis % self.values[slot].dim() == 0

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
        """Whether this operand has a row for each row of the output, or one for all of them."""
        value = self.values[slot]
        if slot in self._rowwise:
            return value.dim() == output.dim()
        return value.dim() < output.dim() or value.shape[:1] == (1,)

    def _as_views(
        self,
        name: str,
        func: Any,
        slot: int,
        rest: tuple[Any, ...],
        kwargs: dict[str, Any],
        outputs: Sequence[Tensor],
    ) -> list[View] | None:
        """The outputs of `func(tensor, *rest)`, if it only picks, scales or shifts elements."""
        view = self.views[slot]
        if any(output.dtype != self.values[slot].dtype for output in outputs):
            return None
        if name in COPIES:
            return [view]
        if name in SELECTIONS:
            if view.index is None:
                view = self.views[slot] = replace(view, index=self.index(slot))
            with outside_transforms():
                picked = func(view.index.contiguous(), *rest, **kwargs)  # type: ignore[union-attr]
            indices = [picked] if isinstance(picked, Tensor) else picked
            return [View(view.root, index, view.scale, view.offset) for index in indices]
        numbers = all(isinstance(number, int | float) and number != 0 for number in rest)
        if name in AFFINE and numbers and len(rest) == (name != "neg") and not kwargs:
            scale, offset = AFFINE[name](*rest)
            return [replace(view, scale=view.scale * scale, offset=view.offset * scale + offset)]
        return None

    def make_roots(self, tensors: Sequence[Tensor]) -> None:
        """Let no view or bundle lead past these tensors, so that gradients pass through them."""
        ids = set(map(id, tensors))
        roots = {slot for slot, value in enumerate(self.values) if id(value) in ids}
        moved = set(roots)  # with all views of them
        for number, node in enumerate(self.nodes):
            if node.shapes is None and not node.elementwise and node.reads[0] in moved:
                self._find_views_again(node)
                moved.update(node.writes)
            for slot in roots.intersection(node.writes):
                self.views[slot] = View(slot)
                self.nodes[number] = node._replace(elementwise=False)

    def _find_views_again(self, node: Node) -> None:
        name = operations.name_of(node.function)
        rest = tree_map_only(Tensor, Tensor.cpu, node.args[1:])  # undoes `index_on`
        outputs = [self.values[slot] for slot in node.writes]
        views = self._as_views(name, node.function, node.reads[0], rest, node.kwargs, outputs)
        assert views is not None
        for slot, view in zip(node.writes, views, strict=True):
            self.views[slot] = view

    def needed_for(self, slots: Sequence[int]) -> list[Node]:
        """The nodes behind the slots, and all that may be random or have a varying shape."""
        needed, kept = set(slots), []
        for node in reversed(self.nodes):
            if node.shapes is not None or not needed.isdisjoint(node.writes):
                needed.update(node.reads)
                kept.append(node)
        return kept[::-1]
