from .checkpoints import load as load
