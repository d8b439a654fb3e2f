import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from qtorch import born
from qtorch.born import BornMachine, HardwareEfficientAnsatz, free_energy
from qtorch.born.spins import score_term
from qtorch.born.tq_ansatz import TorchQuantumAnsatz
from tests.born.machines import EXAMPLE, Mixed, machine_at, scrambled

GRADIENT = torch.tensor([0.081711, -0.813087, 0.014361, -0.441903, -0.744716, 0.275997]).double()


def example_loss(w):
    return w[..., 0] * w[..., 1] + 0.5 * w[..., 2]


def gradient(value, *modules):
    weights = [weight for module in modules for weight in module.parameters()]
    return torch.cat([part.flatten() for part in torch.autograd.grad(value, weights)])


def test_free_energy_is_kl_to_the_posterior_less_the_evidence():
    machine = machine_at(EXAMPLE)
    energy = free_energy(machine, example_loss)
    assert energy.item() == pytest.approx(0.471030, abs=1e-6)
    assert_close(gradient(energy, machine), GRADIENT, atol=1e-6, rtol=0)
    joint, q = (-example_loss(machine().enumerate_support())).exp() / 8, machine().table()
    assert joint.sum().log().item() == pytest.approx(0.553895, abs=1e-6)
    assert (q @ (q * joint.sum() / joint).log()).item() == pytest.approx(1.024926, abs=1e-6)


def test_leave_one_out_is_exact_on_average_over_all_pairs():
    machine = machine_at(EXAMPLE)
    spins = machine().enumerate_support()
    pairs = spins[torch.tensor(list(itertools.product(range(8), repeat=2))).T]
    log_q = machine.log_prob(pairs)
    terms = score_term(example_loss(pairs) + log_q, log_q) * log_q.detach().sum(0).exp()
    assert_close(gradient(terms.sum(), machine), GRADIENT, atol=1e-6, rtol=0)


def test_shift_rules_are_exact_for_every_gate():
    machine = scrambled(BornMachine(Mixed(), 4))
    gates, angles = machine.record()
    cost = torch.randn(16).double()
    angles = angles.detach().requires_grad_()
    (expected,) = torch.autograd.grad(gates.probs(angles)[0] @ cost, angles)
    found = torch.zeros_like(expected)
    for column, shift, factor in gates.shifts:
        moved = angles.detach().clone()
        moved[0, column] += shift
        found[0, column] += factor * gates.probs(moved)[0] @ cost
    assert_close(found, expected)
    assert len(machine_at(EXAMPLE).record()[0].shifts) == 2 * 6


def test_shift_keeps_the_gradient_of_the_kl():
    machine = machine_at([[math.pi / 3]])
    energy = free_energy(machine, lambda w: 0 * w[..., 0], gradient="shift", samples=50_000)
    assert gradient(energy, machine).item() == pytest.approx(-0.475713, abs=0.005)


