"""Run a sweep's jobs so that one that is killed fails alone.

Hydra's joblib and submitit launchers give up on all jobs when one dies. Their settings are used
here, and the waiting is done job by job.
"""

import os
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from qtorch.runs import errors, processes

Jobs = dict[int, list[str]]  # each job's overrides, by its number
Outcomes = Iterator[tuple[int, str | None]]  # each job's number as it ends, and why it failed

_THREAD_LIMITS = [
    *(f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
]
_IDLE_SECONDS = 300  # after which a worker exits, even if its sweep was killed
# submitit takes these for the end of a job.
_PAUSED_STATES = ("SUSPENDED", "CONFIGURING", "RESIZING", "REQUEUE_HOLD", "REQUEUE_FED")


class Launcher:
    """Hands the jobs to Hydra's launcher, one by one if that is the default one."""

    def __init__(self, plugin: Any, context: HydraContext, master: DictConfig) -> None:
        self.plugin = plugin
        self.context = context
        self.master = master

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        return self.context.config_loader.load_sweep_config(self.master, list(overrides))

    def check(self, composed: DictConfig) -> None:
        """Raise if this launcher cannot start such a job."""
        processes.refuse_nested_processes(composed)

    def run(self, jobs: Jobs) -> Outcomes:
        is_default = type(self.plugin).__name__ == "BasicLauncher"
        for batch in [[number] for number in jobs] if is_default else [list(jobs)]:
            results = self.plugin.launch([jobs[number] for number in batch], batch[0])
            yield from zip(batch, map(_failure, results), strict=True)

    def close(self) -> None:
        """Stop the processes that were kept for further jobs."""


def _failure(result: JobReturn) -> str | None:
    if result.status == JobStatus.COMPLETED:
        return None
    return errors.one_line(errors.explain(result._return_value))


class Workers(Launcher):
    """`launcher=joblib`. Each worker is a pool of its own, since a death breaks a whole pool."""

    def __init__(self, plugin: Any, context: HydraContext, master: DictConfig) -> None:
        import joblib

        super().__init__(plugin, context, master)
        if not master.hydra.launcher.n_jobs:
            raise ValueError("hydra.launcher.n_jobs must be a count, or -1 for all cores")
        count = joblib.effective_n_jobs(master.hydra.launcher.n_jobs)
        threads = str(max(joblib.cpu_count() // count, 1))
        self.environment = {name: os.environ.get(name, threads) for name in _THREAD_LIMITS}
        self.pools: list[Any] = [None] * count

    def run(self, jobs: Jobs) -> Outcomes:
        waiting = deque(jobs)
        idle = deque(range(len(self.pools)))
        running: dict[Future[str | None], tuple[int, int]] = {}
        while waiting or running:
            while waiting and idle:
                number = waiting.popleft()
                worker = idle.popleft()
                running[self._submit(worker, number, jobs[number])] = (number, worker)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, worker = running.pop(future)
                idle.append(worker)
                error = future.exception()
                yield number, future.result() if error is None else _how_it_died(error)

    def _submit(self, worker: int, number: int, overrides: list[str]) -> Any:
        from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

        job = (self.context, self.master, self.plugin.task_function, number, overrides)
        if self.pools[worker] is not None:
            try:
                return self.pools[worker].submit(_run_in_worker, Singleton.get_state(), *job)
            except BrokenProcessPool:
                self.pools[worker].shutdown()
        self.pools[worker] = ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env=self.environment)
        return self.pools[worker].submit(_run_in_worker, Singleton.get_state(), *job)

    def close(self) -> None:
        for pool in filter(None, self.pools):
            pool.shutdown(kill_workers=True)


def _run_in_worker(
    state: Any,
    context: HydraContext,
    master: DictConfig,
    task: TaskFunction,
    number: int,
    overrides: list[str],
) -> str | None:
    setup_globals()
    Singleton.set_state(state)
    config = context.config_loader.load_sweep_config(master, overrides)
    with open_dict(config):
        config.hydra.job.id = f"{config.hydra.job.name}_{number}"
        config.hydra.job.num = number
    return _failure(run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context))


def _how_it_died(error: BaseException) -> str:
    if isinstance(error, SystemExit | KeyboardInterrupt):
        return f"its process was stopped ({error!r})"
    if type(error).__name__ == "TerminatedWorkerError":
        return (
            "its process was killed, perhaps for lack of memory; try a lower hydra.launcher.n_jobs"
        )
    return errors.one_line(errors.explain(error))


class Submitit(Launcher):
    """`launcher=slurm` and `launcher=submitit_local`: one job array for each size of job."""

    @property
    def cluster(self) -> str:
        return "slurm" if "Slurm" in type(self.plugin).__name__ else "local"

    def check(self, composed: DictConfig) -> None:
        if self.cluster == "slurm":
            self._needs(composed)
        else:
            super().check(composed)

    def _needs(self, composed: DictConfig) -> processes.Needs:
        given = self.plugin.params
        trainer = processes.placement_settings(composed)
        if self.cluster == "local":
            return processes.needs(trainer, all_devices=1)
        given_tasks = given["tasks_per_node"] if given["tasks_per_node"] > 1 else 0
        wanted = processes.needs(trainer, all_devices=given_tasks or given["gpus_per_node"] or 0)
        if not wanted.tasks_per_node:
            raise ValueError(
                "launcher=slurm must know how many GPUs to ask for; set trainer.devices to their "
                "number on each node"
            )
        for name, key in (("nodes", "num_nodes"), ("tasks_per_node", "devices")):
            if given[name] not in (1, getattr(wanted, name)):
                raise ValueError(
                    f"hydra.launcher.{name}={given[name]} does not match trainer.{key}; drop it, "
                    f"since it follows from trainer=ddp trainer.{key}={given[name]}"
                )
        return wanted

    def run(self, jobs: Jobs) -> Outcomes:
        arrays: dict[processes.Needs, Jobs] = defaultdict(dict)
        for number, overrides in jobs.items():
            arrays[self._needs(self.compose(overrides))][number] = overrides
        running: dict[int, Any] = {}
        for wanted, array in arrays.items():
            running |= dict(zip(array, self._submit(array, wanted), strict=True))
        while running:
            for number, job in list(running.items()):
                first_task = job.task(0)  # the one that stores the results
                if first_task.done() and first_task.state not in _PAUSED_STATES:
                    del running[number]
                    yield number, _failure_of_task(first_task)
            time.sleep(1 if running else 0)

    def _submit(self, jobs: Jobs, wanted: processes.Needs) -> list[Any]:
        import submitit

        options = self._options(wanted)
        retries = {"slurm_max_num_timeout": options.pop("slurm_max_num_timeout", 0)}
        count = len(jobs)
        try:
            executor = submitit.AutoExecutor(options.pop("folder"), self.cluster, **retries)
            executor.update_parameters(**options)
            return executor.map_array(
                self.plugin,
                list(jobs.values()),
                ["hydra.sweep.dir"] * count,
                list(jobs),
                [f"job_id_for_{number}" for number in jobs],
                [Singleton.get_state()] * count,
            )
        except RuntimeError as error:  # no srun here, or sbatch refuses
            raise ValueError(
                f"cannot submit the jobs: {errors.one_line(str(error))} Check the settings under "
                "hydra.launcher, or use launcher=joblib."
            ) from error

    def _options(self, wanted: processes.Needs) -> dict[str, Any]:
        """The launcher's settings and the job's needs, under submitit's names."""
        from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

        options = dict(self.plugin.params)
        options["nodes"] = wanted.nodes
        options["tasks_per_node"] = wanted.tasks_per_node
        if not _asks_for_gpus(options):
            options["gpus_per_node"] = wanted.gpus_per_node or None
        if wanted.nodes * wanted.tasks_per_node > 1:
            # The other tasks would wait for a killed one until the time limit.
            options["setup"] = ["export SLURM_KILL_BAD_EXIT=1", *(options["setup"] or ())]
        shared = OmegaConf.structured(BaseQueueConf).keys()
        named = {
            name if name in shared else f"{self.cluster}_{name}": value
            for name, value in options.items()
            if value is not None
        }
        named["folder"] = named.pop("submitit_folder")
        return named


def _asks_for_gpus(options: dict[str, Any]) -> bool:
    """Clusters differ in how GPUs are requested, so the user's own request stands."""
    given = options | options.get("additional_parameters", {})
    counts = [value for name, value in given.items() if name.startswith("gpus")]
    return any(count is not None for count in counts) or "gpu" in str(given.get("gres"))


def _failure_of_task(task: Any) -> str | None:
    from submitit.core.utils import FailedJobError, UncompletedJobError

    state = task.state
    # submitit waits 15 s for a result, which is in vain if the job did not complete.
    if state == "COMPLETED" or task.paths.result_pickle.exists():
        try:
            return _failure(task.result())
        except (FailedJobError, UncompletedJobError):
            pass
    return f"job {task.job_id} ended without a result, in state {state}; see {task.paths.stderr}"


@contextmanager
def launching(plugin: Any, context: HydraContext, master: DictConfig) -> Iterator[Launcher]:
    if (processes.started_from_outside() or 1) > 1:
        raise ValueError(
            "each of the processes of srun or torchrun would run the whole sweep; start -m once, "
            "and let launcher=slurm start the jobs"
        )
    kinds = {"JoblibLauncher": Workers, "SlurmLauncher": Submitit, "LocalLauncher": Submitit}
    launcher = kinds.get(type(plugin).__name__, Launcher)(plugin, context, master)
    try:
        yield launcher
    finally:
        launcher.close()
