"""Run the command line inside the test's process, which saves its start-up time."""

import json
import logging
import sys
from unittest import mock

from qtorch.runs import cli, figure_files


def command(*arguments, formats=("png",)):
    """Unless asked for, figures are not saved as PDF and SVG, which takes most of their time."""
    handlers, level = logging.root.handlers[:], logging.root.level
    try:
        with (
            mock.patch.multiple(sys, argv=["train.py", *map(str, arguments)], path=sys.path[:]),
            mock.patch.object(figure_files, "FORMATS", formats),
        ):
            cli.main()
    finally:
        logging.root.handlers[:] = handlers
        logging.root.setLevel(level)


def train(folder, *overrides, **options):
    """Returns the run's metrics, or None for a comparison."""
    command(*overrides, f"hydra.run.dir='{folder}'", "trainer.enable_progress_bar=false", **options)
    return None if "-m" in overrides else json.loads((folder / "metrics.json").read_text())
