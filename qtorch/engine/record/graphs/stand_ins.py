"""Show Dynamo the versions of TorchQuantum's functions that write to a recorder.

Eager code swaps these functions for the length of a call, which Dynamo cannot follow. It does
trace the stand-in that `set_stand_in` attaches to a function, which eager calls ignore.
`torch.compiler.substitute_in_graph` would be the public way, but it misses a module's `forward`.
"""

from typing import Any

import torchquantum as tq

from qtorch.engine.record.recorder import Recorder
from qtorch.engine.record.tq import routes
from qtorch.support.torch_private import has_stand_in, set_stand_in


def _is_recorder(device: Any) -> bool:
    return isinstance(device, Recorder)


_FORWARDS = [
    (owner, routes.dispatcher(route, _is_recorder)) for owner, route in routes.FORWARDS.items()
]


def _forward(module: Any, *args: Any, **kwargs: Any) -> Any:
    """One for all classes: Dynamo would look for a closure on the method that this replaces."""
    for owner, dispatch in _FORWARDS:
        if isinstance(module, owner):
            return dispatch(module, *args, **kwargs)
    raise TypeError(f"{type(module).__name__} borrows the forward of another TorchQuantum class")


def install() -> None:
    for route in routes.FUNCTIONS:
        if not has_stand_in(route.function):
            set_stand_in(route.function, routes.dispatcher(route, _is_recorder))
    for route in routes.FORWARDS.values():
        set_stand_in(route.function, _forward)
    for module in routes.MODULES_WITHOUT_MATRICES:
        vars(module).setdefault("mat_dict", tq.functional.mat_dict)
