"""What the Numba scans share: compiler options, and how many workers pay."""

from functools import partial
from typing import Any

from qtorch.support.numba import compiling, threads
from qtorch.support.numba.launching import WorkerKernel

_OPTIONS: dict[str, Any] = {"_nrt": False, "fastmath": {"reassoc"}, "error_model": "numpy"}
MIN_WORK = 1 << 19  # products per worker below which another thread does not pay

kernel: Any = partial(WorkerKernel, **_OPTIONS)
helper = partial(compiling.helper, **_OPTIONS)
inline = partial(compiling.inline, **_OPTIONS)


def count(parts: int, products: int) -> int:
    """The workers for a scan with this many independent parts and multiplications."""
    return max(1, min(threads.available(), parts, products // MIN_WORK))
