import os
import sys

import numpy as np
import pytest
import torch
from hypothesis import settings

from tests import devices

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # must be set before the kernels are defined

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "device: runs on a CUDA card, or on its imitation")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test of the "triton" engine runs on the card if there is one."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if any(isinstance(value, str) and value == "triton" for value in parameters):
            item.add_marker("device")


@pytest.fixture(autouse=True, scope="module")
def _without_earlier_graphs():
    """All layers share one `forward`, so another file's graphs would use up its recompilations."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    np.random.seed(0)  # TorchQuantum draws its random layers from it


@pytest.fixture(params=["cpu", devices.ON_SECOND])
def device(request):
    """The CPU, then a CUDA card if there is one and the imitation if not."""
    with devices.using(request.param) as device:
        yield device


@pytest.fixture(params=[devices.ON_SECOND])
def second_device(request):
    """A CUDA card if there is one, and the imitation if not."""
    with devices.using(request.param) as device:
        yield device
