import itertools
import math

import pytest
import torch
import torchquantum as tq
from torch import nn
from torch.distributions import Bernoulli, kl_divergence
from torch.testing import assert_close

from qtorch import BornMachine, born, circuits
from qtorch.born import HardwareEfficientAnsatz, MeanFieldAnsatz
from qtorch.born.tq_ansatz import TorchQuantumAnsatz
from tests.born.machines import EXAMPLE, Mixed, machine_at, scrambled

FAMILIES = {
    "one wire": lambda: BornMachine(MeanFieldAnsatz(1), 1),
    "state vector": lambda: BornMachine(HardwareEfficientAnsatz(5, 2), 5),
    "blocks": lambda: BornMachine(HardwareEfficientAnsatz(3), 3, blocks=2),
    "torchquantum blocks": lambda: BornMachine(TorchQuantumAnsatz(2), 2, blocks=3),
    "narrow chain": lambda: BornMachine(HardwareEfficientAnsatz(5, 2), 5, simulator="mps"),
    "wide complex chain": lambda: BornMachine(Mixed(), 4, simulator="mps"),
    "bernoulli": lambda: born.Bernoullis(4),
    "markov": lambda: born.MarkovChains(3, blocks=2),
}


@pytest.fixture(params=FAMILIES)
def posterior(request):
    return scrambled(FAMILIES[request.param]())


def test_known_distributions():
    assert_close(machine_at([[math.pi / 3]])().table().tolist(), [0.75, 0.25])
    assert_close(machine_at([[math.pi / 2, 0], [0, 0]])().table().tolist(), [0.5, 0.0, 0.0, 0.5])
    expected = [0.091361, 0.381307, 0.012868, 0.388022, 0.010146, 0.019420, 0.000589, 0.096288]
    assert machine_at(EXAMPLE)().table().tolist() == pytest.approx(expected, abs=1e-6)


def test_moments_agree_with_enumeration(posterior):
    q = posterior()
    spins = q.enumerate_support()
    probs = q.log_prob(spins).exp()
    assert_close(probs, q.table())
    assert probs.sum().item() == pytest.approx(1)
    assert_close(posterior.mean, probs @ spins)
    assert_close(q.variance, probs @ (spins - q.mean).square())
    pairs = spins.T * probs @ spins
    assert_close(posterior.pair_moments(), pairs)
    for distance in range(1, q.size):
        assert_close(posterior.pair_moments(distance), pairs.diagonal(distance))


def test_samples_follow_the_distribution(posterior):
    q = posterior()
    drawn = posterior.sample((200, 100))
    assert drawn.shape == (200, 100, q.size)
    found = (drawn.flatten(0, 1) @ q.enumerate_support().T == q.size).double().mean(0)
    assert_close(found, q.table(), atol=0.015, rtol=0)
    seeded = [posterior.sample((9,), torch.Generator().manual_seed(1)) for _ in range(2)]
    assert_close(*seeded)
    assert posterior.sample((0,)).shape == (0, q.size)


def test_entropy(posterior):
    exact = torch.special.entr(posterior().table()).sum()
    sampled = getattr(posterior, "simulator", "") == "mps"
    found = posterior().entropy(20_000) if sampled else posterior.entropy()
    assert_close(found, exact, atol=0.03 if sampled else 1e-10, rtol=0)


def test_batched_weights_equal_separate_runs(posterior):
    weights = {n: torch.randn(2, 3, *p.shape).double() for n, p in posterior.named_parameters()}
    q = posterior(weights)
    drawn = q.sample((4,))
    assert drawn.shape == (4, 2, 3, q.size)
    single = posterior({name: value[1, 2] for name, value in weights.items()})
    assert_close(q.log_prob(drawn)[:, 1, 2], single.log_prob(drawn[:, 1, 2]))
    assert_close(q.pair_moments()[1, 2], single.pair_moments())
    assert_close(q.sample((3000,)).mean(0), q.mean, atol=0.08, rtol=0)


def test_blocks_are_copies_of_the_circuit():
    circuit = TorchQuantumAnsatz(3)
    machine = scrambled(BornMachine(circuit, 3, blocks=4)).float()
    for own, stacked in zip(circuit.parameters(), machine.circuit.parameters(), strict=True):
        own.data = stacked.data[2]
    circuit(device := tq.QuantumDevice(3))
    assert_close(machine().probs[2], device.get_states_1d()[0].abs().square())


@pytest.mark.parametrize(
    ("circuit", "n_wires"),
    [
        (HardwareEfficientAnsatz(7, 3), 7),
        (HardwareEfficientAnsatz(7, 3, entangler="cz"), 7),
        (HardwareEfficientAnsatz(7, 2, axes="yz"), 7),
        (TorchQuantumAnsatz(6), 6),
        (MeanFieldAnsatz(3), 5),
        (Mixed(), 4),
    ],
)
@pytest.mark.parametrize("few_entries", [0, 1 << 20], ids=["wire by wire", "pairwise"])
def test_chain_equals_state_vector(circuit, n_wires, few_entries, monkeypatch):
    monkeypatch.setattr("qtorch.engine.simulators.mps.state.FEW_ENTRIES", few_entries)
    found = []
    scrambled(circuit)
    for simulator in ("mps", "statevector"):
        q = BornMachine(circuit, n_wires, simulator=simulator)()
        table = q.log_prob(q.enumerate_support()).exp()
        total = (table * torch.arange(len(table)).sin()).sum() + q.mean.sin().sum()
        found.append((table, torch.autograd.grad(total, list(circuit.parameters()))))
    assert_close(*found, atol=1e-12, rtol=1e-10)


