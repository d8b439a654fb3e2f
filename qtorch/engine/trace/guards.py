"""Conditions on Python objects that held when a circuit was recorded, checked on every call."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from qtorch.engine.record.understood import Untraceable

MISSING = object()
MAX_ITEMS = 200_000
MAX_ARRAY_BYTES = 1 << 18  # of all arrays together, as they are compared on every call


@dataclass
class _Namespace:
    """What was read from a dictionary of names, or from the `__dict__` of an object."""

    owner: Any
    kind: type | None  # the object's class, or None if `owner` is the dictionary itself
    values: dict[str, Any] = field(default_factory=dict)  # MISSING for an absent name
    empty: set[str] = field(default_factory=set)  # names of containers that hold nothing


class Guards:
    """Each method remembers something as it is now. Call `finish`, and then ask `hold`."""

    def __init__(self) -> None:
        self._namespaces: dict[int, _Namespace] = {}
        self._sized: list[Collection[Any]] = []
        self._lengths: list[int] = []
        self._containers: list[Collection[Any]] = []
        self._items: list[Any] = []
        self._fields: list[tuple[Any, str, Any]] = []
        self._tables: list[dict[str, Any]] = []
        self._table_copies: list[dict[str, Any]] = []
        self._summaries: list[tuple[Callable[[Any], Any], Any, Any]] = []
        self._array_bytes = 0

    @property
    def n_items(self) -> int:
        return len(self._items)

    def binding(self, namespace: Mapping[str, Any], name: str) -> Any:
        """`namespace[name]`, or MISSING."""
        value = namespace.get(name, MISSING)
        self._namespace(namespace, None).values.setdefault(name, value)
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        """`vars(owner)[name]`, or MISSING. The owner's class is remembered too."""
        value = vars(owner).get(name, MISSING)
        self._namespace(owner, type(owner)).values.setdefault(name, value)
        return value

    def empty(self, owner: Any, names: Collection[str]) -> None:
        """These attributes are empty containers."""
        self._namespace(owner, type(owner)).empty.update(names)

    def field(self, holder: Any, name: str) -> Any:
        """`getattr(holder, name)`, or MISSING, where it is stored outside any `__dict__`."""
        value = getattr(holder, name, MISSING)
        self._fields.append((holder, name, value))
        return value

    def length(self, container: Collection[Any]) -> None:
        self._sized.append(container)
        self._lengths.append(len(container))

    def items(self, container: Collection[Any]) -> list[Any]:
        """The very objects in a container, in order: of a dictionary, its keys and its values."""
        check_size(len(container) + len(self._items))
        self.length(container)
        views = [container, container.values()] if isinstance(container, dict) else [container]
        items = list(chain(*views))
        self._containers += views
        self._items += items
        return items

    def table(self, table: dict[str, Any]) -> None:
        """A quicker `items`, for functions and classes by name: these equal only themselves."""
        self._tables.append(table)
        self._table_copies.append(dict(table))

    def array_layout(self, array: np.ndarray[Any, Any]) -> None:
        self._summaries.append((_layout, array, _layout(array)))

    def array(self, array: np.ndarray[Any, Any]) -> None:
        self._array_bytes += array.nbytes
        if self._array_bytes > MAX_ARRAY_BYTES or array.dtype.hasobject:
            raise Untraceable(
                "it reads NumPy arrays that are too large to compare on every call, or that hold "
                "objects; a tensor would be traced"
            )
        self.array_layout(array)
        self._summaries.append((np.ndarray.tobytes, array, array.tobytes()))

    def finish(self) -> None:
        """Group the namespaces from which the same names were read, as in a list of like gates."""
        groups: dict[tuple[Any, ...], list[tuple[Any, ...]]] = defaultdict(list)
        for namespace in self._namespaces.values():
            present = {name: v for name, v in namespace.values.items() if v is not MISSING}
            absent = tuple(name for name in namespace.values if name not in present)
            names = namespace.kind is not None, tuple(present), absent, tuple(namespace.empty)
            groups[names].append((namespace.owner, namespace.kind, *present.values()))
        self._groups = list(groups.values())
        self._check_namespaces = _namespace_checker(tuple(groups))

    def hold(self) -> bool:
        """Whether everything is as it was remembered."""
        try:
            if not self._check_namespaces(self._groups):
                return False
            for holder, name, value in self._fields:
                if getattr(holder, name, MISSING) is not value:
                    return False
        except (KeyError, ValueError):  # a name or a closure's variable was deleted
            return False
        if list(map(len, self._sized)) != self._lengths:
            return False
        for summarise, array, summary in self._summaries:
            if summarise(array) != summary:
                return False
        if self._items:
            items = chain.from_iterable(self._containers)
            if not all(map(operator.is_, items, self._items)):
                return False
        return self._tables == self._table_copies

    def _namespace(self, owner: Any, kind: type | None) -> _Namespace:
        if id(owner) not in self._namespaces:
            self._namespaces[id(owner)] = _Namespace(owner, kind)
        return self._namespaces[id(owner)]


def check_size(n_items: int, limit: int = MAX_ITEMS) -> None:
    if n_items > limit:
        raise Untraceable("it reads containers that are too large to compare on every call")


_layout = operator.attrgetter("shape", "dtype")


@functools.lru_cache(maxsize=256)
def _namespace_checker(groups: tuple[tuple[Any, ...], ...]) -> Callable[[list[Any]], bool]:
    """A function with one loop per group, which costs one lookup per name and no more:

    for owner, kind, value0 in groups[0]:
        names = owner.__dict__
        if type(owner) is not kind or names['wires'] is not value0 or 'forward' in names:
            return False
    """
    lines = ["def check(groups):"]
    for number, (of_objects, present, absent, empty) in enumerate(groups):
        variables = ["owner", "kind", *(f"value{k}" for k in range(len(present)))]
        changes = ["type(owner) is not kind"] if of_objects else []
        changes += [f"names[{name!r}] is not value{k}" for k, name in enumerate(present)]
        changes += [f"{name!r} in names" for name in absent]
        changes += [f"names[{name!r}]" for name in empty]
        lines += [
            f"    for {', '.join(variables)} in groups[{number}]:",
            "        names = owner.__dict__" if of_objects else "        names = owner",
            f"        if {' or '.join(changes)}:",
            "            return False",
        ]
    defined: dict[str, Any] = {}
    exec("\n".join([*lines, "    return True"]), defined)
    return defined["check"]
