"""The allow-list: code whose effect is known without watching it run.

A circuit's trace is reused only if all else that it calls is Python code, which can be watched.
"""

import builtins
import cmath
import collections
import functools
import itertools
import math
import operator
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

Function = TypeVar("Function", bound=Callable[..., Any])


class Untraceable(Exception):
    """The circuit must be recorded on every call, for the reason given."""


IMMUTABLE_TYPES = frozenset(
    [
        *(bool, int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType),
        *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
        *(kind for kind in np.sctypeDict.values() if issubclass(kind, np.number | np.bool_)),
        np.str_,
    ]
)
CONTAINER_TYPES = (dict, list, set, collections.deque, tuple, frozenset)
_EXCEPTIONS = [
    kind for kind in vars(builtins).values() if type(kind) is type and BaseException in kind.__mro__
]
# Classes written in C whose methods use only the instance's items and `__dict__`.
PLAIN_BASES = IMMUTABLE_TYPES | {
    *CONTAINER_TYPES,
    *(object, type, property, types.SimpleNamespace, typing.Generic),
    *(collections.OrderedDict, collections.defaultdict),
    *Tensor.__mro__,
    *_EXCEPTIONS,
}

# Python code that is a function of its arguments, or whose tensor operations are replayed.
_TRUSTED_MODULES = (
    "qtorch.engine.",
    "qtorch.support.",
    "torchquantum.functional.",
    "torch._dynamo.mutation_guard.",  # these two keep `torch.compile`'s list of new modules
    "torch._dynamo.utils.",
    "torch._tensor.",
    "torch.functional.",
    "torch.nn.functional.",
    "torch.nn.parameter.",
    "torch.overrides.",
    "numpy.",  # of which a circuit may reach only `_NUMPY`
    "einops.",
    "abc.",
    "typing.",
)
# Packages that trusted code calls. They are watched only where the circuit calls them itself.
_LIBRARIES = (
    *_TRUSTED_MODULES,
    *("torch.", "torchquantum.", "contextlib.", "dataclasses.", "enum.", "functools.", "inspect."),
    "namedtuple_",
)

_BUILTINS = """abs all any bin callable chr divmod enumerate filter format isinstance issubclass
    iter len map max min next ord pow repr reversed round slice sorted sum super zip"""
_NUMPY = """all allclose amax amin any append arange argmax argmin argsort around array array_equal
    array_split asarray atleast_1d atleast_2d clip concatenate cumprod cumsum diag diff dot dtype
    einsum expand_dims eye flatnonzero flip full full_like hstack identity imag integer floating
    isclose isscalar kron linspace max mean min ndarray ndim ndindex nonzero ones ones_like outer
    prod ravel real repeat reshape roll round shape size sort split squeeze stack std sum tile trace
    transpose tril tril_indices triu triu_indices unique var vstack where zeros zeros_like"""
_TORCH = "finfo iinfo get_default_dtype is_grad_enabled"  # a trace is kept per dtype and mode


def _members(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


def _public(module: Any) -> list[Any]:
    return [getattr(module, name) for name in dir(module) if not name.startswith("_")]


_PURE = {
    id(value): value
    for value in [
        *PLAIN_BASES,
        *_members(builtins, _BUILTINS),
        *_public(math),
        *_public(cmath),
        *_public(itertools),
        *(f for f in _public(operator) if f not in (operator.attrgetter, operator.methodcaller)),
        *(functools.partial, functools.reduce, types.GenericAlias, NotImplemented),
        *_members(np, _NUMPY),
        *_members(np.linalg, "det eigh eigvalsh inv matrix_power norm qr solve svd"),
        *(value for value in vars(np).values() if isinstance(value, np.ufunc)),
        *_members(torch, _TORCH),
        nn.Parameter,
    ]
}
# The modules of torch's operators, all of which pass through a `TorchFunctionMode`.
_OPERATOR_MODULES = ("torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft")

# Attributes that lead from a harmless object to files, frames or attributes of any name.
_WAYS_OUT = {"tofile", "dump", "ctypes", "format", "format_map", "gi_frame", "tb_frame"}
_HARMLESS_SPECIAL_NAMES = {"__post_init__"} | {
    f"__{name}__"
    for name in "call class doc getitem index init iter len module name new qualname".split()
}

# By the id of a function's code: tells a `Reads` what a call with the given locals reads.
DECLARED: dict[int, Callable[[Any, Any], None]] = {}
# By id: tables of gates that a library owns. Its own entries need not be looked into.
GATE_TABLES: dict[int, dict[str, Any]] = {}
TRUSTED_CODE = {
    id(function.__code__)
    for function in (nn.Module.__init__, nn.Module.__getattr__, nn.Module.__setattr__)
}


def reads(argument: str, *attributes: str) -> Callable[[Function], Function]:
    """Declare all that a function reads. The functions that it calls are still watched."""

    def tell(seen: Any, variables: Any) -> None:
        for name in attributes:
            seen.attribute_of(variables[argument], name)

    def declare(function: Function) -> Function:
        DECLARED[id(function.__code__)] = tell
        return function

    return declare


def trusted(function: Function) -> Function:
    """Declare that a function only passes a call on. What it calls is still watched."""
    TRUSTED_CODE.add(id(function.__code__))
    return function


def is_trusted(module_name: object) -> bool:
    return f"{module_name}.".startswith(_TRUSTED_MODULES)


def is_library(module_name: object) -> bool:
    return f"{module_name}.".startswith(_LIBRARIES)


def is_plain_tensor(tensor: Tensor) -> bool:
    """Whether torch's functions act on it as on any tensor. A subclass can redefine them."""
    hook = type(tensor).__torch_function__
    return type(tensor) is Tensor or hook is nn.Parameter.__torch_function__


def is_stock_gate(gate: Any) -> bool:
    """Whether this entry of a gate table is one of TorchQuantum's functions or classes."""
    is_code = isinstance(gate, type | types.FunctionType)
    return is_code and gate.__module__.startswith("torchquantum.")


def is_pure(value: Any) -> bool:
    """Whether the value cannot change, and calling it depends and acts on its arguments alone."""
    kind = type(value)
    if kind in IMMUTABLE_TYPES or id(value) in _PURE or issubclass(kind, np.dtype):
        return True
    if kind is types.BuiltinFunctionType:
        is_operator = value.__qualname__.startswith("_VariableFunctionsClass.")
        return is_operator or value.__module__ in _OPERATOR_MODULES
    if kind is types.MethodDescriptorType or kind is types.WrapperDescriptorType:
        return value.__objclass__ in PLAIN_BASES and value.__name__ not in _WAYS_OUT
    return False


def check_attribute_name(name: str) -> None:
    if name in _WAYS_OUT or (is_special(name) and name not in _HARMLESS_SPECIAL_NAMES):
        raise Untraceable(f"it uses .{name}")


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
