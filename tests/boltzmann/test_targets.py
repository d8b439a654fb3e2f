import numpy as np
import pytest
import torch
from qiskit.quantum_info import Statevector, entropy, partial_trace

from qtorch import ClassicalShadow
from qtorch.boltzmann import BinaryData, DensityMatrix, GibbsState, Measured, presets
from qtorch.boltzmann.targets import moments_of
from qtorch.boltzmann.terms import PauliTerms
from tests.boltzmann.reference import all_bits, build, close, gibbs, matrix, means

FREQUENCIES = [0.4, 0.1, 0.2, 0.3]


def test_pure_embedding():
    expected = {"ZI": 0, "IZ": 0.2, "ZZ": 0.4, "XI": 0.912096, "IX": 0.889898, "XX": 0.975663}
    expected |= {"YY": -0.409978, "YI": 0}
    repeated = all_bits(2).repeat_interleave(torch.tensor([4, 1, 2, 3]), 0)
    for data in (BinaryData(all_bits(2), FREQUENCIES), BinaryData(repeated.bool().numpy())):
        close(data.expectations(list(expected)), list(expected.values()), 1e-6)
        assert data.entropy == 0


def test_embeddings_with_unseen_strings():
    frequencies = np.array([0, 0.5, 0.1, 0, 0, 0.15, 0.25, 0])
    bits, seen = all_bits(3)[frequencies > 0], frequencies[frequencies > 0]
    terms = [*presets.fermionic(3), "XXX", {"ZIZ": 2, "XYY": 1}]
    pure = np.sqrt(np.outer(frequencies, frequencies))
    close(BinaryData(bits, seen).expectations(terms), means(pure, terms))
    diagonal = BinaryData(bits, seen, "diagonal")
    close(diagonal.expectations(terms), means(np.diag(frequencies), terms))
    close(diagonal.entropy, -seen @ np.log(seen))


def test_relative_entropy_bounds_the_classical_one():
    machine, data = build("chain", 2, std=0.5), BinaryData(all_bits(2), FREQUENCIES)
    divergence = np.dot(FREQUENCIES, np.log(FREQUENCIES) - machine(all_bits(2)).detach().numpy())
    assert 0 < divergence < machine.relative_entropy(data)


def test_gibbs_state_has_the_physical_sign():
    close(GibbsState({"Z": 0.5}, beta=2).expectations(["Z"]), [-np.tanh(1)])
    close(GibbsState(presets.xxz(4), beta=-1).entropy, 1.6064989786, 1e-10)


def test_reduced_state():
    state = torch.randn(16, dtype=torch.complex128)
    state /= state.norm()
    expected = partial_trace(Statevector(state.numpy()), [0, 2])  # Qiskit counts from the right
    reduced = DensityMatrix.of_state(state, [0, 2])
    close(reduced.matrix, expected.data)
    close(reduced.entropy, entropy(expected, np.e))
    close(DensityMatrix.of_state(state, [2, 0]).expectations(["XY"]), means(expected.data, ["YX"]))


def test_measured_sums():
    terms = [{"XI": 1, "IX": 1}, {"ZZ": 2, "YY": -1}]
    source = build(terms, theta=[0.3, -0.2])
    strings = ["XI", "IX", "ZZ", "YY"]
    by_string = dict(zip(strings, means(gibbs(source)[1], strings), strict=True))
    for target in (Measured(by_string), Measured(terms, source.expectations())):
        machine = build(terms)
        machine.fit(target)
        close(machine.theta, source.theta, 1e-6)
        close(target.expectations(terms), source.expectations())


