import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.func import functional_call

from qtorch import QuantumBoltzmannMachine
from qtorch.boltzmann import BinaryData, GibbsState, presets
from qtorch.boltzmann.solvers import chebyshev, dense, exact
from tests.boltzmann.reference import all_bits, build, close, gibbs, matrix, means

MIXED = ["XYZ", "YIY", {"ZZI": 0.5, "IXX": -1.0, "III": 2.0}, "IYI", "ZZI"]


def test_one_qubit_closed_form():
    machine = build(["X", "Z"], theta=[0.3, 0.4])
    close(machine.log_partition(), 0.8132616875, 1e-10)
    close(machine.expectations(), [0.2772702944, 0.3696937258], 1e-10)


def test_metric_is_kubo_mori_and_no_covariance():
    close(build(["X", "Z"], theta=[0, 0.5]).metric(), np.diag([0.9242343145, 0.7864477330]), 1e-10)


def test_xxz_values():
    machine = build("chain", 4, theta=presets.xxz(4))
    close(machine.log_partition(), 4.6932246389, 1e-10)
    expected = [-0.4656640002, -0.4473469097, -0.4086864139, -0.3792016514]
    close(machine.expectations(["XXII", "IXXI", "ZZII", "ZIII"]), expected, 1e-10)
    close(machine.relative_entropy(GibbsState(presets.xxz(4), -1)), 0)
    close(build("chain", 8, theta=presets.xxz(8)).log_partition(), 9.6954232102, 1e-10)


@settings(max_examples=25)
@given(st.sets(st.text("IXYZ", min_size=3, max_size=3).filter("III".__ne__), min_size=1))
def test_any_strings_match_the_reference(strings):
    machine = build(sorted(strings), std=0.7)
    log_partition, rho = gibbs(machine)
    close(machine.log_partition(), log_partition)
    close(machine.density_matrix(), rho)
    close(machine.expectations(MIXED), means(rho, MIXED))
    close(machine.estimate(MIXED).expectations, means(rho, MIXED))
    close(machine.log_prob(all_bits(3)), np.log(rho.diagonal().real), 1e-10)


@pytest.mark.parametrize("std", [0, 1e-7, 0.3, 4])
@pytest.mark.parametrize("real", [True, False])
def test_chebyshev_matches_the_reference(std, real, monkeypatch):
    monkeypatch.setattr(chebyshev, "DIAGONALISING", np.inf)
    monkeypatch.setattr(dense.Spectrum, "of", None)
    machine = build(["chain", {"XYIIIYZ": 0.5, "IIIIIII": -3.0}], 7, std=std, real=real)
    observables = ["YIIIIII", "XYIIIII", "IIIIIZZ", {"IIXXIII": 2, "YYIIIII": 1}]
    log_partition, rho = gibbs(machine)
    found = machine.estimate(observables)
    close(found.log_partition, log_partition)
    close(found.expectations, means(rho, observables))


@pytest.mark.parametrize("real", [True, False])
def test_log_prob_without_gradients_needs_no_diagonalising(real, monkeypatch):
    monkeypatch.setattr(dense.Spectrum, "of", None)
    machine = build("chain", 7, std=0.5, real=real)
    with torch.no_grad():
        close(machine(all_bits(7)), np.log(gibbs(machine)[1].diagonal().real), 1e-10)


def test_log_prob_of_strings_below_the_series_accuracy():
    fields = {"I" * wire + "Z" + "I" * (6 - wire): 6.0 for wire in range(7)}
    machine = build("mean_field", 7, theta=fields)
    with torch.no_grad():
        close(machine(torch.ones(7)), -7 * np.logaddexp(0, 12), 1e-10)


