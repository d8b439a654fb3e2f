from functools import partial

import torch
from torch import nn

from qtorch import ProjectedFeatures, kernels
from qtorch.circuits.tq_reuploading import TorchQuantumReuploading
from tests.contract.case import Case


class AgainstLandmarks(nn.Module):
    """A kernel as a map from one point to its values at three fixed points."""

    def __init__(self, kind):
        super().__init__()
        self.kernel = kind(kernels.IQPEmbedding(2, trainable=True))
        self.register_buffer("landmarks", torch.randn(3, 2))

    def forward(self, x):
        return self.kernel(x.unsqueeze(-2), self.landmarks).squeeze(-2)


def _heisenberg():
    return ProjectedFeatures(
        kernels.HeisenbergEmbedding(2, steps=1, trainable=True), pairs=[(0, 2)]
    )


def _torchquantum():
    return ProjectedFeatures(TorchQuantumReuploading(2))


CASES = [
    Case("projected-features-heisenberg", _heisenberg, (2,)),
    Case("projected-features-torchquantum", _torchquantum, (4,)),
    Case("kernel-projected", partial(AgainstLandmarks, kernels.ProjectedKernel), (2,)),
    Case("kernel-fidelity", partial(AgainstLandmarks, kernels.FidelityKernel), (2,)),
]
