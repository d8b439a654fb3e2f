"""Launch kernels on Numba's thread pool without disturbing torch's, or a forked process."""

import os
import threading
from collections.abc import Callable

import numba
import torch

from qtorch.support.startup import HOME_PROCESS

# One launch at a time: Numba's fallback threading layer aborts on concurrent ones.
_pool = threading.Lock()


def available() -> int:
    if os.getpid() != HOME_PROCESS:  # an OpenMP pool, be it torch's, does not survive a fork
        return 1
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def share(workers: int, serial: Callable[[int], None], threaded: Callable[[], None]) -> None:
    """Call `threaded()`, or `serial(worker)` for every worker if the pool is busy or not needed."""
    if workers == 1 or not _pool.acquire(blocking=False):
        for worker in range(workers):
            serial(worker)
        return
    torch_threads = torch.get_num_threads()
    numba_threads = numba.get_num_threads()
    try:
        if workers != numba_threads:
            numba.set_num_threads(workers)
        threaded()
    finally:
        if workers != numba_threads:
            numba.set_num_threads(numba_threads)
        if torch.get_num_threads() != torch_threads:  # starting the pool overwrites it
            torch.set_num_threads(torch_threads)
        _pool.release()
