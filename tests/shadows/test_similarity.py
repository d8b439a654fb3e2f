import copy

import numpy as np
import pytest
import torch

from qtorch import ClassicalShadow
from qtorch.shadows import shadow_kernel, shadow_overlaps, similarity

PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


def random_records(lengths, n_wires, seed=0):
    rng = np.random.default_rng(seed)
    return [
        ClassicalShadow(rng.integers(3, size=(t, n_wires)), rng.integers(2, size=(t, n_wires)))
        for t in lengths
    ]


def by_matrices(first, second, gamma):
    """From the traces of the snapshots' matrices 3 |s><s| - 1."""
    a, b = (
        (np.eye(2) + 3 * (1.0 - 2 * r.bits)[..., None, None] * PAULIS[r.bases]) / 2
        for r in (first, second)
    )
    terms = np.exp(gamma * np.einsum("tiab,uiba->tu", a, b).real / first.n_wires)
    return terms[~np.eye(len(terms), dtype=bool)].mean() if first is second else terms.mean()


@pytest.mark.parametrize("n_wires", [1, 50, 64, 65, 130])
def test_overlaps_are_those_of_the_snapshots_matrices(n_wires, monkeypatch):
    monkeypatch.setattr(similarity, "PAIRS_PER_LAUNCH", 4000)  # two launches
    records = random_records([2, 37, 9, 5], n_wires)
    expected = [[[by_matrices(a, b, g) for b in records] for a in records] for g in (0.3, 2.0)]
    np.testing.assert_allclose(shadow_overlaps(records, gammas=[0.3, 2]), expected, rtol=1e-12)
    rectangle = shadow_overlaps(records[1:], copy.deepcopy(records[:2]), gammas=[0.3, 2])
    np.testing.assert_allclose(rectangle, np.array(expected)[:, 1:, :2], rtol=1e-12)


def test_the_three_values_of_a_wire():
    up, down, plus = (
        ClassicalShadow([[basis]] * 2, [[bit]] * 2) for basis, bit in [(2, 0), (2, 1), (0, 0)]
    )
    gram = shadow_kernel([up], [up, down, plus], tau=0.5, gamma=0.2)
    traces = torch.tensor([[5, -4, 0.5]], dtype=torch.float64)
    torch.testing.assert_close(gram, (0.5 * (0.2 * traces).exp()).exp())


def test_bad_arguments_are_named():
    records = random_records([3, 3], 4)
    chosen = ClassicalShadow(records[0].bases, records[0].bits, random_bases=False)
    same = ClassicalShadow([[2]] * 2, [[0]] * 2)
    for arguments, options, message in [
        ([[]], {}, "at least one"),
        ([records[0]], {}, "a list"),
        ([[*records, "a.npz"]], {}, r"records\[2\] is a str"),
        ([records + random_records([3], 5)], {}, r"records\[2\] has 5 wires"),
        ([records, random_records([3], 5)], {}, "others have 5"),
        ([[records[0][:1]]], {}, "one snapshot"),
        ([records, [chosen]], {}, r"others\[0\] has chosen bases"),
        ([records], {"gamma": float("nan")}, "gamma"),
        ([records], {"tau": 0}, "tau"),
        ([[same]], {"gamma": 2}, "overflows"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            shadow_kernel(*arguments, **options)
