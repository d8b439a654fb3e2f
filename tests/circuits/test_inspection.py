import numpy as np
import torch

from qtorch import QuantumLayer, circuits


def test_summary_counts_without_simulating():
    layer = QuantumLayer(circuits.Reuploading(40, 1), simulator="statevector")
    found = circuits.summary(layer, torch.zeros(40))
    assert (found.gates, found.depth) == ({"ry": 80, "rz": 40, "cnot": 40}, 43)
    assert (found.parameters, found.bytes_per_sample) == (80, 2 * 8 * 2**40)
    assert "160 (80 ry" in str(found)


def test_drawings_show_every_gate():
    layer, x = QuantumLayer(circuits.Reuploading(2), 2), torch.zeros(5, 2)
    text = circuits.draw(layer, x)
    assert [text.count(label) for label in ("Ry(x[0])", "Ry(x[1])", "Rz(", "■")] == [1, 1, 2, 1]
    labels = [item.get_text() for item in circuits.draw(layer, x, "figure").axes[0].texts]
    assert sum("x[" in label for label in labels) == 2


def test_gradient_variance_of_a_global_observable_halves_with_each_wire():
    """d/dt_0 of prod cos(t_w) has variance 2**-n."""
    found = circuits.gradient_variance(
        lambda n, depth: circuits.MeanField(n, depth, axes="y"),
        widths=[1, 2, 4],
        depths=[1, 2],
        observable=lambda n: "Z" * n,
        samples=8000,
    )
    np.testing.assert_allclose(found.variances, [[1 / 2, 1 / 4, 1 / 16]] * 2, rtol=0.08)
    np.testing.assert_allclose(list(found.decay_per_wire().values()), 2, rtol=0.05)
    assert [len(axes.lines) for axes in found.plot().axes] == [2, 3]
