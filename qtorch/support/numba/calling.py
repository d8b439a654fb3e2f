"""Call a compiled kernel by its address. This relies on Numba's private calling convention.

A kernel that a parallel loop calls by name is optimised and compiled twice more, and an exception
that it raises there may be lost. A call by address compiles nothing, and returns a status.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core import callconv, cgutils
from numba.extending import intrinsic


class EntryPoint(NamedTuple):
    call: Callable[..., None]  # from Python, without Numba's look at the arguments' types
    address: int  # for `call_at`


def entry_point(kernel: Any, arguments: tuple[Any, ...]) -> EntryPoint:
    """The kernel, compiled for arguments of these types. It must get no others."""
    signature = tuple(map(numba.typeof, arguments))
    call = kernel.compile(signature)
    compiled = kernel.overloads[signature]
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return EntryPoint(call, address)


@intrinsic
def pointer_to(_: Any, value: Any) -> Any:
    """A pointer to a copy on the stack. Nested tuples cannot enter a parallel loop otherwise."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = cgutils.alloca_once(builder, context.get_data_type(value))
        context.pack_value(builder, value, args[0], pointer)
        return pointer

    return types.CPointer(value)(value), emit


@intrinsic
def call_at(_: Any, address: Any, pointer: Any, worker: Any, round_number: Any) -> Any:
    """`kernel(*arguments, worker, round_number)`, given a `pointer_to` the tuple of arguments.

    The kernel must return None. The result is its status: two integers, for `check`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kinds = (*pointer.dtype, types.intp, types.intp)
        convention = context.call_conv
        function_type = convention.get_function_type(types.none, kinds)
        callee = builder.inttoptr(args[0], function_type.as_pointer())
        arguments = context.unpack_value(builder, pointer.dtype, args[1])
        values = [*cgutils.unpack_tuple(builder, arguments), *args[2:]]
        status, _ = convention.call_function(builder, callee, types.none, kinds, values)
        code = builder.sext(status.code, cgutils.intp_t)
        exception = builder.ptrtoint(status.excinfoptr, cgutils.intp_t)
        return context.make_tuple(builder, signature.return_type, [code, exception])

    return types.UniTuple(types.intp, 2)(types.intp, pointer, types.intp, types.intp), emit


@intrinsic
def check(_: Any, code: Any, exception: Any) -> Any:
    """If the kernel that gave this status failed, raise its exception here."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        status = context.call_conv._get_return_status(
            builder,
            builder.trunc(args[0], callconv.errcode_t),
            builder.inttoptr(args[1], callconv.excinfo_ptr_t),
        )
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)

    return types.void(types.intp, types.intp), emit
