"""Matrix product states against the state vector, and against Aer where that is too large."""

import math
import random

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from qtorch.engine import GATES


class Scripted(nn.Module):
    """Gates (name, wires) whose angles are weights, and for every other gate also inputs."""

    def __init__(self, n_wires, gates):
        super().__init__()
        self.n_wires, self.gates = n_wires, gates
        self.weight = nn.Parameter(torch.randn(len(gates), 4, dtype=torch.float64))

    def forward(self, qdev, x):
        for place, (name, wires) in enumerate(self.gates):
            count = GATES[name].n_angles
            params = self.weight[place, :count] + (x[:, :count] if place % 2 else 0)
            given = {"params": params} if count else {}
            getattr(qdev, name)(wires=wires, inverse=place % 3 == 0, **given)


def tilts(n_wires):
    return [("u3", [wire]) for wire in range(n_wires)]


def strings(n_wires, count=12):
    draw = random.Random(0)
    return ["I" * n_wires] + ["".join(draw.choices("IIXYZ", k=n_wires)) for _ in range(count)]


def step(circuit, x, measure="bloch", **options):
    """Outputs, the gradients of a sum of them, and the layer."""
    layer = QuantumLayer(circuit, measure=measure, **options)
    x = x.clone().requires_grad_()
    output = layer(x)
    loss = (output.flatten(1) * torch.arange(1, output[0].numel() + 1).sin()).sum()
    return (
        output,
        torch.autograd.grad(loss, [x, *circuit.parameters()], materialize_grads=True),
        layer,
    )


def check(circuit, x, measure="bloch", atol=1e-11, **options):
    *found, layer = step(circuit, x, measure, simulator="mps", **options)
    expected = step(circuit, x, measure, simulator="statevector")[:2]
    assert_close(tuple(found), expected, atol=atol, rtol=0)
    return layer


def inputs(width, rows=3):
    return torch.randn(rows, width, dtype=torch.float64)


def test_every_gate_on_wires_in_any_order():
    draw = random.Random(0)
    names = list({definition: name for name, definition in GATES.items()}.values())
    for start in range(0, len(names), 8):
        gates = [
            (n, draw.sample(range(6), GATES[n].n_wires or 3)) for n in names[start : start + 8]
        ]
        check(Scripted(6, tilts(6) + gates), inputs(4), strings(6))


@pytest.mark.parametrize("name", ["multicnot", "multirz", "qft"])
def test_gates_too_wide_to_split(name):
    check(Scripted(8, [*tilts(8), (name, [6, 0, 7, 2, 1, 5, 3])]), inputs(4), strings(8))


def test_a_long_pauli_rotation_only_doubles_the_bond():
    class Rotated(Scripted):
        def forward(self, qdev, x):
            super().forward(qdev, x)
            qdev.paulirot([6, 0, 7, 2, 1, 5, 3], x[:, 0], pauli="XYZIYXZ")
            qdev.paulirot([6, 0, 7, 2, 1, 5, 3], x[:, 1], pauli="XYZIYXZ", inverse=True)

    layer = check(Rotated(8, tilts(8)), inputs(4), strings(8))
    assert circuits.summary(layer, inputs(4)).size == "bond 4"


@pytest.mark.parametrize(("name", "bond"), [("cu3", 2), ("rzz", 2), ("ryy", 2), ("swap", 4)])
def test_a_gate_widens_a_bond_no_more_than_it_must(name, bond):
    layer = QuantumLayer(Scripted(8, [*tilts(8), (name, [6, 1])]), simulator="mps")
    assert circuits.summary(layer, inputs(4)).size == f"bond {bond}"


class Matrices(nn.Module):
    n_wires = 5

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 4, 4, 2, dtype=torch.float64) / 3)

    def forward(self, qdev, x):
        first, second, third = torch.view_as_complex(self.weight)
        for wire in range(5):
            qdev.ry(wire, x[:, wire])
        qdev.qubitunitaryfast(wires=[3, 0], params=first)
        qdev.qubitunitaryfast(wires=[4, 1], params=second * x[:, :1, None])
        qdev.qubitunitaryfast(wires=[1, 2], params=first, inverse=True)
        qdev.controlled_unitary([4], [2], torch.matrix_exp(third[:2, :2] - third[:2, :2].mH))


