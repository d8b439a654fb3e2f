"""The commands that work on stored results: evaluate, predict, translate and report."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any


def evaluate(options: argparse.Namespace) -> None:
    from qtorch.runs import checkpoints, fitting

    task, data = checkpoints.load(options.checkpoint, options.trust)
    if options.table:
        _needs_table(data).use_as_test(options.table)
    print(json.dumps(fitting.evaluate(task, data), indent=2))


def predict(options: argparse.Namespace) -> None:
    import torch

    from qtorch.runs import checkpoints
    from qtorch.runs.spreadsheet import to_csv

    task, data = checkpoints.load(options.checkpoint, options.trust)
    inputs = _needs_table(data).read_inputs(options.table)
    with torch.no_grad():
        output = torch.cat([task(batch) for batch in inputs.split(1024)])
    sys.stdout.write(to_csv(data.describe_outputs(output)))


def translate(options: argparse.Namespace) -> None:
    from qtorch.runs import checkpoints

    task, data = checkpoints.load(options.checkpoint, options.trust)
    if not hasattr(task, "translate"):
        raise ValueError("this checkpoint is not of experiment=contextual_translation")
    print("\n".join(task.translate(options.sentences, data)))


def report(options: argparse.Namespace) -> None:
    from qtorch.runs.report import publish

    publish(options.folder)


def _needs_table(data: Any) -> Any:
    if not hasattr(data, "read_inputs"):
        raise ValueError("this checkpoint was not trained with data=table, so it cannot read one")
    return data


COMMANDS = {
    "evaluate": (evaluate, "print a checkpoint's test metrics as JSON"),
    "predict": (predict, "print a checkpoint's predictions for a new table as CSV"),
    "translate": (translate, "translate sentences with a checkpoint"),
    "report": (report, "rebuild report.html from a run's or a comparison's folder"),
}


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser()
    group = parser.add_subparsers(dest="command")
    parsers = {
        name: group.add_parser(name, description=text) for name, (_, text) in COMMANDS.items()
    }
    for name in ("evaluate", "predict", "translate"):
        parsers[name].add_argument("checkpoint", type=Path)
        parsers[name].add_argument(
            "--trust",
            action="append",
            default=[],
            metavar="PACKAGE",
            help="a package of yours whose modules the checkpoint may build",
        )
    parsers["evaluate"].add_argument("--table", type=Path, help="test on all rows of this file")
    parsers["predict"].add_argument("table", type=Path)
    parsers["translate"].add_argument("sentences", nargs="+")
    parsers["report"].add_argument("folder", type=Path)
    options = parser.parse_args(arguments)
    COMMANDS[options.command][0](options)
