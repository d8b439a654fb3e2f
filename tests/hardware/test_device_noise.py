"""Rates by gate and by wire, asymmetric readout, and noise from Qiskit, against Aer."""

import copy
import functools
import io
import pickle

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import RXGate, efficient_su2
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Kraus, Operator, random_quantum_channel
from qiskit_aer import AerSimulator
from qiskit_aer import noise as aer
from torch import nn
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer, QuantumRNN, circuits
from qtorch.engine.simulators.hardware import readout
from tests import oracle

MEASURE = ["ZII", "IXI", "YIZ", "XYZ", "III"]
TO_Z = {"X": np.array([[1, 1], [1, -1]]) / 2**0.5, "Y": np.array([[1, -1j], [1, 1j]]) / 2**0.5}


def ring():
    circuit, rng = QuantumCircuit(3), np.random.default_rng(0)
    for pair in [(0, 1), (2, 1), (0, 2)]:
        for qubit in range(3):
            circuit.ry(rng.normal(), qubit)
            circuit.sx(qubit)
            circuit.rz(rng.normal(), qubit)
        circuit.cx(*pair)
    return circuit


def aer_outputs(circuit, model, flips, measure):
    """Aer's density matrix, read with the chances `flips[wire]` of 0 -> 1 and 1 -> 0."""
    saving = circuit.copy()
    saving.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", noise_model=model)
    rho = simulator.run(saving).result().data()["density_matrix"].reverse_qargs().data
    confusion = functools.reduce(np.kron, [[[1 - u, d], [u, 1 - d]] for u, d in flips])

    def probabilities(string):
        turn = functools.reduce(np.kron, [TO_Z.get(letter, np.eye(2)) for letter in string])
        return confusion @ (turn @ rho @ turn.conj().T).diagonal().real

    if measure == "probs":
        return probabilities("Z" * len(flips))
    signs = [functools.reduce(np.kron, [[1, 1 - 2 * (p != "I")] for p in s]) for s in measure]
    return np.array([own @ probabilities(s) for own, s in zip(signs, measure, strict=True)])


def outputs(circuit, noise, measure, **options):
    layer = QuantumLayer(circuits.from_qiskit(circuit), measure=measure, noise=noise, **options)
    return layer.double()().detach()


def readout_error(up, down):
    return aer.ReadoutError([[1 - up, up], [down, 1 - down]])


def mixed_model():
    model = aer.NoiseModel()
    model.add_all_qubit_quantum_error(aer.thermal_relaxation_error(50, 70, 3, 0.1), "sx")
    model.add_all_qubit_quantum_error(aer.coherent_unitary_error(Operator(RXGate(0.2)).data), "ry")
    model.add_quantum_error(aer.reset_error(0.1, 0.05), "ry", [1], warnings=False)
    model.add_all_qubit_quantum_error(aer.PauliLindbladError(["XI", "ZY"], [0.02, 0.05]), "cx")
    random = Kraus(random_quantum_channel(4, seed=1)).data
    uneven = aer.kraus_error([0.8**0.5 * np.eye(4), *(0.2**0.5 * own for own in random)])
    uneven = uneven.compose(aer.pauli_error([("IX", 0.3), ("II", 0.7)]))
    model.add_quantum_error(uneven, "cx", [2, 1], warnings=False)
    model.add_all_qubit_readout_error(readout_error(0.02, 0.07))
    model.add_readout_error(readout_error(0.1, 0.03), [2], warnings=False)
    return model, [(0.02, 0.07), (0.02, 0.07), (0.1, 0.03)]


@pytest.fixture(scope="module")
def backend():
    return GenericBackendV2(3, coupling_map=[[0, 1], [2, 1]], seed=3)


@pytest.mark.parametrize("measure", ["probs", MEASURE], ids=str)
def test_rates_by_gate_and_wire_match_aer(measure):
    noise = Noise(
        depolarizing={"cx": [0.1, 0.2, 0.05], "rz": 0, "default": 0.02},
        amplitude_damping={"sx": {1: 0.1}},
        readout={"0_to_1": [0.01, 0.02, 0.03], "1_to_0": 0.1},
    )
    model = aer.NoiseModel()
    model.add_all_qubit_quantum_error(aer.depolarizing_error(0.02, 1), ["ry", "sx"])
    damped = aer.depolarizing_error(0.02, 1).compose(aer.amplitude_damping_error(0.1))
    model.add_quantum_error(damped, "sx", [1], warnings=False)
    for pair in [(0, 1), (2, 1), (0, 2)]:
        first, second = (aer.depolarizing_error([0.1, 0.2, 0.05][qubit], 1) for qubit in pair)
        model.add_quantum_error(first.expand(second), "cx", pair)
    expected = aer_outputs(ring(), model, [(0.01, 0.1), (0.02, 0.1), (0.03, 0.1)], measure)
    np.testing.assert_allclose(outputs(ring(), noise, measure), expected, atol=1e-10)


