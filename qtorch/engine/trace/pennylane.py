"""Watch a quantum function of PennyLane's, so that later calls need neither it nor PennyLane.

The user's code is watched like any circuit. PennyLane's own is taken to be a function of its
arguments, in the parts that are listed here, and its tensor operations are replayed. Where either
looks at a tensor's values, or PennyLane draws random numbers, there is no trace.

PennyLane is never imported here: whoever holds one of its objects has done so.
"""

import inspect
import sys
import types
from typing import Any

import numpy as np
from torch import Tensor

from qtorch.engine.record.understood import Untraceable
from qtorch.engine.simulators.interface import Settings
from qtorch.engine.trace.attributes import _COMPUTED
from qtorch.engine.trace.graph import Graph
from qtorch.engine.trace.objects import not_understood
from qtorch.engine.trace.observer import Observer
from qtorch.engine.trace.reads import Reads
from qtorch.engine.trace.watching import WatchedTape
from qtorch.support.observables import is_instance

_PARTS = """ops templates measurements operation wires pauli math control_flow queuing
    qaoa.layers qchem.structure"""
_PURE_MODULES = tuple(f"pennylane.{part}." for part in _PARTS.split())
_IMPURE_NAMES = ("random", "select_random", "read_structure", "QueuingManager", "QuantumTape")
_OWN_MODULES = ("pennylane.", "qtorch.circuits.pennylane.")
_DEPENDENCIES = {"autoray", "autograd", "cachetools", "networkx", "rustworkx", "scipy", "jax"}
_LIBRARIES = _DEPENDENCIES | sys.stdlib_module_names
_SOURCES_OF_ENTROPY = ("random", "secrets")  # NumPy asks them for a seed that was left out


class PennyLaneTape(WatchedTape):
    """For a circuit whose `what_it_reads` gives the names of its weights, and other objects."""

    def __init__(self, circuit: Any, x: Tensor | None, n_wires: int, settings: Settings) -> None:
        super().__init__(circuit, x, n_wires, settings)
        self.reads = _Reads(circuit)
        names, objects = circuit.what_it_reads()
        for name in names:
            self.reads.attribute_of(circuit, name)
        for value in objects:
            self.reads.enter(value)
        self.graph = _Graph(x, self.reads)
        self._observer = _Observer(self.reads, self.graph)


def _home(value: Any) -> str:
    """The module that defines the value or its class, with a final dot."""
    if type(value) is types.FunctionType:
        module = value.__globals__.get("__name__")
        is_dispatcher = module == "functools" and hasattr(value, "__wrapped__")  # qml.evolve
        if is_dispatcher and str(value.__module__).startswith("pennylane."):
            module = value.__module__
        return f"{module}."
    if type(value) is types.ModuleType:
        return f"{value.__name__}."
    return f"{(value if isinstance(value, type) else type(value)).__module__}."


def _is_operator_class(value: Any) -> bool:
    operator = sys.modules["pennylane.operation"].Operator
    return isinstance(value, type) and issubclass(value, operator)


