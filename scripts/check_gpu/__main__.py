"""Prove a card: the device tests, every experiment, a 30-qubit forward pass and every benchmark.

Without a card, all runs on the CPU at tiny sizes, which proves only that this command works.
"""

import argparse
import os
import platform
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from unittest import mock

import torch

from scripts.benchmarks import harness
from scripts.check_gpu import made_up, parts
from scripts.check_gpu.running import FAILED, Outcome, run

CHECK_SECONDS = 200  # the benchmarks' shares come on top, and all stays under 8 minutes
TINY_PATIENCE = 10  # without a card, the limits only catch a part that hangs
LIBRARIES = (
    "torch triton lightning triton-qml tensorcircuit-ng flagquantum torchquantum-ng pennylane"
)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/check-gpu"), help="a folder")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="run the parts so named"
    )
    parser.add_argument("--patience", type=float, help="multiply every time limit by this")
    options = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    patience = options.patience or (1 if device == "cuda" else TINY_PATIENCE)

    checks, timings = (
        [part for part in group if any(text in part.name for text in options.only)]
        for group in (parts.checks(device), parts.timings(device))
    )
    if not checks + timings:
        parser.error(f"no part is named like {' or '.join(options.only)}")
    options.out.mkdir(parents=True, exist_ok=True)
    logs = Path(tempfile.mkdtemp(prefix="logs-", dir=options.out)).resolve()
    page = options.out / "check-gpu.md"

    started = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as data,
        mock.patch.dict(os.environ, _settings(device, data)),
    ):
        made_up.write_data_sets(Path(data))
        deadline = started + patience * CHECK_SECONDS
        outcomes = run(checks, os.cpu_count() or 1, deadline, logs)
        page.write_text(render(outcomes, device, time.monotonic() - started), "utf-8")
        for part in timings:
            deadline += patience * part.seconds  # a part also gets what earlier ones left over
            outcomes += run([part], 1, deadline, logs)
            page.write_text(render(outcomes, device, time.monotonic() - started), "utf-8")
    print(f"Page: {page}\nLogs: {logs}")
    return int(any(outcome.verdict == FAILED for outcome in outcomes))


def _settings(device: str, data: str) -> dict[str, str]:
    """The environment of the parts' processes."""
    settings = {
        "QTORCH_DATA": data,
        "OMP_WAIT_POLICY": "passive",  # idle threads of one part would spin on another's core
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # an import that asks for CUDA must not start it
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX takes most of the card
    }
    return settings if device == "cuda" else settings | {"TRITON_INTERPRET": "1"}


def render(outcomes: Sequence[Outcome], device: str, seconds: float) -> str:
    """The page, in Markdown."""
    versions = {f"{d.name} {d.version}" for d in distributions() if d.name in LIBRARIES.split()}
    failed = sum(outcome.verdict == FAILED for outcome in outcomes)
    lines = [
        f"# GPU check: {harness.hardware(device) if device == 'cuda' else 'no card'}",
        "",
        f"{failed} of {len(outcomes)} parts failed, in {seconds:.0f} s on {os.cpu_count()} cores, "
        f"with Python {platform.python_version()}, {', '.join(sorted(versions))}. "
        "Experiments that need a download ran on made-up data.",
    ]
    if device != "cuda":
        lines.append(
            "**All ran on the CPU at tiny sizes, so this page says nothing about a card.**"
        )
    lines += ["", "| Part | Result | Seconds | Notes |", "| --- | --- | --: | --- |"]
    sections = []
    for outcome in outcomes:
        notes = [outcome.text, outcome.problem]
        if "\n" in outcome.text:
            sections += ["", f"## {outcome.part.name}", "", "Milliseconds.", "", outcome.text]
            notes = [outcome.problem]
        cell = "; ".join(filter(None, notes)).replace("|", r"\|")
        lines.append(
            f"| {outcome.part.name} | {outcome.verdict} | {outcome.seconds:.0f} | {cell} |"
        )
    return "\n".join(lines + sections) + "\n"


if __name__ == "__main__":
    sys.exit(main())
