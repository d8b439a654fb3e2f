"""Turn what a running circuit's code is about to read into guards."""

import importlib.util
import sys
import types
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from qtorch.engine.record import understood
from qtorch.engine.record.understood import Untraceable
from qtorch.engine.trace.attributes import Attributes
from qtorch.engine.trace.bytecode import Read, Root
from qtorch.engine.trace.guards import MISSING

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in _HOOKS)


class Reads(Attributes):
    """Is told of each read before it happens. Raises `Untraceable` at one that it cannot guard."""

    def __init__(self, circuit: nn.Module) -> None:
        super().__init__()
        self.compares_identities = False  # whether it asked if two objects are the same
        self._nested: set[int] = set()  # code that started functions can define
        self._assigned: set[str] = set()
        self._read_after: dict[str, set[str]] = defaultdict(set)  # `a.b.c` puts b and c after a
        self.enter(circuit)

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
        if read.root is Root.IDENTITY:
            self.compares_identities = True
        elif read.root is Root.VALUE:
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


def _tell_module_call(seen: Reads, variables: Any) -> None:
    seen.module_call(variables["self"])


understood.DECLARED[id(nn.Module.__call__.__code__)] = _tell_module_call
understood.reads("self")(nn.Module._call_impl)
