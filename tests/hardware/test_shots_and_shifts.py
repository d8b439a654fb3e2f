import random

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from qtorch import Noise, QuantumLayer, circuits
from qtorch.engine.compile.gates import GATES
from qtorch.engine.simulators.hardware import groups, sampling, shift
from qtorch.engine.simulators.hardware import simulator as hardware
from qtorch.support import memory
from qtorch.support.paulis import parse_string
from tests import oracle
from tests.devices import without_float64


def bell(qdev, x, weight):
    qdev.h(0)
    qdev.cnot([0, 1])


@pytest.mark.parametrize("noise", [None, Noise(0.1, readout=0.05)])
@pytest.mark.parametrize("measure", ["bloch", "probs"])
def test_shot_noise_has_the_predicted_mean_and_variance(measure, noise, device):
    circuit, shots, repeats = circuits.Reuploading(2, 2), 50, 20_000
    x = torch.randn(2).to(device)
    exact = QuantumLayer(circuit, 2, measure, noise=noise).to(device)(x)
    draws = QuantumLayer(circuit, 2, measure, shots=shots, noise=noise)(x.expand(repeats, 2))
    variance = (exact * (1 - exact) if measure == "probs" else 1 - exact**2) / shots
    assert ((draws.mean(0) - exact).abs() < 5 * (variance / repeats).sqrt()).all()
    assert_close(draws.var(0), variance, rtol=0.06, atol=0)


def test_commuting_strings_share_their_shots(device):
    layer = QuantumLayer(oracle.Script(bell), 2, ["ZI", "XX", "IZ", "YY", "IX", "XI"], shots=9)
    zi, xx, iz, yy, ix, xi = layer.to(device)(torch.zeros(50, 1, device=device)).cpu().T
    assert_close((zi, xi, xx, yy), (iz, ix, torch.ones(50), -torch.ones(50)))
    assert zi.std() > 0.1
    assert not torch.allclose(zi, xi)


@pytest.mark.parametrize("noise", [None, Noise(0.05, readout=0.1)])
def test_estimates_in_many_groups_have_the_predicted_covariance(noise, monkeypatch):
    """Within a group it is (<PQ> - <P><Q>) / shots, and between groups it is zero."""
    monkeypatch.setattr(hardware, "MEANS_AT_ONCE", 1 << 18)
    chooser, shots, repeats = random.Random(0), 5, 6000
    words = {"".join(chooser.choices("IXYZ", k=4)) for _ in range(90)}
    words = sorted(words | {"IIII", "ZIII", "IZII", "IIZI", "IIIZ"})
    circuit, x = circuits.Reuploading(4, 2).double(), torch.randn(4, dtype=torch.float64)
    layer = QuantumLayer(circuit, 4, words, shots=shots, noise=noise)
    plan = groups.Groups(layer.resolve(x)[0], may_use_products=True)
    assert plan.bases  # so both ways of drawing take part
    assert plan.products
    means = QuantumLayer(circuit, 4, words, noise=noise)(x).detach()
    together = groups.measured_together([parse_string(word, 4) for word in words]).values()
    pairs = [(a, b) for places in together for a in places for b in places]
    products = [
        "".join("I" if p == q else max(p, q) for p, q in zip(words[a], words[b], strict=True))
        for a, b in pairs
    ]
    expected = torch.zeros(len(words), len(words), dtype=x.dtype)
    first, second = torch.tensor(pairs).T
    of_products = QuantumLayer(circuit, 4, products, noise=noise)(x).detach()
    expected[first, second] = of_products - means[first] * means[second]
    draws = layer(x.expand(repeats, 4)).detach()
    assert_close((draws + 1) * shots / 2, ((draws + 1) * shots / 2).round())
    assert_close(draws.mean(0), means, atol=4.5 / (shots * repeats) ** 0.5, rtol=0)
    assert_close(shots * draws.T.cov(), expected, atol=6 / repeats**0.5, rtol=0)