@pytest.mark.parametrize("measure", ["probs", MEASURE], ids=str)
def test_an_aer_model_matches_aer(measure, monkeypatch):
    model, flips = mixed_model()
    noise, expected = Noise.from_qiskit(model), aer_outputs(ring(), model, flips, measure)
    np.testing.assert_allclose(outputs(ring(), noise, measure), expected, atol=1e-10)
    np.testing.assert_allclose(outputs(ring(), noise, measure, shots=10**9), expected, atol=2e-4)
    monkeypatch.setattr(readout, "MAX_EXPANDED_LETTERS", 0)
    np.testing.assert_allclose(outputs(ring(), noise, measure), expected, atol=1e-10)


def test_errors_at_measurement_match_aers_counts():
    model = mixed_model()[0]
    model.add_quantum_error(aer.amplitude_damping_error(0.4), "measure", [0])
    measured = ring().measure_all(inplace=False)
    simulator = AerSimulator(method="density_matrix", noise_model=model, seed_simulator=1)
    counts = simulator.run(measured, shots=100_000).result().get_counts()
    seen = [counts[f"{outcome:03b}"[::-1]] / 100_000 for outcome in range(8)]
    np.testing.assert_allclose(outputs(ring(), Noise.from_qiskit(model), "probs"), seen, atol=6e-3)


def test_measurements_and_conditions_in_mid_circuit_match_aers_counts():
    def circuit(qdev):
        qdev.ry(2, 1.1)
        qdev.cnot([2, 1])
        with qdev.when(qdev.measure(2)):
            qdev.ry(0, 2.0)
        qdev.reset(1)
        qdev.sx(2)

    twin = QuantumCircuit(3, 4)
    twin.ry(1.1, 2)
    twin.cx(2, 1)
    twin.measure(2, 3)
    with twin.if_test((3, 1)):
        twin.ry(2.0, 0)
    twin.reset(1)
    twin.sx(2)
    twin.measure([0, 1, 2], [2, 1, 0])
    model = mixed_model()[0]
    model.add_all_qubit_quantum_error(aer.pauli_error([("X", 0.2), ("I", 0.8)]), "reset")
    model.add_quantum_error(aer.amplitude_damping_error(0.4), "measure", [2])
    simulator = AerSimulator(method="density_matrix", noise_model=model, seed_simulator=1)
    counts = simulator.run(twin, shots=10_000).result().get_counts()
    seen = [sum(counts.get(f"{bit}{k:03b}", 0) for bit in (0, 1)) / 10_000 for k in range(8)]
    layer = QuantumLayer(circuit, 3, "probs", noise=Noise.from_qiskit(model))
    np.testing.assert_allclose(layer(), seen, atol=0.015)


def test_a_back_end_matches_aer(backend):
    ansatz = efficient_su2(3, reps=2)
    circuit = transpile(ansatz.assign_parameters(range(18)), backend, seed_transpiler=0)
    model = aer.NoiseModel.from_backend(backend)
    flips = [(backend.target["measure"][qubit,].error,) * 2 for qubit in range(3)]
    expected = aer_outputs(circuit, model, flips, MEASURE)
    assert np.abs(outputs(circuit, None, MEASURE).numpy() - expected).max() > 1e-3
    for source in (backend, model, AerSimulator.from_backend(backend)):
        found = outputs(circuit, Noise.from_qiskit(source), MEASURE)
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_wires_can_be_placed_on_other_qubits(backend):
    def pair(first, second, n_qubits):
        circuit = QuantumCircuit(n_qubits)
        circuit.sx(first)
        circuit.cx(first, second)
        return circuit

    placed = outputs(pair(0, 1, 2), Noise.from_qiskit(backend, [2, 1]), ["ZI", "ZZ", "XY"])
    assert_close(placed, outputs(pair(2, 1, 3), Noise.from_qiskit(backend), ["IIZ", "IZZ", "IYX"]))
    with pytest.raises(ValueError, match="qubits must be different ones of the device's 3"):
        Noise.from_qiskit(backend, [0, 3])


