"""Sum a product of factors over all their variables, one variable at a time."""

from collections.abc import Hashable, Mapping
from math import prod

import torch
from torch import Tensor

Factor = tuple[Tensor, tuple[Hashable, ...]]  # (batch or 1, *sizes), and the variables of its axes
MAX_ENTRIES = 1 << 28


def log_magnitude(factors: list[Factor], sizes: Mapping[Hashable, int], batch: int) -> Tensor:
    """log |sum|, as (batch,). The variable that makes the smallest table goes first.

    Each new table is rescaled, so long networks do not underflow. A sum below rounding noise
    counts as that noise and has no gradient.
    """
    pool = dict(enumerate(factors))
    users: dict[Hashable, set[int]] = {}
    for number, (_, variables) in pool.items():
        for variable in variables:
            users.setdefault(variable, set()).add(number)

    def scope(variable: Hashable) -> list[Hashable]:
        return list({v: None for number in sorted(users[variable]) for v in pool[number][1]})

    def entries(variable: Hashable) -> int:
        return prod([sizes[v] for v in scope(variable)])

    costs = {variable: entries(variable) for variable in users}
    total = torch.zeros_like(factors[0][0].real.sum()).expand(batch)
    for number in range(len(factors), len(factors) + len(users)):
        variable = list(costs)[list(costs.values()).index(min(costs.values()))]
        if costs.pop(variable) * max(batch, 1) > MAX_ENTRIES:
            raise MemoryError(
                f"the graph needs a table of {entries(variable):,} entries for each of {batch} "
                "samples; use a smaller batch, fewer edges or fewer hidden nodes"
            )
        kept = tuple(v for v in scope(variable) if v != variable)
        merged = users.pop(variable)
        table, *others = (_aligned(pool.pop(n), (*kept, variable)) for n in sorted(merged))
        for index, factor in enumerate(others):
            if index % 4 == 3:  # a node may have hundreds of children
                table, total = _rescaled(table, total)
            table = table * factor
        table, total = _rescaled(table.sum(-1), total)
        pool[number] = table, kept
        for other in kept:
            users[other] = users[other] - merged | {number}
        for other in kept:
            costs[other] = entries(other)
    return total


def _aligned(factor: Factor, axes: tuple[Hashable, ...]) -> Tensor:
    table, variables = factor
    own = [variables.index(v) + 1 for v in axes if v in variables]
    shape = [table.shape[variables.index(v) + 1] if v in variables else 1 for v in axes]
    return table.permute(0, *own).reshape(table.shape[0], *shape)


def _rescaled(table: Tensor, log_scale: Tensor) -> tuple[Tensor, Tensor]:
    parts = torch.view_as_real(table.resolve_conj()) if table.is_complex() else table[..., None]
    squared = parts.square().flatten(1).sum(1).clamp(min=torch.finfo(parts.dtype).eps ** 4)
    scale = squared.rsqrt().reshape(table.shape[0], *[1] * (table.dim() - 1))
    return table * scale, log_scale + squared.log() / 2
