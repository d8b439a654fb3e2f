"""Quantum kernels, and the diagnostics that compare them with classical ones.

Examples:
    For one feature, the fidelity kernel of this embedding is `cos(x - x')**2`.

    >>> import torch
    >>> from qtorch import kernels
    >>> kernel = kernels.FidelityKernel(kernels.RotationEmbedding(1, scale=1.0))
    >>> kernel(torch.tensor([[0.0], [torch.pi / 3]]))
    tensor([[1.0000, 0.2500],
            [0.2500, 1.0000]])
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
