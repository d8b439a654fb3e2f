"""The matrices of named gates, from the same table and kernels that run them."""

import functools
from math import pi

import torch
from torch import Tensor

from qtorch.engine.compile.gates import GATES, Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.statevector import adjoint

_POINTS = 16  # over a period of 4 pi; more than twice the highest of `frequencies`


@functools.cache
def _segment(name: str, n_wires: int, inverse: bool) -> Segment:
    angles = tuple(Angle(column, 1.0) for column in range(GATES[name].n_angles))
    return Segment(n_wires, [Gate(name, tuple(range(n_wires)), angles, inverse)], "state", False)


def gate_matrices(name: str, n_wires: int, inverse: bool, angles: Tensor, fused: bool) -> Tensor:
    """Map angles (count, n_angles) to matrices (count, 2**n_wires, 2**n_wires)."""
    count = angles.shape[0]
    size = 1 << n_wires
    basis = torch.eye(size, dtype=angles.dtype.to_complex(), device=angles.device).repeat(count, 1)
    per_sample = angles.repeat_interleave(size, dim=0)
    segment = _segment(name, n_wires, inverse)
    columns = adjoint.run(segment, per_sample, angles.new_empty(0), basis, fused, None)
    return columns.unflatten(0, (count, size)).mT


def frequencies(name: str, n_wires: int, index: int) -> list[int]:
    """Each k for which the gate's matrix has a term exp(i k t / 2) in its angle t of this index."""
    others = torch.linspace(0.4, 1.3, GATES[name].n_angles, dtype=torch.float64, device="cpu")
    angles = others.repeat(_POINTS, 1)
    angles[:, index] = torch.arange(_POINTS, dtype=torch.float64, device="cpu") * (4 * pi / _POINTS)
    spectrum = torch.fft.fft(gate_matrices(name, n_wires, False, angles, False), dim=0)
    present = (spectrum.abs().amax((1, 2)) > 1e-9).tolist()
    return [k if k < _POINTS // 2 else k - _POINTS for k in range(_POINTS) if present[k]]