@pytest.mark.parametrize(("std", "real"), [(0, True), (0.5, False), (2, True)])
def test_few_strings_get_the_derivatives_of_diagonalising(std, real, monkeypatch):
    machine, bits = build("chain", 6, std=std, real=real), all_bits(6)[[3, 60, 3, 17, 0]]

    def derivatives():
        logs = machine(bits)
        loss = logs @ torch.arange(5.0).double()
        (first,) = torch.autograd.grad(loss, machine.theta, retain_graph=True)
        (again,) = torch.autograd.grad(loss, machine.theta, create_graph=True)
        return torch.cat([logs, first, *torch.autograd.grad(again.sum(), machine.theta)])

    expected = derivatives()
    monkeypatch.setattr(exact, "MIN_RECURRENCE_WIRES", 6)
    monkeypatch.setattr(exact.ExactSolver, "probabilities", None)
    close(derivatives(), expected, 1e-9)


def test_chebyshev_on_one_and_on_two_threads():
    machine, threads = build("grid", 8, std=0.3), torch.get_num_threads()
    expected = machine.expectations()  # with gradients on, this diagonalises
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            close(machine.estimate().expectations, expected)
    finally:
        torch.set_num_threads(threads)


def test_huge_couplings_do_not_overflow():
    machine = build(["XI", "ZZ"], theta=[3e4, 4e4])
    close(machine.log_partition(), 5e4 + np.log(2), 1e-9)
    close(machine.expectations(), [0.6, 0.8], 1e-9)
    assert machine.metric().isfinite().all()


@pytest.mark.parametrize("terms", ["fully_connected", "fermionic", "classical"])
def test_metric_and_hessian_are_the_identity_at_zero(terms):
    machine = build(terms, 3)
    identity = np.eye(len(machine.terms))
    close(machine.metric(), identity)
    (gradient,) = torch.autograd.grad(machine.log_partition(), machine.theta, create_graph=True)
    close(
        torch.stack(
            [torch.autograd.grad(g, machine.theta, retain_graph=True)[0] for g in gradient]
        ),
        identity,
    )


@pytest.mark.parametrize(
    ("terms", "theta"),
    [(MIXED, None), ("chain", presets.xxz(3)), ("chain", {"ZZI": 1}), ("classical", None)],
    ids=["sums", "real", "degenerate", "classical"],
)
def test_metric_is_the_slope_of_the_gradient(terms, theta):
    machine = build(terms, 3, theta=theta, std=0.5)
    start, columns = machine.theta.data.clone(), []
    for nudge in 1e-5 * torch.eye(len(start), dtype=torch.float64):
        machine.theta.data = start + nudge
        above = machine.estimate().expectations
        machine.theta.data = start - nudge
        columns.append((above - machine.estimate().expectations) / 2e-5)
    machine.theta.data = start
    close(machine.metric(), torch.stack(columns), 1e-9)
    rows = [
        torch.autograd.grad(e, machine.theta, retain_graph=True)[0] for e in machine.expectations()
    ]
    close(torch.stack(rows), machine.metric())


