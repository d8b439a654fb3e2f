"""Time contenders in one process, check that they agree, and write a table and a plot.

A suite is a module of this package with a docstring and `cases(device) -> list[Case]`.
"""

import pkgutil
import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from qtorch.capture.cuda_graphs import Card
from qtorch.capture.step import WARM_UP_STEPS

Step = Callable[[], Sequence[Any]]  # one timed call; returns the arrays that must agree
OURS = "qtorch"
GRAPH = "as a CUDA graph"  # qtorch's step, captured; it gets a row of its own
FLOOR = "torch alone"
SECONDS_PER_CONTENDER = 0.5
SECONDS_TO_SETTLE = 0.3  # until the last contender's threads stop spinning


@dataclass
class Case:
    name: str
    contenders: Mapping[str, Callable[[], Step]]  # builders, starting with "qtorch"
    tolerance: float | None = 1e-3  # times max(largest entry, 0.1); None if results must differ
    factors: dict[str, float] = field(default_factory=dict)  # for a peer that ran 1 / factor of it
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray  # untimed, on a peer's results
    floor: Callable[[], Step] | None = None  # the step with all simulation left out
    floor_seconds: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    reference: list[np.ndarray] = field(default_factory=list)  # the first contender's results

    def fastest_peer(self) -> str | None:
        peers = [name for name in self.seconds if name not in (OURS, GRAPH)]
        return min(peers, key=self.seconds.__getitem__, default=None)


def ours(build: Callable[[], Step], device: str) -> dict[str, Callable[[], Step]]:
    """qtorch as a contender, and on a card also the same step as a CUDA graph."""
    if device != "cuda":
        return {OURS: build}
    return {OURS: build, GRAPH: lambda: _captured(build())}


def _captured(step: Step) -> Step:
    card = Card(torch.device("cuda", torch.cuda.current_device()))
    with card.side_stream():
        for _ in range(WARM_UP_STEPS):
            step()
    return card.capture(step)


def sum_of_squares_step(
    model: Callable[..., Any], inputs: Sequence[Any], leaves: Sequence[Any]
) -> Step:
    """A forward pass, and the gradients of its sum of squares if there are leaves."""

    def step() -> list[Any]:
        with torch.set_grad_enabled(bool(leaves)):
            output = model(*inputs)
        if leaves:
            torch.autograd.grad(output.square().sum(), leaves, allow_unused=True)
        return [output.detach()]

    return step


def median_seconds(step: Step, device: str) -> tuple[float, Sequence[Any]]:
    """The median after a first call, which may compile and is not counted."""
    times: list[float] = []
    time.sleep(SECONDS_TO_SETTLE)
    while len(times) < 2 or (sum(times[1:]) < SECONDS_PER_CONTENDER and len(times) < 2000):
        start = time.perf_counter()
        results = step()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), results


def measure(case: Case, device: str, skip: Sequence[str] = ()) -> None:
    if case.floor:
        case.floor_seconds = median_seconds(case.floor(), device)[0]
    for name in case.contenders:
        if name not in skip:
            measure_contender(case, name, device)


def measure_contender(case: Case, name: str, device: str) -> None:
    """Note its time in the case. AssertionError if it disagrees with the first contender."""
    is_ours = name in (OURS, GRAPH)
    try:
        torch.manual_seed(0)
        seconds, results = median_seconds(case.contenders[name](), device)
    except (ImportError, MemoryError, torch.OutOfMemoryError) as error:
        if is_ours:
            raise
        case.skipped[name] = "not installed" if isinstance(error, ImportError) else "out of memory"
        return
    arrays = [r.numpy(force=True) if torch.is_tensor(r) else np.asarray(r) for r in results]
    arrays = arrays if is_ours else list(map(case.finish, arrays))
    case.reference = case.reference or arrays
    if case.tolerance is not None:
        for expected, found in zip(case.reference, arrays, strict=True):
            limit = case.tolerance * max(np.abs(expected).max(), 0.1)
            np.testing.assert_allclose(
                found, expected, atol=limit, err_msg=f"{name} on {case.name}"
            )
    case.seconds[name] = seconds * case.factors.get(name, 1)
    print(f"{case.name:52}{name:24}{1e3 * case.seconds[name]:12.3f} ms", flush=True)


def hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {torch.get_num_threads()} threads"


def _milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.0f}" if seconds >= 0.1 else f"{1e3 * seconds:.3g}"


def table(cases: Sequence[Case]) -> str:
    names = list(dict.fromkeys(name for case in cases for name in (*case.seconds, *case.skipped)))
    names = [name for name in names if name != GRAPH]
    names += [FLOOR] * any(case.floor for case in cases)
    rows = [["Case", *names, "Fastest peer / qtorch"], ["---"] + ["--:"] * (len(names) + 1)]
    ratios = []
    for case in cases:
        cells = {name: _milliseconds(value) for name, value in case.seconds.items()} | case.skipped
        cells |= {FLOOR: _milliseconds(case.floor_seconds)} if case.floor_seconds else {}
        peer = case.fastest_peer()
        for own, label in [(OURS, case.name), (GRAPH, f"{case.name}, {GRAPH}")]:
            if own not in cells:
                continue
            shown = ""
            if peer and own in case.seconds:
                ratio = case.seconds[peer] / case.seconds[own]
                shown = f"**{ratio:.3g}x**" if ratio < 100 else f"**{ratio:,.0f}x**"
                if own == OURS:
                    ratios.append(ratio)
            row = cells | {OURS: cells[own]}
            rows.append([label, *(row.get(name, "") for name in names), shown])
    text = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if len(ratios) > 10:
        text += (
            f"\n\nThe geometric mean of the ratios is **{statistics.geometric_mean(ratios):.3g}x**."
        )
    return text


def suites() -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return [m.name for m in modules if not m.name.startswith("_") and m.name != "harness"]


def plot(cases: Sequence[Case]) -> Figure:
    figure = Figure(figsize=(8, 1.2 + 0.34 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for index, name in enumerate(dict.fromkeys(name for case in cases for name in case.seconds)):
        points = [(1e3 * c.seconds[name], row) for row, c in enumerate(cases) if name in c.seconds]
        marker = "osD^vP<>X*"[index % 10]
        axes.plot(
            *zip(*points, strict=True), marker, markersize=9 if name == OURS else 6, label=name
        )
    axes.set(xscale="log", xlabel="milliseconds (less is better)", ylim=(len(cases) - 0.5, -0.5))
    axes.set_yticks(range(len(cases)), [case.name for case in cases])
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
