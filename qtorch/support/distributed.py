"""Whether this process is one of several that train together."""

from torch import distributed


def is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()