@pytest.mark.parametrize("std", [0, 0.5])
def test_hessian_of_log_prob(std):
    machine = build(MIXED, std=std)

    def log_prob(theta):
        return functional_call(machine, {"theta": theta}, all_bits(3)[2:5])

    assert torch.autograd.gradcheck(log_prob, machine.theta, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(log_prob, machine.theta)
    assert torch.func.hessian(log_prob)(machine.theta).isfinite().all()


def test_per_sample_gradients_flag_what_is_no_bit():
    machine = build(MIXED, std=0.5)
    bits = torch.tensor([[0, 1, 1], [0, 2, 1]])
    logs = torch.vmap(machine)(bits)
    close(logs[0], machine(bits[0]))
    assert logs[1].isnan()


def test_real_hamiltonians_use_real_matrices():
    machine = build("chain", 3, theta=presets.xxz(3))
    assert dense.Spectrum.of(machine.pauli_terms, machine.theta).vectors.dtype == torch.float64


def test_log_prob_shapes_and_dtypes():
    machine = QuantumBoltzmannMachine("chain", 3)
    for bits in (torch.ones(2, 5, 3), torch.ones(0, 3).bool(), torch.ones(3).byte()):
        torch.testing.assert_close(machine(bits), torch.full(bits.shape[:-1], -np.log(8.0)))
    assert machine.log_prob([[0, 1, 0]]).shape == (1,)


def test_samples_follow_the_diagonal():
    machine = build(MIXED, std=0.6)
    samples = machine.sample(100_000, torch.Generator().manual_seed(1))
    frequencies = (samples[:, None] == all_bits(3)).all(2).double().mean(0)
    close(frequencies, gibbs(machine)[1].diagonal().real, 0.006)
    assert samples.equal(machine.sample(100_000, torch.Generator().manual_seed(1)))
    assert machine.sample(0).shape == (0, 3)


def test_compiles_around_a_target():
    machine, target = build("chain", 2, std=0.5), BinaryData([[0, 1], [1, 1]])

    def loss():
        return machine.relative_entropy(target) + machine.expectations(["XZ"]).sum()

    close(torch.compile(loss, backend="eager")(), loss())


def test_presets_have_the_stated_sizes():
    sizes = {name: len(preset(8)) for name, preset in presets.PRESETS.items()}
    assert sizes == {
        "mean_field": 24,
        "chain": 45,
        "grid": 54,
        "fully_connected": 108,
        "fermionic": 120,
        "classical": 36,
    }
    assert presets.grid_edges(6) == [(0, 1), (1, 2), (3, 4), (4, 5), (0, 3), (1, 4), (2, 5)]
    assert len(build("fully_connected", 8, real=True).terms) == 100
    assert len(build(["fully_connected", "fermionic"], 8).terms) == 108 + 120 - 22


def test_majorana_pairs_are_products_of_majoranas():
    majoranas = [matrix("Z" * j + letter + "I" * (2 - j)) for j in range(3) for letter in "XY"]
    for (a, b), (sign, string) in presets.majorana_pairs(3).items():
        close(sign * matrix(string), 1j * majoranas[a] @ majoranas[b])


def test_weights_of_other_terms_are_refused():
    machine = build(["XI", "ZZ"], theta=[1, 2])
    with pytest.raises(ValueError, match="other terms"):
        machine.load_state_dict(build(["ZZ", "XI"]).state_dict())
    close(machine.theta, [1, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["XX", "xx"],), "term 1, 'XX', is constant, repeated"),
        ((["XX", "ZI", {"XX": 2, "ZI": 1, "II": 3}],), "term 2"),
        ((["XX", "II"],), "term 1"),
        (([{"II": 1.0}],), "term 0"),
        (([{"XX": 0.0}],), "term 0"),
        ((["chain", "ZZ"], 2), "repeated"),
        ((["XA"],), "only the letters"),
        ((["XX", "X"],), "1 letters"),
        (([{"XX": 1j}],), "finite real"),
        (([{"XX": float("nan")}],), "finite real"),
        (([["X", "X"]],), "list of Pauli strings"),
        (({"XX": 1.0},), "list of Pauli strings"),
        (([],), "list of Pauli strings"),
        (([{}],), "must hold a Pauli string"),
        (("ring", 4), "mean_field, chain"),
        (("chain",), "needs n_wires"),
        (("chain", 0), "positive integer"),
        (("fully_connected", 10**6), "at most 62"),
        (("chain", 15, "exact"), "at most 14"),
        (("chain", 27), "at most 26"),
        (("chain", 4, "fast"), "auto, exact, lanczos"),
    ],
)
def test_bad_models_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        QuantumBoltzmannMachine(*arguments)


def test_bad_calls_are_refused():
    machine = build("chain", 3)
    with pytest.raises(ValueError, match=r"\(4, 2\)"):
        machine(torch.ones(4, 2))
    with pytest.raises(ValueError, match="only 0 and 1, got -1"):
        machine(torch.tensor([1, -1, 1]))
    with pytest.raises(ValueError, match="at most 14 wires"):
        build("chain", 20).density_matrix()
    machine.theta.data[0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        machine.log_partition()


def test_import_stays_light():
    heavy = {"lightning", "hydra", "wandb", "torchquantum", "qiskit", "triton", "matplotlib"}
    code = f"import sys, qtorch.boltzmann; sys.exit(' '.join({heavy} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)
