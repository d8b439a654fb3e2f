"""What the contract test needs to know of a layer."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """Each module `cases_*.py` in this folder lists some in `CASES`."""

    name: str
    build: Callable  # () -> a small picklable module that maps one tensor to one tensor
    input_shape: tuple[int, ...]  # of one sample
    context: Callable = nullcontext  # the checks run inside it
