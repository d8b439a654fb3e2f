"""The launcher that all threaded kernels share."""

import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch

from qtorch.support.numba.launching import WorkerKernel

needs_two_cores = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two cores")


@WorkerKernel
def pass_on(job, failing_worker, worker, round_number):
    """Each round adds 1 to what the next worker wrote in the round before."""
    counts, thread_ids, may_fail = job
    if may_fail and worker == failing_worker:
        raise IndexError("this worker failed")
    neighbour = (worker + 1) % counts.shape[1]
    counts[round_number + 1, worker] = counts[round_number, neighbour] + 1
    thread_ids[worker] = numba.get_thread_id()


def launch(n_workers, n_rounds, failing_worker=-1):
    """The last round's counts, and the threads that were used."""
    counts = np.zeros((n_rounds + 1, n_workers), np.int64)
    thread_ids = np.zeros(n_workers, np.int64)
    job = counts, thread_ids, failing_worker >= 0
    pass_on.launch((job, failing_worker), counts.dtype, n_workers, n_rounds)
    return counts[-1].tolist(), set(thread_ids.tolist())


@pytest.fixture(params=[1, pytest.param(2, marks=needs_two_cores)])
def n_threads(request):
    before = torch.get_num_threads()
    numba.get_num_threads()  # starts the pool now, or compiling `get_thread_id` would
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.mark.parametrize(("n_workers", "n_rounds"), [(1, 1), (1, 5), (2, 1), (2, 50), (5, 7)])
def test_a_round_sees_all_of_the_one_before(n_threads, n_workers, n_rounds):
    counts, thread_ids = launch(n_workers, n_rounds)
    assert counts == [n_rounds] * n_workers
    assert len(thread_ids) <= min(n_threads, n_workers)
    assert torch.get_num_threads() == n_threads


@pytest.mark.parametrize(("n_workers", "failing_worker"), [(1, 0), (2, 0), (2, 1), (5, 3)])
def test_the_exception_of_any_worker_reaches_the_caller(n_threads, n_workers, failing_worker):
    with pytest.raises(IndexError, match="this worker failed"):
        launch(n_workers, 1, failing_worker)
    counts, thread_ids = launch(2, 3)
    assert counts == [3, 3]
    if n_threads > 1 and numba.threading_layer() != "tbb":  # which may give one thread all work
        assert len(thread_ids) == 2  # the pool is free again


def test_python_threads_may_launch_at_once(n_threads):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n_rounds: launch(2, n_rounds)[0], range(1, 41)))
    assert results == [[n_rounds] * 2 for n_rounds in range(1, 41)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_runs_its_workers_in_turn(n_threads):
    launch(2, 3)
    child = os.fork()
    if child == 0:
        is_right = False
        try:
            counts, thread_ids = launch(2, 3)
            is_right = counts == [3, 3] and len(thread_ids) == 1
        finally:
            os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0
