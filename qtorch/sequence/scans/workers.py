"""What the Numba scans share: compiler options, and the way their workers are started."""

from functools import partial
from typing import Any

import numba

from qtorch.support.numba import compiling, threads
from qtorch.support.numba.compiling import call_at

_OPTIONS: dict[str, Any] = {"_nrt": False, "fastmath": {"reassoc"}, "error_model": "numpy"}
MIN_WORK = 1 << 19  # products per worker below which another thread does not pay

kernel: Any = partial(compiling.kernel, **_OPTIONS)
helper = partial(compiling.helper, **_OPTIONS)
inline = partial(compiling.inline, **_OPTIONS)


def count(parts: int, products: int) -> int:
    return max(1, min(threads.available(), parts, products // MIN_WORK))


def launch(function: Any, job: Any) -> None:
    """Run the kernel `function(job, worker)` for each of `job.workers`.

    A job's arrays are contiguous, so only their precision varies between calls.
    """

    def threaded() -> None:
        _on_threads(compiling.entry_point(function, job.history.dtype, (job, 0)).address, job)

    threads.share(job.workers, partial(function, job), threaded)


@partial(compiling.kernel, parallel=True)
def _on_threads(address: int, job: Any) -> None:
    for worker in numba.prange(job.workers):
        call_at(address, (job, numba.intp(worker)))
