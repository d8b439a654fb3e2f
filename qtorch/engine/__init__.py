"""The private engine: a circuit is recorded, traced, compiled and simulated.

Other packages import only the names in `__init__.pyi`. Each loads on first use, as some need
Qiskit or TorchQuantum. docs/architecture.md follows a circuit through the stages.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
