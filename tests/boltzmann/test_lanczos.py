import numpy as np
import pytest
import torch
from scipy.linalg import expm

from qtorch.boltzmann import (
    BinaryData,
    GibbsEstimate,
    GibbsSolver,
    GibbsState,
    LanczosSolver,
    NotConvergedWarning,
    presets,
)
from qtorch.boltzmann.solvers import blocks, krylov
from qtorch.boltzmann.solvers.blocks import WIDTH, BlockOperator
from qtorch.support import memory
from tests.boltzmann.reference import all_bits, build, close, gibbs, matrix, means

PRECISE = LanczosSolver(32, 1e-12, dtype=torch.float64)


@pytest.fixture(params=["numba", "torch"])
def _backend(request, monkeypatch):
    """The plain torch path is the one that runs on a GPU."""
    monkeypatch.setattr(blocks, "has_kernels", lambda device: request.param == "numba")


@pytest.mark.usefixtures("_backend")
@pytest.mark.parametrize("kept", [krylov.KEPT_BYTES, 200_000], ids=["kept", "made-twice"])
def test_half_exponential_of_xxz(kept, monkeypatch):
    monkeypatch.setattr(krylov, "KEPT_BYTES", kept)
    machine = build("chain", 8, theta=presets.xxz(8))
    start = torch.randn(256, WIDTH, dtype=torch.float64).sign()
    expected = expm(matrix(presets.xxz(8)).real / 2) @ start.numpy()
    hamiltonian = BlockOperator.hamiltonian(machine.pauli_terms, machine.theta)
    for tolerance, steps, accuracy in [(1e-2, 10, 1e-3), (1e-9, 21, 1e-10)]:
        run = krylov.Krylov(hamiltonian, start, tolerance, 100)
        found = (run.unit_vectors() * run.log_norms.exp()).numpy()
        assert run.steps <= steps
        assert np.linalg.norm(found - expected) < accuracy * np.linalg.norm(expected)


@pytest.mark.usefixtures("_backend")
@pytest.mark.parametrize("std", [0, 0.6])
@pytest.mark.parametrize(("n_wires", "real"), [(1, True), (4, False), (5, True)])
def test_is_exact_where_the_sketch_spans_the_space(n_wires, real, std):
    machine = build("fully_connected", n_wires, PRECISE, std=std, real=real)
    observables = [*presets.fermionic(n_wires), {"X" * n_wires: 2, "I" * n_wires: 1}]
    log_partition, rho = gibbs(machine)
    found = machine.estimate(observables)
    close(found.log_partition, log_partition, 1e-10)
    close(found.expectations, means(rho, observables), 1e-10)
    close(found.errors, 0, 1e-11)


@pytest.mark.parametrize("real", [True, False])
def test_standard_errors_are_calibrated(real):
    machine = build("chain", 8, std=0.3, real=real)
    exact = machine.estimate()
    machine.solver = "lanczos"
    runs = [machine.estimate() for _ in range(16)]
    scores = torch.stack([(r.expectations - exact.expectations) / r.errors for r in runs])
    logs = torch.stack(
        [(r.log_partition - exact.log_partition) / r.log_partition_error for r in runs]
    )
    assert 0.85 < scores.std() < 1.25
    assert scores.mean().abs() < 0.15
    assert 0.5 < logs.square().mean().sqrt() < 1.7


def test_a_nearly_pure_state_is_estimated_closely():
    machine = build("chain", 8, std=3, real=True)
    exact = machine.estimate()
    machine.solver = "lanczos"
    close(machine.log_partition(), exact.log_partition, 1e-4)
    close(machine.expectations(), exact.expectations, 1e-4)


def test_free_spins_on_two_threads():
    machine, threads = build("mean_field", 13, std=0.5), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        found = machine.estimate()
    finally:
        torch.set_num_threads(threads)
    fields = machine.theta.detach().reshape(-1, 3)
    lengths = fields.norm(dim=1, keepdim=True)
    expected = (fields / lengths * lengths.tanh()).flatten()
    assert 0 < found.errors.max() < 0.02
    assert ((found.expectations - expected).abs() < 5 * found.errors).all()
    close(
        found.log_partition, (2 * lengths.cosh()).log().sum(), 5 * float(found.log_partition_error)
    )


