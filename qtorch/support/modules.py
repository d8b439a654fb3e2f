"""Walk a module tree on every call, without the names that make torch's own walk slow."""

from typing import Any

from torch import Tensor, nn


def child(model: nn.Module, name: str) -> Any:
    """`getattr(model, name)` for a submodule, without the failed lookup that comes first."""
    return model._modules[name]


def submodules(model: nn.Module) -> list[nn.Module]:
    """The model and every module below it, once each."""
    found, seen = [model], {id(model), id(None)}
    for module in found:
        for part in module._modules.values():
            if id(part) not in seen:
                seen.add(id(part))
                found.append(part)  # type: ignore[arg-type]
    return found


def first_weight(model: nn.Module) -> Tensor | None:
    """The first real floating-point parameter."""
    for weight in model._parameters.values():
        if weight is not None and weight.is_floating_point():
            return weight
    for part in model._modules.values():
        if part is not None and (found := first_weight(part)) is not None:
            return found
    return None