class _Reads(Reads):
    """PennyLane's operators count as immutable, except for their parameters."""

    def _open(self, value: Any) -> None:
        home = _home(value)
        is_known = home.startswith(("pennylane.", "autoray.")) or _is_operator_class(value)
        if id(value) in self._entered or not is_known:
            return super()._open(value)
        self._entered[id(value)] = value
        is_pure_class = isinstance(value, type) and home.startswith(_PURE_MODULES)
        if type(value) is types.ModuleType:
            self._add_owner(value)
        elif isinstance(value, np.ndarray):
            self.guards.array(value)
        elif type(value) is types.FunctionType:
            self._open_library_function(value, home)
        elif _is_operator_class(value):
            self._open_operator_class(value)
        elif _is_operator_class(type(value)):
            self._enter_all(self.guards.attribute(value, name) for name in ("data", "_data"))
            self._enter_all(value.data)
        elif not (is_pure_class or is_instance(value, "pennylane.wires", "Wires")):
            raise not_understood(value)
        return None

    def _open_library_function(self, function: types.FunctionType, home: str) -> None:
        if home.startswith("pennylane.logging."):  # it only logs the calls of what it wraps
            return self._open(function.__wrapped__)  # type: ignore[attr-defined]
        if home.startswith("pennylane.numpy."):
            return self._open(_numpy_function(function))
        if not home.startswith((*_PURE_MODULES, "autoray.")):
            raise not_understood(function)
        if home.startswith("pennylane.ops."):  # such as the result of qml.adjoint(function)
            self._enter_all(cell.cell_contents for cell in function.__closure__ or ())
        return None

    def _open_operator_class(self, kind: type) -> None:
        """PennyLane calls the methods of a user's subclass, which must therefore be watched."""
        for base in kind.__mro__:
            if not _home(base).startswith(("pennylane.", "abc.", "builtins.")):
                members = vars(base)
                self.guards.length(members)
                for name, member in list(members.items()):
                    is_code = isinstance(member, staticmethod | classmethod | property)
                    if is_code or callable(member) or not name.startswith("_"):
                        self.enter(self.guards.binding(members, name))

    def _check_instance(self, instance: Any) -> None:
        if _is_operator_class(type(instance)):  # of a user's class, so it may hold any state
            raise not_understood(instance)
        super()._check_instance(instance)

    def _attribute(self, owner: Any, name: str) -> Any:
        if not (_home(owner).startswith("pennylane.") or _is_operator_class(owner)):
            return super()._attribute(owner, name)
        if name in _IMPURE_NAMES or (name == "*" and type(owner) is types.ModuleType):
            raise Untraceable(f"it uses PennyLane's {name.replace('*', 'names by getattr')}")
        if type(owner) is types.ModuleType:
            # `qml.math` makes up the functions that it lacks, from those of torch and NumPy.
            return self._own_attribute(owner, name) if name in vars(owner) else _COMPUTED
        if not (name == "wires" and is_instance(owner, "pennylane.devices", "Device")):
            self._open(owner)
        return _COMPUTED

    def note_names(self, read: Any) -> None:
        if "select_random" in read.attributes:  # of wires that were made in this call
            raise Untraceable("it uses PennyLane's select_random")
        super().note_names(read)

    def has_entered(self, code: types.CodeType) -> bool:
        return id(code) in self._functions or id(code) in self._nested


def _numpy_function(wrapper: types.FunctionType) -> Any:
    """What a function of `pennylane.numpy` stands for."""
    inner = inspect.unwrap(wrapper)
    found = getattr(np, wrapper.__name__, None)
    if found is None or "random" in f"{wrapper.__module__}{getattr(inner, '__module__', '')}":
        raise not_understood(wrapper)
    return found


class _Observer(Observer):
    def _on_call(self, frame: types.FrameType, event: str, detail: Any) -> Any:
        module = f"{frame.f_globals.get('__name__')}."
        if event != "call" or module.startswith(_OWN_MODULES):
            return None
        package = module.partition(".")[0]
        is_called_by_user = id(frame.f_back and frame.f_back.f_code) in self._lines
        if package in _LIBRARIES and not self._reads.has_entered(frame.f_code):  # type: ignore[attr-defined]
            if package in _SOURCES_OF_ENTROPY and not (self._graph.busy or self._ignoring):
                self._graph.fail("it draws random numbers without a seed")
            if not is_called_by_user or package in ("autoray", "functools"):  # they only dispatch
                return None
        return super()._on_call(frame, event, detail)


class _Graph(Graph):
    def fail(self, reason: str) -> None:
        """`StatePrep` asks if its norm is 1. The circuit normalises or checks it in any case."""
        frame: types.FrameType | None = inspect.currentframe()
        preparing = sys.modules["pennylane"].StatePrep.__init__.__code__
        asks_if_close = False
        while frame is not None and frame.f_code is not preparing:
            asks_if_close |= frame.f_code.co_name == "allclose"
            frame = frame.f_back
        if frame is None or not asks_if_close:
            super().fail(reason)