@pytest.mark.parametrize(
    ("gate", "wires"), [("h", [0]), ("cx", [0, 2]), ("cx", [1, 0]), ("x", [3])]
)
def test_a_gate_that_the_device_lacks_is_refused(backend, gate, wires):
    circuit = QuantumCircuit(4)
    getattr(circuit, gate)(*wires)
    for source in (backend, aer.NoiseModel.from_backend(backend)):
        with pytest.raises(ValueError, match=rf"no entry for {gate} on \[{wires[0]}"):
            outputs(circuit, Noise.from_qiskit(source), ["ZIII"])
    noise = Noise.from_qiskit(backend, unlisted="ideal")
    noise.readout = 0
    assert_close(outputs(circuit, noise, "bloch"), outputs(circuit, None, "bloch"))


def test_a_model_made_by_hand_warns_of_gates_without_noise():
    model, flips = mixed_model()
    circuit = ring()
    circuit.h(1)
    with pytest.warns(UserWarning, match=r"no entry for h on \[1\]"):
        found = outputs(circuit, Noise.from_qiskit(model), MEASURE)
    np.testing.assert_allclose(found, aer_outputs(circuit, model, flips, MEASURE), atol=1e-10)


def test_trajectories_draw_correlated_pauli_errors():
    model = aer.NoiseModel()
    model.add_all_qubit_quantum_error(
        aer.pauli_error([("XZ", 0.2), ("IY", 0.1), ("II", 0.7)]), "cx"
    )
    model.add_all_qubit_quantum_error(aer.pauli_error([("X", 0.1), ("I", 0.9)]), ["ry"])
    model.add_all_qubit_readout_error(readout_error(0.0, 0.2))
    noise = Noise.from_qiskit(model, method="trajectories", trajectories=40_000)
    expected = aer_outputs(ring(), model, [(0.0, 0.2)] * 3, MEASURE)
    np.testing.assert_allclose(outputs(ring(), noise, MEASURE), expected, atol=0.015)
    with pytest.raises(ValueError, match="trajectories cannot do a noise model's non-Pauli"):
        outputs(ring(), Noise.from_qiskit(mixed_model()[0], method="trajectories"), MEASURE)


def test_wide_circuits_keep_each_wires_own_rates(device):
    def chain(qdev, x):
        for wire in range(30):
            qdev.ry(wire, x[:, wire])
        for wire in range(29):
            qdev.cz([wire, wire + 1])

    rates, x = torch.linspace(0.01, 0.3, 30), torch.randn(2, 30)
    noise = Noise(
        amplitude_damping={"ry": rates.numpy()}, readout={"1_to_0": rates.flip(0).tolist()}
    )
    found = QuantumLayer(chain, 30, noise=noise)(x.to(device)).cpu()
    assert_close(found, 1 - (1 - rates) * (1 - rates.flip(0)) * (1 - x.cos()))


def test_windows_widen_for_errors_that_turn_the_axis():
    """After an RX error, Z on a wire depends on its neighbours through the CZs."""
    model, circuit = aer.NoiseModel(["ry"]), QuantumCircuit(24)
    turn = Operator(RXGate(0.4)).tensor(RXGate(0.7))
    model.add_all_qubit_quantum_error(aer.coherent_unitary_error(turn.data), "cz")
    for qubit in range(24):
        circuit.ry(0.3 + qubit, qubit)
    twin = circuit.copy()
    for qubit in [*range(0, 23, 2), *range(1, 23, 2)]:
        circuit.cz(qubit, qubit + 1)
        twin.cz(qubit, qubit + 1)
        twin.rx(0.7, qubit)
        twin.rx(0.4, qubit + 1)
    assert_close(outputs(circuit, Noise.from_qiskit(model), "z"), outputs(twin, None, "z"))


def trained_noise():
    def weight(*values):
        return nn.Parameter(torch.tensor(values).squeeze())

    return Noise(
        {"cnot": weight(0.1, 0.2), "default": 0.01},
        amplitude_damping=[0.1, 0.05],
        readout={"0_to_1": {1: weight(0.05)}, "1_to_0": weight(0.2, 0.1)},
    )


def two_wires(qdev, x, weight):
    qdev.ry(0, x[:, 0] + weight[0])
    qdev.ry(1, x[:, 1])
    qdev.cnot([0, 1])
    qdev.sx(1)


