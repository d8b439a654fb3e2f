"""CUDA graphs without a card: a stand-in for `Card` that records and replays CPU operators.

Like a real capture, recording changes no tensor and freezes every Python number. Like a real
replay, it runs no Python of the step, and reads and writes the very tensors that it recorded.
It sees only torch's operators, so circuits need `backend="torch"`.
"""

import random
from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from qtorch.capture import step as capture
from tests.devices import SECOND


def graph_device():
    """A context that yields the device on which steps are captured, "cuda" or else "cpu"."""
    return nullcontext("cuda") if SECOND == "cuda" else _imitating()


def is_capturing():
    if SECOND == "cuda":
        return torch.cuda.is_current_stream_capturing()
    return ImitationCard.is_capturing


@contextmanager
def _imitating():
    with (
        mock.patch.object(capture, "Card", ImitationCard),
        # Here torch's generator on the CPU plays the card's, so only Python's is the host's.
        mock.patch.object(capture, "_host_generator_states", random.getstate),
    ):
        yield "cpu"


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if torch.is_tensor(leaf)]


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.overwritten = []  # tensors, each with its earlier values
        self.waits = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.overloadpacket in (torch.ops.aten._local_scalar_dense, torch.ops.aten.nonzero):
            self.waits.append(str(operator))
        for argument, value in zip(operator._schema.arguments, args, strict=False):
            is_written = argument.alias_info is not None and argument.alias_info.is_write
            if is_written or argument.name in ("running_mean", "running_var"):
                self.overwritten += [(tensor, tensor.clone()) for tensor in _tensors(value)]
        result = operator(*args, **kwargs)
        if operator.namespace == "aten" and not operator.is_view:
            self.calls.append((operator, args, kwargs, _tensors(result)))
        return result


class ImitationCard:
    is_capturing = False

    def __init__(self, device):
        self.device = device

    @staticmethod
    def serves(device):
        return True

    def share_in_use(self):
        return 0.0

    def side_stream(self):
        return nullcontext()

    @contextmanager
    def noting_waits(self):
        with _Recorder() as recorder:
            yield recorder.waits

    def capture(self, work):
        recorder = _Recorder()
        ImitationCard.is_capturing = True
        try:
            with torch.random.fork_rng([]), recorder:
                result = work()
        finally:
            ImitationCard.is_capturing = False
            for tensor, earlier in reversed(recorder.overwritten):
                tensor.data.copy_(earlier)
        if recorder.waits:
            raise RuntimeError("operation not permitted when stream is capturing")

        def replay():
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                for operator, args, kwargs, places in recorder.calls:
                    values = _tensors(operator(*args, **kwargs))
                    for place, value in zip(places, values, strict=True):
                        place.data.copy_(value)
            return result

        return replay
