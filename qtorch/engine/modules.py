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
    pending, seen = [model], {id(model), id(None)}
    while pending:
        module = pending.pop()
        for weight in module._parameters.values():
            if weight is not None and weight.is_floating_point():
                return weight
        for child in reversed(module._modules.values()):
            if id(child) not in seen:
                seen.add(id(child))
                pending.append(child)  # type: ignore[arg-type]
    return None
