"""Walk a module tree on every call, without the names that make torch's own walk slow."""

from torch import Tensor, nn


def submodules(model: nn.Module) -> list[nn.Module]:
    """The model and every module below it, once each."""
    found, seen = [model], {id(model), id(None)}
    for module in found:
        for child in module._modules.values():
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)  # type: ignore[arg-type]
    return found


def first_weight(model: nn.Module) -> Tensor | None:
    """The first real floating-point parameter."""
    for weight in model._parameters.values():
        if weight is not None and weight.is_floating_point():
            return weight
    for child in model._modules.values():
        if child is not None and (found := first_weight(child)) is not None:
            return found
    return None
