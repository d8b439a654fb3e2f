"""Which variables and attributes each line of a function reads, from its bytecode."""

import dis
import inspect
import string
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from types import CodeType
from typing import Any, NamedTuple

ANY_NAME = "*"  # stands for an attribute name that is computed, as in `getattr(model, name)`

_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_ATTRIBUTE_STORES = {"STORE_ATTR", "DELETE_ATTR"}
_ATTRIBUTE_OPS = _ATTRIBUTE_LOADS | _ATTRIBUTE_STORES | {"LOAD_SUPER_ATTR", "IMPORT_FROM"}
_GLOBAL_STORES = {"STORE_GLOBAL", "DELETE_GLOBAL"}
_LOCAL_LOADS = {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_CLOSURE"}
_LOCAL_STORES = {"STORE_FAST", "DELETE_FAST", "STORE_DEREF", "DELETE_DEREF"}
_PAIRS = {  # Python 3.13 fuses these
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
# Instructions that look a name up. Those that `_reads` does not handle are refused.
_LOOKUPS = {dis.opname[code] for code in dis.hasname} | {"MATCH_CLASS", "LOAD_BUILD_CLASS"}
_JUMPS = {dis.opname[code] for code in dis.hasjrel}
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Root(Enum):
    """Where a read starts."""

    GLOBAL = auto()
    LOCAL = auto()  # a variable that has its value before the line starts
    VALUE = auto()  # anything else, such as the result of a call
    IMPORT = auto()  # the name has a leading dot for each level of a relative import
    GETATTR = auto()  # the global `getattr` or `hasattr`, whose arguments are a read of their own
    IDENTITY = auto()  # `a is b`, where b is not a constant
    UNSUPPORTED = auto()


class Read(NamedTuple):
    """`name.attributes[0].attributes[1]...`"""

    root: Root
    name: str
    attributes: tuple[str, ...] = ()
    assigns: bool = False  # whether the last part is being written
    may_be_absent: bool = False  # whether the last part is asked for by `getattr` or `hasattr`


class _Instruction(NamedTuple):
    op: str
    argument: Any
    line: int | None
    is_jump_target: bool
    stack_effect: int


def reads_by_line(code: CodeType, whole: bool) -> dict[int | None, list[Read]]:
    """The reads of each line. Those under None belong to no line, and with `whole` all do."""
    instructions = list(_instructions(code, whole))
    assigned = {(i.line, i.argument) for i in instructions if i.op in _LOCAL_STORES}
    found: dict[int | None, list[Read]] = defaultdict(list)
    for line, read in _reads(instructions, code):
        is_free = read.name in code.co_freevars
        if read.root is Root.LOCAL:
            if (line, read.name) in assigned or (is_free and code.co_flags & _RESUMABLE):
                # The variable may change before it is read, so it could hold any object.
                found[line].append(read._replace(root=Root.VALUE))
                read = Read(Root.LOCAL, read.name)
            if not (read.attributes or is_free):
                continue
        found[line].append(read)
    return {line: list(dict.fromkeys(reads)) for line, reads in found.items()}


def _instructions(code: CodeType, whole: bool) -> Iterator[_Instruction]:
    is_jump_target = False
    for raw in dis.get_instructions(code):
        is_jump_target |= raw.is_jump_target
        if raw.opname == "EXTENDED_ARG":
            continue
        line = None if whole or raw.positions is None else raw.positions.lineno
        if raw.opname in _PAIRS:
            for op, name in zip(_PAIRS[raw.opname], raw.argval, strict=True):
                yield _Instruction(op, name, line, is_jump_target, 1 if op == "LOAD_FAST" else -1)
                is_jump_target = False
        else:
            effect = dis.stack_effect(raw.opcode, raw.arg)
            yield _Instruction(raw.opname, raw.argval, line, is_jump_target, effect)
        is_jump_target = False


def _reads(instructions: list[_Instruction], code: CodeType) -> Iterator[tuple[int | None, Read]]:
    position = 0
    while position < len(instructions):
        op, name, line, _, _ = instructions[position]
        start = position
        position += 1
        if op == "LOAD_GLOBAL" and name in ("getattr", "hasattr"):
            read, position = _getattr_call(instructions, start)
            yield line, Read(Root.GLOBAL if read is None else Root.GETATTR, name)
            if read is not None:
                yield instructions[start + 1].line, read
        elif op == "LOAD_GLOBAL" or op in _LOCAL_LOADS:
            read, position = _dotted_name(instructions, start)
            yield line, read
        elif op in _GLOBAL_STORES:
            yield line, Read(Root.GLOBAL, name, assigns=True)
        elif op in _ATTRIBUTE_OPS:
            if not _formats_plainly(instructions[start - 1], instructions[start]):
                yield line, Read(Root.VALUE, "", (name,), op in _ATTRIBUTE_STORES)
        elif op == "IS_OP" and instructions[start - 1].op != "LOAD_CONST":
            yield line, Read(Root.IDENTITY, "")
        elif op == "IMPORT_NAME":
            level = instructions[start - 2].argument
            yield line, Read(Root.IMPORT, "." * level + name)
        elif op in _LOCAL_STORES and name in code.co_freevars:
            yield line, Read(Root.UNSUPPORTED, f"assigns to the nonlocal variable {name}")
        elif op in _LOOKUPS:
            yield line, Read(Root.UNSUPPORTED, "defines a class or matches on one")


def _dotted_name(instructions: list[_Instruction], start: int) -> tuple[Read, int]:
    """A variable with the attributes that directly follow it, and the position after them."""
    first = instructions[start]
    attributes = []
    assigns = False
    end = start + 1
    while not (assigns or instructions[end].is_jump_target):
        assigns = instructions[end].op in _ATTRIBUTE_STORES
        if not (assigns or instructions[end].op in _ATTRIBUTE_LOADS):
            break
        attributes.append(instructions[end].argument)
        end += 1
    root = Root.GLOBAL if first.op == "LOAD_GLOBAL" else Root.LOCAL
    return Read(root, first.argument, tuple(attributes), assigns), end


def _getattr_call(instructions: list[_Instruction], start: int) -> tuple[Read | None, int]:
    """What `getattr(...)` at `start` reads, and where to go on. None if it is not simply called."""
    starts = _argument_starts(instructions, start)
    if starts is None or len(starts) < 3:
        return None, start + 1
    owner, name, after_name = starts[:3]
    is_constant = after_name == name + 1 and instructions[name].op == "LOAD_CONST"
    attribute = str(instructions[name].argument) if is_constant else ANY_NAME
    if instructions[owner].op == "LOAD_GLOBAL" or instructions[owner].op in _LOCAL_LOADS:
        read, end = _dotted_name(instructions, owner)
        if end == name:
            return read._replace(attributes=(*read.attributes, attribute), may_be_absent=True), end
    return Read(Root.VALUE, "", (attribute,), may_be_absent=True), start + 1


def _argument_starts(instructions: list[_Instruction], callee: int) -> list[int] | None:
    """Where each positional argument of a call starts, followed by the position of the call.

    Argument k starts after the last instruction that leaves k values above the callee.
    """
    if instructions[callee].stack_effect != 2:  # a callee is loaded with a second, empty slot
        return None
    starts = [callee + 1]
    depth = 0
    for position in range(callee + 1, len(instructions)):
        op, argument, _, is_jump_target, effect = instructions[position]
        if op in ("PRECALL", "CALL") and argument == depth and effect != -1:
            return starts if len(starts) == depth + 1 else None
        depth += effect
        if depth < 1 or is_jump_target or op in _JUMPS:
            return None
        starts = starts[:depth]
        starts += [position + 1] * (depth + 1 - len(starts))
    return None


def _formats_plainly(before: _Instruction, load: _Instruction) -> bool:
    """Whether this is `"...".format` with fields that name no attribute."""
    if load.argument != "format" or load.is_jump_target or before.op != "LOAD_CONST":
        return False
    fields = string.Formatter().parse(str(before.argument))
    return not any("." in (field or "") or "{" in (spec or "") for _, field, spec, _ in fields)
