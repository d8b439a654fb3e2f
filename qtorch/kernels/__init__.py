"""Quantum kernels, and the diagnostics that compare them with classical ones."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
