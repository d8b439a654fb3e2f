import pickle
import random

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.circuit import Gate, Parameter, library
from qiskit.circuit.random import random_circuit
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import Operator, random_unitary
from qiskit.transpiler import CouplingMap, generate_preset_pass_manager
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from qtorch.engine.compile.gates import GATES
from tests import oracle

MEASURE = ["XYZIZ", "IIIIZ", {"ZIIII": 0.5, "IXXII": -1.5, "IIIII": 1.0}]


def estimate(exported):
    return StatevectorEstimator().run([exported]).result()[0].data.evs


def matrix_of(circuit, x=None):
    layer = QuantumLayer(circuit, circuit.n_wires).double()
    return layer.unitary(x).detach().numpy()


@pytest.mark.parametrize("seed", range(6))
def test_export_gives_the_layers_outputs_on_qiskits_estimator(seed):
    gates = oracle.random_gates(random.Random(seed), 5, 40, 6)
    layer = QuantumLayer(oracle.GateList(gates, 3), 5, "bloch" if seed % 2 else MEASURE).double()
    x = torch.randn(1 + seed % 3, 3, dtype=torch.float64)
    expected = layer(x).flatten(1).detach()
    np.testing.assert_allclose(estimate(circuits.to_qiskit(layer, x)), expected, atol=1e-10)


@pytest.mark.parametrize("inverse", [False, True])
def test_every_gate_exports_with_its_phase(inverse):
    for name, (n_wires, n_angles, _) in GATES.items():
        n_wires = n_wires or 3
        circuit = oracle.GateList([(name, list(range(n_wires)), list(range(n_angles)), inverse)], 1)
        layer, x = QuantumLayer(circuit, n_wires, "state").double(), torch.randn(4).double()
        exported = circuits.to_qiskit(layer, x)
        bound = exported.circuit.assign_parameters(exported.parameter_values[0, 0])
        actual = Operator(bound).reverse_qargs().data
        np.testing.assert_allclose(actual, layer.unitary(x).detach(), atol=1e-10, err_msg=name)


def test_parameters_are_the_features_only_if_angles_are_affine():
    x = torch.randn(2, 3)
    for angle, name in [
        (lambda x: 2 * x[:, 2] + 1, "x[2]"),
        (lambda x: x[:, 2].tanh(), "angle[0]"),
    ]:
        layer = QuantumLayer(oracle.Script(lambda q, x, w, f=angle: q.ry(0, f(x))), 1)
        exported = circuits.to_qiskit(layer, x)
        at_zero = circuits.to_qiskit(layer, 0 * x)
        assert at_zero.circuit.parameters[0].name == name
        assert [parameter.name for parameter in exported.circuit.parameters] == [name]
        np.testing.assert_allclose(estimate(exported)[:, 0], angle(x).cos(), atol=1e-6)


def with_state_and_matrix(qdev, x, weight):
    circuits.AmplitudeEncoding()(qdev, x)
    qdev.ry(1, weight)
    qdev.qubitunitary([2, 0], random_unitary(4, seed=0).data)


def test_amplitudes_and_matrices_export_one_sample_at_a_time():
    layer, x = QuantumLayer(oracle.Script(with_state_and_matrix), 3, "bloch"), torch.randn(2, 7)
    exported = circuits.to_qiskit(layer, x[0])
    np.testing.assert_allclose(estimate(exported)[0], layer(x[0]).flatten().detach(), atol=1e-6)
    with pytest.raises(ValueError, match="one sample at a time"):
        circuits.to_qiskit(layer, x)


