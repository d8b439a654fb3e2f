"""Numba decorators, with a disk cache that notices every change.

Python calls a `kernel`. A `helper` is compiled on its own and called by kernels, and an `inline`
function becomes part of its caller.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Helpers allocate nothing, so they need no reference counts, which threads would fight over.
helper = functools.partial(numba.njit, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
# Inline whatever takes a tuple of many arrays: a call would pass hundreds of numbers.
inline = functools.partial(helper, forceinline=True)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use. Its helpers may live in its own folder or in this one.

    Numba watches only the function's own file, so the cache entry is named after both folders.
    """
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename).parent)
    options |= {"nogil": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(function, **options)


def non_literal(value: bool | int) -> Any:
    """A constant to pass to a helper, which is then compiled once for all values.

    To Numba, each Python constant has a type of its own, so `f(True)` and `f(False)` would compile
    f twice. A NumPy scalar has the plain type, and is still folded into the machine code.
    """
    return np.bool_(value) if isinstance(value, bool) else np.intp(value)


@functools.cache
def _digest(folder: Path) -> str:
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]
