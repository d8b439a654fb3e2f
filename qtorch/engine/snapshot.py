"""Everything in Python that a circuit can read, remembered so that any change is noticed.

The walk starts at the circuit and follows attributes, containers, and the globals and closures of
the user's functions. Code of the numerical libraries is taken to depend on its arguments alone.
"""

import builtins
import dis
import enum
import functools
import operator
import sys
import types
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

LIBRARIES = {"torch", "torchquantum", "qtorch", "numpy", "einops", "builtins", "abc", "typing"}
LIBRARIES |= {"math", "cmath", "itertools", "operator", "_operator", "functools", "_functools"}
LIBRARIES |= {"collections", "dataclasses", "enum", "contextlib", "__future__"}
IMPURE_BUILTINS = {"open", "input", "print", "eval", "exec", "globals", "__import__", "breakpoint"}
IMPURE_MEMBERS = {np: {"load", "loadtxt", "genfromtxt", "fromfile", "random"}, torch: {"load"}}
IMMUTABLE = (
    int, float, complex, str, bytes, type(None), range, slice, type(...), enum.Enum, np.generic,
    np.dtype, np.ufunc, torch.dtype, torch.device, types.MemberDescriptorType,
    types.GetSetDescriptorType,
)  # fmt: skip
MAX_OBJECTS = 200_000
_MODULE_INTERNALS = set(vars(nn.Module())) - {"training", "_modules"}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_MISSING = object()
_describe = operator.attrgetter("shape", "dtype", "requires_grad")


class Untraceable(Exception):
    """The circuit must be recorded on every call, for the reason given."""


