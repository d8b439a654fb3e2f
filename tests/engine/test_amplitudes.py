import pytest
import torch
from torch.testing import assert_close

from qtorch import QuantumLayer
from qtorch.circuits import AmplitudeEncoding, Chain, StronglyEntangling
from qtorch.engine.simulators.statevector.cpu import runner


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(
    ("n_wires", "batch", "features", "measure"),
    [(3, 11, 5, "z"), (4, 70, 16, "state"), (10, 1, 1024, "probs"), (10, 6, 700, "bloch")],
)
def test_kernels_normalise_as_plain_torch_does(
    n_wires, batch, features, measure, dtype, monkeypatch
):
    monkeypatch.setattr(runner, "TILE_BITS", 4)
    monkeypatch.setattr(runner, "MIN_ROWS_FOR_THREADS", 1)
    circuit = Chain(AmplitudeEncoding(), StronglyEntangling(n_wires, 2)).double()
    x, results = torch.randn(batch, features, dtype=dtype, requires_grad=True), []
    for backend in ("auto", "torch"):
        output = QuantumLayer(circuit, n_wires, measure, backend)(x)
        loss = (3 * output).real.sin().sum()
        results.append((output, torch.autograd.grad(loss, (x, *circuit.parameters()))))
    assert_close(*results, atol=1e-12, rtol=1e-10)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize(
    ("size", "dtype"),
    [
        (1e-30, torch.float32),
        (1e30, torch.float32),
        (1e-250, torch.float64),
        (1e250, torch.float64),
    ],
)
def test_the_length_of_x_does_not_matter(size, dtype, backend):
    layer = QuantumLayer(AmplitudeEncoding(), 1, "probs", backend)
    x = torch.tensor([[3.0, -4.0]], dtype=dtype)
    assert_close(layer(size * x), x**2 / 25)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("bad", [0.0, torch.nan, torch.inf])
def test_a_row_without_a_direction_is_refused(bad, backend):
    with pytest.raises(ValueError, match="row of zeros"):
        QuantumLayer(AmplitudeEncoding(), 1, backend=backend)(torch.tensor([[1, 2], [bad, 0]]))


def test_one_trace_serves_every_batch_size():
    layer = QuantumLayer(AmplitudeEncoding(), 2, "probs")
    for batch in (3, 5, 1):
        x = torch.randn(batch, 4)
        assert_close(layer(x), x**2 / (x**2).sum(1, keepdim=True))
    assert len(layer._traces._traces) == 1


def test_second_derivatives():
    layer = QuantumLayer(Chain(AmplitudeEncoding(), StronglyEntangling(2, 1)), 2).double()
    assert torch.autograd.gradgradcheck(layer, torch.randn(2, 3).double().requires_grad_())
