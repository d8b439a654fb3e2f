"""Make a quantum function read the copies of the modules that it belongs to."""

import functools
import types
from collections.abc import Mapping
from typing import Any


def rebound(value: Any, copies: Mapping[int, Any], visiting: frozenset[int] = frozenset()) -> Any:
    """A method, partial or closure that holds `copies[id(original)]` in place of each original.

    What holds none of them is returned as it is, and other variables stay shared.
    """
    if id(value) in copies or id(value) in visiting:
        return copies.get(id(value), value)
    inner = functools.partial(rebound, copies=copies, visiting=visiting | {id(value)})
    if isinstance(value, types.MethodType):
        owner = inner(value.__self__)
        return value if owner is value.__self__ else types.MethodType(value.__func__, owner)
    if isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
        if all(inner(part) is part for part in parts):
            return value
        keywords = {name: inner(part) for name, part in value.keywords.items()}
        return functools.partial(inner(value.func), *map(inner, value.args), **keywords)
    if not isinstance(value, types.FunctionType) or not value.__closure__:
        return value
    cells = tuple(_rebound_cell(cell, inner) for cell in value.__closure__)
    if all(new is old for new, old in zip(cells, value.__closure__, strict=True)):
        return value
    function = types.FunctionType(
        value.__code__, value.__globals__, value.__name__, value.__defaults__, cells
    )
    function.__kwdefaults__ = value.__kwdefaults__
    return function


def _rebound_cell(cell: types.CellType, inner: Any) -> types.CellType:
    if cell == types.CellType():  # its variable has no value yet
        return cell
    contents = inner(cell.cell_contents)
    return cell if contents is cell.cell_contents else types.CellType(contents)
