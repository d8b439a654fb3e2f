from functools import partial

import numpy as np
import pytest
import torch
import torchquantum as tq
from scipy.linalg import expm, null_space
from torch.testing import assert_close

from qtorch import QuantumRNN, circuits
from qtorch.sequence import PauliMeasurements
from qtorch.sequence.scans.chains import from_hermitian
from qtorch.sequence.tq_cell import TorchQuantumCell
from qtorch.sequence.unitaries import exp_unitary
from qtorch.support import memory
from scripts.benchmarks._sequence_peers import torchquantum_bloch
from tests.sequence import references
from tests.sequence.references import EMISSION, START, TRANSITION, generator_of

SQUARE = PauliMeasurements.square()
CELLS = ["projective", "ancilla", "mixed"]
EYE, HADAMARD = np.eye(4), np.kron([[1, 1], [1, -1]], np.eye(4)) / 2**0.5
SOLUTIONS = {
    "projective": lambda p: np.linalg.eigh(-p)[1],
    "ancilla": lambda p: expm(-0.25j * np.pi * np.kron(references.pauli("Y"), EYE - p)),
    "ancilla by control": lambda p: HADAMARD @ np.block([[EYE, 0 * p], [0 * p, p]]) @ HADAMARD,
    "mixed": lambda p: np.kron(np.eye(2), SOLUTIONS["ancilla"](p))[np.ix_(SWAP, SWAP)],
}
SWAP = np.arange(16).reshape(2, 2, 4).transpose(1, 0, 2).flatten()


def measured(n_tokens, n_wires, **options):
    return QuantumRNN(n_tokens, n_wires, batch_first=True, mode="measure", **options)


def exact(solution):
    rnn = measured(9, 2, cell=solution.split()[0]).double()
    unitaries = map(SOLUTIONS[solution], references.matrices(SQUARE))
    rnn.cells[0].unitary.generator.data = torch.stack(list(map(generator_of, unitaries)))
    rnn.cells[0].start.data = torch.tensor([[0.0, 0], [-1, 0], [-1, 0], [-1, 0]]).double()
    return rnn


@pytest.mark.parametrize("solution", SOLUTIONS)
def test_exact_solutions_of_the_square(solution):
    rnn, table = exact(solution), references.matrices(SQUARE)
    projectors = torch.tensor(np.stack([EYE + table, EYE - table], 1) / 2)
    assert_close(rnn.kraus_operators()[:, :, 0], projectors)
    x = torch.randint(9, (30, 40))
    y = rnn.sample(x)
    assert_close(rnn.log_prob(y, x).float(), SQUARE.log_prob(y, x))