def test_qasm_round_trip(tmp_path):
    names = [name for name, gate in GATES.items() if gate.n_angles < 2]
    gates = oracle.random_gates(random.Random(3), 5, 25, 15, names)
    gates += [("rx", [k % 5], [k], False) for k in (0, 2, 10, 11)]
    layer, x = (
        QuantumLayer(oracle.GateList(gates, 3), 5, MEASURE).double(),
        torch.randn(3, 12).double(),
    )
    text = circuits.to_qasm(layer, x)
    assert "// output 2: +0.5 Z0 -1.5 X1 X2 +1.0 I" in text
    (tmp_path / "layer.qasm").write_text(text)
    again = QuantumLayer(circuits.from_qasm(tmp_path / "layer.qasm"), 5, MEASURE)
    assert_close(again(x), layer(x), atol=1e-9, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_import_of_random_circuits(seed):
    source = random_circuit(4, 8, max_operands=4, seed=seed)
    source.unitary(random_unitary(4, seed=seed), [3, 1])
    source.append(library.RYGate(0.3).control(2, ctrl_state=1, annotated=True), [2, 0, 1])
    source.cx(0, 1, ctrl_state=0)
    expected = Operator(source).reverse_qargs().data
    np.testing.assert_allclose(matrix_of(circuits.from_qiskit(source)), expected, atol=1e-10)


def test_import_of_a_feature_map_and_an_ansatz_trains_and_pickles():
    source = library.zz_feature_map(3).compose(library.efficient_su2(3, reps=1))
    source.u(Parameter("a").sin() / 2, 0.3, source.parameters[0] ** 2, 1)
    circuit = pickle.loads(pickle.dumps(circuits.from_qiskit(source.measure_all(inplace=False))))
    x = torch.randn(3, dtype=torch.float64)
    values = zip(
        circuit.input_names + circuit.weight_names,
        x.tolist() + circuit.weight.tolist(),
        strict=True,
    )
    expected = Operator(source.assign_parameters(dict(values))).reverse_qargs().data
    np.testing.assert_allclose(matrix_of(circuit, x), expected, atol=1e-10)
    layer = QuantumLayer(circuit, 3)
    layer(x).sum().backward()
    assert (circuit.weight.grad.any(), layer.untraced_because) == (True, None)


@pytest.mark.parametrize("dumps", [qasm2.dumps, qasm3.dumps])
def test_qasm_files_as_saved_on_windows(dumps, tmp_path):
    source = QuantumCircuit(2)
    source.sx(0)
    source.rzz(0.4, 0, 1)
    text = "// a comment\n" + dumps(source.measure_all(inplace=False))
    (tmp_path / "c.qasm").write_text(text, encoding="utf-8-sig", newline="\r\n")
    circuit = circuits.from_qasm(tmp_path / "c.qasm")
    assert Operator(matrix_of(circuit)).equiv(Operator(source).reverse_qargs())
    assert QuantumLayer(circuits.Chain(circuits.AngleEncoding(2), circuit), 2)(
        torch.ones(2)
    ).shape == (2,)


def test_unsupported_instructions_are_named(tmp_path):
    looped, opaque = QuantumCircuit(1, 1), QuantumCircuit(1)
    with looped.while_loop((looped.clbits[0], 0)):
        looped.measure(0, 0)
    opaque.append(Gate("mystery", 1, []), [0])
    for source, name in [(looped, "while_loop"), (opaque, "mystery")]:
        with pytest.raises(ValueError, match=f"instruction '{name}'"):
            circuits.from_qiskit(source)
    for text in ("OPENQASM 2.0;\nqreg q[1];\nwhat q[0];", "OPENQASM 3;\nqubit q\nh;;("):
        (tmp_path / "bad.qasm").write_text(text)
        with pytest.raises(ValueError, match="not OpenQASM"):
            circuits.from_qasm(tmp_path / "bad.qasm")


@pytest.mark.parametrize("routed", [False, True])
def test_layer_on_an_estimator_has_the_same_values_and_gradients(routed):
    manager = generate_preset_pass_manager(
        1, basis_gates=["rz", "sx", "cz"], coupling_map=CouplingMap.from_line(4), seed_transpiler=0
    )
    circuit, results = circuits.Reuploading(3).double(), []
    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    for options in (
        {},
        {"estimator": StatevectorEstimator(), "pass_manager": manager if routed else None},
    ):
        output = QuantumLayer(circuit, 3, ["ZIX", {"IYI": 2.0}], **options)(x)
        results.append((output, torch.autograd.grad(output.sin().sum(), (x, circuit.weight))))
    assert_close(*results)


def test_estimator_with_a_state_per_sample():
    circuit, x = oracle.Script(with_state_and_matrix), torch.randn(2, 7)
    assert_close(
        *(QuantumLayer(circuit, 3, estimator=e)(x) for e in (None, StatevectorEstimator()))
    )
