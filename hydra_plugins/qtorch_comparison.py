"""The sweeper behind `-m`. Hydra imports every plugin at start-up, so this file stays light."""

from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser


class ComparisonSweeper(BasicSweeper):
    """Runs the experiment's comparison, or Hydra's plain grid if an override lists values."""

    def sweep(self, arguments: list[str]) -> Any:
        from qtorch.runs import comparison, grid, launchers

        assert self.config is not None
        assert self.hydra_context is not None
        parser = OverridesParser.create(self.hydra_context.config_loader)
        overrides = parser.parse_overrides(arguments)
        with launchers.launching(self.launcher, self.hydra_context, self.config) as launcher:
            if any(override.is_sweep_override() for override in overrides):
                overrides = parser.parse_overrides(self._parse_config()) + overrides
                (jobs,) = self.split_arguments(overrides, max_batch_size=None)
                grid.run(jobs, launcher)
            else:
                comparison.compare(arguments, launcher)
