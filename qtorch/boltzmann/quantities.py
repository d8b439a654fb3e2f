"""A machine's differentiable results as functions of theta, in eager and in compiled code.

A compiled or exported graph holds each as one operator, whose data are the terms and the solver's
options. So it needs no live machine, and a solver class of the user's own runs outside the graph.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch import Tensor

from qtorch.boltzmann.solvers.choice import choose_solver
from qtorch.boltzmann.solvers.exact import ExactSolver
from qtorch.boltzmann.solvers.interface import GibbsSolver
from qtorch.boltzmann.solvers.lanczos import LanczosSolver
from qtorch.boltzmann.targets import check_binary, is_binary, pack_bits
from qtorch.boltzmann.terms import PauliTerms
from qtorch.support import portable
from qtorch.support.host import may_inspect
from qtorch.support.paulis import Observable
from qtorch.support.precision import full_precision

OPERATOR = "boltzmann.quantity"


def log_partition(terms: PauliTerms, solver: GibbsSolver, theta: Tensor) -> Tensor:
    solver, working = solver.for_training(terms, theta)
    with full_precision(theta.device):
        return _as(solver.log_partition(terms, working), theta)


def expectations(
    terms: PauliTerms,
    solver: GibbsSolver,
    theta: Tensor,
    observables: Sequence[Observable] | None = None,
) -> Tensor:
    solver, working = solver.for_training(terms, theta)
    with full_precision(theta.device):
        return _as(solver.expectations(terms, working, terms.or_other(observables)), theta)


def log_prob(terms: PauliTerms, solver: GibbsSolver, theta: Tensor, bits: Tensor) -> Tensor:
    if may_inspect(bits):
        check_binary(bits)
    solver, working = solver.for_training(terms, theta)
    states = pack_bits(bits).flatten().to(working.device)
    with full_precision(theta.device):
        logs = _as(solver.log_prob(terms, working, states), theta).reshape(bits.shape[:-1])
    return logs.where(is_binary(bits).all(-1), torch.nan)


def _as(result: Tensor, theta: Tensor) -> Tensor:
    return result.to(theta.dtype).to(theta.device)


QUANTITIES: dict[str, Callable[..., Tensor]] = {
    "log_partition": log_partition,
    "expectations": expectations,
    "log_prob": log_prob,
}


def describe(terms: PauliTerms, solver: GibbsSolver) -> str | None:
    """The problem as JSON, or None for a solver that qtorch could not rebuild from data."""
    options = None
    if type(solver) is LanczosSolver:
        options = asdict(solver) | {"dtype": solver.dtype.itemsize, "device": None}
    elif type(solver) is not ExactSolver:
        return None
    return json.dumps({"terms": terms.observables, "lanczos": options}, default=int)


def in_graph(
    problem: str,
    quantity: str,
    tensors: Sequence[Tensor],
    shape: Sequence[int],
    options: dict[str, Any],
) -> Tensor:
    """`QUANTITIES[quantity](terms, solver, *tensors, **options)` for a problem from `describe`."""
    data = {"problem": problem, "quantity": quantity, "options": options}
    return portable.call(OPERATOR, data, tensors, shape, tensors[0].dtype)


@portable.register(OPERATOR)
def _build(data: Any) -> portable.Function:
    problem = json.loads(data["problem"])
    terms = PauliTerms(problem["terms"])
    solver: GibbsSolver = ExactSolver()
    if (options := problem["lanczos"]) is not None:
        dtype = {4: torch.float32, 8: torch.float64}[options["dtype"]]
        solver = LanczosSolver(**(options | {"dtype": dtype}))
    function = partial(QUANTITIES[data["quantity"]], terms, choose_solver(solver, terms))

    def run(theta: Tensor, *bits: Tensor) -> Tensor:
        if theta.shape != (len(terms),) or any(b.shape[-1:] != (terms.n_wires,) for b in bits):
            raise ValueError("the graph's tensors do not fit its Boltzmann machine")
        return function(theta, *bits, **data["options"])

    return run