@pytest.mark.parametrize("generator_on_host", [True, False])
def test_shots_are_seeded_and_leave_the_global_generator_alone(generator_on_host, device):
    circuit = circuits.HardwareEfficient(3).to(device)
    draws = []
    for seed in (1, 1, 2):
        generator = torch.Generator("cpu" if generator_on_host else device).manual_seed(seed)
        noise = Noise(0.1, method="trajectories")
        before = torch.get_rng_state()
        layer = QuantumLayer(circuit, 3, shots=999, noise=noise, generator=generator)
        draws.append(layer.to(device)())
        assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])


@pytest.mark.parametrize("gradient", ["adjoint", "shift"])
def test_training_with_shots_converges(gradient, device):
    layer = QuantumLayer(circuits.HardwareEfficient(2), 2, shots=100, gradient=gradient).to(device)
    optimizer = torch.optim.Adam(layer.parameters(), 0.1)
    for _ in range(100):
        optimizer.zero_grad()
        layer().sum().backward()
        optimizer.step()
    layer.shots = None
    assert layer().max() < -0.97


def test_rounding_never_breaks_sampling():
    layer = QuantumLayer(circuits.HardwareEfficient(4, 1000), 4, "probs", shots=1000)
    assert layer().sum().item() == pytest.approx(1)


@pytest.mark.parametrize("shots", [1, 32, 33])  # drawn one by one, and from 33 on by binomials
def test_counts_are_multinomial(shots):
    chances, repeats = torch.tensor([0, 0.3, 0.05, 0, 0.15, 0.4, 0.1, 0]).double(), 40_000
    counts = shots * sampling.frequencies(3 * chances.expand(repeats, -1), shots, None)
    assert_close(counts.sum(1), torch.full_like(counts[:, 0], shots))
    assert not counts[:, chances == 0].any()
    assert_close(counts.mean(0) / shots, chances, atol=2.5 / (shots * repeats) ** 0.5, rtol=0)
    covariance = chances.diag() - chances.outer(chances)
    assert_close(counts.T.cov() / shots, covariance, atol=0.007, rtol=0)


def test_sampling_takes_probabilities_as_they_come(device):
    skewed = torch.tensor([[1.01, -1e-7, 0.0, 0.0], [torch.nan, 0, 0, 0]], device=device)
    seen = sampling.frequencies(skewed, 10, None)
    assert seen[0].tolist() == [1, 0, 0, 0]
    assert seen[1].isnan().all()


def test_shots_on_many_separate_wires(device):
    x = torch.rand(100).to(device)
    assert_close(
        QuantumLayer(circuits.AngleEncoding(100), 100, shots=10**7)(x), x.cos(), atol=2e-3, rtol=0
    )


def test_shots_need_no_float64(second_device):
    x = torch.rand(3)
    layer = QuantumLayer(circuits.AngleEncoding(3), 3, shots=10**6).to(second_device)
    with without_float64(second_device):
        output = layer(x.to(second_device))
    assert_close(output.cpu(), x.cos(), atol=5e-3, rtol=0)


def both_gradients(circuit, n_wires, measure, device, **options):
    x = torch.randn(2, 2, dtype=torch.float64, device=device, requires_grad=True)
    results = []
    for gradient in ("shift", "backprop"):
        layer = QuantumLayer(circuit, n_wires, measure, gradient=gradient, **options).double()
        loss = layer.to(device)(x).sin().sum() + 0 * (x.sum() + circuit.weight.sum())
        results.append(torch.autograd.grad(loss, (x, circuit.weight)))
    return results


