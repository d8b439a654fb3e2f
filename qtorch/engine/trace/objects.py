"""The objects that a running circuit gets hold of, guarded before they can be changed.

An object that is older than the call can enter the circuit only as a global, a closure's variable,
a default or an import, or as an attribute or item of one that has entered. Each such step gets a
guard, and each object must be plain data, Python code or on the allow-list.
"""

import functools
import types
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.record import understood
from qtorch.engine.record.understood import Untraceable
from qtorch.engine.trace.bytecode import Read
from qtorch.engine.trace.guards import MISSING, Guards, check_size

Place = tuple[Any, Any]  # `holder[name]` is a tensor: a module's registry, or a tuple of one

_TUPLE_FIELD = type(Read.name)
WRAPPERS: dict[type, tuple[str, ...]] = {  # immutable objects, and the objects inside them
    types.MethodType: ("__self__", "__func__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
    types.MemberDescriptorType: (),
    _TUPLE_FIELD: (),
}
_HEAP_TYPE = 1 << 9  # the flag that every class statement sets


class Objects(ABC):
    """Guards what can be read from an object without naming an attribute, such as its items."""

    def __init__(self) -> None:
        self.guards = Guards()
        self.places: dict[int, list[Place]] = defaultdict(list)  # by the id of a tensor
        # All by id. Holding the objects keeps their ids from being reused.
        self._old: dict[int, Any] = {}
        self._entered: dict[int, Any] = {}
        self._classes: dict[int, Mapping[str, Any]] = {}  # the `__dict__` of each
        self._functions: dict[int, list[types.FunctionType]] = defaultdict(list)  # by code
        self._started: dict[int, types.CodeType] = {}

    def is_old(self, value: Any) -> bool:
        return id(value) in self._old

    def enter(self, value: Any) -> None:
        """The circuit holds this object, whose identity is guarded, and may do anything with it."""
        self._open(self._keep(value))

    def _keep(self, value: Any) -> Any:
        """Note an object whose identity is guarded."""
        if type(value) not in understood.IMMUTABLE_TYPES and value is not MISSING:
            self._old[id(value)] = value
            if issubclass(type(value), Tensor):
                places = self.places[id(value)]
                if not any(type(holder) is tuple for holder, _ in places):
                    places.append(((value,), 0))
        return value

    def _open(self, value: Any) -> None:
        """Guard all that can be read from the object without naming an attribute."""
        if value is MISSING or id(value) in self._entered or understood.is_pure(value):
            return
        self._entered[id(value)] = value
        kind = type(value)
        if kind in WRAPPERS:
            self._enter_all(getattr(value, name) for name in WRAPPERS[kind])
        elif kind is np.ndarray:
            self.guards.array(value)
        elif kind is types.BuiltinFunctionType:
            self._open_builtin(value)
        elif id(value) in understood.GATE_TABLES:
            self.guards.table(value)
            self._enter_all(gate for gate in value.values() if not understood.is_stock_gate(gate))
        elif kind in understood.CONTAINER_TYPES:
            self._open_container(value)
        else:
            self._open_owner(value)

    def _enter_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self.enter(value)

    def _open_builtin(self, function: types.BuiltinFunctionType) -> None:
        """Only methods of plain data are left, such as `settings.get`."""
        receiver = function.__self__
        if type(receiver) not in understood.PLAIN_BASES:
            raise not_understood(function)
        if not isinstance(receiver, type):
            understood.check_attribute_name(function.__name__)
        self.enter(receiver)

    def _open_container(self, container: Any) -> None:
        if not isinstance(type(container).__iter__, types.WrapperDescriptorType):
            raise not_understood(container)
        check_size(len(container))
        is_fixed = isinstance(container, tuple | frozenset)
        self._enter_all(container if is_fixed else self.guards.items(container))
        if isinstance(container, defaultdict):
            self.enter(self.guards.field(container, "default_factory"))

    def _open_owner(self, owner: Any) -> None:
        """An object with attributes."""
        kind = type(owner)
        if kind is types.FunctionType:
            self._open_function(owner)
        elif issubclass(kind, type):
            self._open_class(owner)
        elif issubclass(kind, Tensor):
            if not understood.is_plain_tensor(owner):
                raise not_understood(owner)
        elif kind is not types.ModuleType and kind is not torch.Generator:
            self._check_instance(owner)
            if issubclass(kind, understood.CONTAINER_TYPES):
                self._open_container(owner)
            elif issubclass(kind, types.SimpleNamespace):  # its `==` and `repr` read everything
                self.guards.items(vars(owner))
        self._add_owner(owner)

    @abstractmethod
    def _add_owner(self, owner: Any) -> None:
        """An object with attributes has entered."""

    def _check_instance(self, instance: Any) -> None:
        kind = type(instance)
        if kind.__module__.startswith("qtorch.engine."):
            raise Untraceable("it uses a device from an earlier call, or another layer")
        try:
            self._open_class(kind)
        except Untraceable:
            raise not_understood(instance) from None

    def _open_class(self, kind: type) -> None:
        """Special methods are called without being named, so all of them enter."""
        for base in kind.__mro__:
            if id(base) in self._classes or base in understood.PLAIN_BASES:
                continue
            if base.__module__.startswith("qtorch.engine."):
                return
            members = self._classes[id(base)] = vars(base)
            self._keep(base)
            if "__getattribute__" in members or not base.__flags__ & _HEAP_TYPE:
                raise not_understood(base)
            is_own = not understood.is_library(base.__module__)
            if is_own:
                self.guards.length(members)
            for name, member in list(members.items()):
                if understood.is_special(name) and (callable(member) or type(member) in WRAPPERS):
                    self.enter(self.guards.binding(members, name) if is_own else member)
        if type(kind) is not type:
            self._open_class(type(kind))

    def _open_function(self, function: types.FunctionType) -> None:
        """A Python function matters only once it starts."""
        if str(function.__globals__.get("__name__")).startswith("numpy"):
            raise not_understood(function)
        self._functions[id(function.__code__)].append(function)
        if id(function.__code__) in self._started:
            self._guard_function(function)

    def _guard_function(self, function: types.FunctionType) -> None:
        is_own = not understood.is_library(function.__globals__.get("__name__"))
        read: Any = self.guards.field if is_own else getattr
        read(function, "__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self.enter(read(function, name))
        for cell in function.__closure__ or ():
            self._keep(read(cell, "cell_contents"))


def not_understood(value: Any) -> Untraceable:
    named = value if hasattr(value, "__qualname__") else type(value)
    module = getattr(named, "__module__", None)
    name = named.__qualname__ if module in (None, "builtins") else f"{module}.{named.__qualname__}"
    return Untraceable(f"it uses {name}, which is not known to give the same result every time")
