"""Show a user's mistake as one line instead of a traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

_MISTAKES = (ValueError, OSError, MemoryError, ImportError, FloatingPointError)


def explain(error: BaseException) -> str:
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no value; add {error.full_key}=... to the command"
    return str(error) or type(error).__name__


@contextmanager
def plain_errors() -> Iterator[None]:
    """HYDRA_FULL_ERROR=1 keeps the traceback."""
    try:
        yield
    except (*_MISTAKES, OmegaConfBaseException) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        sys.exit(f"error: {explain(error)}")
