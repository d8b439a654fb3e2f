"""Derivatives beyond the first, on the circuit of the `layer` suite, whose sizes are wires x depth
x batch. The layer has one input and one output for each wire, and two weights for each wire and
repetition. TensorCircuit-NG runs under JAX with `jit`, `vmap` and `scan`, and its compilation is
not timed. The results must agree.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, func, nn
from torch.autograd import functional, grad

from qtorch import QuantumLayer
from scripts.benchmarks.harness import Case, Step, median_seconds
from scripts.benchmarks.layer import Circuit, peak_state_batches, tensorcircuit_sample

Size = tuple[int, int, int]
SIZES = {"cpu": [(4, 4, 256), (8, 6, 256), (12, 6, 64)], "cuda": [(8, 6, 1024), (14, 6, 256)]}
MEMORY_SIZES = [(12, 6, 64), (12, 60, 64)]


def _inputs(size: Size, device: str) -> tuple[Tensor, Tensor]:
    n_wires, depth, batch = size
    return torch.rand(batch, n_wires).to(device), torch.rand(depth, n_wires, 2).to(device)


class Work:
    """Each public method is one timed call."""

    def __init__(self, size: Size, device: str) -> None:
        self.x, self.weight = _inputs(size, device)
        self.leaves = self.x.clone().requires_grad_(), nn.Parameter(self.weight.clone())
        self.layer = QuantumLayer(Circuit(self.leaves[1]), size[0])

    def _model(self, x: Tensor, weight: Tensor) -> Tensor:
        return func.functional_call(self.layer, {"circuit.weight": weight}, x)

    def _sums(self, x: Tensor) -> Tensor:
        return self.layer(x).sum(0)

    def step(self) -> Any:
        return grad(self.layer(self.leaves[0]).square().sum(), self.leaves)

    def first_derivative_loss(self) -> Any:
        x, weight = self.leaves
        u = self.layer(x).sum(1)
        (slope,) = grad(u.sum(), x, create_graph=True)
        return grad(slope.square().sum() + u.square().sum(), weight)

    def second_derivative_loss(self) -> Any:
        x, weight = self.leaves
        (slope,) = grad(self.layer(x).sum(), x, create_graph=True)
        (curvature,) = grad(slope[:, 0].sum(), x, create_graph=True)
        return grad((slope[:, 1] - curvature[:, 0]).square().sum(), weight)

    def hessian_product(self) -> Any:
        weight = self.leaves[1]
        (slope,) = grad(self.layer(self.x).square().sum(), weight, create_graph=True)
        return grad(slope, weight, self.weight)

    def forward_mode(self) -> Any:
        return func.jvp(partial(self._model, weight=self.weight), (self.x,), (self.x,))

    def per_sample_gradients(self) -> Any:
        slope = func.grad(lambda x, weight: self._model(x, weight).square().sum(), 1)
        return [func.vmap(slope, (0, None))(self.x, self.weight)]

    def reverse_jacobians(self) -> Any:
        return [func.vmap(func.jacrev(self._model), (0, None))(self.x, self.weight)]

    def forward_jacobian(self) -> Any:
        return [func.jacfwd(self._model, 1)(self.x, self.weight)]

    def functional_jacobian(self) -> Any:
        return [functional.jacobian(self._sums, self.x)]


ROWS: dict[str, Callable[[Work], Any]] = {
    "A loss on u and its gradient by x": Work.first_derivative_loss,
    "A loss on u_t - u_xx": Work.second_derivative_loss,
    "The weights' Hessian times a vector": Work.hessian_product,
    "`jvp` along x": Work.forward_mode,
    "Per-sample gradients, `vmap(grad)`": Work.per_sample_gradients,
    "Jacobians by x, `vmap(jacrev)`": Work.reverse_jacobians,
    "The Jacobian by the weights, `jacfwd`": Work.forward_jacobian,
    "Jacobians by x, `autograd.functional.jacobian` of batch sums": Work.functional_jacobian,
}


def _qtorch(work: Callable[[Work], Any], size: Size, device: str) -> Step:
    return partial(work, Work(size, device))


def _tensorcircuit(work: Callable[[Work], Any], size: Size, device: str) -> Step:
    import jax

    sample = tensorcircuit_sample(size[0])

    def loss_on_slopes(x: Any, weight: Any) -> Any:
        total = jax.value_and_grad(lambda row: sample(row, weight).sum())
        u, slope = jax.vmap(total)(x)
        return (slope**2).sum() + (u**2).sum()

    slope = jax.grad(lambda row, weight: (sample(row, weight) ** 2).sum(), 1)
    twins: dict[Any, Any] = {
        Work.first_derivative_loss: jax.grad(loss_on_slopes, 1),
        Work.per_sample_gradients: jax.vmap(slope, (0, None)),
        Work.reverse_jacobians: jax.vmap(jax.jacfwd(sample), (0, None)),
    }
    step = jax.jit(twins[work])
    arrays = [jax.numpy.asarray(tensor.numpy(force=True)) for tensor in _inputs(size, device)]
    return lambda: [step(*arrays).block_until_ready()]


def _in_words(size: Size) -> str:
    return " x ".join(map(str, size))


def cases(device: str) -> list[Case]:
    size = SIZES[device][-2]
    compared = Work.first_derivative_loss, Work.per_sample_gradients, Work.reverse_jacobians
    return [
        Case(
            f"{name}, {_in_words(size)}",
            {
                "qtorch": partial(_qtorch, work, size, device),
                "TensorCircuit-NG": partial(_tensorcircuit, work, size, device),
            },
        )
        for name, work in ROWS.items()
        if work in compared
    ]


def extra(device: str) -> str:
    def seconds(work: Callable[[Work], Any], size: Size) -> float:
        return median_seconds(_qtorch(work, size, device), device)[0]

    def peaks(work: Callable[[Work], Any]) -> list[str]:
        return [
            f"{peak_state_batches(_qtorch(work, size, device), size, device):.1f}"
            for size in MEMORY_SIZES
        ]

    steps = {size: seconds(Work.step, size) for size in SIZES[device]}
    header = ["Work", *map(_in_words, steps), *(f"Memory, {_in_words(s)}" for s in MEMORY_SIZES)]
    rows = [header, ["---"] + ["--:"] * (len(header) - 1)]
    rows.append(["A plain step", *(f"{1e3 * s:.3g} ms" for s in steps.values()), *peaks(Work.step)])
    for name, work in ROWS.items():
        multiples = [f"{seconds(work, size) / step:.1f}x" for size, step in steps.items()]
        rows.append([name, *multiples, *peaks(work)])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return (
        "The next table gives times as multiples of our own plain training step, and the peak "
        "memory at two depths in batches of states; only the tables of angles grow with depth. A "
        "Jacobian takes one backward pass for each output, so its multiple grows with their "
        f"number. On 4 wires, most of the time goes to Python.\n\n{table}"
    )
