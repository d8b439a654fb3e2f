import copy
from math import cosh, log, tanh

import pytest
import torch
from torch import nn

from qtorch import QuantumBoltzmannMachine, circuits
from qtorch.boltzmann import CircuitSolver, DensityMatrix, GibbsState, NotConvergedWarning, presets
from tests.boltzmann.reference import all_bits, build, close, gibbs, means
from tests.experiments import train


def solver(circuit=None, **options):
    return CircuitSolver(circuit, **{"steps": 100, "lr": 0.1, "seed": 0} | options)


def quick(circuit=None, **options):
    return solver(circuit, **{"steps": 3, "n_samples": 50} | options)


class Turn(nn.Module):
    def __init__(self):
        super().__init__()
        self.angle = nn.Parameter(torch.tensor([0.1]))

    def forward(self, qdev):
        qdev.ry(wires=0, params=self.angle)


@pytest.mark.parametrize("options", [{}, {"gradient": "shift"}, {"shots": None}])
def test_a_users_circuit_finds_one_spins_closed_form(options):
    circuit = Turn()
    machine = build(["X", "Z"], solver=solver(circuit, **options), theta=[0.3, 0.4])
    log_z = machine.log_partition()
    log_z.backward()
    close(log_z, log(2 * cosh(0.5)), 0.005)
    close(machine.theta.grad, [0.6 * tanh(0.5), 0.8 * tanh(0.5)], 0.03)
    assert circuit.angle.item() == pytest.approx(0.1)
    assert circuit.angle.grad is None


def test_an_entangled_complex_state_and_its_samples():
    terms = ["XY", {"ZI": 1.0, "IZ": -0.5}, "ZZ", "IX"]
    machine = build(terms, solver=solver(steps=200), theta=[0.8, 0.5, -0.3, 0.2])
    log_z, rho = gibbs(machine)
    observables = ["YX", {"XY": 2.0, "II": 1.0}, "ZI"]
    with torch.inference_mode():
        found = machine.estimate(observables)
    close(found.log_partition, log_z, 0.02)
    close(found.expectations, means(rho, observables), 0.05)
    seen = (machine.sample(20_000)[:, None] == all_bits(2)).all(-1).double().mean(0)
    close(seen, rho.diagonal().real, 0.03)


def test_a_weak_circuit_stays_below_log_z():
    """Without entanglers the best state for XX + YY is that of one term alone."""
    machine = build(["XX", "YY"], solver=solver(circuits.MeanField(2), steps=150), theta=[1, 1])
    close(machine.estimate().log_partition, log(4 * cosh(1)), 0.02)  # log Z is log(4 cosh(1)**2)


def test_standard_errors_hold_the_shot_noise():
    """X has mean 0 in every basis state, so one shot has variance 1."""

    class Phase(Turn):
        def forward(self, qdev):
            qdev.rz(wires=0, params=self.angle)

    for shots in (1, 16):
        machine = build(["Z"], solver=quick(Phase(), shots=shots, n_samples=10_000), theta=[0])
        close(machine.estimate(["X"]).errors * (10_000 * shots) ** 0.5, [1], 0.05)


def test_noise_reaches_the_circuit():
    noisy = solver(Turn(), noise={"readout": 0.25})
    close(build(["Z"], solver=noisy, theta=[2]).expectations(), [0.5 * tanh(1)], 0.03)


def test_fit_recovers_the_couplings():
    machine = QuantumBoltzmannMachine(["X", "Z"], solver=solver(Turn(), steps=60, seed=None))
    fit = machine.fit(GibbsState({"X": 0.3, "Z": 0.4}, beta=-1))
    assert fit.converged
    assert fit.solves[-1] < 10
    close(machine.theta, [0.3, 0.4], 0.06)


def test_a_fit_ends_by_itself_where_noise_dominates():
    machine = QuantumBoltzmannMachine(["Z"], solver=quick(Turn(), seed=None))
    target = DensityMatrix(torch.eye(2) / 2)
    with pytest.warns(NotConvergedWarning, match="more accurate"):
        assert machine.fit(target).steps < 40
    with pytest.raises(ValueError, match="too rough"):
        machine.fit(target, "lbfgs")


def test_halving_finds_a_step_for_sums_and_correlated_terms():
    terms = [*presets.classical(4), {"XIII": 5.0, "IXII": 5.0}]
    truth = build(terms, theta=[0.2] * 10 + [0.05])
    machine = build(terms)
    machine.fit(
        DensityMatrix(truth.density_matrix().detach()), "halving", tolerance=1e-5, max_steps=999
    )
    close(machine.theta, truth.theta, 1e-3)


def test_randomness_comes_from_the_seed_or_from_torch():
    machine = build("chain", 2, quick(), std=0.5)
    state = torch.get_rng_state()
    first = machine.estimate().expectations
    assert first.equal(copy.deepcopy(machine).estimate().expectations)
    assert torch.get_rng_state().equal(state)
    machine.solver = quick(seed=None)
    assert not machine.estimate().expectations.equal(machine.estimate().expectations)


def test_higher_derivatives_are_refused():
    machine = build(["Z"], solver=quick(Turn()), theta=[0.5])
    for call in [
        machine.metric,
        lambda: machine.expectations().sum().backward(),
        lambda: torch.autograd.grad(machine.log_partition(), machine.theta, create_graph=True),
    ]:
        with pytest.raises(RuntimeError, match="differentiates only log Z"):
            call()


class Resets(Turn):
    def forward(self, qdev):
        super().forward(qdev)
        qdev.reset(0)


class Restarts(Turn):
    def forward(self, qdev):
        qdev.reset_states(qdev.bsz)
        super().forward(qdev)


class SetsState(Turn):
    def forward(self, qdev):
        qdev.set_states(torch.eye(4, dtype=torch.complex64)[1:2])
        super().forward(qdev)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"circuit": circuits.MeanField(3)}, "3 wires"),
        ({"circuit": circuits.Reuploading(2)}, "no input"),
        ({"circuit": lambda qdev: None}, "trainable weights"),
        ({"circuit": Turn(), "depth": 2}, "not both"),
        ({"circuit": Resets()}, "a reset"),
        ({"circuit": Restarts()}, "sets or reads the state"),
        ({"circuit": SetsState()}, "sets or reads the state"),
        ({"shots": 0}, "shots"),
        ({"batch_size": 1}, "at least 2"),
        ({"generator": torch.Generator()}, "seed="),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        QuantumBoltzmannMachine("chain", 2, CircuitSolver(**options))


def test_the_bias_experiment_reports_an_untrained_circuit_as_biased(tmp_path):
    assert isinstance(QuantumBoltzmannMachine("chain", 2, "circuit").solver, CircuitSolver)
    metrics = train(tmp_path, "experiment=qbm_circuit", "trainer.fast_dev_run=true")
    assert 0.2 < metrics["test/error"] <= 2
