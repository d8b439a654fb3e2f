"""The one operator through which a compiled or exported graph runs code that it cannot trace.

The operator takes tensors and a recipe: JSON that names a registered function and holds all else
that the function needs. It refers to no module, so a saved graph runs in any process.

A layer that is made of `QuantumLayer` calls (`forward`, `unitary`) and torch operations needs
nothing from here: it compiles and exports as it is, also under `vmap` and `functional_call`.
A layer with code of its own that cannot be traced (Numba, loops that stop on values, checks of
values) registers that code as a function of data and tensors:

    @portable.register("boltzmann.log_partition")
    def _build_log_partition(data):
        terms = PauliTerms(data["terms"])  # data comes from a file: check it here
        return lambda theta: solve(terms, theta)  # any differentiable eager code

    def log_partition(self):
        if torch.compiler.is_compiling():
            data = {"terms": self.terms}
            return portable.call("boltzmann.log_partition", data, [self.theta], (), dtype)
        return solve(self.pauli_terms, self.theta)

Saved files keep the name, so it must not change. Its first part is the module of qtorch whose
public names register it. What `build` returns is cached and shared between threads, so it must keep
no state, and must not change its tensors. The operator gives gradients to all its tensors, folds
`vmap`, and refuses forward mode and `torch.func.grad`: wrap a call in `whole_or_eager` to run those
eagerly instead. Call `refuse_jit_trace` before code that reads tensors behind torch's back.
"""

import functools
import importlib
import itertools
import json
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.support.torch_private import (
    as_in_eager_mode,
    below_autograd,
    dynamo_is_waiting,
    in_autograd_function,
    under_torch_func,
)

FORMAT = 1
Function = Callable[..., Tensor]
Builder = Callable[[Any], Function]

_builders: dict[str, Builder] = {}
_is_repeating = ContextVar("is_repeating", default=False)


def register(name: str) -> Callable[[Builder], Builder]:
    """Name a builder, which turns a recipe's data into a function from tensors to one tensor."""

    def add(build: Builder) -> Builder:
        _builders[name] = build
        return build

    return add


def call(
    name: str, data: Any, tensors: Sequence[Tensor], shape: Sequence[int], dtype: torch.dtype
) -> Tensor:
    """`build(data)(*tensors)` as one node of the graph.

    `data` is made of dicts, lists, tuples, strings, numbers and None, and is fixed in the graph.
    The result must have the given shape and dtype, and be on the device of the first tensor.
    """
    from qtorch.support import while_tracing

    return call_recipe(while_tracing.recipe(name, while_tracing.fixed(data)), tensors, shape, dtype)


def call_recipe(
    recipe: str, tensors: Sequence[Tensor], shape: Sequence[int], dtype: torch.dtype
) -> Tensor:
    """`call`, for a recipe that `write_recipe` has made."""
    return _operator(recipe, tensors, [], shape, dtype)[0]


def _operator(
    recipe: str, tensors: Sequence[Tensor], wanted: list[int], shape: Sequence[int], dtype: Any
) -> tuple[Tensor, Tensor]:
    """The first tensor goes alone, because checkpointing looks for the device in no list."""
    return torch.ops.qtorch.call(recipe, tensors[0], list(tensors[1:]), wanted, list(shape), dtype)


def write_recipe(name: str, data: Any) -> str:
    return json.dumps({"format": FORMAT, "function": name, "data": data}, separators=(",", ":"))


