"""Hybrid quantum layers for PyTorch: TorchQuantum circuits on fused CPU and GPU kernels.

Names load on first use, so that the command line starts without importing torch.
They are listed in `__init__.pyi`.
"""

import lazy_loader

from qtorch.engine import startup

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

startup.define_operator_with_torch()
del startup