@pytest.mark.parametrize("name", [name for name, gate in GATES.items() if gate.n_angles])
def test_shift_is_exact_for_every_gate_with_shared_angles(name, device):
    width, n_angles, _ = GATES[name]
    n_wires = max(2, width or 2)
    mixing = [("u3", [wire], [2 + wire % 2, 4, 0], False) for wire in range(n_wires)]
    tested = (name, [1, 0, 2, 3][: width or 2], [1, 3, 3, 0][:n_angles], False)
    circuit = oracle.GateList([*mixing, tested, *mixing], 3)
    measure = [string.ljust(n_wires, "I") for string in ("XY", "ZI", "IY")]
    assert_close(*both_gradients(circuit, n_wires, measure, device), atol=1e-12, rtol=0)


def test_shift_rules_are_minimal():
    terms = [len(shift.shift_rule(name, 0)) for name in ("rx", "rzz", "cp", "crx", "globalphase")]
    assert terms == [2, 2, 2, 4, 0]


def test_shift_under_noise_and_in_chunks(monkeypatch, device):
    monkeypatch.setattr(shift, "CHUNK_ELEMENTS", 300)
    circuit = oracle.GateList(oracle.random_gates(random.Random(0), 3, 15, 5), 3)
    noise = Noise(0.05, 0.02, 0.1, 0.03)
    assert_close(*both_gradients(circuit, 3, "probs", device, noise=noise), atol=1e-12, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 0}, "shots must be a positive integer"),
        ({"shots": 2.5}, "shots must be a positive integer"),
        ({"shots": 10, "measure": "state"}, "measure='state' cannot be used with shots"),
        ({"noise": Noise(0.1), "measure": "state"}, "measure='state' cannot be used with noise"),
        ({"gradient": "shift", "backend": "torchquantum"}, "torchquantum.*shift"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        QuantumLayer(circuits.MeanField(2), 2, **options)


def test_what_a_device_cannot_do_is_refused():
    layer = QuantumLayer(circuits.AmplitudeEncoding(), 1, gradient="shift")
    with pytest.raises(ValueError, match="moves gate angles only"):
        layer(torch.ones(2, requires_grad=True))
    peeking = oracle.Script(lambda qdev, x, weight: qdev.get_states_1d())
    with pytest.raises(ValueError, match="reads the state"):
        QuantumLayer(peeking, 1, shots=5)()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_refuses_to_draw_again_from_the_layers_own_generator(reentrant):
    def gradient(is_checkpointed, **options):
        generator = torch.Generator().manual_seed(0)
        layer = QuantumLayer(circuits.AngleEncoding(1), 1, generator=generator, **options)
        x = torch.ones(2, 1, requires_grad=True)

        def loss(x):
            return layer(x).square().sum()

        (checkpoint(loss, x, use_reentrant=reentrant) if is_checkpointed else loss(x)).backward()
        return x.grad

    for drawn in ({"shots": 9, "gradient": "shift"}, {"noise": Noise(0.1, method="trajectories")}):
        assert gradient(False, **drawn).isfinite().all()
        with pytest.raises(RuntimeError, match="restores neither its generator"):
            gradient(True, **drawn)
    exact = -(0.9**2) * torch.full((2, 1), 2.0).sin()
    assert_close(gradient(True, noise=Noise(0.1)), exact)


def test_large_tables_are_sampled_in_chunks_or_refused(monkeypatch):
    monkeypatch.setattr(sampling, "CHUNK_OUTCOMES", 8)
    table = torch.rand(5, 4).softmax(1)
    assert_close(sampling.frequencies(table, 10**10, None), table, atol=1e-4, rtol=0)
    monkeypatch.setattr(memory, "available", lambda device: 1 << 29)
    with pytest.raises(MemoryError, match="counting shots"):
        sampling.frequencies(torch.ones(1, 1).expand(1, 1 << 24), 1, None)


def test_equal_samples_that_would_fill_the_memory_are_refused(monkeypatch):
    class Constant(torch.nn.Module):
        def forward(self, qdev, x):
            qdev.h(0)

    monkeypatch.setattr(memory, "available", lambda device: 1 << 29)
    with pytest.raises(MemoryError, match="65536 outputs"):
        QuantumLayer(Constant(), 12, "probs", "torch")(torch.zeros(1 << 16, 1))
