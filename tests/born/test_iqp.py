from itertools import product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from qtorch import BornMachine, born
from qtorch.born import IQPBornMachine
from qtorch.born.iqp.phases import phases, plain_phases
from qtorch.born.spins import all_spins


def worked_example():
    machine = IQPBornMachine(3, ["100", "010", (0, 1), (1, 2)]).double()
    machine.theta.data = torch.tensor([0.1, 0.2, 0.3, 0.4], dtype=torch.float64)
    return machine


def qiskit_table(machine):
    """Probabilities from Qiskit's own Pauli evolution, with wire 0 as the first bit."""
    from qiskit.quantum_info import Pauli, Statevector

    n = machine.n_wires
    state = Statevector.from_int(0, 2**n)
    for wires, angle in zip(machine.circuit.gates.tolist(), machine.theta.tolist(), strict=True):
        flipped = state.evolve(Pauli("".join("X" if w in wires else "I" for w in range(n))))
        state = np.cos(angle) * state + 1j * np.sin(angle) * flipped
    return torch.from_numpy(state.probabilities())


def test_worked_example():
    machine = worked_example()
    found = machine.estimate(torch.tensor([[1, 0, 0], [0, 1, 0], [1, 1, 1]]))
    assert found.values.tolist() == pytest.approx([0.808884, 0.529626, 0.902701], abs=1e-6)
    assert not found.errors.any()
    data = torch.tensor([[1.0, 1, 1], [-1, -1, -1]])
    assert born.mmd(machine, data, 1.0, unbiased=False).item() == pytest.approx(0.198476134, 1e-8)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_everything_exact_agrees_with_qiskit(order):
    machine = IQPBornMachine(6, order, jitter=0.4).double()
    table = qiskit_table(machine)
    spins = all_spins(6, table)
    masks = torch.tensor(list(product([False, True], repeat=6)))
    assert_close(machine(masks), spins.where(masks[:, None], 1).prod(-1) @ table)
    assert_close(machine.log_prob(spins).exp(), table)
    assert_close(BornMachine(machine.circuit)().table(), table)
    mean, pairs = machine.moments([4, 0, 3])
    assert_close(mean, (table @ spins)[[4, 0, 3]])
    assert_close(pairs, (spins.T * table @ spins)[[4, 0, 3]][:, [4, 0, 3]])


def test_the_export_is_the_same_circuit():
    from qiskit.quantum_info import Statevector

    machine = IQPBornMachine(4, 3, jitter=0.4).double()
    circuit = machine.to_qiskit()
    assert circuit.count_ops()["measure"] == 4
    state = Statevector(circuit.remove_final_measurements(inplace=False)).reverse_qargs()
    assert_close(torch.from_numpy(state.probabilities()), qiskit_table(machine))
    wide = IQPBornMachine(1000, [(wire, wire + 1) for wire in range(999)]).to_qiskit()
    assert (wide.num_qubits, wide.count_ops()["rxx"]) == (1000, 999)


def test_sparse_phases_and_their_gradient_are_the_dense_ones():
    gates = [torch.randperm(40)[: 1 + k % 5].tolist() for k in range(3000)]
    machine = IQPBornMachine(40, gates, jitter=0.1).double()
    masks = torch.rand(30, 40) < torch.linspace(0, 1, 30)[:, None]
    inputs = machine.theta, machine.circuit.gates, masks, machine.draw_signs(131, None)
    cotangent = torch.randn(30, 131, dtype=torch.float64)
    found, expected = phases(*inputs), plain_phases(*inputs)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(own, machine.theta, cotangent) for own in (found, expected)))


def test_estimates_on_1000_wires_lie_within_their_errors():
    gates = [(wire,) for wire in range(1000)] + [torch.randperm(1000)[:2] for _ in range(4000)]
    machine = IQPBornMachine(1000, gates, jitter=0.2)
    found = machine.estimate(torch.eye(100, 1000), draws=4000)
    scores = (found.values - machine.moments(range(100))[0]) / found.errors
    assert scores.abs().max() < 4.5
    assert 0.7 < scores.std() < 1.3


def test_independent_groups_are_sampled_exactly_at_any_width():
    small = IQPBornMachine(3, 3, jitter=0.5).double()
    own = [[wire for wire in gate if wire < 3] for gate in small.circuit.gates.tolist()]
    gates = [[shift + 10 * wire for wire in gate] for shift in range(10) for gate in own]
    machine = IQPBornMachine(31, gates).double()
    machine.theta.data = small.theta.data.repeat(10)
    spins = machine.sample(2000)
    assert machine.can_sample
    assert (spins[:, 30] == 1).all()
    groups = spins[:, :30].unflatten(1, (3, 10)).mT
    states = ((groups < 0) * torch.tensor([4, 2, 1])).sum(-1)
    table = qiskit_table(small)
    assert_close(
        states.flatten().bincount(minlength=8).double() / 20_000, table, atol=0.015, rtol=0
    )
    assert_close(machine.log_prob(spins), table.log()[states].sum(1))


def test_a_wide_machine_says_why_it_cannot_sample():
    machine = IQPBornMachine(25)
    assert not machine.can_sample
    with pytest.raises(ValueError, match=r"join 25 wires.*to_qiskit"):
        machine.sample(1)


def test_it_starts_at_the_means_and_learns_correlations_without_a_state_vector():
    pairs = (torch.rand(2000, 20) < 0.3).repeat_interleave(2, 1)
    data = 1 - 2.0 * pairs
    machine = IQPBornMachine(40, [range(k, k + size) for size in (1, 2) for k in range(41 - size)])
    machine.start_from(data, spread=0.0)
    assert_close(machine.moments()[0], data.mean(0), atol=1e-3, rtol=0)
    machine.start_from(data)
    assert machine.moments()[1].diagonal(1)[::2].mean() < 0.4
    optimiser = torch.optim.Adam(machine.parameters(), 0.03)
    for _ in range(80):
        optimiser.zero_grad()
        born.mmd(machine, data[torch.randint(2000, (256,))], masks=256, draws=128).backward()
        optimiser.step()
    assert machine.moments()[1].diagonal(1)[::2].mean() > 0.5


def test_weights_bring_their_gates():
    trained, other = worked_example(), IQPBornMachine(3, [(2,), (0, 2), (1,), (0,)]).double()
    other.load_state_dict(trained.state_dict())
    assert_close(other(torch.eye(3)), trained(torch.eye(3)))
    other.circuit.gates[0, 0] = 9
    with pytest.raises(ValueError, match="wires 0 to 2"):
        other(torch.eye(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: IQPBornMachine(3, [(0, 3)]), "distinct wires from 0 to 2"),
        (lambda: IQPBornMachine(3, [[1, 0, 0]]), "distinct wires"),
        (lambda: IQPBornMachine(3, ["10"]), "string of 3 bits"),
        (lambda: IQPBornMachine(3, []), "empty"),
        (lambda: IQPBornMachine(1000, 3), "166,667,500 gates"),
        (lambda: IQPBornMachine(3, shots=100), "no shots="),
        (lambda: IQPBornMachine(3)(torch.full((3,), -1)), "only 0 and 1"),
        (lambda: IQPBornMachine(3).moments([0, 0]), "distinct"),
        (lambda: IQPBornMachine(3).start_from(torch.zeros(5, 3)), "turn bits"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
