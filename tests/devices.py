"""The devices that tests run on: the CPU, and a CUDA card or else an imitation named "other".

A test that takes the fixture `device` runs on both, and one that takes `second_device` skips the
CPU. `pytest -m device` selects what runs off the CPU.
"""

import warnings
from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests import imitation
from tests.imitation import OTHER, Traffic

SECOND = "cuda" if torch.cuda.is_available() else "other"
ON_SECOND = pytest.param(SECOND, marks=pytest.mark.device)


def needs_cuda(test):
    """Mark a test that only a real card can run."""
    skip = pytest.mark.skipif(SECOND != "cuda", reason="needs a CUDA card")
    return pytest.mark.device(skip(test))


def using(name):
    """A context that yields the `torch.device` of "cpu", "cuda" or "other"."""
    if name == "other":
        return imitation.other_device()
    return nullcontext(torch.empty(0, device=name).device)


@contextmanager
def host_traffic(device):
    """Yield a `Traffic` that, after the block, lists its reads by the host and copies from it.

    A CUDA graph allows neither. CUDA reports both as waits, so there all are listed as reads.
    """
    traffic = Traffic()
    if device == OTHER:
        with mock.patch.object(imitation.rules, "traffic", traffic):
            yield traffic
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield traffic
        finally:
            torch.cuda.set_sync_debug_mode("default")
    for warning in caught:
        if "called a synchronizing CUDA operation" in str(warning.message):
            traffic.reads.append(f"a wait at {warning.filename}:{warning.lineno}")


def without_float64(device):
    """A context in which making float64 on the device raises TypeError, as on Apple's GPUs."""
    if device == OTHER:
        return mock.patch.object(imitation.rules, "has_float64", False)
    return _RefuseFloat64OnCuda()


class _RefuseFloat64OnCuda(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        for value in tree_leaves(result):
            if torch.is_tensor(value) and value.is_cuda and value.dtype in imitation.DOUBLES:
                raise TypeError(f"this device has no {value.dtype}, which {operator} makes")
        return result
