"""Try the kernels on a card before they are trusted with a user's circuit."""

import functools
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.statevector import plain

MIN_CAPABILITY = (7, 0)
# From WIDE wires on the kernels use the tensor cores, and later several passes. That code takes
# longer to compile, so it is tried only when a state needs it.
WIDE = 10
NARROW_TRIAL, WIDE_TRIAL = 4, 13  # the wires of the trial circuits
TOLERANCE = 1e-4  # the kernels' rounding errors are a hundred times smaller
Trial = Callable[[torch.device], float]

_one_at_a_time = threading.Lock()


def kernels_work(device: torch.device, n_wires: int) -> bool:
    """Whether the kernels are right on this card, for states of this width. If not, warn once."""
    with _one_at_a_time:
        return _passes(device, NARROW_TRIAL) and (n_wires < WIDE or _passes(device, WIDE_TRIAL))


@functools.cache
def _passes(device: torch.device, n_wires: int) -> bool:
    which = f" for {WIDE} or more wires" if n_wires >= WIDE else ""
    return trial_passes(device, functools.partial(_largest_error, n_wires=n_wires), which)


def trial_passes(device: torch.device, largest_error: Trial, which: str) -> bool:
    """Whether some kernels run on this card with a small error. `which` ends up in the warning."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("call a quantum layer once before capturing it in a CUDA graph")
    # A new thread is free of the caller's gradient mode, autocast, checkpoint hooks and transforms.
    with ThreadPoolExecutor(1) as thread:
        problem = thread.submit(_problem, device, largest_error).result()
    if problem:
        warnings.warn(
            f"qtorch cannot use its GPU kernels on {device}{which}: {problem}. It uses plain torch "
            "instead, which is slower and needs more memory.",
            RuntimeWarning,
            stacklevel=1,
        )
    return not problem


def _problem(device: torch.device, largest_error: Trial) -> str | None:
    if torch.version.hip is not None:
        return "they are written for NVIDIA cards"
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < MIN_CAPABILITY:
        return "Triton needs a card of compute capability 7.0 or more"
    try:
        error = largest_error(device)
    except torch.OutOfMemoryError:
        raise  # this says nothing about the kernels
    except Exception as failure:  # no Triton, no C compiler, a driver that is too old, and so on
        return f"Triton failed with {type(failure).__name__}: {str(failure).strip()[-300:]}"
    return None if error < TOLERANCE else f"on a trial circuit they are off by {error:.2g}"


def _largest_error(device: torch.device, n_wires: int) -> float:
    """Of the outputs and gradients of a trial circuit, against plain torch on the CPU."""
    from qtorch.engine.simulators.statevector.gpu.runner import GpuRun

    segment = trial_circuit(n_wires)
    generator = torch.Generator().manual_seed(0)
    shapes = (3, segment.per_sample_width), (segment.shared_width,), (3, n_wires)
    per_sample, shared, cotangent = (
        torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")
        for shape in shapes
    )
    run = GpuRun(segment, per_sample.to(device), shared.to(device), trains=True, normalise=False)
    got = run.forward(None), *run.backward(cotangent.to(device))[:2]

    angles = per_sample.requires_grad_(), shared.requires_grad_()
    output = plain.run(segment, *angles, None)
    expected = output.detach(), *torch.autograd.grad(output, angles, cotangent)
    errors = [(a.cpu() - b).abs().max() for a, b in zip(got, expected, strict=True)]
    return torch.stack(errors).max().item()


def trial_circuit(n_wires: int) -> Segment:
    """Three layers with every kind of block, and Z on each wire."""
    gates = []
    for layer in range(3):
        for wire in range(n_wires):
            weight = Angle(~(layer * n_wires + wire), 1.0)
            gates.append(Gate("ry" if wire else "rx", (wire,), (Angle(wire, 1.0),)))
            gates.append(Gate("rx" if wire == 1 else "rz", (wire,), (weight,)))
        gates += [Gate("cnot", (wire, (wire + 1) % n_wires)) for wire in range(n_wires)]
    if n_wires < WIDE:  # on more, controls would compile kernels that few circuits need
        gates.append(Gate("cry", (0, 2), (Angle(0, 1.0),)))
    return Segment(n_wires, gates, tuple(((wire, "Z"),) for wire in range(n_wires)), True)
