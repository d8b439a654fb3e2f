"""The kernels' working arrays. Making them costs more than a small circuit, so they are reused."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from qtorch.engine.cpu.compiling import Array
from qtorch.engine.cpu.rows import Job
from qtorch.engine.cpu.schedule import Schedule

CACHE_LINE = 64
MAX_IDLE_BYTES, MAX_IDLE_KINDS = 1 << 27, 64
MIN_BYTES = 1 << 14  # what even the smallest workspace counts as


class Workspace(NamedTuple):
    schedule: Schedule
    job: Job
    n_bytes: int


def allocate(arrays: Mapping[str, tuple[tuple[int, ...], Any]]) -> tuple[dict[str, Array], int]:
    """Empty arrays by (shape, dtype), each starting on a cache line, and their size in bytes.

    NumPy asks for huge pages, which torch does not.
    """
    sizes = [prod(shape) * np.dtype(dtype).itemsize for shape, dtype in arrays.values()]
    raw = np.empty(sum(sizes) + CACHE_LINE * (len(sizes) + 1), np.uint8)
    start, carved = -raw.ctypes.data % CACHE_LINE, {}
    for (name, (shape, dtype)), size in zip(arrays.items(), sizes, strict=True):
        carved[name] = np.ndarray(shape, dtype, raw, start)
        start += size + -size % CACHE_LINE
    return carved, max(raw.size, MIN_BYTES)


class Shelf:
    """Idle workspaces by what they were made for. When it is full, it starts afresh.

    Popping a list is atomic, so no two threads get the same workspace.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.idle: dict[Hashable, list[Workspace]] = {}
        self._n_bytes = 0

    def take(self, key: Hashable) -> Workspace | None:
        try:
            workspace = self.idle[key].pop()
        except LookupError:
            return None
        self._n_bytes -= workspace.n_bytes
        return workspace

    def put(self, key: Hashable, workspace: Workspace) -> None:
        if workspace.n_bytes > MAX_IDLE_BYTES // 2:
            return
        if self._n_bytes + workspace.n_bytes > MAX_IDLE_BYTES or len(self.idle) > MAX_IDLE_KINDS:
            self.clear()
        self.idle.setdefault(key, []).append(workspace)
        self._n_bytes += workspace.n_bytes


shelf = Shelf()
