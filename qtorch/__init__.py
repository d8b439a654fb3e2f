"""Hybrid quantum layers for PyTorch: TorchQuantum circuits on fused CPU and GPU kernels.

Names load on first use, so that the command line starts without importing torch.
They are listed in `__init__.pyi`.
"""

import lazy_loader

from qtorch.support import startup

__version__ = "0.1.0"

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# These packages are attributes too, but `import *` should not bind such common names.
_COMMON_NAMES = ("baselines", "data", "optim", "runs", "studies", "tasks")
__all__ = [name for name in _names if name not in _COMMON_NAMES]

startup.define_operator_with_torch()
del startup
