"""Linear models and boosted trees, fitted by scikit-learn and kept as torch modules.

As modules they are stored, moved and run like any network, and a checkpoint needs no pickle.
Targets are (rows, targets), as real numbers or as classes. With classes, the outputs are each
target's logits in turn.
"""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np
import torch
from sklearn import ensemble, linear_model
from torch import Tensor, nn

Rows = tuple[Tensor, Tensor]
UNSEEN_LOGIT = -20.0  # of a class that no training row has
TREES_PER_ROUND = 10
ROUNDS_OF_PATIENCE = 5
MAX_ROWS_PER_TREE = 20_000


class LinearModel(nn.Linear):
    """Ridge or logistic regression, which `fit` solves to convergence.

    It maps `(batch, *input_shape)` to `(batch, n_outputs)`. Real targets get ridge regression, and
    classes logistic regression. Train it with `tasks.Fitted`.

    Args:
        input_shape: the shape of one input, without the batch axis.
        n_outputs: the number of outputs, such as one logit for each class.
        penalty: the weight of the squared weights. It is scikit-learn's `alpha`, or 1 / `C`.
    """

    def __init__(self, input_shape: Sequence[int], n_outputs: int, penalty: float = 1.0) -> None:
        super().__init__(prod(input_shape), n_outputs)
        self.penalty = penalty

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(1))

    def fit(self, train: Rows, val: Rows) -> None:
        """Solve for the weights.

        Args:
            train: the inputs, and the targets `(rows, targets)`.
            val: not used. It is there since `tasks.Fitted` passes it.
        """
        self.solve(train[0].flatten(1).double().numpy(), train[1])

    @torch.no_grad()
    def solve(self, x: Any, y: Tensor) -> None:
        """x (rows, features) is a NumPy array or a sparse one of SciPy."""
        self.weight.zero_()
        self.bias.copy_(_neutral_bias(y, self.out_features))
        for target, outputs in zip(y.T, _fitted_outputs(y, self.out_features), strict=True):
            if y.is_floating_point():
                model = linear_model.Ridge(self.penalty)
            else:
                model = linear_model.LogisticRegression(C=1 / self.penalty, max_iter=2000)
            if len(outputs):
                model.fit(x, target.numpy())
                self.weight[outputs] = self.weight.new_tensor(model.coef_)
                self.bias[outputs] = self.bias.new_tensor(model.intercept_)