def whole_or_eager(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the function. Under `torch.compile`, trace all of it, or else run all of it eagerly.

    It runs eagerly if it cannot be traced, and under forward mode or `torch.func.grad`. With
    `fullgraph=True` these are errors.
    """
    if not torch.compiler.is_dynamo_compiling():
        if dynamo_is_waiting():  # Dynamo would compile the engine piece by piece
            function = torch.compiler.disable(function)
        return function(*arguments)
    from qtorch.support import while_tracing

    # Dynamo cannot resume inside a loop. So at a graph break it gives up this whole function,
    # which then runs as plain Python and takes the branch above.
    for _ in range(1):
        while_tracing.break_under_derivative_transform()
        result = function(*arguments)
    return result


def refuse_jit_trace() -> None:
    if torch.jit.is_tracing():
        raise RuntimeError(
            "torch.jit.trace cannot see qtorch's kernels and would store their output as a "
            "constant; use torch.export.export"
        )


def refuse_second_draw(what: str) -> None:
    """Call this before random draws on which a gradient depends.

    The operator's backward pass sometimes runs its function again, and would then differentiate
    other draws than those behind the output.
    """
    if _is_repeating.get():
        raise RuntimeError(
            f"a compiled or exported layer cannot draw the same {what} again, as create_graph=True "
            "and hooks that copy saved tensors need; use the layer itself"
        )


@contextmanager
def _repeating() -> Iterator[None]:
    token = _is_repeating.set(True)
    try:
        yield
    finally:
        _is_repeating.reset(token)


@functools.lru_cache(maxsize=256)
def _function_of(recipe: str) -> Function:
    try:
        parsed = json.loads(recipe)
        if parsed["format"] != FORMAT:
            raise ValueError(f"it has format {parsed['format']}, and this qtorch reads {FORMAT}")
        name = parsed["function"]
        if name not in _builders and (match := re.fullmatch(r"([a-z]+)\.\w+", name)):
            _load_until_registered(f"qtorch.{match[1]}", name)
        if name not in _builders:
            raise ValueError(f"there is no function {name!r}")
        return _builders[name](parsed["data"])
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"the graph holds a recipe that is damaged or from a newer qtorch: {error}"
        ) from error


def _load_until_registered(module_name: str, name: str) -> None:
    """Import the module. A package may load its public names only on first use, so use them."""
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError:
        return
    for public_name in getattr(module, "__all__", ()):
        if name not in _builders:
            with suppress(ImportError):  # it needs an extra that is not installed
                getattr(module, public_name)


@register("engine.vmap")
def _build_vmap(data: Any) -> Function:
    inner = _function_of(data["recipe"])
    return torch.vmap(inner, tuple(data["axes"]), randomness=data["randomness"])


# The operator's kernels. Its second output is a ticket for the autograd graph that the function
# built, which spares the backward pass a second run. The graph lives as long as the ticket.

_kept_graphs: dict[int, tuple[Tensor, list[Tensor]]] = {}
_ticket_numbers = itertools.count()


def _run(recipe: str, tensors: list[Tensor], wanted: list[int]) -> tuple[Tensor, list[Tensor]]:
    """The output, and the leaves that stand for the tensors at the places `wanted`."""
    with torch.set_grad_enabled(bool(wanted)):
        leaves = [tensor.detach() for tensor in tensors]
        trained = [leaves[place].requires_grad_() for place in wanted]
        return _function_of(recipe)(*leaves), trained


def _gradients(
    output: Tensor, leaves: list[Tensor], cotangent: Tensor, create_graph: bool = False
) -> list[Tensor]:
    if not output.requires_grad:
        return [leaf.new_zeros(leaf.shape) for leaf in leaves]
    found = torch.autograd.grad(
        output, leaves, cotangent, True, create_graph, materialize_grads=True
    )
    return [_fresh(gradient) for gradient in found]


def _fresh(tensor: Tensor) -> Tensor:
    """Compiled code expects contiguous memory, which it may overwrite."""
    return tensor.clone(memory_format=torch.contiguous_format)


def _forward(
    recipe: str, first: Tensor, rest: list[Tensor], wanted: list[int], shape: Any, dtype: Any
) -> tuple[Tensor, Tensor]:
    with as_in_eager_mode():
        output, leaves = _run(recipe, [first, *rest], wanted)
        result = _fresh(output.detach())
    if (list(result.shape), result.dtype) != (list(shape), dtype):
        raise ValueError(
            f"the graph expects {dtype} of shape {tuple(shape)}, but its recipe gave "
            f"{result.dtype} of shape {tuple(result.shape)}"
        )
    number = next(_ticket_numbers)
    ticket = np.array([number], dtype=np.int64)
    if wanted:
        _kept_graphs[number] = output, leaves
        weakref.finalize(ticket, _kept_graphs.pop, number)
    return result, torch.from_numpy(ticket)


def _backward(
    recipe: str, tensors: list[Tensor], wanted: list[int], ticket: Tensor, cotangent: Tensor
) -> list[Tensor]:
    # Under create_graph=True, torch runs a compiled backward either with gradients on, or inside an
    # autograd function, where forward mode is off. It would then leave out second derivatives.
    if torch.is_grad_enabled() or in_autograd_function():
        raise RuntimeError(
            "this back end of torch.compile cannot take second derivatives (create_graph=True) "
            "through a qtorch layer; call the layer without torch.compile"
        )
    with as_in_eager_mode(), torch.no_grad():
        graph = _kept_graphs.get(int(ticket))
        if graph is None:  # a hook that offloads saved tensors keeps only a copy of the ticket
            with _repeating():
                graph = _run(recipe, tensors, wanted)
        return _gradients(*graph, cotangent)


def _fake_forward(
    recipe: str, first: Tensor, rest: list[Tensor], wanted: list[int], shape: Any, dtype: Any
) -> tuple[Tensor, Tensor]:
    return first.new_empty(shape, dtype=dtype), torch.empty(1, dtype=torch.int64, device="cpu")


def _fake_backward(
    recipe: str, tensors: list[Tensor], wanted: list[int], ticket: Tensor, cotangent: Tensor
) -> list[Tensor]:
    return [tensors[place].new_empty(tensors[place].shape) for place in wanted]


class _Differentiated(torch.autograd.Function):
    """It has no `jvp`, so torch refuses tangents, which `register_autograd` would drop."""

    @staticmethod
    def forward(
        ctx: Any, recipe: str, wanted: list[int], shape: Any, dtype: Any, *tensors: Tensor
    ) -> tuple[Tensor, Tensor]:
        with below_autograd():
            output, ticket = _operator(recipe, tensors, wanted, shape, dtype)
        ctx.recipe = recipe
        ctx.wanted = wanted
        ctx.save_for_backward(ticket, *tensors)
        return output, ticket

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor, _: Any) -> tuple[Tensor | None, ...]:
        ticket, *tensors = ctx.saved_tensors
        if torch.is_grad_enabled():  # the gradient will be differentiated, so run it in the open
            tensors = [tensor.view_as(tensor) for tensor in tensors]  # apart, even if related
            with _repeating():
                output = _function_of(ctx.recipe)(*tensors)
            leaves = [tensors[place] for place in ctx.wanted]
            found = _gradients(output, leaves, cotangent, create_graph=True)
        else:
            found = torch.ops.qtorch.call_backward(
                ctx.recipe, tensors, ctx.wanted, ticket, cotangent
            )
        by_place = dict(zip(ctx.wanted, found, strict=True))
        return None, None, None, None, *map(by_place.get, range(len(tensors)))


def _with_autograd(
    recipe: str, first: Tensor, rest: list[Tensor], wanted: list[int], shape: Any, dtype: Any
) -> tuple[Tensor, Tensor]:
    if under_torch_func():
        raise RuntimeError(
            "a compiled or exported qtorch layer takes no derivatives by torch.func; "
            "use torch.autograd, or the layer itself"
        )
    tensors = [first, *rest]
    if torch.is_grad_enabled():  # a compiled forward pass runs without, and says what it wants
        wanted = [place for place, tensor in enumerate(tensors) if tensor.requires_grad]
    return _Differentiated.apply(recipe, wanted, shape, dtype, *tensors)


def _with_vmap(
    info: Any, axes: Any, recipe: str, first: Tensor, rest: Any, _: Any, shape: Any, dtype: Any
) -> tuple[tuple[Tensor, Tensor], tuple[int, None]]:
    data = {"recipe": recipe, "axes": [axes[1], *axes[2]], "randomness": info.randomness}
    mapped = write_recipe("engine.vmap", data)
    return _operator(mapped, [first, *rest], [], [info.batch_size, *shape], dtype), (0, None)


_library = torch.library.Library("qtorch", "DEF")
_library.define(
    "call(str recipe, Tensor first, Tensor[] rest, int[] wanted, SymInt[] shape, ScalarType dtype)"
    " -> (Tensor, Tensor)",
    # A function may be random, so equal calls must not be merged or repeated.
    tags=[torch.Tag.nondeterministic_seeded, torch.Tag.cudagraph_unsafe],
)
_library.define(
    "call_backward(str recipe, Tensor[] tensors, int[] wanted, Tensor ticket, Tensor cotangent) "
    "-> Tensor[]",
    tags=[torch.Tag.cudagraph_unsafe],
)
_library.impl("call", _forward, "CompositeExplicitAutograd")
_library.impl("call", _with_autograd, "Autograd")
_library.impl("call_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("qtorch::call", _fake_forward, lib=_library)
torch.library.register_fake("qtorch::call_backward", _fake_backward, lib=_library)
torch.library.register_vmap("qtorch::call", _with_vmap, lib=_library)
