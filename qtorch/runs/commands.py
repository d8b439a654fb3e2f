"""The commands that work on stored results: evaluate, predict, sample, translate and report.

A task takes part through a method that returns rows, each a dict from column names to values:

- `predict_rows(data, path)`, where the path is None if the user gave no file. If it also has the
  argument `steps`, it gets `--steps`.
- `sample_rows(data, count, given)`, where the last two may be None.

The flags that say how to read a file are set on the data module's `options`.
"""

import argparse
import functools
import inspect
import json
import os
import sys
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]
DESCRIBED_CHANGES = ("gap", " read as ", "not in training")  # what a note on a new file may say


def evaluate(options: argparse.Namespace) -> None:
    import torch

    from qtorch.runs import fitting

    task, data = _load(options)
    if options.table:
        _require_reader(data, "use_as_test")
        data.use_as_test(options.table)
        _report_changes(data)
    metrics = fitting.evaluate(task, data)
    if len(getattr(data, "targets", ())) > 1 and hasattr(task, "findings"):
        with torch.no_grad():  # the findings hold each target's own score
            metrics = task.eval().findings(data).metrics | metrics
    print(json.dumps(metrics, indent=2))


def predict(options: argparse.Namespace) -> None:
    import torch

    _refuse_overwriting(options.table)
    task, data = _load(options)
    predict_rows = getattr(task, "predict_rows", None) or functools.partial(_predict_table, task)
    steps = {} if options.steps is None else {"steps": options.steps}
    if steps and "steps" not in inspect.signature(predict_rows).parameters:
        raise ValueError("--steps is for checkpoints of experiment=forecast; leave it out")
    with torch.no_grad():
        _write(predict_rows(data, options.table, **steps), data)


def _predict_table(task: Any, data: Any, path: Path | None) -> Rows:
    import torch

    if hasattr(task, "sample_rows"):
        raise ValueError("this checkpoint is of a generative model; use sample in place of predict")
    _require_reader(data, "read_new_rows")
    if path is None:
        raise ValueError("name the table of new rows after the checkpoint")
    inputs, other_columns = data.read_new_rows(path)
    predictions = data.describe_outputs(torch.cat([task(batch) for batch in inputs.split(1024)]))
    others = other_columns.astype(object).where(other_columns.notna(), "").to_dict("index").values()
    return [row | new for row, new in zip(others, predictions, strict=True)]


def sample(options: argparse.Namespace) -> None:
    import torch

    if options.count is not None and options.count < 1:
        raise ValueError(f"--count must be positive, got {options.count}")
    _refuse_overwriting(options.given)
    task, data = _load(options)
    if not hasattr(task, "sample_rows"):
        raise ValueError("this checkpoint is not of experiment=born_generative")
    torch.manual_seed(torch.seed() if options.seed is None else options.seed)
    with torch.no_grad():
        _write(task.sample_rows(data, options.count, options.given), data)


def translate(options: argparse.Namespace) -> None:
    from qtorch.runs import checkpoints

    task, data = checkpoints.load(options.checkpoint, options.trust)
    if not hasattr(task, "translate"):
        raise ValueError("this checkpoint is not of experiment=contextual_translation")
    print("\n".join(task.translate(options.sentences, data)))


def report(options: argparse.Namespace) -> None:
    from qtorch.runs.report import publish

    publish(options.folder)


def _load(options: argparse.Namespace) -> tuple[Any, Any]:
    """The checkpoint's task, and its data module set to read a new file as the flags say."""
    from qtorch.data.options import Options
    from qtorch.runs import checkpoints

    task, data = checkpoints.load(options.checkpoint, options.trust)
    if isinstance(reading := getattr(data, "options", None), Options):
        reading.decimal = options.decimal or reading.decimal
        reading.encoding = options.encoding or reading.encoding
        reading.time_format = options.time_format or reading.time_format
        reading.missing += options.missing
    return task, data


def _require_reader(data: Any, method: str) -> None:
    if not hasattr(data, method):
        raise ValueError("this checkpoint was not trained with data=table, so it cannot read one")


def _refuse_overwriting(path: Path | None) -> None:
    try:
        is_output = path and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except OSError:  # the path is missing, or the output is no file
        return
    if is_output:
        raise ValueError(f"the output is redirected to the input {path}; use another file")


def _write(rows: Rows, data: Any) -> None:
    from qtorch.runs.spreadsheet import to_csv

    _report_changes(data)
    sys.stdout.write(to_csv(rows))


def _report_changes(data: Any) -> None:
    """Say which cells were filled or respelled, and which rows left out, on standard error."""
    for row in data.column_notes() if hasattr(data, "column_notes") else ():
        if row["used as"] == "left out" or any(word in row["note"] for word in DESCRIBED_CHANGES):
            print(f"{row['column']}, {row['used as']}: {row['note']}", file=sys.stderr)


COMMANDS = {
    "evaluate": (evaluate, "print a checkpoint's test metrics as JSON"),
    "predict": (predict, "print a checkpoint's predictions or forecasts as CSV"),
    "sample": (sample, "print new rows from a generative checkpoint as CSV"),
    "translate": (translate, "translate sentences with a checkpoint"),
    "report": (report, "rebuild report.html from the folder of a run, a comparison or a grid"),
}


def run(arguments: list[str]) -> None:
    parsers = {
        name: argparse.ArgumentParser(f"{Path(sys.argv[0]).name} {name}", description=text)
        for name, (_, text) in COMMANDS.items()
    }
    for name in ("evaluate", "predict", "sample", "translate"):
        parsers[name].add_argument("checkpoint", type=Path)
        parsers[name].add_argument(
            "--trust",
            action="append",
            default=[],
            metavar="PACKAGE",
            help="a package of yours whose modules the checkpoint may build",
        )
    for name in ("evaluate", "predict", "sample"):
        parsers[name].add_argument("--decimal", choices=[".", ","], help="the table's decimal mark")
        parsers[name].add_argument("--encoding", help="the table's encoding, such as cp1252")
        parsers[name].add_argument("--time-format", help="how times are written, as in %%d/%%m/%%Y")
        parsers[name].add_argument(
            "--missing",
            action="append",
            default=[],
            metavar="CELL",
            help="a further value to treat as a gap, such as a label that training did not have",
        )
    parsers["evaluate"].add_argument("--table", type=Path, help="test on all rows of this file")
    parsers["predict"].add_argument(
        "table", type=Path, nargs="?", help="new rows; a forecast by default continues its own file"
    )
    parsers["predict"].add_argument("--steps", type=int, help="how far to continue a series")
    parsers["sample"].add_argument("-n", "--count", type=int, help="how many rows to draw")
    parsers["sample"].add_argument("--seed", type=int, help="makes the draw repeatable")
    parsers["sample"].add_argument("--given", type=Path, help="a table of conditions")
    parsers["translate"].add_argument("sentences", nargs="+")
    parsers["report"].add_argument("folder", type=Path)
    command, *rest = arguments
    COMMANDS[command][0](parsers[command].parse_intermixed_args(rest))
