import numpy as np
import pytest
import torch
from scipy.linalg import block_diag
from torch.testing import assert_close

from qtorch import ContextualRNN
from scripts.benchmarks._sequence_peers import contextual_by_equations


def test_one_step_worked_by_hand():
    rnn = ContextualRNN(1, 1, epsilon=2.0).double()
    cell, w = rnn.cells[0], torch.tensor([[2.0, 1], [1, 1]]).double()
    cell.coupling = lambda: (w, w.inverse().T)
    cell.maps = torch.tensor([[[0.0, 1]], [[0, 2]]]).double()  # B = 3, K = 2
    cell.drive.bias.data = torch.tensor([1, 0.5]).double()
    outputs = []
    for readout in torch.eye(3).double():
        cell.readout = readout.view(1, 1, 3)
        output, state = rnn.step(torch.zeros(1), torch.tensor([[2.0, 2, 1]]))  # A, A J, alpha
        outputs.append(output.item())
    assert outputs == pytest.approx([-0.5, -1, 4])
    assert [part.item() for part in rnn.unpack(state)] == pytest.approx([11, 1, 10 / 11])


@pytest.mark.parametrize("contextual", [True, False])
@pytest.mark.parametrize(("n", "batch"), [(1, 2), (4, 9), (11, 20)])
def test_matches_its_equations(contextual, n, batch):
    rnn = ContextualRNN(3, n, batch_first=True, contextual=contextual, epsilon=0.3).double()
    x = torch.randn(batch, 7, 3, dtype=torch.float64, requires_grad=True)
    output, state = rnn(x)
    expected, final = contextual_by_equations(rnn.cells[0], x)
    found = []
    for results in [output, *rnn.unpack(state[0])], [expected, *final]:
        total = sum(result.sin().sum() for result in results[: 3 + contextual])
        found.append(
            [results[: 3 + contextual], torch.autograd.grad(total, [x, *rnn.parameters()])]
        )
    assert_close(*found, atol=1e-10, rtol=1e-10)


def test_step_is_a_symplectic_map_and_a_gaussian_measurement():
    rnn, n = ContextualRNN(1, 2).double().requires_grad_(False), 2
    cell, zero = rnn.cells[0], torch.zeros(1).double()
    state = rnn(torch.randn(3, 1))[1]
    graph, alpha, _ = (part[0].numpy() for part in rnn.unpack(state))
    w = np.eye(4) + 0.3 * np.random.default_rng(0).normal(size=(4, 4))
    dual, (kick, beta) = np.linalg.inv(w).T, cell.drive.bias.numpy().reshape(2, n)
    cell.coupling = lambda: (torch.tensor(w), torch.tensor(dual))
    new_graph, new_alpha, _ = (part[0].numpy() for part in rnn.unpack(rnn.step(zero, state)[1]))
    root, symplectic = cell.maps[0, :, -1].view(n, n).numpy(), block_diag(dual, w)
    form = np.kron([[0, 1], [-1, 0]], np.eye(4))
    assert_close(symplectic @ form @ symplectic.T, form)
    joint = block_diag(graph, root @ root.T + np.eye(n))
    nullifiers = np.hstack([-joint, np.eye(4)]) @ np.linalg.inv(symplectic)
    assert_close(-np.linalg.solve(nullifiers[:, 4:], nullifiers[:, :4])[:n, :n], new_graph)
    q = dual @ np.linalg.inv(joint) @ dual.T  # twice the covariance of the positions
    assert_close(
        q[:n, :n] - q[:n, n:] @ np.linalg.solve(q[n:, n:], q[n:, :n]), np.linalg.inv(new_graph)
    )
    assert_close((dual @ np.r_[alpha + np.linalg.solve(graph, kick), beta])[:n], new_alpha)


@pytest.mark.parametrize("contextual", [True, False])
def test_only_the_lattice_remembers_k(contextual):
    rnn = ContextualRNN(2, 3, contextual=contextual).double()
    cell = rnn.cells[0]
    cell.generator.data *= 0.3
    cell.maps[0, :, :-1] = cell.drive.weight.data[:] = 0  # the input now only sets K
    x = torch.randn(40, 1, 2).repeat(1, 2, 1)
    x[0, 1] += 1
    first, second = rnn(x)[0][-1]
    assert ((first - second).abs().max() > 1e-4) == contextual
