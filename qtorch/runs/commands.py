"""The commands that work on stored results: evaluate, predict, translate and report."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any


def evaluate(options: argparse.Namespace) -> None:
    from qtorch.runs import checkpoints, fitting

    task, data = checkpoints.load(options.checkpoint, options.trust)
    if options.table:
        _as_table(data, options).use_as_test(options.table)
        _report_changes(data)
    print(json.dumps(fitting.evaluate(task, data), indent=2))


def predict(options: argparse.Namespace) -> None:
    import torch

    from qtorch.runs import checkpoints
    from qtorch.runs.spreadsheet import to_csv

    if _is_standard_output(options.table):
        raise ValueError(f"the output is redirected to the input {options.table}; use another file")
    task, data = checkpoints.load(options.checkpoint, options.trust)
    inputs, other_columns = _as_table(data, options).read_new_rows(options.table)
    with torch.no_grad():
        output = torch.cat([task(batch) for batch in inputs.split(1024)])
    predictions = data.describe_outputs(output)
    others = other_columns.astype(object).where(other_columns.notna(), "").to_dict("index").values()
    _report_changes(data)
    sys.stdout.write(to_csv([row | new for row, new in zip(others, predictions, strict=True)]))


def translate(options: argparse.Namespace) -> None:
    from qtorch.runs import checkpoints

    task, data = checkpoints.load(options.checkpoint, options.trust)
    if not hasattr(task, "translate"):
        raise ValueError("this checkpoint is not of experiment=contextual_translation")
    print("\n".join(task.translate(options.sentences, data)))


def report(options: argparse.Namespace) -> None:
    from qtorch.runs.report import publish

    publish(options.folder)


def _is_standard_output(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except OSError:  # the path is missing, or the output is no file
        return False


def _report_changes(table: Any) -> None:
    """Say which cells were filled or respelled, and which rows left out, on standard error."""
    for row in table.column_notes():
        if "gap" in row["note"] or " read as " in row["note"] or row["used as"] == "left out":
            print(f"{row['column']}, {row['used as']}: {row['note']}", file=sys.stderr)


def _as_table(data: Any, options: argparse.Namespace) -> Any:
    """The checkpoint's table, set to read a new file as the command's flags say."""
    if not hasattr(data, "read_inputs"):
        raise ValueError("this checkpoint was not trained with data=table, so it cannot read one")
    data.options.decimal = options.decimal or data.options.decimal
    data.options.encoding = options.encoding or data.options.encoding
    data.options.missing += options.missing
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
    for name in ("evaluate", "predict"):
        parsers[name].add_argument("--decimal", choices=[".", ","], help="the table's decimal mark")
        parsers[name].add_argument("--encoding", help="the table's encoding, such as cp1252")
        parsers[name].add_argument(
            "--missing",
            action="append",
            default=[],
            metavar="CELL",
            help="a further value to treat as a gap, such as a label that training did not have",
        )
    parsers["evaluate"].add_argument("--table", type=Path, help="test on all rows of this file")
    parsers["predict"].add_argument("table", type=Path)
    parsers["translate"].add_argument("sentences", nargs="+")
    parsers["report"].add_argument("folder", type=Path)
    options = parser.parse_args(arguments)
    COMMANDS[options.command][0](options)