class BoostedTrees(nn.Module):
    """Gradient boosting, with trees added until the validation loss stops improving.

    It maps `(batch, ...)` to `(batch, n_outputs)`. All trees share one table of nodes, in which a
    leaf is its own child. A row costs `O(trees * depth)`. Train it with `tasks.Fitted`.

    Args:
        n_outputs: the number of outputs, such as one logit for each class.
        depth: the greatest depth of a tree.
        shrinkage: the learning rate, by which each tree's values are multiplied.
        max_trees: the most rounds of boosting for each target, rounded up to a multiple of 10.
    """

    feature: Tensor  # by node
    threshold: Tensor
    children_of: Tensor  # (nodes, 2): for a feature up to the threshold, and above it
    root: Tensor  # by tree
    output: Tensor

    def __init__(
        self, n_outputs: int, depth: int = 3, shrinkage: float = 0.1, max_trees: int = 2000
    ) -> None:
        super().__init__()
        self.depth = depth
        self.shrinkage = shrinkage
        self.max_trees = max_trees
        self.bias = nn.Parameter(torch.zeros(n_outputs))
        self.value = nn.Parameter(torch.zeros(0))
        self.register_buffer("threshold", torch.zeros(0))
        self.register_buffer("children_of", torch.zeros(0, 2, dtype=torch.int64))
        for name in ("feature", "root", "output"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int64))
        self.register_load_state_dict_pre_hook(_take_stored_sizes)

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        node = self.root.expand(len(x), -1)
        for _ in range(self.depth):
            is_above = x.gather(1, self.feature[node]) > self.threshold[node]
            node = self.children_of[node, is_above.long()]
        return self.bias.expand(len(x), -1).index_add(1, self.output, self.value[node])

    @torch.no_grad()
    def fit(self, train: Rows, val: Rows) -> None:
        """Grow the trees.

        Args:
            train: the inputs, and the targets `(rows, targets)`.
            val: another such pair, whose loss decides how many trees are kept.
        """
        x, y = train[0].flatten(1).float().numpy(), train[1]
        bias = _neutral_bias(y, len(self.bias))
        trees: list[tuple[Any, int]] = []  # each with the output that it adds to
        for k, outputs in enumerate(_fitted_outputs(y, len(self.bias))):
            if not len(outputs):
                continue
            model, n_stages = self._boost(x, y[:, k], val[0].flatten(1).numpy(), val[1][:, k])
            stages = model.estimators_
            raw = model.predict if y.is_floating_point() else model.decision_function
            added = np.sum([[tree.predict(x[:1])[0] for tree in stage] for stage in stages], axis=0)
            bias[outputs] = bias.new_tensor(raw(x[:1]).ravel() - self.shrinkage * added)
            for stage in stages[:n_stages]:
                trees += zip((tree.tree_ for tree in stage), outputs.tolist(), strict=True)
        self.load_state_dict({"bias": bias} | (self._tables(trees) if trees else {}), strict=False)

    def _boost(self, x: Any, y: Tensor, val_x: Any, val_y: Tensor) -> tuple[Any, int]:
        """A fitted model, and the number of its stages that does best on the validation rows."""
        regresses = y.is_floating_point()
        kind = "Regressor" if regresses else "Classifier"
        model = getattr(ensemble, f"GradientBoosting{kind}")(
            learning_rate=self.shrinkage,
            max_depth=self.depth,
            min_samples_leaf=min(5, max(1, len(x) // 20)),
            subsample=min(0.8, MAX_ROWS_PER_TREE / len(x)),
            max_features=0.5,
            warm_start=True,
            random_state=int(torch.randint(2**31, ())),
        )
        best_loss, best_size = inf, 0
        for size in range(TREES_PER_ROUND, self.max_trees + TREES_PER_ROUND, TREES_PER_ROUND):
            model.set_params(n_estimators=size).fit(x, y.numpy())
            if regresses:
                loss = np.mean((model.predict(val_x) - val_y.numpy()) ** 2)
            else:
                is_true_class = val_y.numpy()[:, None] == model.classes_
                loss = -np.log((model.predict_proba(val_x) * is_true_class).sum(1) + 1e-12).mean()
            if loss < best_loss * (1 - 1e-4):
                best_loss, best_size = loss, size
            if size >= best_size + ROUNDS_OF_PATIENCE * TREES_PER_ROUND:
                break
        return model, best_size

    def _tables(self, trees: list[tuple[Any, int]]) -> dict[str, Tensor]:
        sizes = [tree.node_count for tree, _ in trees]
        root = np.cumsum([0, *sizes[:-1]])

        def joined(name: str) -> Any:
            return np.concatenate([getattr(tree, name).ravel() for tree, _ in trees])

        children = np.stack([joined("children_left"), joined("children_right")], axis=1)
        itself = np.arange(len(children))[:, None]
        exact = joined("threshold")
        rounded = exact.astype(np.float32)  # downwards, so that float32 features fall as they did
        tables = {
            "feature": joined("feature").clip(0),
            "threshold": np.where(rounded > exact, np.nextafter(rounded, -inf), rounded),
            "children_of": np.where(children < 0, itself, children + root.repeat(sizes)[:, None]),
            "value": self.shrinkage * joined("value"),
            "root": root,
            "output": np.array([output for _, output in trees]),
        }
        return {name: torch.from_numpy(table) for name, table in tables.items()}


def _take_stored_sizes(trees: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, own in trees.state_dict(keep_vars=True).items():
        if (stored := state.get(prefix + name)) is not None and name != "bias":
            own.data = own.new_empty(stored.shape)


def _seen_outputs(y: Tensor, n_outputs: int) -> list[Tensor]:
    """For each target, its one output, or the outputs of the classes that it has."""
    width = n_outputs // y.shape[1]
    if y.is_floating_point():
        return list(torch.arange(n_outputs).split(1))
    return [k * width + target.unique() for k, target in enumerate(y.T)]


def _fitted_outputs(y: Tensor, n_outputs: int) -> list[Tensor]:
    """Of two classes, scikit-learn fits the logit of the second alone, and of one class none."""
    seen = _seen_outputs(y, n_outputs)
    return seen if y.is_floating_point() else [own[1:] if len(own) <= 2 else own for own in seen]


def _neutral_bias(y: Tensor, n_outputs: int) -> Tensor:
    seen = torch.cat(_seen_outputs(y, n_outputs))
    return torch.full((n_outputs,), UNSEEN_LOGIT, dtype=torch.float64).index_fill(0, seen, 0.0)