@pytest.mark.parametrize(
    "options",
    [
        {"gradient": "shift"},
        {"gradient": "score"},
        {"gradient": "score", "control_variate": False},
        {"gradient": "moments"},  # unbiased here, since the loss is quadratic
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "build",
    [
        lambda: BornMachine(Mixed(), 4),
        lambda: BornMachine(TorchQuantumAnsatz(2), 2, blocks=2),
        lambda: BornMachine(HardwareEfficientAnsatz(4), 4, simulator="mps"),
    ],
    ids=["state vector", "blocks", "chain"],
)
def test_estimators_agree_with_enumeration(build, options):
    machine, prior = scrambled(build()), scrambled(born.Bernoullis(4))
    linear = torch.nn.Linear(4, 1).double()

    def loss(w):
        return example_loss(w) + linear(w)[..., 0].square()

    if options["gradient"] == "moments" and machine.simulator == "mps":
        with pytest.raises(ValueError, match="'score'"):
            free_energy(machine, loss, **options)
        return
    exact = free_energy(machine, loss, prior, beta=0.3, gradient="enumerate")
    sampled = free_energy(machine, loss, prior, beta=0.3, samples=20_000, **options)
    assert_close(sampled, exact, atol=0.03, rtol=0)
    found, expected = (gradient(value, machine, prior, linear) for value in (sampled, exact))
    assert_close(found, expected, atol=0.04, rtol=0)


@pytest.mark.parametrize("estimator", ["enumerate", "shift", "score"])
def test_batched_weights_get_their_own_gradients(estimator):
    machine = machine_at(EXAMPLE)
    angles = torch.stack([torch.zeros(2, 3, 1), machine.circuit.weight.data]).requires_grad_()
    weights = {"copies.layer.circuit.weight": angles}
    energy = free_energy(machine, example_loss, gradient=estimator, samples=20_000, weights=weights)
    energy.sum().backward()
    assert_close(angles.grad[1].flatten(), GRADIENT, atol=0.04, rtol=0)


def test_control_variate_removes_the_noise_of_a_linear_loss():
    machine = BornMachine(HardwareEfficientAnsatz(4), 4, blocks=50).double()
    slope = torch.randn(200).double()
    found = gradient(free_energy(machine, lambda w: w @ slope, beta=0, samples=2), machine)
    assert_close(found, gradient(machine.mean @ slope, machine))


def test_sampled_gradients_refuse_a_second_derivative():
    machine = machine_at(EXAMPLE)
    energy = free_energy(machine, example_loss, gradient="score")
    with pytest.raises(RuntimeError, match="enumerate"):
        torch.autograd.grad(energy, machine.circuit.weight, create_graph=True)


def minimum(machine, loss):
    optimizer = torch.optim.LBFGS(machine.parameters(), line_search_fn="strong_wolfe", max_iter=60)

    def closure():
        optimizer.zero_grad()
        (energy := free_energy(machine, loss)).backward()
        return energy

    optimizer.step(closure)
    return closure().item()


def test_entanglers_reach_a_posterior_that_no_product_does():
    def loss(w):
        return -2 * w[..., 0] * w[..., 1]

    best = machine_at([[math.pi / 2, 0.269036], [0, 0]])
    assert free_energy(best, loss).item() == pytest.approx(-1.325003, abs=1e-6)
    assert minimum(machine_at([[1.5, 1.4], [0.1, 0]]), loss) == pytest.approx(-1.325003, abs=1e-4)
    assert minimum(machine_at([[1.2, 1.3]]), loss) == pytest.approx(-0.6531, abs=1e-4)


def test_stein_discrepancy():
    machine = machine_at(EXAMPLE)
    square = born.squared_stein_discrepancy(machine, lambda w: -example_loss(w))
    assert square.item() == pytest.approx(18.778634, abs=1e-6)
    matched = born.squared_stein_discrepancy(machine, lambda w: machine.log_prob(w) + 3)
    assert matched.item() == pytest.approx(0)


def test_classifier_recovers_the_kl_from_samples():
    machine, classifier = machine_at(EXAMPLE), born.RatioClassifier(3).double()
    optimizer = torch.optim.Adam(classifier.parameters(), 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 200)
    uniform = machine().enumerate_support()
    for drawn in machine.sample((200, 1000)):
        optimizer.zero_grad()
        classifier.loss(drawn, uniform).backward()
        optimizer.step()
        schedule.step()
    for estimator in ("enumerate", "score", "shift"):
        options = {"gradient": estimator, "log_ratio": classifier, "samples": 20_000}
        energy = free_energy(machine, example_loss, **options)
        assert energy.item() == pytest.approx(0.471030, abs=0.04)
        assert_close(gradient(energy, machine), GRADIENT, atol=0.06, rtol=0)


@pytest.mark.parametrize(
    ("blocks", "loss", "options", "message"),
    [
        (7, example_loss, {"gradient": "enumerate"}, "gradient='score'"),
        (1, example_loss, {"gradient": "gumbel"}, "auto, enumerate"),
        (1, example_loss, {"gradient": "score", "samples": 1}, "samples >= 2"),
        (1, lambda w: (w > 0).sum(-1), {"gradient": "moments"}, "gradient in w"),
        (1, torch.sum, {}, "one value per vector"),
    ],
)
def test_refusals(blocks, loss, options, message):
    with pytest.raises(ValueError, match=message):
        free_energy(BornMachine(HardwareEfficientAnsatz(3), 3, blocks=blocks), loss, **options)
