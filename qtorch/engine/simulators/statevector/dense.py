"""Gates given as matrices, in plain torch. On the CPU, matrix_runs.py takes the narrow ones."""

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.overrides import handle_torch_function, has_torch_function

from qtorch.engine.compile.gates import DenseGate
from qtorch.support.torch_private import under_transform

UNITARITY_TOLERANCE = 1e-4
POLAR_ITERATIONS = 12


def apply(gate: DenseGate, matrix: Tensor, state: Tensor, n_wires: int) -> Tensor:
    """Apply matrices (batch or 1, 2**k, 2**k) to states (batch, 2**n), in O(2**(n + k))."""
    if gate.checked and not under_transform():
        _check_unitary(matrix)
    batch = state.shape[0]
    size = matrix.shape[-1]
    axes = [wire + 1 for wire in gate.wires]
    front = list(range(1, len(gate.wires) + 1))
    cube = [batch] + [2] * n_wires
    rest = 1 << n_wires - len(gate.wires)
    moved = (
        state.reshape(cube).movedim(axes, front).reshape(batch, 1 << gate.n_controls, size, rest)
    )
    changed = ((matrix.mH if gate.inverse else matrix) @ moved[:, -1])[:, None]
    moved = torch.cat([moved[:, :-1], changed], dim=1) if gate.n_controls else changed
    return moved.reshape(cube).movedim(front, axes).reshape(batch, 1 << n_wires)


def full_matrix(gate: DenseGate, matrix: Tensor) -> Tensor:
    """The gate on its own wires, controls included: (rows, 2**k, 2**k)."""
    if gate.checked and not under_transform():
        _check_unitary(matrix)
    matrix = matrix.mH if gate.inverse else matrix
    if not gate.n_controls:
        return matrix
    size = 1 << len(gate.wires)
    idle = size - matrix.shape[-1]  # the basis states in which a control is 0
    identity = torch.eye(idle, size, dtype=matrix.dtype, device=matrix.device)
    return torch.cat([identity.expand(len(matrix), -1, -1), pad(matrix, (idle, 0))], dim=1)


def _check_unitary(matrix: Tensor) -> None:
    matrix = matrix.detach()
    identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    if not torch.allclose(matrix @ matrix.mH, identity, atol=UNITARITY_TOLERANCE):
        raise ValueError(
            "qubitunitary got a matrix that is not unitary; use qubitunitarystrict for the nearest "
            "unitary, or qubitunitaryfast to apply it as it is"
        )


def nearest_unitary(matrix: Tensor) -> Tensor:
    """The polar factor, by scaled Newton steps: an SVD's gradient is not finite at a unitary."""
    if not torch.compiler.is_compiling() and has_torch_function((matrix,)):
        return handle_torch_function(
            nearest_unitary, (matrix,), matrix
        )  # to a trace, one operation
    for _ in range(POLAR_ITERATIONS):
        inverse = torch.linalg.inv(matrix).mH
        norms = [torch.linalg.matrix_norm(m.detach(), keepdim=True) for m in (inverse, matrix)]
        balance = (norms[0] / norms[1]).sqrt()
        matrix = (balance * matrix + inverse / balance) / 2
    return matrix