def test_a_thousand_wires():
    uniform = BornMachine(HardwareEfficientAnsatz(1000, 3, jitter=0.0), 1000).double()
    nn.init.constant_(uniform.circuit.weight[0], math.pi / 2)
    assert uniform.log_prob(uniform.sample((3,))).tolist() == pytest.approx([-693.147181] * 3)
    chain = machine_at([[math.pi / 2] + [math.pi / 3] * 999, [0] * 1000])
    assert chain.simulator == "mps"
    assert_close(chain.mean, torch.zeros(1000).double())
    assert_close(chain.pair_moments(1), torch.full((999,), 0.5).double())
    # One sample's log q has a deviation of 15.
    assert born.kl_divergence(chain, samples=900).item() == pytest.approx(130.681224, abs=2)


@pytest.mark.parametrize(("ours", "theirs"), list(itertools.product(range(4), repeat=2)))
def test_kl_between_families(ours, theirs):
    builders = [
        lambda: BornMachine(HardwareEfficientAnsatz(4), 4),
        lambda: BornMachine(HardwareEfficientAnsatz(2), 2, blocks=2),
        lambda: BornMachine(HardwareEfficientAnsatz(4), 4, simulator="mps"),
        lambda: born.Bernoullis(4),
    ]
    q, p = scrambled(builders[ours]()), scrambled(builders[theirs]())
    expected = kl_divergence(*(torch.distributions.Categorical(m().table()) for m in (q, p)))
    assert_close(kl_divergence(q, p), expected)
    assert_close(kl_divergence(q(), p()), expected)


def test_kl_to_bernoulli_priors():
    machine = machine_at([[math.pi / 3]])
    for prior in (None, 0.5, Bernoulli(torch.tensor([0.5]))):
        kl = born.kl_divergence(machine, prior)
        assert kl.item() == pytest.approx(0.130812, abs=1e-6)
        (slope,) = torch.autograd.grad(kl, machine.circuit.weight)
        assert slope.item() == pytest.approx(-0.475713, abs=1e-6)
    assert born.kl_divergence(machine, 0.75).item() == pytest.approx(0)


def test_sampled_kl_and_its_gradients():
    chain = BornMachine(HardwareEfficientAnsatz(15, jitter=0.3), 15, simulator="mps").double()
    prior = BornMachine(HardwareEfficientAnsatz(15, jitter=0.1), 15).double()
    weights = [chain.circuit.weight, prior.circuit.weight]
    sampled = born.kl_divergence(chain, prior, samples=20_000)
    exact = born.kl_divergence(BornMachine(chain.circuit, 15), prior)
    assert_close(sampled, exact, atol=0.05, rtol=0)
    assert_close(*(torch.autograd.grad(kl, weights) for kl in (sampled, exact)), atol=0.06, rtol=0)


def test_mean_field_is_a_product_of_bernoullis():
    machine, classical = scrambled(BornMachine(MeanFieldAnsatz(3), 3)), born.Bernoullis(3).double()
    classical.field.data = machine.circuit.weight.data.flatten().cos().atanh()
    assert_close(machine().table(), classical().table())


@pytest.mark.parametrize("link", ["logit", "angle"])
def test_markov_chain_couples_neighbours(link):
    chain = born.MarkovChains(3, link=link, jitter=0.0)
    chain.weight.data[3:, 0] = coupling = torch.tensor([0.4, -0.9])
    assert_close(chain.pair_moments(1), coupling.tanh() if link == "logit" else coupling.sin())


@pytest.mark.parametrize("simulator", ["statevector", "mps"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_zero_probabilities_give_no_nan(simulator, dtype):
    machine = machine_at([[0, 0, 0], [0, 0, 0]], simulator=simulator).to(dtype)
    assert (machine.sample((50,)) == 1).all()
    impossible = machine.log_prob(-torch.ones(3))
    assert impossible < -40
    assert machine.entropy().item() == pytest.approx(0)
    assert born.kl_divergence(machine).item() == pytest.approx(3 * math.log(2))
    total = impossible + born.kl_divergence(machine, 0.0) + born.kl_divergence(machine, machine)
    (first,) = torch.autograd.grad(total, machine.circuit.weight, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), machine.circuit.weight)
    assert first.isfinite().all()
    assert not second.isnan().any()  # that of log q diverges


class Pair(nn.Module):
    def forward(self, qdev):
        qdev.h(wires=0)
        qdev.cnot(wires=[0, 1])


@pytest.mark.parametrize("options", [{"blocks": 2}, {"simulator": "mps"}])
def test_circuit_without_weights(options):
    assert BornMachine(Pair(), 2, **options).pair_moments(1)[0].item() == pytest.approx(1)


def wide():
    return BornMachine(MeanFieldAnsatz(5), 5, blocks=1000)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wide()().enumerate_support(), "gradient='score'"),
        (lambda: wide()({"weight": torch.ones(5)}), "layer.circuit.weight"),
        (lambda: wide().pair_moments(), "distance="),
        (lambda: wide().log_prob(torch.ones(4)), r"\(\.\.\., 5000\)"),
        (lambda: wide().log_prob(torch.zeros(5000)), "1 - 2"),
        (lambda: born.kl_divergence(wide(), born.Bernoullis(3)), "prior=None"),
        (lambda: born.kl_divergence(wide(), 1.5), "between 0 and 1"),
        (lambda: BornMachine(circuits.HardwareEfficient(30, 4), 30), "no shallow chain.*blocks="),
        (lambda: BornMachine(HardwareEfficientAnsatz(30, 7), 30), "no shallow chain.*blocks="),
        (lambda: BornMachine(Pair(), 2, blocks=2, simulator="mps"), "statevector"),
    ],
)
def test_refusals_name_the_alternative(call, message):
    with pytest.raises(ValueError, match=message):
        call()