def test_rates_in_dicts_and_lists_are_trained_and_stored(device):
    layer = QuantumLayer(oracle.Script(two_wires, 1), 2, ["ZI", "ZY"], noise=trained_noise())
    layer.to(device, torch.float64)
    x = torch.randn(2, 2, dtype=torch.float64, device=device)
    assert len(list(layer.noise.parameters())) == 3
    assert torch.autograd.gradcheck(
        lambda *_: layer(x), tuple(layer.parameters()), nondet_tol=1e-12
    )
    other = copy.deepcopy(layer)
    nn.init.constant_(other.noise.readout["1_to_0"], 0.4)
    assert not torch.allclose(other(x), layer(x))
    other.load_state_dict(layer.state_dict())
    assert_close(other(x), layer(x))


@pytest.mark.parametrize("make", [trained_noise, lambda: Noise.from_qiskit(mixed_model()[0])])
def test_noise_is_pickled_compiled_and_exported(make):
    layer, x = QuantumLayer(oracle.Script(two_wires, 1), 2, noise=make()), torch.randn(3, 2)
    expected = layer(x)
    assert_close(pickle.loads(pickle.dumps(layer))(x), expected)
    assert_close(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), expected)
    file = io.BytesIO()
    torch.export.save(torch.export.export(layer, (x,)), file)
    file.seek(0)
    assert_close(torch.export.load(file).module()(x), expected)


def test_recurrent_cells_misread_each_wire_by_its_own_rates():
    def rnn(readout, **options):
        torch.manual_seed(0)
        circuit = circuits.Reuploading(3)
        noise = Noise([0.1, 0.0, 0.2], readout=readout)
        return QuantumRNN(2, 2, cell="ancilla", circuit=circuit, noise=noise, **options)

    x, flips = torch.randn(3, 2), {"1_to_0": [1.0, 0.2, 0.4]}
    decay = torch.tensor([0.2, 0.4]).repeat_interleave(3)
    expected = rnn(0)(x)[0] * (1 - decay) + decay
    assert_close(rnn(flips)(x)[0], expected)
    assert_close(rnn(flips, shots=10**8)(x)[0], expected, atol=1e-3, rtol=0)
    zeros = torch.zeros(3, dtype=torch.long)  # the ancilla, wire 0, is always read as 0
    assert rnn(flips, mode="measure").log_prob(zeros, zeros).item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depolarizing": {"cnto": 0.1}}, "depolarizing has the key 'cnto'"),
        ({"readout": {"cnot": 0.1}}, "'0_to_1' and '1_to_0'"),
        ({"dephasing": {"cx": 0.1, "cnot": 0.2}}, "two of its names"),
        ({"dephasing": {"cx": 0.1, 0: 0.2}}, "both names and wires"),
        ({"dephasing": {"cx": [0.1, 1.2]}}, "dephasing is a probability"),
        ({"readout": [[0.9, 0.1], [0.2, 0.8]]}, "readout must be a number"),
        ({"readout": torch.tensor(0.1)}, "readout must be a number"),
        ({"depolarizing": [0.1]}, "uses wire 1"),
        ({"readout": [0.1]}, "uses wire 1"),
    ],
)
def test_bad_rates_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        QuantumLayer(oracle.Script(two_wires, 1), 2, noise=options)(torch.ones(2))


@pytest.mark.filterwarnings("ignore:Qiskit backend")
def test_what_cannot_be_read_from_qiskit_is_named():
    correlated, turned = aer.NoiseModel(), aer.NoiseModel()
    correlated.add_readout_error(aer.ReadoutError(np.eye(4)[::-1]), [0, 1])
    error = aer.coherent_unitary_error(Operator(RXGate(0.2)).data)
    turned.add_all_qubit_quantum_error(error, "measure")
    for source, message in [
        (correlated, "correlated"),
        (turned, "turns the axis"),
        (GenericBackendV2(2, noise_info=False), "neither a calibration nor a noise model"),
        ({"errors": []}, "takes an Aer NoiseModel or a Qiskit back end"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            Noise.from_qiskit(source)


def test_a_conditional_inverse_has_the_noise_of_its_own_name():
    def circuit(qdev):
        qdev.x(0)
        with qdev.when(qdev.measure(0)):
            qdev.s(1, inverse=True)

    noise = Noise(depolarizing={"sdg": 0.5, "s": 0.1})
    assert QuantumLayer(circuit, 2, "Z1", noise=noise)().item() == pytest.approx(0.5)
