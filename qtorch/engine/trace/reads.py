"""Every Python object that a running circuit gets hold of, guarded before it can be changed.

An object that is older than the call can enter the circuit only as a global, a closure's variable,
a default or an import, or as an attribute or item of one that has entered. Each such step gets a
guard, and each object must be plain data, Python code or on the allow-list.

In `config.scale` the object is known, so one attribute of it is guarded. In `layers[k].scale` it
is not, so `scale` becomes a loose name, which is guarded on every object that has entered.
"""

import functools
import importlib.util
import sys
import types
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.engine.record import understood
from qtorch.engine.record.understood import Untraceable
from qtorch.engine.trace.bytecode import ANY_NAME, Read, Root
from qtorch.engine.trace.guards import MISSING, Guards, check_size

Place = tuple[Any, Any]  # `holder[name]` is a tensor: a module's registry, or a tuple of one

_COMPUTED = object()  # an attribute whose value is known only by running code
_ARRAY_LAYOUT = ("shape", "ndim", "size", "dtype")
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in _HOOKS)
_INTERNALS = {*vars(nn.Module()), "_abc_impl"} - {"training"}
_TUPLE_FIELD = type(Read.name)
_WRAPPERS: dict[type, tuple[str, ...]] = {  # immutable objects, and the objects inside them
    types.MethodType: ("__self__", "__func__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
    types.MemberDescriptorType: (),
    _TUPLE_FIELD: (),
}
_WITHOUT_ATTRIBUTES = {
    *_WRAPPERS,
    *understood.CONTAINER_TYPES,
    *(np.ndarray, torch.Generator, types.BuiltinFunctionType),
}
_HEAP_TYPE = 1 << 9  # the flag that every class statement sets


class Reads:
    """Is told of each read before it happens. Raises `Untraceable` at one that it cannot guard."""

    def __init__(self, circuit: nn.Module) -> None:
        self.guards = Guards()
        self.places: dict[int, list[Place]] = defaultdict(list)  # by the id of a tensor
        # All by id. Holding the objects keeps their ids from being reused.
        self._old: dict[int, Any] = {}
        self._entered: dict[int, Any] = {}
        self._classes: dict[int, Mapping[str, Any]] = {}  # the `__dict__` of each
        self._functions: dict[int, list[types.FunctionType]] = defaultdict(list)  # by code
        self._started: dict[int, types.CodeType] = {}
        self._nested: set[int] = set()  # code that started functions can define
        self._attributes: dict[tuple[int, str], Any] = {}
        self._class_attributes: dict[tuple[int, str], Any] = {}
        self._owners: list[Any] = []  # entered objects that have attributes
        self._loose_names: set[str] = set()  # attributes that may be read from any of them
        self._assigned: set[str] = set()
        # Names whose absence the circuit may have noticed. Reading any other missing one raises.
        self._optional = {ANY_NAME}
        self._all_are_optional = False
        self._read_after: dict[str, set[str]] = defaultdict(set)  # `a.b.c` puts b and c after a
        self.enter(circuit)

    # What the code does.

    def start(self, code: types.CodeType) -> None:
        """A function starts, which must be one that the circuit got hold of or defined."""
        if id(code) in self._started:
            return
        if id(code) not in self._functions and id(code) not in self._nested:
            raise Untraceable(f"{code.co_qualname} ran, and it is not clear what called it")
        self._started[id(code)] = code
        self._nested.update(id(c) for c in code.co_consts if isinstance(c, types.CodeType))
        for function in list(self._functions.get(id(code), ())):
            self._guard_function(function)

    def note(self, read: Read, frame: types.FrameType) -> None:
        """A read that does not start at a local variable."""
        self.note_names(read)
        if read.root is Root.UNSUPPORTED:
            raise Untraceable(f"it {read.name}")
        if read.root is Root.VALUE:
            self._loosen(read.attributes)
        elif read.root is Root.IMPORT:
            name = importlib.util.resolve_name(read.name, frame.f_globals.get("__package__"))
            for part in (name, name.partition(".")[0]):
                self.enter(self.guards.binding(sys.modules, part))
        else:
            value = self.guards.binding(frame.f_globals, read.name)
            if value is MISSING:
                value = self.guards.binding(frame.f_builtins, read.name)
            if read.root is Root.GLOBAL or not (value is getattr or value is hasattr):
                self._follow(self._keep(value), read.attributes)

    def note_names(self, read: Read) -> None:
        """Once a name is assigned, what is read after it may belong to another object."""
        path = (read.name, *read.attributes)
        for name in read.attributes:
            understood.check_attribute_name(name)
        if (read.assigns or read.may_be_absent) and path[-1] not in self._optional:
            self._optional.add(path[-1])
            self._read_again(self._loose_names & {path[-1]})
        if read.assigns:
            self._assigned.add(path[-1])
            self._loosen(self._read_after[path[-1]])
        for position, name in enumerate(path):
            if position or read.root is Root.GLOBAL:
                self._read_after[name].update(path[position + 1 :])
                if name in self._assigned:
                    self._loosen(path[position + 1 :])

    def allow_any_absence(self) -> None:
        """The circuit may have caught the error for a missing attribute, of any name."""
        if not self._all_are_optional:
            self._all_are_optional = True
            self._read_again(set(self._loose_names))

    def _read_again(self, loose_names: set[str]) -> None:
        self._loose_names -= loose_names
        self._loosen(loose_names)

    def note_local(self, value: Any, attributes: Sequence[str]) -> None:
        """A read that starts at a variable with this value, or MISSING if it has none yet."""
        if value is MISSING:
            self._loosen(attributes)
        elif self.is_old(value):
            self._follow(value, attributes)
        elif attributes:
            # It was made in this call, from objects that have all entered already.
            if id(type(value)) in self._classes:
                self._class_attribute(type(value), attributes[0])
            self._loosen(attributes if type(value) is super else attributes[1:])

    def attribute_of(self, owner: Any, name: str) -> None:
        self.note_local(owner, (name,))

    def module_call(self, module: nn.Module) -> None:
        """What `nn.Module.__call__` reads."""
        for owner, names in ((module, _HOOKS), (torch.nn.modules.module, _GLOBAL_HOOKS)):
            if any(vars(owner)[name] for name in names):
                raise Untraceable(f"its {type(module).__name__} has hooks, which run on every call")
            if owner is not module or self.is_old(module):
                self.guards.empty(owner, names)
        self.attribute_of(module, "forward")
        self.attribute_of(module, "_compiled_call_impl")

    def array(self, array: np.ndarray[Any, Any]) -> None:
        """An array that a tensor operation reads, and will read again when it is replayed."""
        self._open(array)

    def is_old(self, value: Any) -> bool:
        return id(value) in self._old

    # Objects.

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
        if kind in _WRAPPERS:
            self._enter_all(getattr(value, name) for name in _WRAPPERS[kind])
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
            raise _not_understood(function)
        if not isinstance(receiver, type):
            understood.check_attribute_name(function.__name__)
        self.enter(receiver)

    def _open_container(self, container: Any) -> None:
        if not isinstance(type(container).__iter__, types.WrapperDescriptorType):
            raise _not_understood(container)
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
                raise _not_understood(owner)
        elif kind is not types.ModuleType and kind is not torch.Generator:
            self._check_instance(owner)
            if issubclass(kind, understood.CONTAINER_TYPES):
                self._open_container(owner)
            elif issubclass(kind, types.SimpleNamespace):  # its `==` and `repr` read everything
                self.guards.items(vars(owner))
        self._owners.append(owner)
        for name in list(self._loose_names):
            self._read_loosely(owner, name)

    def _check_instance(self, instance: Any) -> None:
        kind = type(instance)
        if kind.__module__.startswith("qtorch.engine."):
            raise Untraceable("it uses a device from an earlier call, or another layer")
        try:
            self._open_class(kind)
        except Untraceable:
            raise _not_understood(instance) from None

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
                raise _not_understood(base)
            is_own = not understood.is_library(base.__module__)
            if is_own:
                self.guards.length(members)
            for name, member in list(members.items()):
                if understood.is_special(name) and (callable(member) or type(member) in _WRAPPERS):
                    self.enter(self.guards.binding(members, name) if is_own else member)
        if type(kind) is not type:
            self._open_class(type(kind))

    def _open_function(self, function: types.FunctionType) -> None:
        """A Python function matters only once it starts."""
        if str(function.__globals__.get("__name__")).startswith("numpy"):
            raise _not_understood(function)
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

    # Attributes.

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
                self._open(self._own_attribute(owner, name))
            elif issubclass(kind, Tensor) and not hasattr(Tensor, name):
                raise _not_understood(owner)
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


def _not_understood(value: Any) -> Untraceable:
    named = value if hasattr(value, "__qualname__") else type(value)
    module = getattr(named, "__module__", None)
    name = named.__qualname__ if module in (None, "builtins") else f"{module}.{named.__qualname__}"
    return Untraceable(f"it uses {name}, which is not known to give the same result every time")


def _tell_module_call(seen: Reads, variables: Any) -> None:
    seen.module_call(variables["self"])


understood.DECLARED[id(nn.Module.__call__.__code__)] = _tell_module_call
understood.reads("self")(nn.Module._call_impl)
