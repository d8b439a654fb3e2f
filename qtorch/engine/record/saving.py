"""Traces under hooks on saved tensors, as `torch.utils.checkpoint` sets them.

A checkpoint runs a layer twice and needs both runs to save the same tensors, but the first may
record the circuit and the second replay it. So the hooks are not shown the angles, which are small
and differ between the two. Where whole states are saved, the hooks do see them, and both runs
record.
"""

from collections.abc import Sized

from qtorch.engine.simulators.interface import Settings


def saves_states(matrices: Sized, is_dynamic: bool, settings: Settings) -> bool:
    """Whether a run with these matrix gates saves states for backward, and not just angles."""
    is_usual = settings.fused and settings.simulator is None and settings.choice is None
    return len(matrices) > 0 or is_dynamic or not is_usual