def test_matrix_gates():
    check(Matrices(), inputs(5), strings(5))
    layer = QuantumLayer(Matrices(), simulator="mps", max_bond=2)
    assert torch.autograd.gradcheck(layer, inputs(5, 1).requires_grad_(), fast_mode=True)


@pytest.mark.parametrize(
    ("n_wires", "depth", "topology"),
    [(1, 1, "chain"), (2, 5, "chain"), (17, 3, "chain"), (10, 2, "ring"), (6, 3, "full")],
)
def test_layouts(n_wires, depth, topology):
    circuit = circuits.Reuploading(n_wires, depth, topology=topology).double()
    assert check(circuit, inputs(n_wires, 5 if depth < 3 else 2)).truncation_error == 0


def test_a_real_state_has_the_right_signs_for_y():
    circuit = circuits.Chain(
        circuits.AngleEncoding(5), circuits.HardwareEfficient(5, 2, axes="y", topology="chain")
    )
    check(circuit.double(), inputs(5), ["YYIII", "YIXIY", "IYIII", "YYYYZ", "YYIZI"])


def test_kernels_equal_their_plain_twins_on_any_number_of_threads():
    circuit, x = circuits.Reuploading(12, 4, topology="chain").double(), inputs(12, 19)
    expected = step(circuit, x, simulator="mps", backend="torch")[:2]
    threads = torch.get_num_threads()
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            assert_close(step(circuit, x, simulator="mps")[:2], expected)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("max_bond", [None, 2])
def test_chunks_change_nothing(max_bond):
    circuit, x = circuits.Reuploading(6, 2).double(), inputs(6)
    whole, chunked = (
        step(circuit, x, simulator="mps", max_bond=max_bond, memory_budget=budget)
        for budget in (None, 1)
    )
    assert_close(whole[:2], chunked[:2])
    assert whole[2].truncation_error == pytest.approx(chunked[2].truncation_error)


def test_backward_through_chunks_repeats_no_forward_sweep(monkeypatch):
    from qtorch.engine.simulators.mps.cpu import bloch

    launch, is_backward = bloch._launch, []

    def noted(sites, values, gradient):
        is_backward.append(gradient.numel() > 0)
        launch(sites, values, gradient)

    monkeypatch.setattr(bloch, "_launch", noted)
    circuit = circuits.Reuploading(6, 2, topology="chain")
    QuantumLayer(circuit, simulator="mps", memory_budget=1)(torch.randn(2, 6)).sum().backward()
    assert is_backward == [False, False, True, True]


def test_a_hundred_wires_agree_with_aer():
    from qiskit import transpile
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer import AerSimulator

    # Aer leaves the wires of a distant pair side by side, so there are only few such pairs.
    gates = [*tilts(100), *(("cnot", [k, k + 1]) for k in range(99)), *tilts(100)]
    gates += [*(("rzz", [k + 1, k]) for k in range(99)), ("cu1", [44, 40]), ("cnot", [99, 0])]
    gates += tilts(100)
    terms = [("Z", [0]), ("X", [50]), ("Y", [99]), ("ZZ", [0, 99]), ("XYZ", [40, 41, 43])]
    measure = [" ".join(f"{p}{w}" for p, w in zip(*term, strict=True)) for term in terms]
    layer, x = QuantumLayer(Scripted(100, gates), measure=measure, simulator="mps"), inputs(4, 1)
    exported = circuits.to_qiskit(layer, x)
    bound = exported.circuit.assign_parameters(exported.parameter_values[0, 0])
    bound = transpile(bound, basis_gates=["u", "cx"], optimization_level=0)
    for number, (letters, wires) in enumerate(terms):
        bound.save_expectation_value(SparsePauliOp(letters[::-1]), wires, label=f"term{number}")
    aer = AerSimulator(method="matrix_product_state", matrix_product_state_max_bond_dimension=64)
    data = aer.run(bound, shots=1).result().data()
    expected = [data[f"term{number}"] for number in range(len(terms))]
    assert layer(x)[0].tolist() == pytest.approx(expected, abs=1e-7)


