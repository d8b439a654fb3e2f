"""What is checked. On the device "cpu", each part takes a tiny size."""

import importlib
import json
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from qtorch import QuantumLayer
from qtorch.data.downloads import data_root
from qtorch.engine.simulators.statevector.gpu import selfcheck
from qtorch.tasks.capture import CaptureSteps
from scripts.benchmarks import harness
from scripts.check_gpu import made_up
from scripts.check_gpu.running import Part

ROOT = Path(__file__).parents[2]
BENCHMARK_SECONDS = {"layer": 90, "steps": 35, "circuits": 25, "sequence": 15, "training": 15}
OTHER_BENCHMARK_SECONDS = 10
TINY_FASHION = [
    "data._target_=scripts.check_gpu.made_up.FewImages",
    "data.batch_size=5",
    "circuit.n_wires=2",
    "circuit.depth=1",
]


def checks(device: str) -> list[Part]:
    """The parts that can share the card, the longest first."""
    parts = []
    if device == "cuda":
        parts.append(Part("self-check", self_check))
        for path in sorted(ROOT.glob("tests/contract/cases_*.py")):
            name = f"tests: contract, {path.stem.removeprefix('cases_')}"
            parts.append(Part(name, partial(device_tests, ["tests/contract"], path.stem)))
        folders = {path.parent for path in ROOT.glob("tests/*/test_*.py")}
        for folder in sorted(folders - {ROOT / "tests" / "contract"}):
            parts.append(Part(f"tests: {folder.name}", partial(device_tests, [str(folder)])))
    loose = ROOT.glob("tests/test_*.py" if device == "cuda" else "tests/test_devices.py")
    parts.append(Part("tests: top level", partial(device_tests, sorted(map(str, loose)))))
    for path in sorted(ROOT.glob("conf/experiment/*.yaml")):
        parts.append(Part(f"experiment: {path.stem}", partial(experiment, path.stem, device)))
    return parts


def timings(device: str) -> list[Part]:
    """The parts that need the card to themselves."""
    others = [name for name in harness.suites() if name not in BENCHMARK_SECONDS]
    shares = BENCHMARK_SECONDS | dict.fromkeys(others, OTHER_BENCHMARK_SECONDS)
    return [
        Part("wide forward pass", partial(wide_forward, device), seconds=20),
        *(
            Part(f"benchmark: {name}", partial(benchmark, name, device), seconds)
            for name, seconds in shares.items()
        ),
    ]


def gpu_kernels(device: str) -> AbstractContextManager[Any]:
    """Without a card, circuits in this context run in Triton's interpreter."""
    if device == "cuda":
        return nullcontext()
    return importlib.import_module("tests.backends").engine("triton")


def self_check() -> Iterator[str]:
    """Without this, a card on which the kernels fail would only look slow."""
    warnings.filterwarnings("error", "qtorch cannot use its GPU kernels")
    selfcheck.kernels_work(torch.device("cuda"), selfcheck.WIDE)
    yield "the kernels agree with plain torch"


class _Counts(Counter[str]):
    """A pytest plugin."""

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for verdict in ("passed", "failed", "error", "skipped"):
            self[verdict] = len(terminalreporter.stats.get(verdict, []))


def device_tests(paths: list[str], cases: str = "cases_*") -> Iterator[str]:
    import pytest

    os.environ["CASES"] = cases
    counts = _Counts()
    options = ["-m", "device", "-v", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    status = pytest.main([*paths, *options], plugins=[counts])
    yield ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if count) or "none"
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise RuntimeError("the log names the tests")


def _train(*overrides: str) -> tuple[dict[str, float], CaptureSteps | None]:
    """A run's metrics, and its `CaptureSteps` if Lightning trained it."""
    from qtorch.runs import cli

    watching = mock.patch.object(
        CaptureSteps, "on_train_end", autospec=True, side_effect=CaptureSteps.on_train_end
    )
    with tempfile.TemporaryDirectory() as folder, watching as ended:
        arguments = [*overrides, "trainer.enable_progress_bar=false", f"hydra.run.dir='{folder}'"]
        with mock.patch.object(sys, "argv", ["train.py", *arguments]):
            cli.main()
        metrics = json.loads(Path(folder, "metrics.json").read_text())
    return metrics, ended.call_args.args[0] if ended.called else None


