"""What the Numba scans share: compiler options, and the way their workers are started."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtorch.engine.cpu import threads
from qtorch.engine.cpu.kernels import kernel

# Kernels allocate nothing, so they need no reference counts, which threads would fight over.
OPTIONS: dict[str, Any] = {"_nrt": False, "fastmath": {"reassoc"}, "error_model": "numpy"}
MIN_WORK = 1 << 19  # products per worker below which another thread does not pay


def serial_kernel(function: Callable[..., None]) -> Any:
    return kernel(function, **OPTIONS)


def count(parts: int, products: int) -> int:
    return max(1, min(threads.available(), parts, products // MIN_WORK))


def launch(serial: Callable[..., None], threaded: Callable[..., None], job: Any) -> None:
    """Run `serial(job, worker)` for every worker, or else `threaded(job)`."""
    threads.share(job.workers, partial(serial, job), partial(threaded, job))