@pytest.mark.parametrize("solution", ["projective", "ancilla", "mixed"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_impossible_outcomes_leave_everything_finite(solution, dtype):
    rnn = exact(solution).to(dtype)
    log_p, state = rnn(torch.randint(9, (2, 10_000)), outcomes=torch.randint(2, (2, 10_000)))
    log_p.sum().backward()
    assert (log_p < -10).float().mean() == pytest.approx(1 / 6, abs=0.02)
    assert (log_p <= 0).all()
    assert all(t.isfinite().all() for t in (log_p, state, *(p.grad for p in rnn.parameters())))


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("n_measured", [1, 2])
def test_samples_follow_a_normalised_likelihood(cell, n_measured):
    rnn = measured(3, 2, cell=cell, n_measured=n_measured).double()
    y, x = references.all_strings(2**n_measured, 3), torch.tensor([2, 0, 1])
    log_p = rnn.log_prob(y, x.expand_as(y))
    assert log_p.exp().sum().item() == pytest.approx(1, abs=1e-12)
    references.assert_drawn_from(rnn.sample(x.expand(4000, 3)), y, log_p)


def test_mixed_cell_embeds_an_hmm():
    kraus = torch.einsum(
        "jy,jl,jk->yjlk", EMISSION.sqrt(), TRANSITION.sqrt(), torch.eye(2).double()
    )
    columns = kraus.reshape(8, 2).numpy()
    rnn = measured(1, 1, cell="mixed").double()
    rnn.cells[0].unitary.generator.data[0] = generator_of(
        np.hstack([columns, null_space(columns.T)])
    )
    y, state = torch.tensor([0, 1, 0]), from_hermitian(START.diag() + 0j)[None]
    assert rnn(0 * y, state, outcomes=y)[0].sum().exp().item() == pytest.approx(0.10893, abs=1e-12)


def test_circuit_cell_matches_torchquantum():
    circuit = TorchQuantumCell(2, 2)
    rnn = measured(3, 1, cell="ancilla", circuit=circuit)
    qdev = tq.QuantumDevice(2, bsz=3)
    qdev.paulix(wires=1)
    circuit(qdev, rnn.cells[0].unitary.angles.weight)
    assert_close(rnn.kraus_operators()[..., 1].flatten(1), qdev.get_states_1d())


@pytest.mark.parametrize("chained", [False, True])
def test_circuit_without_input_gets_weights_for_each_token(chained):
    circuit = tq.Op1QAllLayer(tq.RY, 1, has_params=True, trainable=True)
    circuit = circuits.Chain(circuit) if chained else circuit
    rnn = measured(3, 1, circuit=circuit)
    angles = rnn.cells[0].unitary.angles.weight[:, 0] + next(circuit.parameters())[0]
    assert_close(rnn.kraus_operators()[:, 0, 0, 0, 0].real, (angles / 2).cos() ** 2)


@pytest.mark.parametrize("steps", [1, 4, 11, 37])  # strides of 1, 2, 4 and 8
def test_expectations_match_a_torchquantum_loop(steps):
    circuit, x = TorchQuantumCell(2, 2), torch.randn(3, steps, 4)
    rnn, found = QuantumRNN(4, 2, batch_first=True, circuit=circuit), []
    for output in rnn(x)[0], torchquantum_bloch(rnn, circuit, x):
        found.append((output, torch.autograd.grad(output.sin().sum(), list(rnn.parameters()))))
    assert_close(*found, atol=2e-4, rtol=1e-3)


def test_each_step_moves_the_weights_of_a_circuit_without_input():
    circuit = tq.Op1QAllLayer(tq.RY, 1, has_params=True, trainable=True)
    rnn, x = QuantumRNN(3, 1, circuit=circuit), torch.randn(11, 2, 3)
    turned = (rnn.cells[0].unitary.angles(x) + next(circuit.parameters())).cumsum(0)
    output, _ = rnn(x, torch.tensor([1.0, 0, 0, 0]).expand(1, 2, 4))
    expected = torch.cat([turned.sin(), 0 * turned, turned.cos()], -1)
    assert_close(output, expected)
    assert_close(
        *(torch.autograd.grad(t.sum(), [*circuit.parameters()]) for t in (output, expected))
    )


class Forgetful(torch.nn.Module):
    def forward(self, qdev, x):
        qdev.reset_states(len(x))
        qdev.ry(wires=0, params=x[:, 0])


class Resetting(torch.nn.Module):
    def forward(self, qdev, x):
        qdev.reset(wires=0)
        qdev.ry(wires=0, params=x[:, 0])


@pytest.mark.parametrize(
    "circuit", [Forgetful(), Resetting(), circuits.AmplitudeEncoding()], ids=repr
)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_circuit_that_overwrites_the_memory_is_refused(circuit, compiled):
    rnn = QuantumRNN(3, 2, circuit=circuit, noise={"depolarizing": 0.1})
    torch.compiler.reset()
    if compiled:
        rnn = torch.compile(rnn, backend="eager", fullgraph=True)
    for _ in range(2):
        with pytest.raises(Exception, match="no unitary on the memory"):
            rnn(torch.randn(2, 3))


@pytest.mark.parametrize("trace", [True, False])
def test_a_unitary_circuit_is_accepted_in_every_mode(trace):
    rnn = measured(3, 2, circuit=TorchQuantumCell(2, 2), trace=trace)
    x = torch.randint(3, (2, 4))
    y = rnn.sample(x)
    expected = rnn.log_prob(y, x).detach()
    modes = [torch.inference_mode, torch.enable_grad, lambda: torch.autocast("cpu"), torch.no_grad]
    for mode in modes * 2:
        with mode():
            assert_close(rnn.log_prob(y, x), expected)
    assert_close(torch.compile(rnn.log_prob, backend="eager", fullgraph=True)(y, x), expected)


class Dropping(torch.nn.Dropout):
    def forward(self, qdev, x):
        qdev.ry(wires=0, params=super().forward(x[:, 0]))


def test_a_random_circuit_is_refused_while_it_is_random():
    rnn = measured(3, 1, circuit=Dropping(0.05))
    projectors = rnn.eval().kraus_operators()
    assert_close(projectors @ projectors, projectors)
    with pytest.raises(ValueError, match="no fixed unitary"):
        rnn.train().kraus_operators()


@pytest.mark.parametrize("scale", [0.0, 1.0, 30.0])
def test_gradient_of_the_exponential(scale):
    generator = (scale * torch.randn(2, 5, 5).double()).requires_grad_()
    exponent = torch.complex(generator - generator.mT, generator + generator.mT)
    cotangent, unitaries = (
        torch.randn_like(exponent),
        (exp_unitary(generator), exponent.matrix_exp()),
    )
    assert_close(*(torch.autograd.grad(unitary, generator, cotangent) for unitary in unitaries))


@pytest.mark.parametrize(
    ("cell", "n_wires", "width"),
    [("projective", 2, 2), ("projective", 4, 4), ("ancilla", 2, 3), ("mixed", 1, 3)],
)
@pytest.mark.parametrize("free", [True, False])
def test_expectations_match_dense_density_matrices(cell, n_wires, width, free):
    circuit = None if free else circuits.Reuploading(width, 2)
    rnn = QuantumRNN(3, n_wires, cell=cell, circuit=circuit).double()
    x, dim, own = torch.randn(4, 3).double(), 2**n_wires, rnn.cells[0]
    psi = (1 + own.start[:, 0] + 1j * own.start[:, 1]).detach().numpy()
    rho, expected = np.outer(psi, psi.conj()) / np.vdot(psi, psi), []
    strings = ["I" * w + p + "I" * (n_wires - w - 1) for w in range(n_wires) for p in "XYZ"]
    for unitary in own.unitary.columns(x, 2**width).detach().numpy():
        assert_close(unitary @ unitary.conj().T, np.eye(2**width, dtype=complex))
        joint = unitary[:, :dim] @ rho @ unitary[:, :dim].conj().T
        rho = np.einsum("aiaj->ij", joint.reshape(2**width // dim, dim, -1, dim))
        expected.append([np.trace(rho @ references.pauli(s)).real for s in strings])
    assert_close(rnn(x)[0], torch.tensor(expected))


@pytest.mark.parametrize("cell", CELLS)
def test_padding_packing_and_single_steps_of_tokens(cell):
    rnn, lengths = QuantumRNN(3, 1, mode="measure", cell=cell), [2, 5, 1]
    x, y = torch.randint(3, (5, 3)), torch.randint(2, (5, 3))
    x[2:, 0], y[1:, 2] = -100, 7
    log_p, final = rnn(x, lengths=lengths, outcomes=y)
    for row, length in enumerate(lengths):
        state = None
        for step in range(length):
            own, state = rnn.step(x[step, row], state, outcomes=y[step, row])
            assert_close(own, log_p[step, row])
        assert_close(state, final[:, row])
    packed = [torch.nn.utils.rnn.pack_padded_sequence(t, lengths, False, False) for t in (y, x)]
    assert_close(rnn.log_prob(*packed), log_p.sum(0))
    drawn, state = rnn.generate(x, lengths=lengths)
    assert_close(rnn(x, lengths=lengths, outcomes=drawn)[1], state)


def test_bad_input():
    rnn, ones = measured(3, 1), torch.ones(2, 4, dtype=torch.int64)
    for message, call in {
        "x must lie from 0 to 2, got 3": lambda: rnn.log_prob(ones, 3 * ones),
        "x must lie from 0 to 2, got -1": lambda: rnn.sample(-ones),
        "outcomes must lie from 0 to 1, got 2": lambda: rnn.log_prob(2 * ones, ones),
        "empty sequence": lambda: rnn.log_prob(ones[:, :0], ones[:, :0]),
        "must have the shape of x": lambda: rnn.log_prob(ones[:1], ones),
        "needs outcomes=": lambda: rnn(ones),
        "mode='measure' has outcomes": lambda: QuantumRNN(3, 1).sample(ones),
        "num_layers=1": lambda: measured(3, 1, num_layers=2),
        "counting its ancillas": lambda: measured(
            3, 2, cell="ancilla", circuit=TorchQuantumCell(2)
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(MemoryError):
        measured(3, 24)


@pytest.mark.parametrize(
    ("options", "steps", "what"),
    [
        ({"n_wires": 10}, 1, "free unitaries"),
        ({"n_wires": 8}, 10**5, "states of all steps"),
        ({"n_wires": 7, "cell": "ancilla"}, 1000, "operators of all steps"),
        ({"n_wires": 7, "mode": "measure", "n_measured": 7}, 9, "operators of the tokens"),
        ({"n_wires": 5, "mode": "measure", "cell": "mixed"}, 10**5, "steps of the sequences"),
    ],
)
def test_a_call_too_large_for_memory_is_refused(options, steps, what, monkeypatch):
    rnn = QuantumRNN(9, **options)
    monkeypatch.setattr(memory, "available", lambda device: 1 << 28)
    tokens = torch.zeros(steps, dtype=torch.int64)
    call = partial(rnn.log_prob, tokens, tokens) if rnn.mode == "measure" else None
    with pytest.raises(MemoryError, match=what):
        call() if call else rnn(torch.zeros(steps, 9))
