"""Sum a product of factors over all their variables, one variable at a time."""

from math import prod

import torch
from torch import Tensor

Factor = tuple[Tensor, tuple[int, ...]]  # (*sizes, batch or 1), and the variables of its axes
MAX_ENTRIES = 1 << 28


def log_magnitude(factors: list[Factor], batch: int) -> Tensor:
    """log |sum|, as (batch,). The variable that makes the smallest table goes first.

    Each new table is rescaled, so long networks do not underflow. A sum below rounding noise
    counts as that noise and has no gradient.
    """
    pool = dict(enumerate(factors))
    users: dict[int, set[int]] = {}
    sizes: dict[int, int] = {}
    for number, (table, variables) in pool.items():
        for axis, variable in enumerate(variables):
            users.setdefault(variable, set()).add(number)
            sizes[variable] = table.shape[axis]

    def scope(variable: int) -> list[int]:
        return list({v: None for number in sorted(users[variable]) for v in pool[number][1]})

    def entries(variable: int) -> int:
        return prod([sizes[v] for v in scope(variable)])

    costs = {variable: entries(variable) for variable in users}
    total = torch.zeros_like(factors[0][0].real.sum()).expand(batch)  # the log of |sum|**2
    for number in range(len(factors), len(factors) + len(users)):
        variable = list(costs)[list(costs.values()).index(min(costs.values()))]
        if costs.pop(variable) * max(batch, 1) > MAX_ENTRIES:
            raise MemoryError(
                f"the graph needs a table of {entries(variable):,} entries for each of {batch} "
                "samples; use a smaller batch, fewer edges or fewer hidden nodes"
            )
        kept = tuple(v for v in scope(variable) if v != variable)
        merged = users.pop(variable)
        table, *others = (_aligned(pool.pop(n), (variable, *kept)) for n in sorted(merged))
        for index, factor in enumerate(others):
            if index % 4 == 3:  # a node may have hundreds of children
                table, total = _rescaled(table, total)
            table = table * factor
        if kept:
            table, total = _rescaled(table.sum(0), total)
            pool[number] = table, kept
        else:
            total = total + _squared_norm(table.sum(0)).log()
        for other in kept:
            users[other] = users[other] - merged | {number}
        for other in kept:
            costs[other] = entries(other)
    return total / 2


def _aligned(factor: Factor, axes: tuple[int, ...]) -> Tensor:
    table, variables = factor
    own = [variables.index(v) for v in axes if v in variables]
    shape = [table.shape[variables.index(v)] if v in variables else 1 for v in axes]
    return table.permute(*own, -1).reshape(*shape, table.shape[-1])


def _squared_norm(table: Tensor) -> Tensor:
    squares = (table * table.conj()).real[None].flatten(0, -2)
    return squares.sum(0).clamp(min=torch.finfo(squares.dtype).eps ** 4)


def _rescaled(table: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
    """Any scale gives the same result, so it can be a constant."""
    squared = _squared_norm(table.detach())
    return table * squared.rsqrt(), total + squared.log()
