"""`accelerate`: run a whole TorchQuantum model on the engine."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn

from qtorch.engine import (
    Settings,
    check_operators,
    describe_operators,
    forgetting_devices,
    is_drawn_at_random,
)
from qtorch.support import portable
from qtorch.support.modules import first_weight
from qtorch.support.stored_structure import StoresStructure

Model = TypeVar("Model", bound=nn.Module)
_FRAMEWORKS = ("torch", "lightning", "pytorch_lightning", "lightning_fabric", "builtins")


def accelerate(model: Model) -> Model:
    """Return the model with its TorchQuantum circuits run by the fused kernels.

    The model's Python code runs as written. Its devices record gates and run them when they are
    measured or read. The result shares all attributes and weights with `model`, under the same
    names, and `model` itself still runs on TorchQuantum.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate takes an nn.Module, got {type(model).__name__}")
    if isinstance(model, _Accelerated):
        return model
    fast = _blank(type(model))
    fast.__dict__ = model.__dict__
    return fast  # type: ignore[return-value]


def _blank(original: type) -> nn.Module:
    return object.__new__(_accelerated_class(original))


def _captured(method: Callable[..., Any]) -> Callable[..., Any]:
    def run(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        from qtorch.engine import is_capturing, rerouted

        if is_capturing():
            return method(self, *args, **kwargs)
        portable.refuse_jit_trace()
        if torch.compiler.is_exporting():
            raise RuntimeError(
                "an accelerated model cannot be exported; put its circuit in a qtorch.QuantumLayer"
            )
        weight = first_weight(self)
        weight = next(self.parameters(), None) if weight is None else weight
        is_double = weight is not None and weight.dtype in (torch.float64, torch.complex128)
        settings = Settings(torch.float64 if is_double else torch.float32, torch.device("cpu"))
        with rerouted(settings), forgetting_devices(self, keep_own=True):
            return method(self, *args, **kwargs)

    @functools.wraps(method)
    def outside_compiler(*args: Any, **kwargs: Any) -> Any:
        return (torch.compiler.disable(run) if torch.compiler.is_compiling() else run)(
            *args, **kwargs
        )

    return outside_compiler


class _Accelerated(StoresStructure):
    _structure_key = "random_gates"
    _original_class: type

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (self._original_class,), self.__getstate__()

    # The circuit's structure travels as metadata, so that the keys stay those of the original. A
    # copied dictionary loses metadata, so where the gates were drawn at random it gets a key too.
    def _describe_structure(self) -> str | None:
        return describe_operators(self) if is_drawn_at_random(self) else None

    def _check_structure(self, saved: str) -> None:
        check_operators(self, saved)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["structure"] = describe_operators(self)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, metadata: Any, *args: Any
    ) -> None:
        if saved := metadata.get("structure"):
            check_operators(self, saved)
        super()._load_from_state_dict(state_dict, prefix, metadata, *args)


@functools.cache
def _accelerated_class(original: type) -> type:
    """A subclass in which calls, and the model's own public methods, capture their devices."""
    names = {"__call__", "forward"} | {
        name
        for cls in original.__mro__
        if cls.__module__.partition(".")[0] not in (*_FRAMEWORKS, "torchquantum")
        for name in vars(cls)
        if not name.startswith("_")
    }
    members = {name: inspect.getattr_static(original, name) for name in names}
    methods = {
        name: _captured(m) for name, m in members.items() if isinstance(m, types.FunctionType)
    }
    return type(
        original.__name__, (_Accelerated, original), methods | {"_original_class": original}
    )
