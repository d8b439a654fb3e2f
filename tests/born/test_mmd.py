import pytest
import torch
from torch.testing import assert_close

from qtorch import BornMachine, born, circuits
from qtorch.born import ConditionalBornMachine, HardwareEfficientAnsatz, IQPBornMachine
from qtorch.born.spins import all_spins


def kernel(x, y, sigma):
    return torch.exp(-torch.cdist(x, y, p=0) / (2 * sigma**2))


def by_definition(table, data, sigma):
    spins = all_spins(data.shape[1], table)
    within_data = (kernel(data, data, sigma).sum() - len(data)) / (len(data) * (len(data) - 1))
    across = table @ kernel(spins, data, sigma).mean(1)
    return table @ kernel(spins, spins, sigma) @ table - 2 * across + within_data


def rows(count, n_wires):
    return (torch.randn(count, n_wires, dtype=torch.float64) + 0.5).sign()


def gradient(value, module):
    return torch.cat([part.flatten() for part in torch.autograd.grad(value, module.parameters())])


@pytest.mark.parametrize(("n_wires", "blocks"), [(7, 1), (2, 3)])
def test_tables_are_summed_exactly(n_wires, blocks):
    machine = BornMachine(HardwareEfficientAnsatz(n_wires, jitter=0.5), blocks=blocks).double()
    data = rows(20, machine.size)
    expected = sum(by_definition(machine().table(), data, sigma) for sigma in (0.7, 2)) / 2
    found = born.mmd(machine, data, [0.7, 2])
    assert_close(found, expected)
    assert_close(gradient(found, machine), gradient(expected, machine))


def test_samples_by_kernel_and_by_masks():
    x, y = rows(30, 8), -rows(20, 8)
    expected = kernel(x, x, 1).mean() - 2 * kernel(x, y, 1).mean() + kernel(y, y, 1).mean()
    assert_close(born.mmd(x, y, 1, unbiased=False), expected)
    assert_close(born.mmd(x, y, 1, masks=50_000), born.mmd(x, y, 1), atol=0.006, rtol=0)


@pytest.mark.parametrize("kind", ["iqp", "chain"])
def test_estimates_and_their_gradients_are_unbiased(kind):
    """So few draws that leaving out any correction would show."""
    data = rows(4, 3)
    if kind == "iqp":
        machine, options = IQPBornMachine(3, jitter=0.5).double(), {"masks": 64}
        table = machine.log_prob(all_spins(3, data)).exp()
        runs = [born.mmd(machine, data, 0.8, draws=3, **options) for _ in range(300)]
        found = torch.stack([torch.cat([run[None], gradient(run, machine)]) for run in runs])
        expected = by_definition(table, data, 0.8)
        expected = torch.cat([expected[None], gradient(expected, machine)])
    else:
        machine = BornMachine(HardwareEfficientAnsatz(3, jitter=0.5), simulator="mps").double()
        name, weight = next(machine.named_parameters())
        copies = weight.detach().expand(4000, *weight.shape).clone().requires_grad_()
        values = born.mmd(machine({name: copies}), data, 0.8, draws=3)
        found = torch.cat(
            [values[:, None], torch.autograd.grad(values.sum(), copies)[0].flatten(1)], 1
        )
        expected = by_definition(machine().table(), data, 0.8)
        expected = torch.cat([expected[None], gradient(expected, machine)])
    errors = found.std(0) / len(found) ** 0.5
    assert ((found.mean(0) - expected).abs() <= 4.5 * errors + 1e-12).all()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (torch.zeros(5, 3), {}, "turn bits"),
        (torch.ones(5, 4), {}, r"\(rows, 3\)"),
        (torch.ones(1, 3), {}, "two rows"),
        (torch.ones(5, 3), {"sigma": 0}, "sigma"),
        (torch.ones(5, 3), {"masks": 8}, "masks="),
        (torch.ones(5, 2, 3), {}, "shape"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(ValueError, match=message):
        born.mmd(born.Bernoullis(3), data, **options)


def test_a_circuit_with_inputs_is_a_conditional_machine():
    machine = ConditionalBornMachine(circuits.AngleEncoding(2))
    x = torch.tensor([[0.3, 1.0], [2.0, 0.1]])
    assert_close(machine(x).mean, x.cos())
    assert_close(machine.log_prob(torch.ones(2), x), (x / 2).cos().square().log().sum(1))
    assert machine.sample(torch.tensor([[0, torch.pi]] * 3)).tolist() == [[1, -1]] * 3
    with pytest.raises(ValueError, match="shots= to the machine"):
        ConditionalBornMachine(born.Bernoullis(2), n_features=1, shots=5)


@pytest.mark.parametrize("simulator", ["statevector", "mps"])
def test_shifted_weights_learn_a_law_for_each_input(simulator):
    machine = BornMachine(HardwareEfficientAnsatz(3), simulator=simulator)
    machine = ConditionalBornMachine(machine, n_features=2)
    wanted = torch.tensor([[1.0, 1, -1], [-1, 1, 1]])
    optimiser = torch.optim.Adam(machine.parameters(), 0.05)
    for _ in range(40):
        optimiser.zero_grad()
        born.mmd(machine(torch.eye(2)), wanted.expand(2, 2, 3), 1, draws=64).sum().backward()
        optimiser.step()
    assert (machine.log_prob(wanted, torch.eye(2)).exp() > 0.8).all()
