"""Replay whole training steps as CUDA graphs."""

from qtorch.capture.step import CapturedStep

__all__ = ["CapturedStep"]
