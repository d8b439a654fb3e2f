"""Notice which files a run's data module and model open, through Python's audit events."""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import qtorch
from qtorch.runs import origins
from qtorch.runs.origins import is_within

Listener = Callable[[Path, bool], None]  # the file, and whether it is opened for writing

# Libraries that open a file because their caller asks for it. All others, such as the importer,
# Numba and matplotlib, open their own caches and settings, which are no inputs.
_READERS = (
    *"bz2 codecs gzip lzma pathlib tarfile zipfile".split(),
    *"fsspec joblib numpy omegaconf pandas PIL qiskit rdata scipy torchvision".split(),
    "lightning.fabric.utilities.cloud_io",
    "lightning.pytorch.core",
    "torch.serialization",
)
# qtorch reads its own source to label its compiled kernels, and the system's files for its limits.
_NO_INPUTS = (Path(qtorch.__file__).resolve().parent, Path("/proc"), Path("/sys"))
_listeners: list[Listener] = []


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener` just before the user's code, or qtorch's data or models, open a file."""
    _install_hook()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)  # for good: Python cannot remove one
    os.register_at_fork(after_in_child=_listeners.clear)  # a DataLoader's workers record nothing


def _on_event(event: str, details: tuple[Any, ...]) -> None:
    if event != "open" or not _listeners:
        return
    name, _, flags = details
    if isinstance(name, int) or not _is_asked_for(sys._getframe().f_back):
        return
    path = Path(os.fsdecode(name))
    if not (origins.is_installed(path) or any(map(path.resolve().is_relative_to, _NO_INPUTS))):
        _listeners[-1](path, bool(flags & (os.O_WRONLY | os.O_RDWR)))


def _is_asked_for(frame: FrameType | None) -> bool:
    while frame is not None and is_within(origins.module_of(frame), _READERS):
        frame = frame.f_back
    if frame is None or is_within(origins.module_of(frame), (__package__, "qtorch.support.files")):
        return False  # the run's own bookkeeping
    return origins.is_ours(frame) or origins.is_users(frame)
