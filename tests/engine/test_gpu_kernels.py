"""The Triton kernels against Qiskit and closed forms: on a card, or else in the interpreter."""

import math
import random
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

pytest.importorskip("triton")

from qtorch import QuantumLayer, circuits
from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.statevector.gpu import runner, schedule
from qtorch.engine.simulators.statevector.gpu.tables import BLOCK_KIND, IN_RUN
from tests import oracle
from tests.backends import engine
from tests.engine.random_circuits import check_against_qiskit, layers

pytestmark = pytest.mark.device
DTYPES = torch.float32, torch.float64


@pytest.fixture
def tiles_of(monkeypatch):
    """Set the (register bits, thread bits) of a tile, so that few wires need several."""

    def shrink(*bits):
        shape = schedule.Shape(*bits)
        monkeypatch.setattr(schedule.Shape, "of", lambda n_wires, dtype: shape)

    return shrink


@pytest.fixture
def schedules(monkeypatch):
    """The schedules that the test has run."""
    made = []

    def noted(*args):
        made.append(schedule.Schedule(*args))
        return made[-1]

    monkeypatch.setattr(runner, "Schedule", noted)
    return made


@pytest.fixture(params=[False, True], ids=["atomic", "deterministic"])
def deterministic(request):
    torch.use_deterministic_algorithms(request.param)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("n_wires", range(1, 10))
def test_states_of_one_tile(n_wires):
    """The batch of the narrowest ones ends inside a second program."""
    batch = {1: 67, 2: 35, 3: 17}.get(n_wires, 3)
    measure = ["state", "probs", "bloch"][n_wires % 3]
    dtype = DTYPES[n_wires % 2]
    check_against_qiskit("triton", n_wires, n_wires, batch, 9, dtype, measure=measure)


def test_a_circuit_of_only_cnots():
    check_against_qiskit("triton", 0, 3, 2, 4, torch.float32, measure="probs", names=["cnot"])


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("measure", ["bloch", "state"])
def test_many_passes(measure, tiles_of, schedules, monkeypatch):
    tiles_of(2, 3)
    monkeypatch.setattr(runner, "TERMS_PER_LAUNCH", 8)
    seed = (
        30_000 + 2 * len(measure) + ord(measure[0]) + torch.are_deterministic_algorithms_enabled()
    )
    check_against_qiskit("triton", seed, 7, 2, 14, torch.float32, measure=measure)
    assert len(schedules[-1].passes) > 1


@pytest.mark.parametrize(("n_wires", "measure"), [(10, "state"), (11, "z")])
def test_turns_and_runs_of_phases(n_wires, measure, tiles_of, schedules):
    tiles_of(4, 6)
    check_against_qiskit("triton", 1, n_wires, 1, 3, torch.float32, layers, measure)
    assert (schedules[-1].tables.blocks[:, BLOCK_KIND.value] == IN_RUN.value).any()


def test_a_long_run_of_large_angles_and_many_z_strings(schedules):
    """Between layers of H, RZZ on all pairs gives <Z_i> = prod_j cos(t_ij)."""
    n_wires = 10
    pairs = torch.combinations(torch.arange(n_wires)).tolist()

    def circuit(qdev, x, weight):
        for wire in range(n_wires):
            qdev.h(wire)
        for k, pair in enumerate(pairs):
            qdev.rzz(pair, x[:, k])
        for wire in range(n_wires):
            qdev.h(wire)

    singles = ["I" * wire + "Z" + "I" * (n_wires - 1 - wire) for wire in range(n_wires)]
    others = ["".join(random.Random(k).choices("IZ", k=n_wires)) for k in range(30)]
    x = (0.3 * torch.randn(1, len(pairs)) + 200 * math.pi).requires_grad_()
    with engine("triton") as (_, device):
        layer = QuantumLayer(oracle.Script(circuit), n_wires, others + singles).to(device)
        got = layer(x.to(device))[0, -n_wires:].cpu()
        (gradient,) = torch.autograd.grad(got.sum(), x)
    touching = torch.tensor([[wire in pair for pair in pairs] for wire in range(n_wires)])
    expected = torch.where(touching, x.double().cos(), 1).prod(1)
    assert_close(got, expected.float(), atol=1e-5, rtol=0)
    assert_close(gradient, torch.autograd.grad(expected.sum(), x)[0], atol=2e-5, rtol=0)
    assert schedules[-1].has_runs


