import numpy as np
import pytest
import torch

from qtorch import QuantumBoltzmannMachine
from qtorch.boltzmann import (
    BinaryData,
    DensityMatrix,
    GibbsState,
    Measured,
    NotConvergedWarning,
    presets,
    sgd_bound,
)
from tests.boltzmann.reference import all_bits, build, close, gibbs, means, random_density


def xxz(n_wires):
    return GibbsState(presets.xxz(n_wires), -1)


@pytest.mark.parametrize("method", ["lbfgs", "natural"])
def test_recovers_the_xxz_chain(method):
    machine = build("chain", 4)
    fit = machine.fit(xxz(4), method)
    close(machine.theta, build("chain", 4, theta=presets.xxz(4)).theta, 1e-5)
    close(machine.relative_entropy(xxz(4)), 0, 1e-10)
    close(fit.moment_error, machine.moment_error(xxz(4)))
    assert fit.moment_error <= 1e-7 < fit.moment_errors[-2]
    assert fit.steps < {"lbfgs": 40, "natural": 10}[method]


def test_recovers_eight_qubits_with_the_defaults():
    machine = QuantumBoltzmannMachine("fully_connected", 8)
    machine.fit(xxz(8))
    close(machine.theta, build("fully_connected", 8, theta=presets.xxz(8)).theta, 1e-4)
    assert machine.pauli_terms.is_real(machine.theta)


@pytest.mark.parametrize("method", ["lbfgs", "natural"])
def test_converges_below_the_rounding_of_the_loss(method):
    machine, rho = build("chain", 3), random_density(3)
    machine.fit(DensityMatrix(rho), method, tolerance=1e-12)
    close(means(gibbs(machine)[1], machine.terms), means(rho.numpy(), machine.terms), 2e-12)


def test_sgd_stops_within_the_bound():
    machine, target = build("chain", 3), xxz(3)
    gap = machine.relative_entropy(target).item()
    fit = machine.fit(target, "sgd", shots=500, target_shots=500)
    assert machine.moment_error(target) <= 0.1
    assert 10 < fit.steps < sgd_bound(15, 0.1, 500**-0.5, 500**-0.5, gap=gap).iterations


@pytest.mark.filterwarnings("ignore::qtorch.boltzmann.NotConvergedWarning")
def test_sgd_step_has_the_theorems_size_and_binomial_noise():
    def first_step(seed, **options):
        machine = build(["X", "Z"])
        generator = torch.Generator().manual_seed(seed)
        target = Measured({"X": 0.8, "Z": 0.0})
        return machine.fit(target, "sgd", max_steps=1, generator=generator, **options).theta

    close(first_step(0), [0.8 / 4, 0])  # no noise: 1 / (2 m)
    size = 0.1**2 / (4 * 2**2 * (1 / 50 + 1 / 20))
    steps = torch.stack([first_step(k, shots=50, target_shots=20) for k in range(400)]) / size
    close(steps.mean(0), [0.8, 0], 0.04)
    close(steps.var(0), [1 / 50 + 0.36 / 20, 1 / 50 + 1 / 20], 0.012)
    close(first_step(7, shots=50, target_shots=20) / size, steps[7])


def test_sgd_with_large_sums_still_descends():
    terms = [{"XI": 5, "IX": 5}, "ZZ"]
    fit = build(terms).fit(GibbsState({"XI": 0.2, "IX": 0.2}, 1), "sgd")
    assert (np.diff(fit.cross_entropies) < 0).all()


def test_bound():
    bound = sgd_bound(10, 0.1, 0.05, 0.05, gap=1)
    assert bound.iterations == 240_000
    close(bound.step_size, 0.005)
    log_factor = np.log(10 / (1 - 0.99 ** (1 / 240_000)))
    close(bound.states_per_step, log_factor / 0.05**4, 1)
    assert bound.state_preparations == 240_000 * bound.states_per_step
    close(sgd_bound(10, 0.1, 0.05, 0.05, gap=1, locality=2).states_per_step, 3600 * log_factor, 1)
    assert sgd_bound(10, 0.1, 0.05, 0.05, gap=1, convexity=0.5).iterations == 3600
    assert sgd_bound(10, 0.1, 0, gap=1) == pytest.approx((24_000, 0.05, None, None))
    with pytest.raises(ValueError, match="epsilon must be positive"):
        sgd_bound(10, 0, 0.1, gap=1)


@pytest.mark.parametrize(
    ("n_wires", "expected"),
    [(4, [1.166090, 1.005264, 0.254097]), (8, [2.518810, 2.259400, 0.631408])],
)
@pytest.mark.parametrize("real", [True, False])
def test_closed_form_pretraining_on_xxz(n_wires, expected, real):
    machine, target = build(["fully_connected", "fermionic"], n_wires, real=real), xxz(n_wires)
    close(machine.relative_entropy(target), expected[0], 1e-6)
    for scheme, entropy in zip(("mean_field", "fermionic"), expected[1:], strict=True):
        machine.pretrain(target, scheme)
        close(machine.relative_entropy(target), entropy, 1e-6)
        assert machine.pauli_terms.is_real(machine.theta)


