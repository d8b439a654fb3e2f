"""Check that a training step could be captured as a CUDA graph."""

from tests.backends import engine
from tests.devices import host_traffic, without_float64


def traffic_of_warm_call(step, device):
    """What the second call of `step` reads from the device or copies to it. None makes float64."""
    with engine("triton"), without_float64(device):
        step()
        with host_traffic(device) as traffic:
            step()
    return traffic.reads + traffic.uploads
