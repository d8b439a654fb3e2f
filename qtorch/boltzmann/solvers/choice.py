"""Pick a solver by name."""

from qtorch.boltzmann.solvers.exact import MAX_CLASSICAL_WIRES, ExactSolver
from qtorch.boltzmann.solvers.interface import GibbsSolver
from qtorch.boltzmann.solvers.lanczos import LanczosSolver
from qtorch.boltzmann.terms import PauliTerms

AUTO_EXACT_WIRES = 12


def choose_solver(solver: str | GibbsSolver, terms: PauliTerms) -> GibbsSolver:
    """The solver, once it has accepted the terms."""
    if solver == "auto":
        limit = MAX_CLASSICAL_WIRES if terms.is_diagonal else AUTO_EXACT_WIRES
        solver = "exact" if terms.n_wires <= limit else "lanczos"
    if solver in ("exact", "lanczos"):
        solver = ExactSolver() if solver == "exact" else LanczosSolver()
    if not isinstance(solver, GibbsSolver):
        raise ValueError(f"solver must be auto, exact, lanczos or a GibbsSolver, got {solver!r}")
    solver.check(terms)
    return solver