class Snapshot:
    """Raises `Untraceable` if the circuit can reach state that cannot be watched."""

    def __init__(self, circuit: nn.Module) -> None:
        self.registered: list[tuple[dict[str, Any], str]] = []  # parameters and buffers
        self.tensors: list[Tensor] = []  # all others
        self._containers: list[Collection[Any]] = []
        self._bindings: list[tuple[Any, str]] = []
        self._cells: list[types.CellType] = []
        self._arrays: list[np.ndarray[Any, Any]] = []
        self._names = {"forward"}  # attribute names that the code mentions
        self._namespaces: list[Any] = []  # classes and modules, entered by those names
        self._seen: dict[Any, Any] = {}
        self._pending: list[Any] = [circuit]
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            self._enter_namespaces()
        del self._seen
        self._empty = [container for container in self._containers if not container]
        self._containers = [container for container in self._containers if container]
        self._lengths = list(map(len, self._containers))
        self._bindings += [(owner, name) for owner, name in self.registered if owner[name] is None]
        self.registered = [place for place in self.registered if place[0][place[1]] is not None]
        self._owners = [owner for owner, _ in self.registered]
        self._keys = [name for _, name in self.registered]
        self._objects, self._values = list(self._watched_objects()), self._watched_values()

    def is_current(self) -> bool:
        """Runs on every call, so its loops are left to C."""
        try:
            return (
                not any(self._empty)
                and list(map(len, self._containers)) == self._lengths
                and all(map(operator.is_, self._watched_objects(), self._objects))
                and self._watched_values() == self._values
            )
        except AttributeError:  # a parameter or buffer was set to None
            return False

    def _watched_objects(self) -> Iterator[Any]:
        return chain(
            chain.from_iterable(self._containers),
            [namespace.get(name, _MISSING) for namespace, name in self._bindings],
            [cell.cell_contents for cell in self._cells],
        )

    def _watched_values(self) -> tuple[Any, ...]:
        tensors = chain(map(operator.getitem, self._owners, self._keys), self.tensors)
        arrays = [(array.shape, array.tobytes()) for array in self._arrays]
        return list(map(_describe, tensors)), arrays

    def _visit(self, value: Any) -> None:
        if isinstance(value, IMMUTABLE) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if len(self._seen) > MAX_OBJECTS:
            raise Untraceable("it can reach too many Python objects to watch")
        if isinstance(value, Tensor):
            self.tensors.append(value)
        elif isinstance(value, nn.Module):
            self._visit_module(value)
        elif isinstance(value, dict | list | set | tuple | frozenset):
            self._visit_container(value)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            self._arrays.append(value)
        elif isinstance(value, type):
            self._namespaces += [cls for cls in value.__mro__ if not _in_library(cls.__module__)]
        elif isinstance(value, types.ModuleType):
            self._namespaces += [] if _in_library(value.__name__) else [value]
        elif not (self._visit_callable(value) or isinstance(value, PurePath | torch.Generator)):
            if not _is_plain_object(value):
                raise Untraceable(f"it can reach a {type(value).__qualname__}, which has state")
            self._pending += [vars(value), type(value)]

    def _visit_container(self, container: Any) -> None:
        if len(container) > MAX_OBJECTS:
            raise Untraceable("it can reach too many Python objects to watch")
        views = [container, container.values()] if isinstance(container, dict) else [container]
        if not isinstance(container, tuple | frozenset):
            self._containers += views
        self._pending += [*chain(*views), type(container), getattr(container, "__dict__", None)]

    def _visit_module(self, module: nn.Module) -> None:
        attributes = vars(module)
        if any(attributes[name] for name in _HOOKS):
            raise Untraceable(f"its {type(module).__name__} has hooks, which run on every call")
        self._containers += [attributes.values(), *(attributes[name] for name in _HOOKS)]
        self._pending += [
            value for name, value in attributes.items() if name not in _MODULE_INTERNALS
        ]
        self._pending.append(type(module))
        for owner in (module._parameters, module._buffers):
            self._containers.append(owner)
            self.registered += [(owner, name) for name in owner]

    def _visit_callable(self, value: Any) -> bool:
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._pending += [value.__self__, value.__func__]
        elif isinstance(value, staticmethod | classmethod):
            self._pending.append(value.__func__)
        elif isinstance(value, property):
            self._pending += [value.fget, value.fset]
        elif isinstance(value, functools.partial):
            self._pending += [value.func, value.args, value.keywords]
        elif isinstance(value, types.BuiltinFunctionType) and value.__module__:
            impure = value.__name__ in IMPURE_BUILTINS and hasattr(builtins, value.__name__)
            if impure or not _in_library(value.__module__):
                raise Untraceable(f"it calls {value.__module__}.{value.__name__}")
        else:
            return False
        return True

    def _visit_function(self, function: types.FunctionType) -> None:
        if _in_library(function.__globals__.get("__name__")):
            self._pending.append(getattr(function, "__wrapped__", None))
            return
        names, global_names, imports = _names_in(function.__code__)
        impure = global_names & IMPURE_BUILTINS
        for library, members in IMPURE_MEMBERS.items():
            used = any(function.__globals__.get(name) is library for name in global_names)
            impure |= names & members if used or library.__name__ in imports else set()
        if impure:
            raise Untraceable(f"{function.__qualname__} uses {min(impure)}")
        self._names |= names
        for name in global_names:
            self._bindings.append((function.__globals__, name))
            self._pending.append(function.__globals__.get(name))
        for cell in function.__closure__ or ():
            try:
                self._pending.append(cell.cell_contents)
            except ValueError:
                raise Untraceable(f"{function.__qualname__} has an unset variable") from None
            self._cells.append(cell)
        self._pending += [function.__defaults__, function.__kwdefaults__, vars(function)]
        self._pending += [sys.modules.get(name) for name in imports]

    def _enter_namespaces(self) -> None:
        for owner in dict.fromkeys(self._namespaces):
            is_class = isinstance(owner, type)
            if is_class and (owner, None) not in self._seen:
                self._seen[owner, None] = None
                self._containers.append(vars(owner))  # notices a new attribute
            for name, value in list(vars(owner).items()):
                special = name.startswith("__")
                implicit = is_class and special and name in _IMPLICIT_METHODS
                computed = "getattr" in self._names and not special and name != "_abc_impl"
                if (name in self._names or implicit or computed) and (
                    owner,
                    name,
                ) not in self._seen:
                    self._seen[owner, name] = value
                    self._bindings.append((vars(owner), name))
                    self._pending.append(value)


_IMPLICIT_METHODS = {
    f"__{name}__"
    for name in "call getattr getitem iter next len bool float int index contains enter".split()
} | {f"__{side}{name}__" for name in ("add", "sub", "mul", "truediv") for side in ("", "r")}


def _in_library(module_name: str | None) -> bool:
    name = module_name or ""
    return name.partition(".")[0] in LIBRARIES and not name.startswith("numpy.random")


def _is_plain_object(value: Any) -> bool:
    """Whether all its state is in `__dict__`: it has no slots and no base class written in C."""
    return isinstance(value, types.SimpleNamespace) or (
        hasattr(value, "__dict__")
        and not any(
            vars(cls).get("__slots__")
            or isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
            for cls in type(value).__mro__[:-1]
        )
    )


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """All names that the code and its nested functions mention, then its globals and imports."""
    instructions = list(dis.get_instructions(code))
    found = [
        frozenset(code.co_names),
        frozenset(i.argval for i in instructions if i.opname.endswith("_GLOBAL")),
        frozenset(i.argval for i in instructions if i.opname == "IMPORT_NAME"),
    ]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            found = list(map(operator.or_, found, _names_in(constant)))
    return found[0], found[1], found[2]
