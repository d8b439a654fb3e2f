"""Learn an initialisation from which a few gradient steps solve a new task."""

import torch
from torch import Tensor

from qtorch.born.learners import Hypernetwork, Learner, Slope, slope_of
from qtorch.born.posterior import Weights
from qtorch.support.checks import check_choice

ALGORITHMS = ("maml", "first_order", "reptile", "joint", "per_task")
Tasks = tuple[Tensor, Tensor, Tensor, Tensor]  # support x and y, then query x and y


def adapt(
    learner: Learner, x: Tensor, y: Tensor, steps: int, lr: float, *, second_order: bool = False
) -> dict[str, Tensor]:
    """Adapt a learner to each of a batch of tasks, by gradient steps θ ← θ - lr ∇F(θ).

    All tasks run in one batch, and the learner itself does not change.

    Args:
        learner: a `Hypernetwork` or a `LayeredNetwork`. Its parameters are the initialisation.
        x: the inputs, `(tasks, points, ...)`.
        y: the targets, `(tasks, points, ...)`.
        steps: the number of gradient steps.
        lr: the size of a step.
        second_order: whether the result is exactly differentiable in the initialisation, which
            needs a `Hypernetwork` that enumerates. Otherwise the steps' gradients count as
            constants.

    Returns:
        The adapted weights by name, each with a leading axis for the tasks.
    """
    if torch.is_inference_mode_enabled():  # as in a Trainer's test, but the steps take gradients
        with torch.inference_mode(False), torch.no_grad():
            return adapt(learner, x.clone(), y.clone(), steps, lr)
    if second_order and not learner.is_exact:
        raise ValueError(
            "second-order MAML is biased by sampled inner steps, so it needs a Hypernetwork with "
            "gradient='enumerate'; use 'first_order' or 'reptile'"
        )
    if x.dim() < 2 or x.shape[:2] != y.shape[:2] or 0 in x.shape[:2]:
        raise ValueError(
            f"x and y must both be (tasks, points, ...), got {tuple(x.shape)} and {tuple(y.shape)}"
        )
    start = _per_task(learner, len(x))
    if second_order and torch.is_grad_enabled():
        return _descend(slope_of(learner.objective(x, y)), start, steps, lr, create_graph=True)
    with torch.no_grad():
        slope = learner.slope(x, y)
    with torch.enable_grad():
        free = {name: weight.detach().requires_grad_() for name, weight in start.items()}
        end = _descend(slope, free, steps, lr, create_graph=False)
    return {name: end[name].detach() + (weight - weight.detach()) for name, weight in start.items()}


def meta_loss(
    learner: Learner,
    tasks: Tasks,
    algorithm: str = "first_order",
    steps: int = 5,
    lr: float = 0.2,
    outer: str = "free_energy",
) -> Tensor:
    """Each task's query loss (tasks,), whose gradient is the algorithm's meta-gradient.

    Args:
        learner: a `Hypernetwork` or a `LayeredNetwork`.
        tasks: the support x and y, on which a task adapts, and then the query x and y, on which it
            is scored. Each has the shape `(tasks, points, ...)`.
        algorithm: "maml" differentiates through the adaptation, and "first_order" drops its
            Hessians. "reptile" pulls the initialisation towards the adapted weights. Two are
            controls: "joint" fits one posterior to all points of all tasks without adapting, and
            "per_task" never moves the initialisation, so it trains only what the tasks share.
        steps: the number of gradient steps on the support points.
        lr: the size of those steps.
        outer: the query loss. "free_energy" asks every drawn network to fit. "prediction" asks it
            only of their average, and needs an enumerating `Hypernetwork`.
    """
    check_choice("algorithm", algorithm, ALGORITHMS)
    check_choice("outer", outer, ("free_energy", "prediction"))
    build = learner.objective
    if outer == "prediction":
        if not (isinstance(learner, Hypernetwork) and learner.is_exact):
            raise ValueError(
                "outer='prediction' needs a Hypernetwork with gradient='enumerate'; use "
                "outer='free_energy'"
            )
        build = learner.prediction_loss
    support_x, support_y, query_x, query_y = tasks
    start = _per_task(learner, len(support_x))
    if algorithm == "joint":
        return build(torch.cat([support_x, query_x], 1), torch.cat([support_y, query_y], 1))(start)
    adapted = adapt(learner, support_x, support_y, steps, lr, second_order=algorithm == "maml")
    query = build(query_x, query_y)
    if algorithm in ("maml", "first_order"):
        return query(adapted)
    target = {name: weight.detach() for name, weight in adapted.items()}
    if algorithm == "per_task":
        return query(target)
    gaps = [(start[name] - target[name]).reshape(len(query_x), -1) for name in start]
    pull = torch.cat(gaps, 1).square().sum(1) / 2
    return query(target) + (pull - pull.detach())


def _per_task(learner: Learner, n_tasks: int) -> dict[str, Tensor]:
    return {name: p.expand(n_tasks, *p.shape) for name, p in learner.initialisation().items()}


def _descend(
    slope: Slope, start: Weights, steps: int, lr: float, create_graph: bool
) -> dict[str, Tensor]:
    weights = dict(start)
    for _ in range(steps):
        output, cotangent = slope(weights)
        gradients = torch.autograd.grad(
            output,
            list(weights.values()),
            cotangent,
            create_graph=create_graph,
            materialize_grads=True,
        )
        pairs = zip(weights.items(), gradients, strict=True)
        weights = {name: weight.add(gradient, alpha=-lr) for (name, weight), gradient in pairs}
    return weights
