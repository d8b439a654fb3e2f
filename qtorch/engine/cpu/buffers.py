"""Working arrays. Fresh pages cost more than a small circuit, so freed ones are kept for reuse."""

from collections import deque
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qtorch.engine.cpu.transfer import address_of

CACHE_LINE = 64
SMALL_BYTES, LARGE_BYTES = 1 << 16, 1 << 24  # only arrays between the two are kept
spare: deque[NDArray[np.uint8]] = deque(maxlen=8)


class Buffers:
    """Hands out arrays that nothing else may refer to once this object is gone."""

    def __init__(self) -> None:
        self._borrowed: list[NDArray[np.uint8]] = []

    def __del__(self, spare: deque[NDArray[np.uint8]] = spare) -> None:
        spare.extend(self._borrowed)

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any], zero: bool) -> NDArray[Any]:
        """Starts on a cache line. NumPy asks for huge pages, which torch does not."""
        size = prod(shape) * dtype.itemsize + CACHE_LINE
        kept = SMALL_BYTES < size <= LARGE_BYTES
        raw = _reuse(size) if kept else None
        if raw is None:
            raw = (np.zeros if zero else np.empty)(size, np.uint8)
        elif zero:
            raw.fill(0)
        if kept:
            self._borrowed.append(raw)
        return np.ndarray(shape, dtype, raw, -address_of(raw) % CACHE_LINE)


def _reuse(size: int) -> NDArray[np.uint8] | None:
    """Popping is atomic, so no two threads get the same array."""
    for _ in range(len(spare)):
        try:
            raw = spare.popleft()
        except IndexError:
            break
        if raw.size == size:
            return raw
        spare.append(raw)
    return None
