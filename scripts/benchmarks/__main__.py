import argparse
import importlib
import pkgutil
from pathlib import Path

import torch

from scripts.benchmarks import harness

HERE = Path(__file__).parent
SUITES = [
    m.name for m in pkgutil.iter_modules([str(HERE)]) if m.name[0] != "_" and m.name != "harness"
]

parser = argparse.ArgumentParser(prog="scripts/benchmark", description=harness.__doc__)
parser.add_argument("suite", choices=SUITES)
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument("--only", default="", help="run the cases whose name holds this text")
parser.add_argument("--skip", nargs="*", default=[], metavar="PEER")
parser.add_argument("--out", type=Path, default=HERE.parents[1] / "docs" / "benchmarks")
options = parser.parse_args()

suite = importlib.import_module(f"scripts.benchmarks.{options.suite}")
cases = [case for case in suite.cases(options.device) if options.only in case.name]
for case in cases:
    harness.measure(case, options.device, options.skip)
table = harness.table(cases)
print(table)
if not (options.only or options.skip):  # a partial run does not replace the page
    name = f"{options.suite}-{options.device}"
    options.out.mkdir(parents=True, exist_ok=True)
    harness.plot(cases).savefig(options.out / f"{name}.png", dpi=110)
    extra = f"\n{suite.extra(options.device)}\n" if hasattr(suite, "extra") else ""
    print(extra)
    command = f"scripts/benchmark {options.suite} --device {options.device}"
    (options.out / f"{name}.md").write_text(
        f"# Benchmark: {options.suite}\n\n{suite.__doc__}\n"
        f"Median milliseconds from `{command}` on "
        f"{harness.hardware(options.device)}, with torch {torch.__version__.partition('+')[0]}.\n\n"
        f"{table}\n\n![The table as a plot]({name}.png)\n{extra}",
        encoding="utf-8",
    )
