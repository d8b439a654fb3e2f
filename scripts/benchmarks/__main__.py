import argparse
import importlib
from pathlib import Path

import torch

from scripts.benchmarks import harness

HERE = Path(__file__).parent

parser = argparse.ArgumentParser(prog="scripts/benchmark", description=harness.__doc__)
parser.add_argument("suite", choices=harness.suites())
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument("--only", default="", help="run the cases whose name holds this text")
parser.add_argument("--skip", nargs="*", default=[], metavar="PEER")
parser.add_argument("--out", type=Path, default=HERE.parents[1] / "docs" / "benchmarks")
options = parser.parse_args()

suite = importlib.import_module(f"scripts.benchmarks.{options.suite}")
cases = [case for case in suite.cases(options.device) if options.only in case.name]
for case in cases:
    harness.measure(case, options.device, options.skip)
table = harness.table(cases) if cases else ""
print(table)
if not (options.only or options.skip):  # a partial run does not replace the page
    name = f"{options.suite}-{options.device}"
    options.out.mkdir(parents=True, exist_ok=True)
    page = [
        f"# Benchmark: {options.suite}",
        f"{suite.__doc__}\n{'Median milliseconds from' if cases else 'From'} "
        f"`scripts/benchmark {options.suite} --device {options.device}` on "
        f"{harness.hardware(options.device)}, with torch {torch.__version__.partition('+')[0]}.",
    ]
    if cases:
        harness.plot(cases).savefig(options.out / f"{name}.png", dpi=110)
        page += [table, f"![The table as a plot]({name}.png)"]
    if hasattr(suite, "extra"):
        page.append(suite.extra(options.device))
        print(page[-1])
    (options.out / f"{name}.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
