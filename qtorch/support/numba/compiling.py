"""Numba decorators with a disk cache that notices every change, and cheap ways to call kernels."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba import types
from numba.extending import intrinsic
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


class EntryPoint(NamedTuple):
    call: Callable[..., None]  # skips Numba's search for the arguments' types
    address: int  # for `call_at`


_entry_points: dict[tuple[Any, Any], EntryPoint] = {}


def entry_point(function: Any, dtype: Any, arguments: tuple[Any, ...]) -> EntryPoint:
    """A kernel compiled for such arguments, whose types must depend on `dtype` alone."""
    if (key := (function, dtype)) not in _entry_points:
        signature = tuple(map(numba.typeof, arguments))
        call, result = function.compile(signature), function.overloads[signature]
        address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        _entry_points[key] = EntryPoint(call, address)
    return _entry_points[key]


@intrinsic
def call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Called by name instead, the kernel would be optimised and compiled twice more."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds, convention = tuple(arguments), context.call_conv
        pointer = convention.get_function_type(types.none, kinds).as_pointer()
        values = [builder.extract_value(args[1], k) for k in range(len(kinds))]
        callee = builder.inttoptr(args[0], pointer)
        convention.call_function(builder, callee, types.none, kinds, values)

    return types.void(types.intp, arguments), emit
