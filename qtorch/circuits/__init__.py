"""Encodings and ansatzes. They use device methods only, so they also run on TorchQuantum."""

from qtorch.circuits.ansatzes import HardwareEfficient, MeanField, StronglyEntangling
from qtorch.circuits.chain import Chain
from qtorch.circuits.encodings import AmplitudeEncoding, AngleEncoding, Reuploading

__all__ = [
    "AmplitudeEncoding",
    "AngleEncoding",
    "Chain",
    "HardwareEfficient",
    "MeanField",
    "Reuploading",
    "StronglyEntangling",
]
