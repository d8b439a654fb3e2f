"""Hybrid quantum layers for PyTorch: TorchQuantum circuits on fused CPU and GPU kernels.

Names load on first use, so that the command line starts without importing torch.
They are listed in `__init__.pyi`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