def experiment(name: str, device: str) -> Iterator[str]:
    """A quick run. On a card, Lightning's models then train for long enough to be captured."""
    overrides = [f"experiment={name}", "trainer=gpu"]
    if name == "table":
        overrides += [f"data.path={data_root() / made_up.TABLE}", "data.target=y"]
    is_interpreted = device == "cpu" and name == "hybrid_fashion"
    if device == "cpu":
        overrides += ["trainer.accelerator=cpu", *(TINY_FASHION if is_interpreted else [])]
    with gpu_kernels(device) if is_interpreted else nullcontext():
        _, capture = _train(*overrides, "trainer.fast_dev_run=true")
    yield "a quick run" + (" in Triton's interpreter" if is_interpreted else "")
    if capture is None or device == "cpu":
        return
    short = [] if name == "hybrid_fashion" else ["test=false", "++trainer.limit_train_batches=8"]
    metrics, capture = _train(*overrides, "trainer.max_epochs=1", *short)
    assert capture is not None
    replays = capture.step.replays if capture.step else 0
    yield f"{replays} steps as a graph; {capture.uncaptured_because or 'nothing stood in the way'}"
    if name == "hybrid_fashion" and metrics["test/acc"] < 0.5:
        raise AssertionError(f"one epoch on easy images gave accuracy {metrics['test/acc']:.2f}")


class _Ladder(nn.Module):
    """RY(x_k) on each wire, then a ladder of CNOTs: <Z_k> is the product of cos x_j for j <= k."""

    def forward(self, qdev: Any, x: Tensor) -> None:
        for wire in range(qdev.n_wires):
            qdev.ry(wire, x[:, wire])
        for wire in range(qdev.n_wires - 1):
            qdev.cnot([wire, wire + 1])


@torch.no_grad()
def wide_forward(device: str) -> Iterator[str]:
    n_wires = 30 if device == "cuda" else 6
    layer = QuantumLayer(_Ladder(), n_wires, simulator="statevector").to(device)
    x = torch.linspace(0.1, 0.4, n_wires, device=device)
    with gpu_kernels(device):
        layer(x).cpu()  # compiles
        started = time.perf_counter()
        output = layer(x).cpu()
    text = f"{n_wires} entangled wires in {1e3 * (time.perf_counter() - started):,.0f} ms"
    if device == "cuda":
        text += f" and {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB"
    error = (output - x.cpu().cos().cumprod(0)).abs().max().item()
    yield f"{text}, within {error:.0e} of the closed form"
    if not error < 1e-4:
        raise AssertionError("the result is wrong")


def benchmark(name: str, device: str) -> Iterator[str]:
    """qtorch on every case first, then peer by peer, so that a cut loses the least."""
    suite = importlib.import_module(f"scripts.benchmarks.{name}")
    is_tiny = device == "cpu"
    harness.SECONDS_PER_CONTENDER = 0.0 if is_tiny else 0.1
    harness.SECONDS_TO_SETTLE = 0.0
    if name == "training":
        yield from _training_rows(suite, device)
        return
    is_interpreted = is_tiny and name == "layer"
    cases = [suite.case((3, 1, 2), device)] if is_interpreted else suite.cases(device)
    cases = cases[:1] if is_tiny else cases
    faults = []
    for contender in dict.fromkeys(contender for case in cases for contender in case.contenders):
        for case in [case for case in cases if contender in case.contenders]:
            try:
                with gpu_kernels(device) if is_interpreted else nullcontext():
                    harness.measure_contender(case, contender, device)
            except Exception as error:
                traceback.print_exc()
                disagrees = isinstance(error, AssertionError)
                case.skipped[contender] = "disagrees" if disagrees else "failed"
                if disagrees or contender in (harness.OURS, harness.GRAPH):
                    faults.append(f"{contender} on {case.name}")
            yield harness.table(cases)
    if faults:
        raise RuntimeError("; ".join(faults))
    if not is_tiny and hasattr(suite, "extra"):
        yield f"{harness.table(cases)}\n\n{suite.extra(device)}"


def _training_rows(suite: Any, device: str) -> Iterator[str]:
    names = list(suite.RUNS)[: 1 if device == "cpu" else None]
    overrides = ["trainer.fast_dev_run=true" if device == "cpu" else "trainer.max_epochs=2"]
    rows = [suite.HEADER]
    for name in names:
        rows.append(suite.row(name, device, repeats=1, overrides=overrides))
        yield "\n".join(rows)
