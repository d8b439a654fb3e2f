"""The graph task, against dense matrices and state vectors."""

from functools import reduce
from itertools import permutations, product

import numpy as np
import pytest
import torch
from scipy.linalg import schur

from qtorch.sequence.graph_cell import GraphCell
from qtorch.sequence.graph_measurements import DIGITS, GraphMeasurements, answer_index
from qtorch.studies.sequence.graph_rivals import GraphNetwork, Sketch
from tests.experiments import train

SHIFT = np.roll(np.eye(4), 1, 0)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def weyl(a, b):
    shift = np.linalg.matrix_power(SHIFT, a)
    return np.exp(0.25j * np.pi * a * b) * shift @ np.diag(1j ** (b * np.arange(4)))


def dense_law(task, row):
    weights, a, b = (part[0].numpy() for part in task.split(row[None]))
    levels = np.array(list(product(range(4), repeat=task.n_sites)))
    states = 1j ** (levels[:, task.edges.numpy()].prod(2) @ weights)[None] / 2**task.n_sites
    for own_a, own_b in zip(a, b, strict=True):
        operator = reduce(np.kron, map(weyl, own_a, own_b))
        powers = [states]
        for _ in range(3):
            powers.append(powers[-1] @ operator.T)
        parts = [sum((-1j) ** (y * m) * powers[m] for m in range(4)) / 4 for y in range(4)]
        states = np.stack(parts, 1).reshape(-1, len(levels))
    return (abs(states) ** 2).sum(1)


def whole_law(model, row):
    return model.log_prob(DIGITS, row.expand(256, -1)).exp().detach()


@pytest.mark.parametrize("n_sites", [2, 3, 4])
def test_checker_matches_the_state_vector(n_sites):
    task = GraphMeasurements(n_sites)
    x = task.draw(20, generator=seeded())
    np.testing.assert_allclose(task.law(x), [dense_law(task, row) for row in x], atol=1e-12)


@pytest.mark.parametrize("n_sites", [3, 100])
def test_collapse_gives_valid_answers(n_sites):
    task = GraphMeasurements(n_sites)
    x = task.draw(200, generator=seeded())
    answers = task.sample(x, generator=seeded())
    assert task.check(answers, x).all()
    assert task.check(answers.roll(1, 0), x).float().mean() < 0.7


def test_collapse_follows_the_born_rule():
    task = GraphMeasurements(4)
    for row in task.draw(5, generator=seeded()):
        answers = task.sample(row.expand(4000, -1), generator=seeded())
        shares = answer_index(answers)[:, 0].bincount(minlength=256) / 4000
        expected = dense_law(task, row)
        assert (abs(shares.numpy() - expected) <= 5 * np.sqrt(expected / 4000) + 1e-9).all()


