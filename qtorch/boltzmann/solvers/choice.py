"""Pick a solver by name."""

from qtorch.boltzmann.solvers.circuit import CircuitSolver
from qtorch.boltzmann.solvers.exact import MAX_CLASSICAL_WIRES, ExactSolver
from qtorch.boltzmann.solvers.interface import GibbsSolver
from qtorch.boltzmann.solvers.lanczos import LanczosSolver
from qtorch.boltzmann.terms import PauliTerms

AUTO_EXACT_WIRES = 12
SOLVERS = {"exact": ExactSolver, "lanczos": LanczosSolver, "circuit": CircuitSolver}


def choose_solver(solver: str | GibbsSolver, terms: PauliTerms) -> GibbsSolver:
    """The solver, once it has accepted the terms."""
    if solver == "auto":
        limit = MAX_CLASSICAL_WIRES if terms.is_diagonal else AUTO_EXACT_WIRES
        solver = "exact" if terms.n_wires <= limit else "lanczos"
    if isinstance(solver, str) and solver in SOLVERS:
        solver = SOLVERS[solver]()
    if not isinstance(solver, GibbsSolver):
        raise ValueError(
            f"solver must be auto, {', '.join(SOLVERS)} or a GibbsSolver, got {solver!r}"
        )
    solver.check(terms)
    return solver
