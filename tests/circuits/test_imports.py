"""Circuits as other tools write them."""

import math

import numpy as np
import pytest
import torch
import torchquantum  # noqa: F401  (it replaces QuantumCircuit.unitary)
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits

HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'


def z_of(source):
    circuit = circuits.from_qasm(source)
    return QuantumLayer(circuit, circuit.n_wires)().tolist()


@pytest.mark.parametrize("name", ["p", "rzz", "unitary", "delay"])
@pytest.mark.parametrize("included", [False, True])
def test_a_files_own_gate_keeps_its_definition(tmp_path, name, included):
    definition = f"gate // of our own\n{name}(t) a {{ ry(t) a; }}\n"
    (tmp_path / "own.inc").write_text(definition)
    start = 'include "own.inc";\n' if included else definition
    body = f"// gate sx is Qiskit's\nqreg q[2];\n{name}(1.0) q[0];\nsx q[1];\n"
    (tmp_path / "a.qasm").write_text(HEADER + start + body)
    assert z_of(tmp_path / "a.qasm") == pytest.approx([math.cos(1), 0], abs=1e-6)


@pytest.mark.parametrize("name", ["x", "z", "swap", "unitary", "mcx"])
def test_a_controlled_gate_of_a_version_3_file_keeps_its_definition(name):
    text = f"OPENQASM 3;\ngate {name} a {{ U(1, 0, 0) a; }}\nqubit[2] q;\nU(pi, 0, 0) q[0];\n"
    assert z_of(text + f"ctrl @ {name} q[0], q[1];") == pytest.approx([-1, math.cos(1)])


@pytest.mark.parametrize(
    "text",
    [
        'include "qelib1.inc"; qreg q[2]; x q[1];',
        'include "stdgates.inc"; qubit[2] q; x q[1];',
        "// not OPENQASM 3\n" + HEADER + "qreg q[2];\n" + "x q[1];\n" * 999,
    ],
    ids=["2 without its version", "3 without its version", "long"],
)
def test_a_program_as_text_or_as_a_file(text, tmp_path):
    (path := tmp_path / "a;b.qasm").write_text(text)
    assert z_of(text) == z_of(str(path)) == pytest.approx([1, -1])


def test_a_program_without_gates_is_the_identity():
    assert z_of(HEADER + "qreg q[1];") == [1]


@pytest.mark.parametrize("text", ["", " \n", "// nothing\n", HEADER, "OPENQASM 3;"])
def test_an_empty_program_is_named(text, tmp_path):
    (tmp_path / "a.qasm").write_text(text)
    for source in (text, tmp_path / "a.qasm"):
        with pytest.raises(ValueError, match="is empty"):
            circuits.from_qasm(source)


def test_initialised_registers_beside_torchquantum():
    patched = QuantumCircuit.unitary
    source = QuantumCircuit(4)
    source.initialize([1, 2, 3, 4], [0, 1], normalize=True)
    source.prepare_state([2, 0, 1j, 1], [2, 3], normalize=True)
    probs = QuantumLayer(circuits.from_qiskit(source), 4, "probs")()
    expected = torch.kron(torch.tensor([1, 9, 4, 16]) / 30, torch.tensor([4, 1, 0, 1]) / 6)
    assert_close(probs, expected)
    assert QuantumCircuit.unitary is patched


def test_a_hamiltonian_with_complex_typed_weights():
    terms = dict(SparsePauliOp(["Z", "I"], [2.0, 0.5 + 1e-17j]).to_list()) | {"X": np.complex64(1)}
    layer = QuantumLayer(circuits.AngleEncoding(1), 1, [terms])
    assert layer(torch.ones(1)).item() == pytest.approx(2 * math.cos(1) + 0.5 + math.sin(1))
    with pytest.raises(ValueError, match="real number"):
        layer.measure = [{"Z": 1 + 1e-3j}]
