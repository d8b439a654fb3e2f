"""The one way to share a kernel's work among threads."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from qtorch.support.numba import threads
from qtorch.support.numba.calling import EntryPoint, call_at, check, entry_point, pointer_to
from qtorch.support.numba.compiling import kernel


class WorkerKernel:
    """Decorates a kernel `function(*arguments, worker, round_number)` that returns None.

    One call does one worker's share of one round. The workers of a round may run at the same time
    or one after another, and all of them finish before the next round starts. Most work needs only
    one round. The options are those of `numba.njit`.
    """

    def __init__(self, function: Callable[..., None], **options: Any) -> None:
        self._kernel = kernel(function, **options)
        name = f"{function.__module__}.{function.__qualname__}"
        self._serial_loop = _loop_over_workers(f"{name}_serial", parallel=False)
        self._threaded_loop = _loop_over_workers(f"{name}_threaded", parallel=True)
        self._entry_points: dict[tuple[Any, Any], EntryPoint] = {}

    def launch(
        self, arguments: tuple[Any, ...], dtype: Any, n_workers: int, n_rounds: int = 1
    ) -> None:
        """Run all rounds. If a worker raises, so does this, at the end of that round.

        Looking at the arguments' types would take longer than a small kernel, so it is done once
        for each `dtype`: they must depend on nothing else, and neither may an array's layout.
        `threads.available()` is the most workers that the caller should ask for.
        """
        call, address = self._compiled(self._kernel, dtype, (*arguments, 0, 0))
        if n_workers == 1 and n_rounds == 1:
            call(*arguments, 0, 0)
            return
        loop_arguments = (address, arguments, n_workers, n_rounds)

        def run(loop: Any) -> None:
            self._compiled(loop, dtype, loop_arguments).call(*loop_arguments)

        threads.share(n_workers, lambda: run(self._serial_loop), lambda: run(self._threaded_loop))

    def _compiled(self, function: Any, dtype: Any, arguments: tuple[Any, ...]) -> EntryPoint:
        found = self._entry_points.get((function, dtype))
        if found is None:
            found = entry_point(function, arguments)
            self._entry_points[function, dtype] = found
        return found


def _loop_over_workers(name: str, parallel: bool) -> Any:
    """Each kernel has its own copy of the loop, and so its own file in Numba's cache.

    The file names the classes of the arguments. One for all kernels would import every package.
    """

    def loop(address: int, arguments: tuple[Any, ...], n_workers: int, n_rounds: int) -> None:
        pointer = pointer_to(arguments)
        statuses = np.empty((n_workers, 2), np.intp)
        for round_number in range(n_rounds):
            for worker in numba.prange(n_workers):
                code, exception = call_at(address, pointer, worker, round_number)
                statuses[worker, 0] = code
                statuses[worker, 1] = exception
            for status in statuses:
                check(status[0], status[1])

    loop.__qualname__ = name
    return kernel(loop, parallel=parallel)
