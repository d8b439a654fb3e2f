"""Optimisers for circuits, in the style of `torch.optim`, and the metric behind one of them."""

from qtorch.optim.metric import metric_tensor
from qtorch.optim.natural import NaturalGradient
from qtorch.optim.spsa import SPSA

__all__ = ["SPSA", "NaturalGradient", "metric_tensor"]
