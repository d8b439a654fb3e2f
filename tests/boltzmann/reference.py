"""Gibbs states by Qiskit's Pauli matrices and SciPy's expm, which share no code with ours."""

import numpy as np
import torch
from qiskit.quantum_info import SparsePauliOp
from scipy.linalg import expm

from qtorch import QuantumBoltzmannMachine


def matrix(term):
    """Qiskit's first letter is the leftmost Kronecker factor too."""
    pairs = [(term, 1.0)] if isinstance(term, str) else term.items()
    return SparsePauliOp.from_list(pairs).to_matrix()


def gibbs(machine):
    """log Z and rho."""
    exponential = expm(
        sum(w * matrix(t) for w, t in zip(machine.theta.tolist(), machine.terms, strict=True))
    )
    trace = exponential.trace().real
    return np.log(trace), exponential / trace


def means(rho, terms):
    return np.array([(rho * matrix(term).T).sum().real for term in terms])


def build(terms, n_wires=None, solver="auto", *, theta=None, std=0.0, real=False):
    machine = QuantumBoltzmannMachine(terms, n_wires, solver, real=real).double()
    if theta is None:
        torch.nn.init.normal_(machine.theta, std=std)
    else:
        values = (
            [theta.get(term, 0) for term in machine.terms] if isinstance(theta, dict) else theta
        )
        machine.theta.data = torch.tensor(values, dtype=torch.float64)
    return machine


def all_bits(n_wires):
    return torch.arange(2**n_wires)[:, None] >> torch.arange(n_wires - 1, -1, -1) & 1


def random_density(n_wires):
    factor = torch.randn(2**n_wires, 2**n_wires, dtype=torch.complex128)
    rho = factor @ factor.mH
    return rho / rho.trace()


def close(actual, expected, atol=1e-12):
    actual, expected = (
        a.numpy(force=True) if torch.is_tensor(a) else np.asarray(a) for a in (actual, expected)
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False)
