"""Watch which Python code runs while a circuit is recorded, and tell `Reads` what it will read.

Python gives each thread a trace hook and a profile hook. Whichever is free is used, so a debugger,
a coverage tool or a profiler keeps its own. The trace hook reports lines. Under the profile hook,
every line of a function that starts is taken to run.
"""

import gc
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

from qtorch.engine.record import understood
from qtorch.engine.record.understood import Untraceable
from qtorch.engine.trace.bytecode import Read, Root, reads_by_line
from qtorch.engine.trace.graph import Graph
from qtorch.engine.trace.guards import MISSING
from qtorch.engine.trace.reads import Reads


class Observer:
    """A context manager. The first thing that is not understood becomes `graph.failure`."""

    def __init__(self, reads: Reads, graph: Graph) -> None:
        self._reads = reads
        self._graph = graph
        self._thread = threading.get_ident()
        self._by_line = sys.gettrace() is None
        if not self._by_line and sys.getprofile() is not None:
            raise Untraceable("a debugger and a profiler hold both hooks by which it is watched")
        if not self._by_line:  # caught exceptions are not reported
            reads.allow_any_absence()
        self._hook = self._on_call
        self._ignoring = False
        self._saw_a_call = False
        self._lines: dict[int, dict[int | None, list[Read]]] = {}  # by the id of watched code
        self._noted: set[tuple[Any, ...]] = set()

    def __enter__(self) -> None:
        gc.callbacks.append(self._after_collection)  # first, as a collection can start at any time
        gc.callbacks.insert(0, self._before_collection)
        (sys.settrace if self._by_line else sys.setprofile)(self._hook)

    def __exit__(self, *_: Any) -> None:
        is_ours = (sys.gettrace() if self._by_line else sys.getprofile()) is self._hook
        if is_ours:
            (sys.settrace if self._by_line else sys.setprofile)(None)
        gc.callbacks.remove(self._before_collection)
        gc.callbacks.remove(self._after_collection)
        if not (is_ours and self._saw_a_call):  # hooks are off at a debugger's prompt
            self._graph.fail("it ran in a debugger")
        self._stop_watching()

    def _stop_watching(self) -> None:
        if self._ignoring:
            self._graph.fail("the end of a garbage collection went unseen")
        self._ignoring = True

    # Finalisers and other libraries' callbacks run during a collection. They are not the circuit's.
    def _before_collection(self, phase: str, _: Any) -> None:
        if phase == "start" and threading.get_ident() == self._thread:
            self._stop_watching()

    def _after_collection(self, phase: str, _: Any) -> None:
        if phase == "stop" and threading.get_ident() == self._thread:
            self._ignoring = False

    def _on_call(self, frame: types.FrameType, event: str, _: Any) -> Any:
        graph = self._graph
        if graph.busy or event != "call" or self._ignoring or graph.failure:
            return None
        code = id(frame.f_code)
        if code in understood.DECLARED:
            self._saw_a_call = True
            self._attempt(frame, understood.DECLARED[code], self._reads, frame.f_locals)
            return None
        module_name = frame.f_globals.get("__name__")
        if understood.is_trusted(module_name) or code in understood.TRUSTED_CODE:
            return None
        if understood.is_library(module_name):
            caller = id(frame.f_back and frame.f_back.f_code)
            if caller not in self._lines and caller not in understood.DECLARED:
                return None
        self._attempt(frame, self._start, frame)
        return self._on_line

    def _on_line(self, frame: types.FrameType, event: str, detail: Any) -> Any:
        if self._ignoring or self._graph.failure:
            return None
        if event == "line":
            self._attempt(frame, self._note_line, frame, frame.f_lineno)
        elif event == "exception" and issubclass(detail[0], AttributeError | ImportError):
            self._attempt(frame, self._reads.allow_any_absence)
        return self._on_line

    def _attempt(self, frame: types.FrameType, step: Callable[..., None], *args: Any) -> None:
        """An error must not leave a hook, as it would be raised inside the circuit."""
        try:
            step(*args)
        except Untraceable as reason:
            self._graph.fail(f"{reason} (in {frame.f_code.co_qualname})")
        except Exception as error:
            self._graph.fail(f"{frame.f_code.co_qualname} could not be followed: {error!r}")

    def _start(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if id(code) not in self._lines:
            self._reads.start(code)
            self._lines[id(code)] = reads_by_line(code, whole=not self._by_line)
        self._note_line(frame, None)

    def _note_line(self, frame: types.FrameType, line: int | None) -> None:
        reads = self._lines[id(frame.f_code)].get(line)
        if not reads:
            return
        place = id(frame.f_code), id(frame.f_globals), line
        is_new = place not in self._noted
        self._noted.add(place)
        variables = frame.f_locals
        for read in reads:
            if read.root is Root.LOCAL:
                if is_new:
                    self._reads.note_names(read)
                self._reads.note_local(variables.get(read.name, MISSING), read.attributes)
            elif is_new:
                self._reads.note(read, frame)
