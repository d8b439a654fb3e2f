"""Run a kernel of kernels.py for every worker, at little cost per call and per compilation."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
from numba import types
from numba.extending import intrinsic

from qtorch.engine.cpu import threads
from qtorch.engine.cpu.compiling import kernel
from qtorch.engine.cpu.kernels import FIRST_PASS, Arrays
from qtorch.engine.cpu.rows import Job
from qtorch.engine.cpu.schedule import Schedule


class _Compiled(NamedTuple):
    call: Callable[..., None]  # skips Numba's search for the arguments' types
    address: int


_compiled: dict[tuple[Any, Any], _Compiled] = {}


def launch(function: Any, schedule: Schedule, job: Job, arrays: Arrays, direction: int) -> None:
    """All stages, first to last or, with `direction` -1, last to first."""
    n_stages = FIRST_PASS + len(schedule.passes) + 1
    call, address = _compile(function, job, (schedule, job, arrays, 0, 0, 0))
    if job.workers == 1:
        return call(schedule, job, arrays, 0, 0, n_stages)
    on_threads = _compile(_on_threads, job, (address, schedule, job, arrays, 0, 0)).call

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


def _compile(function: Any, job: Job, arguments: tuple[Any, ...]) -> _Compiled:
    """Only the precision varies between calls."""
    key = function, job.psi.dtype
    if key not in _compiled:
        signature = tuple(map(numba.typeof, arguments))
        call, result = function.compile(signature), function.overloads[signature]
        address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        _compiled[key] = _Compiled(call, address)
    return _compiled[key]


@intrinsic
def call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Called by name instead, the kernel would be optimised and compiled twice more."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds, convention = tuple(arguments), context.call_conv
        pointer = convention.get_function_type(types.none, kinds).as_pointer()
        values = [builder.extract_value(args[1], k) for k in range(len(kinds))]
        callee = builder.inttoptr(args[0], pointer)
        convention.call_function(builder, callee, types.none, kinds, values)

    return types.void(types.intp, arguments), emit


@partial(kernel, parallel=True)
def _on_threads(
    address: int, schedule: Schedule, job: Job, arrays: Arrays, first: int, last: int
) -> None:
    for worker in numba.prange(job.workers):
        call_at(address, (schedule, job, arrays, numba.intp(worker), first, last))
