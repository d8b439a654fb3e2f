"""Sum a product of factors over their variables, one variable at a time.

Every entry of a table carries its own power of two. So neither a long network underflows, nor a
value of a variable that hundreds of factors make rare before others make it likely again.
"""

import functools
import heapq
from collections.abc import Callable, Sequence
from math import log, prod
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.sequence.limits import require_numbers

MAX_ENTRIES = 1 << 28  # of one table, over the whole batch
RESCALE_EVERY = 16  # factors of a product
MAX_ZERO_EXPONENT = 30  # limits the gradient of a zero whose other factors dwarf the whole sum
ADVICE = "use a smaller batch, fewer edges or fewer hidden nodes"


class Factor(NamedTuple):
    """The table mantissas * 2**exponents, as (*sizes of the variables, batch or 1)."""

    mantissas: Tensor  # zero, or near 1 in magnitude
    exponents: Tensor  # whole numbers, without gradient
    variables: tuple[int, ...]


class Step(NamedTuple):
    """Multiply the factors with these numbers and sum over the variable. The result is a factor
    on `kept`, with the next free number."""

    variable: int
    merged: tuple[int, ...]
    kept: tuple[int, ...]
    entries: int  # of the product, for one sample


def factor_of(table: Tensor, variables: tuple[int, ...]) -> Factor:
    return Factor(*split_powers(table), variables)


def split_powers(table: Tensor) -> tuple[Tensor, Tensor]:
    """The mantissas and exponents of the entries."""
    sizes = table.detach().abs()
    exponents = sizes.log2().round().masked_fill(sizes < torch.finfo(sizes.dtype).tiny, 0)
    return table * (-exponents).exp2(), exponents


def factor_of_logs(logs: Tensor, variables: tuple[int, ...]) -> Factor:
    exponents = (logs.detach() / log(2)).round().nan_to_num(neginf=0)
    return Factor((logs - exponents * log(2)).exp(), exponents, variables)


def log_magnitude(factors: list[Factor], batch: int) -> Tensor:
    """log |sum|, as (batch,). A sum of exactly zero has no gradient, and scores as if its terms
    had cancelled to the dtype's smallest number."""
    parts = eliminate(factors, batch, lambda product: product)
    mantissas, exponents, _ = _multiplied(parts, ())
    squares = (mantissas * mantissas.conj()).real
    is_zero = squares == 0
    logs = squares.masked_fill(is_zero, 1).log() / 2
    logs = logs.masked_fill(is_zero, log(torch.finfo(logs.dtype).tiny))
    return (logs + exponents * log(2)).expand(batch)


def eliminate(factors: list[Factor], batch: int, weigh: Callable[[Factor], Factor]) -> list[Factor]:
    """The sums of the graph's connected parts. Before a variable is summed over, `weigh` gets the
    product of its factors, with that variable first, and returns what is to be summed."""
    steps = _checked_plan(factors, batch)
    pool = dict(enumerate(factors))
    for number, step in enumerate(steps, start=len(factors)):
        product = _multiplied([pool.pop(own) for own in step.merged], (step.variable, *step.kept))
        terms, exponents = on_one_scale(weigh(product))
        pool[number] = _rescaled(Factor(terms.sum(0), exponents, step.kept))
    return list(pool.values())


def on_one_scale(factor: Factor) -> tuple[Tensor, Tensor]:
    """The table as terms * 2**exponents, where the exponents lack the first axis."""
    mantissas, exponents, _ = factor
    largest = exponents.masked_fill(mantissas == 0, -torch.inf).amax(0)
    largest = torch.where(largest.isinf(), exponents.amax(0), largest)
    return mantissas * (exponents - largest).clamp(max=MAX_ZERO_EXPONENT).exp2(), largest


def times(first: Factor, second: Factor) -> Factor:
    """The product, if the second's variables are among the first's."""
    return _multiplied([first, second], first.variables)


