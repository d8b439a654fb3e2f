"""Check that a training step could be captured as a CUDA graph, and could run on Apple's GPUs."""

from tests.backends import engine
from tests.devices import host_traffic, without_float64


def traffic_of_warm_call(step, device):
    """What a warm call of `step` on the GPU's kernels reads from the device or copies to it.

    It raises if the step makes float64 on a device that has no kernels.
    """
    if device.type != "cuda":
        with without_float64(device):
            step()
    with engine("triton"):
        step()
        with host_traffic(device) as traffic:
            step()
    return traffic.reads + traffic.uploads
