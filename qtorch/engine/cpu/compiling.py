"""Numba decorators, with a disk cache that notices every change."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numpy.typing import NDArray

Array = NDArray[Any]

# Helpers allocate nothing, so they need no reference counts, which threads would fight over.
helper = functools.partial(numba.njit, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
# Whatever takes the whole job is inlined: Numba would pass hundreds of numbers on each call.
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


@functools.cache
def _digest(folder: Path) -> str:
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]
