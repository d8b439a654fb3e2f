"""Send the scans to their Triton kernels: on a card if there is one, else on CPU tensors."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import torch

from qtorch.sequence import unitaries
from qtorch.sequence.scans import fused


@contextmanager
def triton_on_cpu():
    """CPU tensors take the path of CUDA ones."""
    with ExitStack() as stack:
        for scan in fused.SCANS.values():
            stack.enter_context(mock.patch.dict(scan.kernels, cpu=scan.kernels["cuda"]))
        stack.enter_context(mock.patch.object(unitaries, "_suits_matrix_exp", return_value=False))
        yield


@contextmanager
def triton_kernels():
    """Yields the device on which they run. Without a card, Triton's interpreter runs them."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        yield "cuda"
    else:
        with triton_on_cpu():
            yield "cpu"
