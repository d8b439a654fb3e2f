"""What the sequence layers would be without their scans. Tests use these as references too."""

from typing import Any

import torch
from torch import Tensor


def _diagonal_blocks(first: Tensor, second: Tensor) -> Tensor:
    zeros = torch.zeros_like(first)
    return torch.cat([torch.cat([first, zeros], 2), torch.cat([zeros, second], 2)], 1)


def contextual_by_equations(cell: Any, x: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    """The equations of `ContextualRNN`, line by line: outputs, and the final A, alpha and J."""
    n, (w, dual) = cell.hidden_size, cell.coupling()
    eye = torch.eye(n, dtype=x.dtype, device=x.device)
    graph = lattice = eye.expand(len(x), n, n)
    alpha, outputs = x.new_zeros(len(x), n), []
    for e in x.unbind(1):
        f, beta = cell.drive(e).chunk(2, 1)
        r, *h = ((e @ m[:, :-1].T + m[:, -1]).view(-1, n, n) for m in cell.maps)
        alpha = alpha + torch.linalg.solve(graph, f)
        b = r @ r.mT + cell.epsilon * eye
        u = w @ _diagonal_blocks(graph, b) @ w.T
        gamma = torch.cat([alpha, beta], 1) @ dual.T
        measured = gamma[:, n:, None]
        for k in h:
            measured = torch.cat([measured, (dual @ _diagonal_blocks(lattice, k))[:, n:]], 2)
            moved = w[:n, :n] @ graph @ lattice + w[:n, n:] @ b @ k
            lattice = torch.linalg.solve(u[:, :n, :n], moved)
        outputs.append(measured.flatten(1) @ cell.readout.flatten(1).T)
        graph, alpha = u[:, :n, :n], gamma[:, :n]
    return torch.stack(outputs, 1), (graph, alpha, lattice)


def torchquantum_log_prob(rnn: Any, circuit: Any, y: Tensor, x: Tensor) -> Tensor:
    """An ancilla cell step by step: run the circuit, keep the outcome's half, reset the ancilla."""
    import torchquantum as tq

    cell, rows = rnn.cells[0], torch.arange(len(x), device=x.device)
    qdev = tq.QuantumDevice(rnn.n_wires + 1, bsz=len(x), device=x.device)
    psi, total = torch.complex(*cell.initial().chunk(2)).expand(len(x), -1), x.new_zeros(())
    for angles, outcome in zip(cell.unitary.angles(x).unbind(1), y.unbind(1), strict=True):
        qdev.set_states(torch.cat([psi, torch.zeros_like(psi)], 1))
        circuit(qdev, angles)
        kept = qdev.get_states_1d().view(len(x), 2, -1)[rows, outcome]
        p = (kept.real.square() + kept.imag.square()).sum(1)
        psi, total = kept / p.sqrt()[:, None], total + p.log()
    return total


def torchquantum_bloch(rnn: Any, circuit: Any, x: Tensor) -> Tensor:
    """A projective cell's expectations step by step. Only the gates are TorchQuantum's, since its
    own readout would take longer."""
    import torchquantum as tq

    cell, states = rnn.cells[0], []
    qdev = tq.QuantumDevice(rnn.n_wires, bsz=len(x), device=x.device)
    qdev.set_states(torch.complex(*cell.initial().chunk(2)).repeat(len(x), 1))
    for angles in cell.unitary.angles(x).unbind(1):
        circuit(qdev, angles)
        states.append(qdev.get_states_1d())
    return cell.read(torch.stack(states, 1)).flatten(2)
