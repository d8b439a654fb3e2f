"""Use Numba's thread pool without disturbing torch's, another Python thread or a forked process."""

import os
import threading
from collections.abc import Callable

import numba
import torch

from qtorch.support.startup import HOME_PROCESS

# One launch at a time: Numba's fallback threading layer aborts on concurrent ones.
_pool = threading.Lock()


def available() -> int:
    """The number of threads that kernels may use now. It follows `torch.set_num_threads`."""
    if os.getpid() != HOME_PROCESS:  # an OpenMP pool, be it torch's, does not survive a fork
        return 1
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def share(n_workers: int, serial: Callable[[], None], threaded: Callable[[], None]) -> None:
    """Call `threaded()` with a thread for each worker, as far as they are available.

    Call `serial()` instead if there is only one, or if another Python thread is using the pool.
    """
    torch_threads = torch.get_num_threads()
    n_threads = min(n_workers, torch_threads, numba.config.NUMBA_NUM_THREADS)
    if n_threads == 1 or os.getpid() != HOME_PROCESS or not _pool.acquire(blocking=False):
        serial()
        return
    try:
        numba_threads = numba.get_num_threads()
        if n_threads == numba_threads:
            threaded()
            return
        numba.set_num_threads(n_threads)
        try:
            threaded()
        finally:
            numba.set_num_threads(numba_threads)
    finally:
        if torch.get_num_threads() != torch_threads:  # starting the pool overwrites it
            torch.set_num_threads(torch_threads)
        _pool.release()
