"""Guard the attributes that a running circuit reads, by following Python's rules of lookup.

In `config.scale` the object is known, so one attribute of it is guarded. In `layers[k].scale` it
is not, so `scale` becomes a loose name, which is guarded on every object that has entered.
"""

import types
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.engine.record import understood
from qtorch.engine.record.understood import Untraceable
from qtorch.engine.trace.bytecode import ANY_NAME
from qtorch.engine.trace.guards import MISSING
from qtorch.engine.trace.objects import WRAPPERS, Objects, not_understood

_COMPUTED = object()  # an attribute whose value is known only by running code
_ARRAY_LAYOUT = ("shape", "ndim", "size", "dtype")
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_INTERNALS = {*vars(nn.Module()), "_abc_impl"} - {"training"}
_WITHOUT_ATTRIBUTES = {
    *WRAPPERS,
    *understood.CONTAINER_TYPES,
    *(np.ndarray, torch.Generator, types.BuiltinFunctionType),
}


class Attributes(Objects):
    """Guards each step of a dotted name. What is found at its end enters as an object."""

    def __init__(self) -> None:
        super().__init__()
        self.labelled: dict[int, Tensor] = {}  # by id: tensors whose Python attributes were read
        self._attributes: dict[tuple[int, str], Any] = {}
        self._class_attributes: dict[tuple[int, str], Any] = {}
        self._owners: list[Any] = []  # entered objects that have attributes
        self._loose_names: set[str] = set()  # attributes that may be read from any of them
        # Names whose absence the circuit may have noticed. Reading any other missing one raises.
        self._optional = {ANY_NAME}
        self._all_are_optional = False

    def _add_owner(self, owner: Any) -> None:
        self._owners.append(owner)
        for name in list(self._loose_names):
            self._read_loosely(owner, name)

    def _follow(self, value: Any, attributes: Sequence[str]) -> None:
        """`value.a.b`. Of the objects on the way, only these attributes are read."""
        for position, name in enumerate(attributes):
            value = self._attribute(value, name)
            if value is _COMPUTED:
                self._loosen(attributes[position + 1 :])
                return
        self._open(value)

    def _loosen(self, names: Iterable[str]) -> None:
        """These attributes are read from objects that the bytecode does not identify."""
        for name in list(names):
            if name not in self._loose_names:
                self._loose_names.add(name)
                for owner in list(self._owners):
                    self._read_loosely(owner, name)

    def _read_loosely(self, owner: Any, name: str) -> None:
        if self._all_are_optional or name in self._optional or _may_have(owner, name):
            self._follow(owner, (name,))

    def _attribute(self, owner: Any, name: str) -> Any:
        if owner is MISSING or understood.is_pure(owner):
            return _COMPUTED
        key = id(owner), name
        if key not in self._attributes:
            self._attributes[key] = _COMPUTED  # objects may refer to each other
            self._attributes[key] = self._look_up(owner, name)
        return self._attributes[key]

    def _look_up(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if understood.is_special(name):  # a label, or a method that enters with the class
            self._open(owner)
            return _COMPUTED
        if kind is np.ndarray and name in _ARRAY_LAYOUT:
            self.guards.array_layout(owner)
            return _COMPUTED
        if kind is torch.Generator and name != "device" and hasattr(kind, name):
            raise Untraceable(f"it uses a generator's {name}")
        if issubclass(kind, type):
            self._class_attribute(owner, name)
            self._class_attribute(kind, name)
        elif kind is types.ModuleType:
            if (value := self._own_attribute(owner, name)) is not MISSING:
                return value
            self.enter(self.guards.binding(vars(owner), "__getattr__"))
            return _COMPUTED
        elif kind is types.FunctionType or issubclass(kind, Tensor):
            if not hasattr(kind, name):
                if issubclass(kind, Tensor):
                    self.labelled[id(owner)] = owner
                self._open(self._own_attribute(owner, name))
            elif issubclass(kind, Tensor) and not hasattr(Tensor, name):
                raise not_understood(owner)
        elif kind is types.MethodType:
            self._follow(self._keep(owner.__func__), (name,))
        elif kind not in _WITHOUT_ATTRIBUTES:
            self._check_instance(owner)
            value = self._own_attribute(owner, name)
            if value is not MISSING and not _class_defines(kind, name):
                return value  # a property that is added later changes the class's length
            inherited = self._class_attribute(kind, name)
            if value is not MISSING and not hasattr(type(inherited), "__set__"):
                return value
            self._open(value)
        self._open(owner)  # a method or a property receives it
        return _COMPUTED

    def _own_attribute(self, owner: Any, name: str) -> Any:
        """What the object itself stores under the name, or MISSING."""
        kind = type(owner)
        if name == ANY_NAME:
            for each in self._all_names(owner):
                self._follow(owner, (each,))
            return MISSING
        if isinstance(getattr(kind, name, None), types.MemberDescriptorType):  # in `__slots__`
            return self._keep(self.guards.field(owner, name))
        if not kind.__dictoffset__:
            return MISSING
        value = self.guards.attribute(owner, name)
        if value is MISSING and issubclass(kind, nn.Module) and not _class_defines(kind, name):
            return self._registered(owner, name)
        return self._keep(value)

    def _all_names(self, owner: Any) -> list[str]:
        kind = type(owner)
        namespaces = [vars(owner)] if kind.__dictoffset__ else []
        if issubclass(kind, nn.Module):
            namespaces += [self.guards.attribute(owner, name) for name in _REGISTRIES]
        members = [member for base in kind.__mro__ for member in vars(base).items()]
        names = [name for name, member in members if type(member) is types.MemberDescriptorType]
        for namespace in namespaces:
            self.guards.length(namespace)
            names += namespace
        return [name for name in names if not (understood.is_special(name) or name in _INTERNALS)]

    def _registered(self, module: nn.Module, name: str) -> Any:
        """A parameter, buffer or submodule. Tensors are fetched on each call, so may be swapped."""
        for registry_name in _REGISTRIES:
            registry = self.guards.attribute(module, registry_name)
            value = registry.get(name)
            if issubclass(type(value), Tensor):
                self._old[id(value)] = value
                self.places[id(value)].append((registry, name))
                return value
            if self.guards.binding(registry, name) is not MISSING:
                return self._keep(value)
        return MISSING

    def _class_attribute(self, kind: type, name: str) -> Any:
        """The first definition, or MISSING. All of them enter, as `super()` can find any."""
        key = id(kind), name
        if key not in self._class_attributes:
            self._class_attributes[key] = MISSING
            self._open_class(kind)
            found = []
            for base in kind.__mro__:
                if id(base) in self._classes:
                    found += self._definitions(base, name)
            found = [member for member in found if member is not MISSING]
            self._class_attributes[key] = found[0] if found else MISSING
            self._enter_all(found)
        return self._class_attributes[key]

    def _definitions(self, base: type, name: str) -> list[Any]:
        members = self._classes[id(base)]
        if name != ANY_NAME:
            return [self.guards.binding(members, name)]
        if understood.is_library(base.__module__):
            return [member for member in members.values() if type(member) is types.FunctionType]
        names = [n for n in members if not (understood.is_special(n) or n in _INTERNALS)]
        return [self.guards.binding(members, each) for each in names]


def _class_defines(kind: type, name: str) -> bool:
    return any(name in vars(base) for base in kind.__mro__)


def _may_have(owner: Any, name: str) -> bool:
    """False if reading the attribute is sure to raise an error."""
    kind = type(owner)
    namespaces = [vars(base) for base in kind.__mro__]
    if issubclass(kind, type):
        namespaces += map(vars, owner.__mro__)
    elif kind.__dictoffset__:
        namespaces.append(vars(owner))
    if issubclass(kind, nn.Module):
        namespaces += [vars(owner)[registry] for registry in _REGISTRIES]
    known_fallback = nn.Module.__getattr__
    return any(
        name in namespace or namespace.get("__getattr__", known_fallback) is not known_fallback
        for namespace in namespaces
    )