@pytest.mark.usefixtures("_backend")
@pytest.mark.parametrize("std", [0, 0.8])
def test_log_prob_and_its_gradient(std):
    machine, bits = build("chain", 6, std=std), all_bits(6)[torch.randint(64, (80,))]
    weights = torch.randn(80, dtype=torch.float64)
    weights -= weights.mean()  # log Z, the only stochastic part, drops out
    results = []
    for machine.solver in ("exact", "lanczos"):
        logs = machine.log_prob(bits)
        results.append([logs - logs.mean(), *torch.autograd.grad(logs @ weights, machine.theta)])
    close(results[1][0], results[0][0], 1e-9)
    close(results[1][1], results[0][1], 1e-4)


def test_samples_and_their_generator():
    machine = build("chain", 7, "lanczos", std=0.5, real=True)
    samples = [machine.sample(50_000, torch.Generator().manual_seed(3)) for _ in range(2)]
    assert samples[0].equal(samples[1])
    expected = gibbs(machine)[1].diagonal().real @ all_bits(7).numpy()
    close(samples[0].double().mean(0), expected, 0.015)


def test_metric_by_differences():
    machine = build("chain", 2, std=0.5)
    expected = machine.metric()
    machine.solver = "lanczos"
    close(machine.metric(), expected, 1e-3)


def test_training_reaches_a_true_moment_error():
    machine, target = build("chain", 8, "lanczos"), GibbsState(presets.xxz(8), -1)
    fit = machine.fit(target, tolerance=0.03)
    assert fit.converged
    with pytest.warns(NotConvergedWarning, match="more n_vectors"):
        assert not machine.fit(target, tolerance=1e-5).converged
    assert machine.fit(target).converged
    machine.solver = "exact"
    assert machine.moment_error(target) < 0.03


def test_a_pure_target_ends_at_the_solvers_precision():
    machine, target = build("chain", 2, "lanczos"), BinaryData([[0, 0], [1, 1]])
    assert machine.fit(target).converged
    machine.solver = "exact"
    assert machine.moment_error(target) < 1e-3


@pytest.mark.usefixtures("_backend")
def test_autocast_changes_nothing():
    machine = build("chain", 6, LanczosSolver(32, seed=1), std=0.3).float()
    expected = machine.expectations()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        close(machine.expectations(), expected, 0)


def test_limits(monkeypatch):
    with pytest.raises(ValueError, match="raise max_steps"):
        build("chain", 6, LanczosSolver(max_steps=3), std=1).log_partition()
    with pytest.raises(ValueError, match="n_vectors"):
        LanczosSolver(0)
    monkeypatch.setattr(memory, "available", lambda device: 1 << 30)
    with pytest.raises(MemoryError, match="Lanczos on 24 wires would take"):
        build("chain", 24).log_partition()


class Own(GibbsSolver):
    def estimate(self, terms, theta, observables):
        exponential = torch.linalg.matrix_exp(terms.matrix(theta))
        trace = exponential.trace().real
        return GibbsEstimate.exact(trace.log(), observables.read(exponential / trace))


@pytest.mark.parametrize("method", ["lbfgs", "natural"])
def test_a_solver_of_ones_own_needs_one_method(method):
    machine = build("chain", 2, Own())
    assert machine.fit(GibbsState({"XX": 0.5, "YI": -0.3}, 1), method).converged
    expected = build("chain", 2, theta={"XX": -0.5, "YI": 0.3})
    close(machine.theta, expected.theta, 1e-5)
    close(machine.metric(), expected.metric(), 1e-5)
    with pytest.raises(NotImplementedError, match="Own does not implement log_prob"):
        machine.log_prob([0, 1])
