"""Time contenders in one process, check that they agree, and write a table and a plot.

A suite is a module of this package with a docstring and `cases(device) -> list[Case]`.
"""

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

Step = Callable[[], Sequence[Any]]  # one timed call; returns the arrays that must agree
OURS, FLOOR = "qtorch", "torch alone"
SECONDS_PER_CONTENDER = 0.5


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

    def fastest_peer(self) -> str | None:
        peers = [name for name in self.seconds if name != OURS]
        return min(peers, key=self.seconds.__getitem__, default=None)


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
    time.sleep(0.3)  # until the last contender's threads stop spinning
    while len(times) < 2 or (sum(times[1:]) < SECONDS_PER_CONTENDER and len(times) < 2000):
        start = time.perf_counter()
        results = step()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), results


def measure(case: Case, device: str, skip: Sequence[str] = ()) -> None:
    reference: list[np.ndarray] = []
    if case.floor:
        case.floor_seconds = median_seconds(case.floor(), device)[0]
    for name, build in case.contenders.items():
        if name in skip:
            continue
        try:
            torch.manual_seed(0)
            case.seconds[name], results = median_seconds(build(), device)
        except (ImportError, MemoryError, torch.OutOfMemoryError) as error:
            if name == OURS:
                raise
            case.skipped[name] = (
                "not installed" if isinstance(error, ImportError) else "out of memory"
            )
            continue
        case.seconds[name] *= case.factors.get(name, 1)
        print(f"{case.name:52}{name:24}{1e3 * case.seconds[name]:12.3f} ms", flush=True)
        arrays = [r.numpy(force=True) if torch.is_tensor(r) else np.asarray(r) for r in results]
        arrays = arrays if name == OURS else list(map(case.finish, arrays))
        reference = reference or arrays
        if case.tolerance is None:
            continue
        for ours, theirs in zip(reference, arrays, strict=True):
            limit = case.tolerance * max(np.abs(ours).max(), 0.1)
            np.testing.assert_allclose(theirs, ours, atol=limit, err_msg=f"{name} on {case.name}")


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
    names += [FLOOR] * any(case.floor for case in cases)
    rows = [["Case", *names, "Fastest peer / qtorch"], ["---"] + ["--:"] * (len(names) + 1)]
    ratios = []
    for case in cases:
        cells = {name: _milliseconds(value) for name, value in case.seconds.items()} | case.skipped
        cells |= {FLOOR: _milliseconds(case.floor_seconds)} if case.floor_seconds else {}
        ratio = ""
        if peer := case.fastest_peer():
            ratios.append(case.seconds[peer] / case.seconds[OURS])
            ratio = f"**{ratios[-1]:.3g}x**" if ratios[-1] < 100 else f"**{ratios[-1]:,.0f}x**"
        rows.append([case.name, *(cells.get(name, "") for name in names), ratio])
    text = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if len(ratios) > 10:
        text += (
            f"\n\nThe geometric mean of the ratios is **{statistics.geometric_mean(ratios):.3g}x**."
        )
    return text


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
