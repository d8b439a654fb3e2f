"""Run a kernel of kernels.py for every worker, at little cost per call and per compilation."""

from functools import partial
from typing import Any

import numba

from qtorch.engine.simulators.statevector.cpu.kernels import FIRST_PASS, Arrays
from qtorch.engine.simulators.statevector.cpu.rows import Job
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule
from qtorch.support.numba import threads
from qtorch.support.numba.compiling import call_at, entry_point, kernel


def launch(function: Any, schedule: Schedule, job: Job, arrays: Arrays, direction: int) -> None:
    """All stages, first to last or, with `direction` -1, last to first."""
    n_stages = FIRST_PASS + len(schedule.passes) + 1
    call, address = entry_point(function, job.psi.dtype, (schedule, job, arrays, 0, 0, 0))
    if job.workers == 1:
        return call(schedule, job, arrays, 0, 0, n_stages)
    on_threads = entry_point(
        _on_threads, job.psi.dtype, (address, schedule, job, arrays, 0, 0)
    ).call

    def run(first: int, last: int) -> None:
        threads.share(
            job.workers,
            lambda worker: call(schedule, job, arrays, worker, first, last),
            lambda: on_threads(address, schedule, job, arrays, first, last),
        )

    if job.parts == 1:
        return run(0, n_stages)
    for stage in range(n_stages)[::direction]:  # workers that share a state meet after each
        run(stage, stage + 1)
    return None


@partial(kernel, parallel=True)
def _on_threads(
    address: int, schedule: Schedule, job: Job, arrays: Arrays, first: int, last: int
) -> None:
    for worker in numba.prange(job.workers):
        call_at(address, (schedule, job, arrays, numba.intp(worker), first, last))
