"""LightningModules, networks and the kernel audit, to use on your own data. They need no Hydra."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
