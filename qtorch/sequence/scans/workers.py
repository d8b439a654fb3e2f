"""What the Numba scans share: compiler options, and the way their workers are started."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtorch.engine.cpu import compiling, threads

_OPTIONS: dict[str, Any] = {"_nrt": False, "fastmath": {"reassoc"}, "error_model": "numpy"}
MIN_WORK = 1 << 19  # products per worker below which another thread does not pay

serial_kernel: Any = partial(compiling.kernel, **_OPTIONS)
threaded_kernel: Any = partial(compiling.kernel, parallel=True)
helper = partial(compiling.helper, **_OPTIONS)
inline = partial(compiling.inline, **_OPTIONS)


def count(parts: int, products: int) -> int:
    return max(1, min(threads.available(), parts, products // MIN_WORK))


def launch(serial: Callable[..., None], threaded: Callable[..., None], job: Any) -> None:
    """Run `serial(job, worker)` for every worker, or else `threaded(job)`."""
    threads.share(job.workers, partial(serial, job), partial(threaded, job))
