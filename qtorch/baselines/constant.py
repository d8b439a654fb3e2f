"""One output for every input."""

import torch
from torch import Tensor, nn

PSEUDOCOUNT = 0.5  # Jeffreys' prior, so that a class which training lacks has a finite loss


def log_frequencies(labels: Tensor, n_classes: int) -> Tensor:
    """log((n_k + 1/2) / (n + n_classes / 2)) in float64, where n_k of the n labels are k."""
    counts = labels.flatten().cpu().long().bincount(minlength=n_classes).double() + PSEUDOCOUNT
    return (counts / counts.sum()).log()


class Constant(nn.Module):
    """Maps any batch to (batch, n_outputs) equal rows."""

    def __init__(self, n_outputs: int) -> None:
        super().__init__()
        self.output = nn.Parameter(torch.zeros(n_outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.output.repeat(len(x), 1)

    @torch.no_grad()
    def fit(self, y: Tensor) -> None:
        """For y (rows, targets), take each target's mean, or in turn their `log_frequencies`."""
        if y.is_floating_point():
            self.output.copy_(y.mean(0))
        else:
            n_classes = len(self.output) // y.shape[1]
            self.output.copy_(torch.cat([log_frequencies(target, n_classes) for target in y.T]))
