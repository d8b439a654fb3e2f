"""Replace attributes for as long as any thread needs it, and then put the originals back."""

import threading
import types
from collections.abc import Callable
from typing import Any

from qtorch.engine.record import understood

Swap = tuple[Any, str, Any]  # owner, name, value
ABSENT = object()


class Switch:
    """Counts its users: the first one makes the swaps and the last one undoes them."""

    def __init__(self, swaps: list[Swap]) -> None:
        self._lock, self._users, self._swaps = threading.Lock(), 0, swaps

    def change(self, step: int) -> None:
        with self._lock:
            if 0 in (self._users, self._users + step):
                self._swaps = [_exchange(*swap) for swap in self._swaps][::-1]
            self._users += step


def _exchange(owner: Any, name: str, value: Any) -> Swap:
    old = getattr(owner, name, ABSENT)
    if value is ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)
    return owner, name, old


def clone(function: Any) -> Callable[..., Any]:
    """A copy that `redirect` does not affect."""
    return types.FunctionType(
        function.__code__, function.__globals__, argdefs=function.__defaults__
    )


def redirect(function: Callable[..., Any], target: Callable[..., Any]) -> list[Swap]:
    """Swap the function's body, which reaches its callers under whatever name they imported it."""
    return [
        (function, "__kwdefaults__", {"_target": target}),
        (function, "__code__", _relay.__code__),
    ]


def _relay(*args: Any, _target: Callable[..., Any], **kwargs: Any) -> Any:
    return _target(*args, **kwargs)


understood.TRUSTED_CODE.add(id(_relay.__code__))  # it runs with the globals of other modules