@pytest.mark.parametrize("real", [True, False])
@pytest.mark.parametrize("scheme", ["mean_field", "fermionic"])
def test_closed_forms_match_every_moment_of_their_family(scheme, real):
    machine, rho = build(scheme, 3, real=real), random_density(3)
    machine.pretrain(DensityMatrix(rho), scheme)
    close(means(gibbs(machine)[1], machine.terms), means(rho.numpy(), machine.terms))


def test_fermionic_log_partition_has_the_closed_form():
    machine, rho = build("fermionic", 3), random_density(3)
    machine.pretrain(DensityMatrix(rho), "fermionic")
    upper = np.zeros((6, 6))
    for pair, (sign, string) in presets.majorana_pairs(3).items():
        upper[pair] = sign * means(rho.numpy(), [string])[0]
    largest = np.linalg.eigvalsh(1j * (upper - upper.T))[3:]
    close(machine.log_partition(), np.log(2 * np.cosh(np.arctanh(largest))).sum())


@pytest.mark.parametrize("scheme", ["chain", "grid"])
def test_local_pretraining_fits_its_terms_alone(scheme):
    machine, target = build("fully_connected", 4, std=1), DensityMatrix(random_density(4))
    assert machine.pretrain(target, scheme).converged
    local = presets.PRESETS[scheme](4)
    assert {term for term, weight in machine.couplings().items() if weight} == set(local)
    close(machine.expectations(local), target.expectations(local), 1e-7)


@pytest.mark.parametrize("start", [None, "mean_field", "fermionic", "chain"])
@pytest.mark.parametrize("method", ["lbfgs", "natural"])
def test_silent_cells_and_pure_targets_give_finite_couplings(method, start):
    silent = BinaryData([[0, 0, 1], [0, 1, 1], [0, 1, 0], [0, 1, 0]])
    ghz = DensityMatrix.of_state(torch.tensor([1, 0, 0, 0, 0, 0, 0, 1]) / 2**0.5)
    for target in (silent, ghz):
        machine = build(["fully_connected", "fermionic"], 3)
        if start:
            machine.pretrain(target, start)
        assert machine.fit(target, method).converged
        assert machine.theta.abs().max() < 1e3
        assert machine.log_prob(all_bits(3)).isfinite().all()


def test_the_diagonal_embedding_gives_the_classical_machine():
    data = BinaryData(all_bits(3), torch.rand(8), "diagonal")
    quantum, classical = build("fully_connected", 3), build("classical", 3)
    for machine in (quantum, classical):
        machine.fit(data)
    close(quantum.density_matrix(), classical.density_matrix(), 1e-6)


def test_penalty_balances_the_moment_error():
    machine = build(["Z"])
    machine.fit(Measured({"Z": 1.0}), l2=0.1)
    close(1 - machine.theta.tanh(), 0.1 * machine.theta, 1e-7)


def test_impossible_moments_are_refused_and_theta_is_kept():
    machine = build(["X", "Z"], theta=[0.1, 0.2])
    with pytest.raises(ValueError, match="no state has"):
        machine.fit(Measured({"X": 0.8, "Z": 0.8}))
    close(machine.theta, [0.1, 0.2])
    machine.fit(Measured({"X": 0.8, "Z": 0.8}, errors=0.1))
    close(machine.expectations(), [0.5**0.5] * 2, 1e-3)


def test_an_interrupt_keeps_the_progress():
    def interrupt(fit):
        if fit.steps == 3:
            raise KeyboardInterrupt

    machine = build("chain", 3)
    with pytest.raises(KeyboardInterrupt):
        machine.fit(xxz(3), callback=interrupt)
    with pytest.warns(NotConvergedWarning, match="after 3 steps"):
        close(machine.theta, build("chain", 3).fit(xxz(3), max_steps=3).theta)


def test_a_torch_optimiser_trains_it():
    machine, target = build("chain", 2), xxz(2)
    optimiser = torch.optim.SGD(machine.parameters(), 0.5)
    for _ in range(200):
        optimiser.zero_grad()
        machine.relative_entropy(target).backward()
        optimiser.step()
    assert machine.moment_error(target) < 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit(xxz(3), "adam"), "lbfgs, natural, sgd"),
        (lambda m: m.fit(xxz(3), tolerance=0), "tolerance must be positive"),
        (lambda m: m.fit(xxz(3), l2=-1), "l2 at least 0"),
        (lambda m: m.fit(xxz(3), "sgd", shots=0), "shots must be a positive"),
        (lambda m: m.pretrain(xxz(3), "fermionic"), "needs all Majorana pairs"),
        (lambda m: m.pretrain(xxz(3), "grid", rows=2), "do not fill 2 rows"),
    ],
)
def test_bad_options_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(build("chain", 3))
