"""Follow error radii through a model's torch operations: interval arithmetic around each value.

A tensor t has radius r if its true value lies within r of t, entry by entry. Every rule is an upper
bound, and an operation without a rule is refused. Only uncertain tensors require gradients, so
autograd exposes one that was computed out of sight, as in `vmap` or TorchScript.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from qtorch.engine import METADATA, SELECTIONS, SIZES
from qtorch.support.torch_private import tree_leaves, tree_map_only

# Operations by name.
REARRANGING = SELECTIONS | {"cat", "concat", "stack", "sum", "mean", "to", "float", "double"}
REARRANGING |= {"detach", "view_as", "mT"}
PRODUCTS = {"mul", "matmul", "linear"}
INCREASING = {
    "relu",
    "leaky_relu",
    "elu",
    "tanh",
    "sigmoid",
    "softplus",
    "exp",
    "clamp",
    "hardtanh",
}
SLOPES = {"neg": 1.0, "abs": 1.0, "sin": 1.0, "cos": 1.0, "gelu": 1.13, "silu": 1.1}


class Radii(TorchFunctionMode):
    """While active, gives a radius to every tensor computed from the `uncertain` ones."""

    def __init__(self, uncertain: Iterable[tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self._known: dict[int, tuple[Tensor, Tensor]] = {}  # holds the tensor, so its id stays
        for tensor, radius in uncertain:
            self._known[id(tensor)] = tensor, radius

    def of(self, tensor: Tensor) -> Tensor:
        return self._known[id(tensor)][1] if self._has(tensor) else torch.zeros_like(tensor)

    def _has(self, value: Any) -> bool:
        if id(value) not in self._known and isinstance(value, Tensor) and value.requires_grad:
            raise _refusal("a function transform or compiled code")
        return id(value) in self._known

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in SIZES | METADATA or not sum(map(self._has, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        # In place, a shrinking function leaves the radii of other views of the tensor valid.
        in_place = kwargs.get("inplace") and not (name == "relu" or name.startswith("dropout"))
        with torch.no_grad():
            radii = None if in_place or "out" in kwargs else self._rule(name, func, args, kwargs)
        if radii is None:
            raise _refusal(repr(name))
        result = func(*args, **kwargs)
        for tensor, radius in zip(tree_leaves(result), tree_leaves(radii), strict=True):
            self._known[id(tensor)] = tensor, radius.expand(tensor.shape)
        return result

    def _rule(self, name: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not args:
            return None
        first, *rest = args
        others = [leaf for leaf in tree_leaves((rest, kwargs)) if self._has(leaf)]
        if name in ("add", "sub", "__rsub__") and len(rest) == 1 and not kwargs:
            return sum(self.of(term) for term in args if self._has(term))
        if name in PRODUCTS and rest and not kwargs:
            return self._product(func, *args)
        if others:
            return None

        def at(value: Any) -> Any:
            return func(value, *rest, **kwargs)

        radius = tree_map_only(Tensor, self.of, first)
        if name in REARRANGING:
            moved = at(radius)
            return moved if all(r.is_floating_point() for r in tree_leaves(moved)) else None
        if name in SLOPES:
            return SLOPES[name] * radius
        if name == "div" and not kwargs:
            return at(radius).abs()
        if name.startswith("dropout") and not kwargs.get("training", True):
            return radius
        if name in INCREASING or (name == "batch_norm" and not kwargs.get("training", True)):
            return _swing(at, first, radius)
        if name in ("softmax", "log_softmax") and (dim := kwargs.get("dim", *rest[:1])) is not None:
            shift = radius + radius.amax(dim, keepdim=True)  # of a logit against all the others
            if name == "log_softmax":
                return shift
            own = _swing(lambda log: log.clamp(max=0).exp(), first.log_softmax(dim), shift)
            return own.minimum(own.sum(dim, keepdim=True) - own)  # chances add up to 1
        return None

    def _product(self, func: Callable[..., Tensor], a: Any, b: Any, bias: Any = None) -> Tensor:
        """(|a| + r) s + r |b| for radii r and s."""
        radius: Any = self.of(bias) if self._has(bias) else 0
        if self._has(b):
            radius = radius + func(abs(a) + self.of(a) if self._has(a) else abs(a), self.of(b))
        if self._has(a):
            radius = radius + func(self.of(a), abs(b))
        return radius


def _swing(monotone: Callable[[Tensor], Tensor], value: Tensor, radius: Tensor) -> Tensor:
    centre = monotone(value.clone())
    above, below = monotone(value + radius) - centre, monotone(value - radius) - centre
    return torch.maximum(above.abs(), below.abs())


def _refusal(operation: str) -> ValueError:
    return ValueError(
        f"the error bound cannot be followed through {operation}; bound the flipped layer's own "
        "output instead, by deploying only the part of the model that ends with it"
    )
