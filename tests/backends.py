"""Ways to run a layer, as context managers that yield (backend argument, device)."""

import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.lib import NumpyVersion

from qtorch.engine.simulators.statevector import adjoint

ENGINES = ["numba", "triton", "torch"]
_interpreter = threading.Lock()


@contextmanager
def engine(name):
    """Without a GPU, "triton" runs the kernels on CPU tensors in Triton's interpreter.

    That of Triton 3.6 cannot run loops under NumPy 2.4.
    """
    if name != "triton":
        yield ("auto" if name == "numba" else name), "cpu"
    elif torch.cuda.is_available():
        yield "auto", "cuda"
    else:
        pytest.importorskip("triton", "3.7" if NumpyVersion(np.__version__) >= "2.4.0" else None)
        from qtorch.engine.simulators.statevector.gpu.runner import GpuRun

        class OneAtATime(GpuRun):
            """The interpreter patches Triton's globals, so it cannot run in two threads."""

            def forward(self, initial):
                with _interpreter:
                    return super().forward(initial)

        with mock.patch.object(adjoint, "runner_for", return_value=OneAtATime):
            yield "auto", "cpu"