def test_float32_does_not_drift_along_a_thousand_wires():
    layer = QuantumLayer(circuits.Reuploading(1000, 1, topology="chain"), simulator="mps")
    x = torch.zeros(1, 1000)
    nn.init.constant_(layer.circuit.weight, 0.05)
    assert_close(layer(x)[0], math.cos(0.05) ** torch.arange(1, 1001), atol=3e-5, rtol=0)


class Pair(nn.Module):
    """cos(x/2) |00> + sin(x/2) |11>."""

    n_wires = 2

    def forward(self, qdev, x):
        qdev.ry(0, x[:, 0])
        qdev.cnot([0, 1])


def test_truncation_keeps_the_larger_term_and_reports_the_other():
    layer = QuantumLayer(Pair(), max_bond=1)
    assert layer.truncation_error is None
    assert_close(layer(torch.tensor([[0.4], [2.5]])), torch.tensor([[1.0, 1], [-1, -1]]))
    assert layer.truncation_error == pytest.approx(math.cos(1.25) ** 2)
    layer.max_bond = 2
    layer(torch.tensor([[0.4]]))
    assert layer.truncation_error == 0


def test_the_gradient_is_that_of_the_truncated_output():
    layer = QuantumLayer(circuits.Reuploading(6, 3).double(), measure="bloch", max_bond=3)
    assert torch.autograd.gradcheck(layer, inputs(6, 2).requires_grad_(), fast_mode=True)
    assert layer.truncation_error > 0.01


@pytest.mark.parametrize("max_bond", [None, 1, 2])
def test_gradients_at_zero_angles(max_bond):
    circuit = circuits.Reuploading(7, 4, topology="chain").double()
    nn.init.zeros_(circuit.weight)
    measure = strings(7) + [f"{p}{wire}" for p in "XY" for wire in range(7)]
    check(circuit, 0 * inputs(7), measure, max_bond=max_bond)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_at_multiples_of_a_quarter_turn(dtype):
    """They are exact for each sample that fits the cutoff, and finite for the others."""
    circuit = circuits.Reuploading(8, 4, topology="chain").to(dtype)
    atol, fits = 1e-4 if dtype == torch.float32 else 1e-9, set()
    for _ in range(6):
        circuit.weight.data = (torch.randint(4, (4, 8, 2)).double() * torch.pi / 2).to(dtype)
        x = (torch.randint(4, (1, 8)).double() * torch.pi / 2).to(dtype)
        _, gradients, layer = step(circuit, x, max_bond=4)
        assert all(gradient.abs().max() < 100 for gradient in gradients)
        fits.add(layer.truncation_error < 1e-9)
        check(circuit, x, atol=atol, max_bond=4 if layer.truncation_error < 1e-9 else None)
    assert fits == {True, False}


def test_a_cutoff_that_drops_nothing_changes_no_gradient():
    """CNOT RZ CNOT seems to need a bond of 4, and needs 2."""
    pairs = [[wire, wire + 1] for wire in range(7)]
    gates = [gate for pair in pairs for gate in [("cnot", pair), ("rz", pair[1:]), ("cnot", pair)]]
    for max_bond in (2, 3):
        check(Scripted(8, tilts(8) + gates + tilts(8)), inputs(4), atol=1e-8, max_bond=max_bond)


def test_nan_stays_in_its_row():
    x = torch.randn(2, 6)
    x[0, 2] = torch.nan
    output = QuantumLayer(circuits.Reuploading(6, 3), max_bond=2)(x)
    assert output[0].isnan().all()
    assert output[1].isfinite().all()


def test_what_it_cannot_do_is_refused_by_name():
    with pytest.raises(ValueError, match=r"'mps'.*'probs'"):
        QuantumLayer(Pair(), measure="probs", simulator="mps")(inputs(1))
    with pytest.raises(ValueError, match=r"'mps'.*sets or reads the state"):
        QuantumLayer(circuits.AmplitudeEncoding(), 2, simulator="mps")(inputs(4))
    with pytest.raises(MemoryError, match=r"bond 2\*\*40.*max_bond"):
        QuantumLayer(circuits.HardwareEfficient(100, 20), simulator="mps")()
    layer, x = QuantumLayer(Pair(), max_bond=1), inputs(1).requires_grad_()
    with pytest.raises(RuntimeError, match=r"max_bond.*first derivatives"):
        torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match=r"max_bond.*torch\.func"):
        torch.func.jacrev(layer)(x)