def test_learns_a_hamiltonian_from_a_shadow():
    source = build("chain", 2, theta={"XX": 0.5, "ZI": -0.4, "IY": 0.3})
    rho, bases, bits = gibbs(source)[1], [], []
    for pair in np.ndindex(3, 3):
        first, second = (
            [(np.eye(2) + sign * matrix("XYZ"[basis])) / 2 for sign in (1, -1)] for basis in pair
        )
        chances = [(rho @ np.kron(a, b)).trace().real for a in first for b in second]
        bits.append(all_bits(2)[torch.tensor(chances).multinomial(10_000, True)])
        bases.append(torch.tensor(pair).expand(10_000, 2))
    shadow, machine = ClassicalShadow(torch.cat(bases), torch.cat(bits)), build("chain", 2)
    assert machine.fit(shadow).converged
    close(machine.theta, source.theta, 0.04)
    with pytest.raises(ValueError, match="use cross_entropy"):
        machine.relative_entropy(shadow)


def test_a_shadow_counts_the_snapshots_that_measured_each_term():
    shadow = ClassicalShadow([[2, 2]] * 100 + [[0, 2]] * 4, [[0, 0]] * 104)
    close(moments_of(shadow, PauliTerms(["ZZ", "XI"])).errors, [0.1, 0.5])
    with pytest.raises(ValueError, match="no snapshot measured XX"):
        build(["ZZ", "XX"]).fit(shadow)


def test_a_shadow_that_fits_no_state_gives_finite_couplings():
    machine = build("mean_field", 1)
    assert machine.fit(ClassicalShadow([[0], [1], [2]] * 10, [[0]] * 30)).converged
    close(machine.expectations(), [3**-0.5] * 3, 1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BinaryData([[0, 2]]), "only 0 and 1, got 2"),
        (lambda: BinaryData([[0.5, 1]]), "only 0 and 1"),
        (lambda: BinaryData([[np.nan, 1]]), "only 0 and 1"),
        (lambda: BinaryData([0, 1]), "samples, wires"),
        (lambda: BinaryData(np.zeros((0, 3))), "samples, wires"),
        (lambda: BinaryData([[0, 1], [1]]), "rows of one length"),
        (lambda: BinaryData(["01", "10"]), "array of numbers"),
        (lambda: BinaryData(np.zeros((1, 63))), "at most 62"),
        (lambda: BinaryData([[0], [1]], [2, -1]), "weights"),
        (lambda: DensityMatrix(np.eye(2)), "trace 1, got 2"),
        (lambda: DensityMatrix([[0.5, 0.3], [0, 0.5]]), "Hermitian"),
        (lambda: DensityMatrix([[np.nan, 0], [0, 0.5]]), "finite"),
        (lambda: DensityMatrix(np.diag([1.2, -0.2])), "negative eigenvalue"),
        (lambda: DensityMatrix(np.eye(3) / 3), "got 3"),
        (lambda: DensityMatrix([1, 0]), "of_state"),
        (lambda: DensityMatrix(torch.zeros(1).expand(2**20, 2**20)), "at most 14"),
        (lambda: DensityMatrix.of_state(torch.zeros(2**16)), "at most 14"),
        (lambda: DensityMatrix.of_state([1, 0, 0, 0], [0, 0]), "distinct"),
        (lambda: GibbsState({"X" * 30: 1}, 1), "at most 26"),
        (lambda: GibbsState({"X": 1}, np.inf), "finite"),
        (lambda: Measured({"X": 1.2}), "within"),
        (lambda: Measured({"X": np.nan}), "within"),
        (lambda: Measured({"X": 0.1, "x": 0.2}), "twice"),
        (lambda: Measured(["X", "Z"], [0.1]), "as many real values"),
        (lambda: Measured({"X": 0.1}, errors=-1), "error of X"),
        (lambda: build(["X", "Z"]).fit(Measured({"X": 0.1})), "<Z> was not measured"),
        (lambda: build(["X"]).fit(BinaryData([[0, 1]])), "2 wires but the model has 1"),
    ],
)
def test_bad_targets_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_bare_array_is_ambiguous():
    with pytest.raises(TypeError, match="BinaryData"):
        build(["X"]).fit(torch.tensor([[1, 0], [0, 0]]))
