"""Undo TorchQuantum's habit of keeping the device and the call's angles in its modules.

They would add keys to `state_dict`, and break `deepcopy` and pickling.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from qtorch.engine.record.recorder import Recorder
from qtorch.support.modules import submodules

# An attribute that a call may fill, and one that marks the modules in which it does.
_PLACES = ("q_device", "static_mode"), ("params", "has_params")


@contextmanager
def forgetting_devices(model: nn.Module, keep_own: bool = False) -> Iterator[None]:
    """With `keep_own`, the user's modules keep a recorder, as a plain attribute."""
    bare = []
    for module in submodules(model):
        attributes = module.__dict__
        if "q_device" in module._modules and module.__module__.startswith("torchquantum.layer"):
            # A call on TorchQuantum left it. It is never read, but would prevent a trace.
            _forget(module, "q_device", keep_own)
        for name, mark in _PLACES:
            if name in attributes and mark in attributes:
                value = attributes[name]
                if value is None or isinstance(value, Recorder):
                    bare.append((module, name))
    try:
        yield
    finally:
        for module, name in bare:
            if module.__dict__.get(name, True) is not None:
                _forget(module, name, keep_own)


def _forget(module: nn.Module, name: str, keep_own: bool) -> None:
    value = getattr(module, name)
    is_own = not module.__module__.startswith("torchquantum")
    delattr(module, name)
    vars(module)[name] = value if keep_own and is_own and isinstance(value, Recorder) else None