def _multiplied(factors: Sequence[Factor], axes: tuple[int, ...]) -> Factor:
    product = _aligned(factors[0], axes)
    for count, factor in enumerate(factors[1:], start=1):
        mantissas, exponents, _ = _aligned(factor, axes)
        product = Factor(product.mantissas * mantissas, product.exponents + exponents, axes)
        if count % RESCALE_EVERY == 0:
            product = _rescaled(product)
    return product


def _rescaled(factor: Factor) -> Factor:
    mantissas, exponents = split_powers(factor.mantissas)
    return Factor(mantissas, exponents + factor.exponents, factor.variables)


def _aligned(factor: Factor, axes: tuple[int, ...]) -> Factor:
    """With an axis for each of these variables, of size 1 for those that it lacks."""
    mantissas, exponents, variables = factor
    if variables == axes:
        return factor
    order = [variables.index(v) for v in axes if v in variables]
    shape = [mantissas.shape[variables.index(v)] if v in variables else 1 for v in axes]
    shape.append(mantissas.shape[-1])
    if order != sorted(order):
        mantissas = mantissas.permute(*order, -1)
        exponents = exponents.permute(*order, -1)
    return Factor(mantissas.reshape(shape), exponents.reshape(shape), axes)


def _checked_plan(factors: list[Factor], batch: int) -> list[Step]:
    """The steps, if their tables fit. Nothing has been allocated yet."""
    scopes = tuple([factor.variables for factor in factors])
    shapes = tuple([tuple([int(n) for n in factor.mantissas.shape[:-1]]) for factor in factors])
    steps = [Step(*step) for step in _constant_plan(scopes, shapes)]
    largest = max([0] + [step.entries for step in steps])
    if largest > MAX_ENTRIES or (
        not torch.compiler.is_compiling() and largest * batch > MAX_ENTRIES
    ):
        raise MemoryError(
            f"the graph needs a table of at least {largest:,} entries for each of {batch} "
            f"samples; {ADVICE}"
        )
    numbers = 12 * largest
    if torch.is_grad_enabled():  # every partial product is kept
        numbers += sum([(2 + 2 * len(step.merged)) * step.entries for step in steps])
    require_numbers(
        numbers * batch, factors[0].exponents, "the tables that the graph needs", ADVICE
    )
    return steps


Nested = tuple[tuple[int, ...], ...]


@torch.compiler.assume_constant_result
def _constant_plan(scopes: Nested, shapes: Nested) -> tuple[tuple[int, tuple, tuple, int], ...]:
    """`torch.compile` runs this as it traces, and can keep only plain tuples."""
    return tuple(map(tuple, _plan(scopes, shapes)))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=32)
def _plan(scopes: Nested, shapes: Nested) -> list[Step]:
    """The variable with the smallest product goes first. It stops at one that is too large."""
    sizes: dict[int, int] = {}
    users: dict[int, set[int]] = {}  # the numbers of each variable's factors
    neighbours: dict[int, set[int]] = {}  # the variables of those factors, itself included
    for number, (scope, shape) in enumerate(zip(scopes, shapes, strict=True)):
        sizes.update(zip(scope, shape, strict=True))
        for variable in scope:
            users.setdefault(variable, set()).add(number)
            neighbours.setdefault(variable, set()).update(scope)
    entries = {variable: prod(sizes[v] for v in own) for variable, own in neighbours.items()}
    queue = sorted((count, variable) for variable, count in entries.items())
    steps: list[Step] = []
    while queue:
        count, variable = heapq.heappop(queue)
        if entries.get(variable) != count:  # it is gone, or its product has changed since
            continue
        del entries[variable]
        merged = users.pop(variable)
        kept = neighbours.pop(variable) - {variable}
        number = len(scopes) + len(steps)
        steps.append(Step(variable, tuple(sorted(merged)), tuple(sorted(kept)), count))
        if count > MAX_ENTRIES:
            break
        for other in kept:
            gained = kept - neighbours[other]
            neighbours[other] |= gained
            neighbours[other].remove(variable)
            users[other] -= merged
            users[other].add(number)
            entries[other] = entries[other] // sizes[variable] * prod(sizes[v] for v in gained)
            heapq.heappush(queue, (entries[other], other))
    return steps
