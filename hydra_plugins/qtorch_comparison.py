"""The sweeper behind `-m`. Hydra imports every plugin at start-up, so this file stays light."""

from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser


class ComparisonSweeper(BasicSweeper):
    """Runs the experiment's comparison, or Hydra's plain grid if an override lists values."""

    def sweep(self, arguments: list[str]) -> Any:
        from qtorch.runs.comparison import compare, refuse_nested_processes

        assert self.config is not None
        refuse_nested_processes(self.config)
        if any(o.is_sweep_override() for o in OverridesParser.create().parse_overrides(arguments)):
            return super().sweep(arguments)
        return compare(self.config, arguments, self.launcher, self.validate_batch_is_legal)