@pytest.mark.parametrize("on_edge", list(permutations(range(4), 3)))
def test_three_graphs_cannot_share_a_memory_state(on_edge):
    """Whatever the first two answers, some u leaves no last two that suit all three graphs."""
    task = GraphMeasurements(5)
    weights = torch.randint(4, (3, task.n_edges), generator=seeded(hash(on_edge) % 1000))
    weights[:, 0] = w = torch.tensor(on_edge)
    graphs = task.rows(weights, torch.arange(5).expand(3, -1))
    c = [w[1] - w[2], w[2] - w[0], w[0] - w[1]]
    mix = sum(own * graph for own, graph in zip(c, graphs, strict=True))
    survives = []
    for u in torch.tensor([[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [1, 1, 0, 0, 0]]):
        parts = [0 * u, mix[0], 0 * u, mix[1]]
        parts += [c[0] * u, c[0] * graphs[0] @ u, c[1] * u, c[1] * graphs[1] @ u]
        x = torch.cat([weights, (torch.cat(parts) % 8).expand(3, -1)], 1)
        survives.append((task.law(x) > 0).all(0).view(16, 16).any(1))
    assert torch.stack(survives).any(1).all()
    assert not torch.stack(survives).all(0).any()


def test_generator_draws_every_input_of_the_proof():
    expected = set()
    for w, (j, k) in product(permutations(range(4), 3), [(1, 0), (0, 1), (1, 1)]):
        last = (w[1] - w[2]) * np.array([j, k, w[0] * k, w[0] * j])
        last = np.append(last, (w[2] - w[0]) * np.array([j, k, w[1] * k, w[1] * j]))
        expected |= {(true, *[0] * 8, *(last % 8)) for true in w}
    assert set(map(tuple, GraphMeasurements(2).draw(5000, generator=seeded()).tolist())) == expected


def test_cell_holds_the_exact_solution():
    cell = GraphCell(3).double()
    levels = torch.arange(4.0).double()
    generators = []
    for a, b in product(range(8), repeat=2):
        diagonal, basis = schur(weyl(a, b), output="complex")
        exponent = (basis * 1j * np.angle(diagonal.diagonal())) @ basis.conj().T
        generators.append((exponent.real + exponent.imag) / 2)
    phases = torch.pi / 2 * torch.einsum("w,j,k->wjk", levels, levels, levels)
    cell.load_state_dict({"phases": phases, "generators": torch.tensor(np.array(generators))})
    x = cell.task.draw(6, generator=seeded())
    for row in x:
        np.testing.assert_allclose(whole_law(cell, row), dense_law(cell.task, row), atol=1e-10)
    assert cell.task.check(cell.sample(x), x).all()


@pytest.mark.parametrize("kind", ["cell", "lstm", "transformer", "sketch"])
def test_models_give_a_law_that_cannot_see_later_queries(kind):
    torch.manual_seed(0)
    builders = {"cell": lambda: GraphCell(3), "sketch": lambda: Sketch(3, n_probes=1)}
    model = builders.get(kind, lambda: GraphNetwork(kind, 3, 8))()
    x = model.task.draw(6, generator=seeded())
    x[:, :-12] = x[0, :-12]  # the rows differ in their last two queries alone
    laws = torch.stack([whole_law(model, row) for row in x])
    first_two = laws.view(6, 16, 16).sum(2)
    np.testing.assert_allclose(laws.sum(1), 1, atol=1e-4)
    assert (laws - laws[0]).abs().max() > 1e-4
    assert (first_two - first_two[0]).abs().max() < 1e-5


def test_sketch_is_nearly_always_exact_below_the_bound():
    task = GraphMeasurements(100)
    x = task.draw(100, generator=seeded())
    assert Sketch(100).bits < task.n_edges
    np.testing.assert_allclose(Sketch(100).law(x), task.law(x), atol=1e-5)
    assert (Sketch(100, n_probes=1).law(x) - task.law(x)).abs().max() > 0.01


def test_bad_input_is_named():
    task = GraphMeasurements(3)
    x = task.draw(2, generator=seeded())
    with pytest.raises(ValueError, match=r"shape \(batch, 27\)"):
        task.law(x[:, 1:])
    with pytest.raises(ValueError, match="at most two sites"):
        task.law(torch.ones_like(x))
    with pytest.raises(ValueError, match="answers must lie from 0 to 3"):
        task.check(torch.full((2, 4), 4), x)
    with pytest.raises(ValueError, match="at most 8"):
        GraphCell(100)


@pytest.mark.parametrize(
    ("model", "is_exact"), [("graph_cell", False), ("graph_reference", True)], ids=str
)
def test_experiment_runs(tmp_path, model, is_exact):
    small = "data.n_train=256", "data.n_test=64", "trainer.fast_dev_run=true"
    metrics = train(tmp_path, "experiment=contextual_graph", f"model=sequence/{model}", *small)
    assert (abs(metrics["test/excess"]) < 1e-5) == (metrics["test/valid"] == 1) == is_exact
