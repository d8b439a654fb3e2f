"""Hybrid quantum layers for PyTorch: TorchQuantum circuits on fused CPU and GPU kernels."""

from qtorch import circuits
from qtorch.acceleration import accelerate
from qtorch.layer import QuantumLayer

__all__ = ["QuantumLayer", "accelerate", "circuits"]
