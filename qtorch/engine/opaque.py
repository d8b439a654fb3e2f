"""Let `torch.compile` treat a module's call as one operator.

A circuit is arbitrary Python that the compiler cannot trace, so the operator runs the module
eagerly and keeps its autograd graph until the compiled backward asks for it.
"""

import itertools
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
_graphs: dict[int, tuple[Tensor, list[Tensor]]] = {}
_numbers = itertools.count()
_EAGER_KEYS = [
    key
    for name, key in torch._C.DispatchKey.__members__.items()
    if name.startswith(("Conjugate", "Negative", "ZeroTensor", "ADInplaceOrView", "FuncTorch"))
]


def register(module: nn.Module) -> int:
    """A number by which compiled code can name the module."""
    handle = next(_numbers)
    _modules[handle] = module
    return handle


def call(
    module: nn.Module, handle: int, x: Tensor | None, shape: list[int], dtype: torch.dtype
) -> Tensor:
    """`module(x)`, whose result must have the given shape and dtype."""
    tensors = [*module.parameters(), *module.buffers()] + ([] if x is None else [x])
    wanted = [torch.is_grad_enabled() and tensor.requires_grad for tensor in tensors]
    return torch.ops.qtorch_opaque.call(handle, tensors, wanted, x is not None, shape, dtype)[0]


_library = torch.library.Library("qtorch_opaque", "DEF")
_library.define(
    "call(int handle, Tensor[] tensors, bool[] wanted, bool has_input, SymInt[] shape, "
    "ScalarType dtype) -> (Tensor, Tensor)",
    # A circuit may be random, so equal calls must not be merged or repeated.
    tags=[torch.Tag.nondeterministic_seeded, torch.Tag.cudagraph_unsafe],
)
_library.define(
    "call_backward(Tensor ticket, Tensor cotangent, Tensor[] wanted) -> Tensor[]",
    tags=[torch.Tag.cudagraph_unsafe],
)


@contextmanager
def _as_in_eager_mode() -> Iterator[None]:
    """An operator's body runs without autograd, and under a dispatch mode without even more."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(torch.is_inference_mode_enabled()))
        for key in _EAGER_KEYS:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield


def _call(
    handle: int,
    tensors: list[Tensor],
    wanted: list[bool],
    has_input: bool,
    shape: list[int],
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    module = _modules[handle]
    names = [name for name, _ in (*module.named_parameters(), *module.named_buffers())]
    with _as_in_eager_mode(), torch.set_grad_enabled(any(wanted)):
        leaves = [
            nn.Parameter(t.detach()) if w else t for t, w in zip(tensors, wanted, strict=True)
        ]
        swapped = dict(zip(names, leaves, strict=False))
        arguments = (leaves[-1][...],) if has_input else ()
        output = torch.func.functional_call(module, swapped, arguments)
        result = output.detach().clone(memory_format=torch.contiguous_format)
    if list(output.shape) != list(shape):
        raise RuntimeError(
            f"under torch.compile the output must have shape {tuple(shape)}, got "
            f"{tuple(output.shape)}; batched weights need an input with the same batch size"
        )
    number = np.array([next(_numbers)])
    if any(wanted):
        # The graph lives as long as the ticket's memory, which the compiled graph saves.
        _graphs[int(number[0])] = output, list(itertools.compress(leaves, wanted))
        weakref.finalize(number, _graphs.pop, int(number[0]))
    return result, torch.from_numpy(number)


def _call_backward(ticket: Tensor, cotangent: Tensor, wanted: list[Tensor]) -> list[Tensor]:
    output, leaves = _graphs[int(ticket)]
    if not output.requires_grad:
        return [leaf.new_zeros(leaf.shape) for leaf in leaves]
    with _as_in_eager_mode(), torch.no_grad():
        gradients = torch.autograd.grad(
            output, leaves, cotangent, retain_graph=True, materialize_grads=True
        )
        return [g.clone(memory_format=torch.contiguous_format) for g in gradients]


def _fake_call(
    handle: int, tensors: list[Tensor], wanted: Any, has_input: bool, shape: Any, dtype: Any
) -> tuple[Tensor, Tensor]:
    ticket = torch.empty(1, dtype=torch.int64, device="cpu")
    return tensors[-1].new_empty(shape, dtype=dtype), ticket


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.wanted = inputs[2]
    ctx.for_shape = None if inputs[4] else []  # torch takes an empty list for one of tensors
    ctx.save_for_backward(output[1], *itertools.compress(inputs[1], ctx.wanted))


def _differentiate(ctx: Any, cotangent: Tensor, _: Any) -> tuple[Any, ...]:
    ticket, *wanted = ctx.saved_tensors
    found = iter(torch.ops.qtorch_opaque.call_backward(ticket, cotangent, wanted))
    return None, [next(found) if w else None for w in ctx.wanted], None, None, ctx.for_shape, None


_library.impl("call", _call, "CompositeExplicitAutograd")
_library.impl("call_backward", _call_backward, "CompositeExplicitAutograd")
torch.library.register_fake("qtorch_opaque::call", _fake_call, lib=_library)
torch.library.register_fake(
    "qtorch_opaque::call_backward",
    lambda _, __, wanted: [t.new_empty(t.shape) for t in wanted],
    lib=_library,
)
torch.library.register_autograd(
    "qtorch_opaque::call", _differentiate, setup_context=_save, lib=_library
)
