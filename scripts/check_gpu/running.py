"""Run parts in processes of their own, so that one which crashes or hangs costs only itself."""

import multiprocessing
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from qtorch.support.files import write_atomically

# Each part is forked from a process that has imported these, and has not touched the card.
PRELOADED = ["torch", "torch._dynamo", "lightning", "hydra", "sklearn.svm", "pandas", "numba"]
PASSED = "passed"
FAILED = "**FAILED**"
CUT_SHORT = "cut short"

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(PRELOADED)


@dataclass
class Part:
    """`work` yields its text for the page as it goes, each in place of the last, or raises."""

    name: str
    work: Callable[[], Iterator[str]]
    seconds: float = 0.0  # for a benchmark: its share of the time, after which it is cut short


@dataclass
class Outcome:
    part: Part
    verdict: str
    seconds: float
    text: str = ""  # the last that the part yielded
    problem: str = ""


class _Running:
    def __init__(self, part: Part, logs: Path) -> None:
        self.part = part
        self.stem = logs / re.sub(r"\W+", "-", part.name)
        self.started = time.monotonic()
        self.process: BaseProcess = _processes.Process(target=_work, args=(part, self.stem))
        self.process.start()

    def finish(self) -> Outcome:
        """Stop the process, and any that it started, if they still run."""
        is_late = self.process.is_alive()
        assert self.process.pid is not None
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        text = self._read(".md")
        problem = self._read(".error")
        if is_late:
            verdict = CUT_SHORT if self.part.seconds else FAILED
            problem = "stopped at its time limit"
        elif self.process.exitcode:
            verdict = FAILED
            problem = problem or f"its process ended with status {self.process.exitcode}"
        else:
            verdict = PASSED
        seconds = time.monotonic() - self.started
        print(f"{self.part.name:44}{verdict.strip('*'):12}{seconds:6.1f} s  {problem}", flush=True)
        return Outcome(self.part, verdict, seconds, text, problem)

    def _read(self, suffix: str) -> str:
        path = self.stem.with_suffix(suffix)
        return path.read_text("utf-8") if path.exists() else ""


def _work(part: Part, stem: Path) -> None:
    os.setsid()
    with stem.with_suffix(".log").open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    try:
        for text in part.work():
            write_atomically(stem.with_suffix(".md"), text)
    except (Exception, SystemExit) as error:  # the command line exits with its message
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        write_atomically(stem.with_suffix(".error"), f"{type(error).__name__}: {first_line[:300]}")
        sys.exit(1)


def run(parts: Sequence[Part], at_once: int, deadline: float, logs: Path) -> list[Outcome]:
    """Run parts in their order until `deadline`, a time of `time.monotonic`."""
    waiting = list(parts)
    running: list[_Running] = []
    outcomes: dict[str, Outcome] = {}
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < at_once:
                running.append(_Running(waiting.pop(0), logs))
            ended = wait([one.process.sentinel for one in running], deadline - time.monotonic())
            for one in [one for one in running if one.process.sentinel in ended]:
                one.process.join()
                running.remove(one)
                outcomes[one.part.name] = one.finish()
    finally:
        for one in running:
            outcomes[one.part.name] = one.finish()
    for part in waiting:
        verdict = CUT_SHORT if part.seconds else FAILED
        outcomes[part.name] = Outcome(part, verdict, 0.0, problem="no time was left to start it")
    return [outcomes[part.name] for part in parts]