@pytest.mark.parametrize("bits", [(2, 3), (1, 3)], ids=["one tile", "two tiles"])
def test_an_initial_state_is_left_alone_and_gets_its_gradient(bits, tiles_of):
    tiles_of(*bits)
    circuit = circuits.Chain(circuits.AmplitudeEncoding(), circuits.HardwareEfficient(5, 2))
    x = torch.randn(3, 32, dtype=torch.complex64, requires_grad=True)
    results = []
    for name in ("triton", "torch"):
        with engine(name) as (backend, device):
            output = QuantumLayer(circuit, 5, "state", backend).to(device)(x.to(device))
            loss = output.conj().imag.sin().sum()
            twice = [torch.autograd.grad(loss, x, retain_graph=True) for _ in range(2)]
            results.append((output.cpu(), twice))
    assert_close(*results)


@pytest.mark.parametrize("angle", [0, math.pi, 2 * math.pi, 3 * math.pi, 2 * math.pi - 1e-3])
def test_turns_keep_their_sign_at_every_angle(angle):
    def circuit(qdev, x, weight):
        qdev.ry(0, x[:, 0])
        qdev.rx(1, x[:, 0] / 3)

    with engine("triton") as (_, device):
        layer = QuantumLayer(oracle.Script(circuit), 2, "state").to(device)
        got = layer(torch.tensor([[float(angle)]]).to(device))[0].cpu()
    first = torch.tensor([math.cos(angle / 2), math.sin(angle / 2) + 0j])
    second = torch.tensor([math.cos(angle / 6), -1j * math.sin(angle / 6)])
    assert_close(got, torch.kron(first, second))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the state would take 64 GiB on a card")
def test_addresses_beyond_32_bits(tmp_path):
    """A GHZ-like state on 33 wires. It lies in a sparse file, of which one tile is ever touched."""
    n_wires = 33
    gates = [Gate("ry", (0,), (Angle(0, 1.0),))]
    gates += [Gate("cnot", (wire, wire + 1)) for wire in range(n_wires - 1)]
    gates += [Gate("rx", (0,), (Angle(1, 1.0),))]
    segment = Segment(n_wires, gates, "state", True)
    path = tmp_path / "state"
    state = torch.from_file(str(path), True, 2 << n_wires, dtype=torch.float32).view(1, -1, 2)
    path.unlink()
    with engine("triton"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "new_zeros", lambda *_: state)
        patch.setattr(runner.GpuRun, "_read_out", lambda _: None)
        runner.GpuRun(segment, torch.tensor([[1.0, 0.6]]), torch.empty(0), False, False).forward(
            None
        )
    top, flip_first = 1 << n_wires - 1, segment.frame.pair[0]
    got = torch.view_as_complex(state[0, [0, top, flip_first, top ^ flip_first]])
    ry = torch.tensor([math.cos(0.5), math.sin(0.5) + 0j])
    assert_close(got, torch.kron(torch.tensor([math.cos(0.3), -1j * math.sin(0.3)]), ry))


def test_a_step_holds_at_most_four_state_batches(deterministic, monkeypatch):
    """Counts every tensor that the runner allocates, with the launches left out."""
    monkeypatch.setattr(runner, "entry", mock.MagicMock())
    allocated = []

    class Allocations(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if function.__name__.endswith(("empty", "zeros", "empty_like", "zeros_like")):
                allocated.append(result.nbytes)
            return result

    with engine("triton") as (_, device):
        layer = QuantumLayer(circuits.Reuploading(17, 24), 17).to(device)
        program, inputs = layer.resolve(torch.randn(2, 17).to(device))
    segment = Segment(17, program.steps, program.readout, True)
    with Allocations():
        run = runner.GpuRun(segment, inputs.per_sample, inputs.shared, True, False)
        run.backward(run.forward(None))
    state_batch = 2 * 8 * 2**17
    assert 2 * state_batch <= sum(allocated) <= 3 * state_batch
