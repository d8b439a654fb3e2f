import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from sklearn.metrics.pairwise import rbf_kernel

from qtorch.kernels import (
    ClassicalKernels,
    effective_dimension,
    engineered_labels,
    error_bound,
    flowchart_verdict,
    geometric_difference,
    geometry,
    model_complexity,
    nearest_psd,
    training_difference,
)

CLOSE_PAIR = np.array([[1, 0.5], [0.5, 1]])
CLASSICAL = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
QUANTUM = np.array([[1, 0.1, 0.6], [0.1, 1, 0.2], [0.6, 0.2, 1]])


def near(expected):
    return pytest.approx(expected, abs=1e-5)


def wiggly(n_rows):
    x = np.random.default_rng(0).normal(size=(n_rows, 4))
    return x, rbf_kernel(np.sin(2 * x), gamma=0.05)


def test_two_points():
    y = np.array([1, -1]) / 2**0.5
    assert geometric_difference(CLOSE_PAIR, np.eye(2)) == near(2**0.5)
    assert geometric_difference(np.eye(2), CLOSE_PAIR) == near(1.224745)
    assert geometric_difference(CLOSE_PAIR, np.eye(2), ridge=0.1) == near(1.178511)
    assert training_difference(CLOSE_PAIR, np.eye(2), 0.1) == near(1 / 6)
    assert (model_complexity(CLOSE_PAIR, y), model_complexity(np.eye(2), y)) == near((2, 1))
    assert model_complexity(CLOSE_PAIR, y, 0.1) == near(0.5 / 0.36)
    assert error_bound(CLOSE_PAIR, y, 0.1) == near((1 / 72) ** 0.5 + (0.25 / 0.36) ** 0.5)


def test_three_points_use_the_spectral_norm_at_any_scale():
    y = [0.700168, -0.611313, 0.482950]
    assert geometric_difference(7 * CLASSICAL, torch.tensor(QUANTUM) / 3) == near(2.456775)
    assert model_complexity(5 * CLASSICAL, y) == pytest.approx(6.035746, rel=1e-5)
    assert model_complexity(QUANTUM, y) == near(1)


@pytest.mark.parametrize(
    ("k", "d"),
    [(np.eye(5), 5), (np.ones((5, 5)), 1), (CLOSE_PAIR, 1.5), (np.diag([2, 2, 0, 0]), 5 / 3)],
)
def test_effective_dimension(k, d):
    assert effective_dimension(k) == near(d)


def test_duplicate_rows_change_nothing_but_the_size():
    twice = np.ix_([0, 1, 2, 1], [0, 1, 2, 1])
    assert geometric_difference(CLASSICAL[twice], QUANTUM[twice]) == near(2.456775)
    assert model_complexity(CLASSICAL[twice], [1, -1, 1, -1]) == near(
        model_complexity(CLASSICAL, [1, -1, 1])
    )


def test_what_a_singular_kernel_cannot_reach_is_infinite():
    assert geometric_difference(np.ones((3, 3)), QUANTUM) == np.inf
    assert model_complexity(np.ones((2, 2)), [1, -1]) == np.inf
    assert error_bound(np.ones((2, 2)), [1, -1]) == near(1)


@pytest.mark.parametrize("n_rows", [40, geometry.MIN_ROWS_FOR_LANCZOS])
def test_closest_classical_kernel_matches_a_direct_search(n_rows):
    x, quantum = wiggly(n_rows)
    root, found = sqrtm(quantum).real, []
    linear = x @ x.T * n_rows / np.square(x).sum()
    for k in [linear, *(rbf_kernel(x, gamma=g / (4 * x.var())) for g in geometry.GAMMAS)]:
        for ridge in geometry.RIDGES[::-1]:
            solved = np.linalg.solve(k + ridge * np.eye(n_rows), root)
            if ridge**2 * np.linalg.eigvalsh(solved.T @ solved)[-1] < 0.045**2:
                found.append((np.linalg.eigvalsh(solved.T @ k @ solved)[-1] ** 0.5, ridge, k))
                break
    g, ridge, k = min(found, key=lambda entry: entry[0])
    closest = ClassicalKernels(x).closest(quantum)
    assert (closest.g, closest.ridge, closest.fits) == (pytest.approx(g, rel=1e-4), ridge, True)
    assert model_complexity(k, closest.hardest, ridge) == pytest.approx(g**2, rel=1e-4)


def test_closest_says_when_no_kernel_fits():
    assert not ClassicalKernels([[1.0], [1.0], [2.0]]).closest(np.eye(3)).fits


def test_engineered_labels_are_balanced_and_lose_half_their_noise():
    x, quantum = wiggly(300)
    clean = engineered_labels(x, quantum, noise=0)
    assert clean.sum() == 150
    assert (engineered_labels(x, quantum, noise=0.4) != clean).mean() == pytest.approx(
        0.2, abs=0.06
    )


@pytest.mark.parametrize(
    ("g", "d", "s_classical", "s_quantum", "verdict"),
    [
        (2, 5, 900, 900, "both learn"),
        (2, 800, 20, 900, "classical learns"),
        (2, 800, 900, 20, "hard for both"),
        (20, 5, 20, 20, "classical learns"),
        (20, 5, 900, 20, "advantage possible"),
        (20, 5, np.inf, 900, "hard for both"),
    ],
)
def test_flowchart(g, d, s_classical, s_quantum, verdict):
    assert flowchart_verdict(1000, g, d, s_classical, s_quantum) == verdict


@pytest.mark.parametrize(
    ("k", "cause"),
    [
        ([[0, 1], [1, 0]], "k_quantum is not positive semidefinite"),
        ([[1, np.nan], [np.nan, 1]], "k_quantum holds NaN"),
        ([[1, 0.5], [0, 1]], "not symmetric"),
        (np.ones((2, 3)), "square"),
        (np.zeros((2, 2)), "all zeros"),
        (np.eye(3), "same points"),
    ],
)
def test_bad_kernels(k, cause):
    with pytest.raises(ValueError, match=cause):
        geometric_difference(CLOSE_PAIR, k)


def test_bad_labels_and_ridges():
    with pytest.raises(ValueError, match="2 rows but y has shape"):
        model_complexity(CLOSE_PAIR, [1, 2, 3])
    with pytest.raises(ValueError, match="ridge must be"):
        geometric_difference(CLOSE_PAIR, CLOSE_PAIR, -1)


def test_nearest_psd():
    np.testing.assert_allclose(nearest_psd([[1, 2], [2, 1]]), np.full((2, 2), 1.5))
