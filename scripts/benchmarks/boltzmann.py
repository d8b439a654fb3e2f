"""One exact gradient step of a fully connected quantum Boltzmann machine in float64: build H from
the couplings, take the expectation of every term in exp(H) / Z, and update. The couplings are
normal with deviation 0.2, which spreads the spectrum about as widely as the XXZ target does. "Real"
cases have no Y fields, and every contender then uses real matrices.

qtorch runs `relative_entropy(target).backward()`. quimb sums its sparse Pauli operators and uses
`thermal_state` and `expec`. "SciPy, dense" keeps a matrix per term and calls `eigh`. "SciPy, sparse
terms" is the fastest SciPy version found: it scatters and gathers all terms with one sparse product
each, so nearly all its time is LAPACK's. The gradients of all four must agree to 1e-10.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial, reduce
from importlib.metadata import distributions
from typing import Any

import numpy as np
import torch
from scipy import linalg, sparse

from qtorch.boltzmann import (
    BinaryData,
    GibbsState,
    LanczosSolver,
    Measured,
    QuantumBoltzmannMachine,
    presets,
)
from qtorch.support import memory
from qtorch.support.paulis import MATRICES
from scripts.benchmarks.harness import Case, Step

STEP_SIZE = 1e-15  # contenders run different numbers of steps, and must still agree


def _problem(n_wires: int, real: bool) -> tuple[QuantumBoltzmannMachine, BinaryData]:
    machine = QuantumBoltzmannMachine("fully_connected", n_wires, "auto", real=real).double()
    torch.nn.init.normal_(machine.theta, std=0.2)
    return machine, BinaryData(torch.randint(2, (1000, n_wires)))


def qtorch_step(n_wires: int, real: bool, device: str) -> Step:
    machine, target = _problem(n_wires, real)
    machine.to(device)

    def step() -> list[Any]:
        machine.zero_grad()
        machine.relative_entropy(target).backward()
        machine.theta.data -= STEP_SIZE * machine.theta.grad  # type: ignore[operator]
        return [machine.theta.grad]

    return step


def peer_step(make: Any, n_wires: int, real: bool) -> Step:
    machine, target = _problem(n_wires, real)
    theta, moments = machine.theta.detach().numpy(), target.expectations(machine.terms).numpy()
    expectations = make(machine.terms, real)

    def step() -> list[Any]:
        gradient = expectations(theta) - moments
        theta[:] -= STEP_SIZE * gradient
        return [gradient]

    return step


def quimb(terms: list[str], real: bool) -> Any:
    import quimb as qu

    operators = [qu.kron(*(qu.pauli(letter, sparse=True) for letter in term)) for term in terms]
    operators = [operator.real for operator in operators] if real else operators

    def expectations(theta: Any) -> Any:
        hamiltonian: Any = sum(w * operator for w, operator in zip(theta, operators, strict=True))
        rho = qu.thermal_state(qu.qarray(hamiltonian.toarray()), -1)
        return np.array([qu.expec(operator, rho) for operator in operators]).real

    return expectations


def scipy(terms: list[str], real: bool, dense: bool) -> Any:
    size = 2 ** len(terms[0])
    products = (
        reduce(sparse.kron, [sparse.coo_array(MATRICES[p]) for p in term]) for term in terms
    )
    stack = sparse.vstack([product.reshape(1, -1) for product in products]).tocsr()
    stack = stack.real if real else stack.astype(complex)
    stack.eliminate_zeros()
    if dense:
        memory.require_states(len(terms), 2 * len(terms[0]), torch.float64, torch.device("cpu"))
        stack = stack.toarray()
    # NumPy and SciPy each bring a BLAS, and their threads would get in each other's way.
    gemm = linalg.get_blas_funcs("gemm", dtype=stack.dtype)
    driver = "evd" if real else "evr"

    def expectations(theta: Any) -> Any:
        flat = gemm(1, stack.T, theta[:, None]) if dense else stack.T @ theta
        energies, vectors = linalg.eigh(flat.reshape(size, size), driver=driver, check_finite=False)
        weights = np.exp(energies - energies[-1])
        rho = gemm(1, vectors * (weights / weights.sum()), vectors, trans_b=2).ravel("F")
        return (gemm(1, stack.T, rho[:, None], trans_a=1)[:, 0] if dense else stack @ rho).real

    return expectations


def cases(device: str) -> list[Case]:
    peers = {
        "quimb": quimb,
        "SciPy, dense": partial(scipy, dense=True),
        "SciPy, sparse terms": partial(scipy, dense=False),
    }
    return [
        Case(
            f"{n_wires} qubits, {'real' if real else 'complex'}",
            {"qtorch": partial(qtorch_step, n_wires, real, device)}
            | {name: partial(peer_step, make, n_wires, real) for name, make in peers.items()},
            tolerance=1e-10,
        )
        for n_wires in (8, 10)
        for real in (False, True)
    ]


def _train_chain(device: str) -> str:
    machine, hamiltonian = QuantumBoltzmannMachine("chain", 16).to(device), presets.xxz(16)
    state = GibbsState(hamiltonian, -1, LanczosSolver(512), device)
    target = Measured(machine.terms, state.expectations(machine.terms))
    start = time.perf_counter()
    fit = machine.fit(target, tolerance=0.05)
    seconds = time.perf_counter() - start
    machine.solver = LanczosSolver(512)
    return (
        f"- A 16-qubit chain trains from zero to moment error 0.05 on the XXZ target in "
        f"{seconds:.1f} s ({fit.steps} L-BFGS steps, default Lanczos solver). Checked with 512 "
        f"fresh vectors, the error is {machine.moment_error(target):.3f}."
    )


def _large_step(device: str) -> str:
    machine = QuantumBoltzmannMachine("chain", 20).to(device)
    torch.nn.init.normal_(machine.theta, std=0.2)
    target = BinaryData(torch.randint(2, (1000, 20)))
    start = time.perf_counter()
    machine.relative_entropy(target).backward()
    float(machine.theta.grad.sum())  # type: ignore[union-attr]
    seconds = time.perf_counter() - start
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else _peak_resident_bytes()
    return (
        f"- A gradient step of a 20-qubit chain takes {seconds:.0f} s, and its process peaks at "
        f"{peak / 2**30:.1f} GiB. Its Hamiltonian is complex, which doubles the vectors' size."
    )


def _peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def extra(device: str) -> str:
    lines = [_train_chain(device)]
    # A process started by the small fork server inherits no high-water mark.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context) as pool:
        lines.append(pool.submit(_large_step, device).result())
    versions = {f"{d.name} {d.version}" for d in distributions() if d.name in ("quimb", "scipy")}
    return "\n".join([*lines, f"- Peers: {', '.join(sorted(versions))}."])
