"""With the Lanczos solver, a derivative is right or refused."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functional_call

from tests.boltzmann.reference import build, close

QUANTITIES = {
    "log_prob": lambda machine: machine.log_prob([0, 1]),
    "expectations": lambda machine: machine.expectations()[0],
    "log_partition": lambda machine: machine.log_partition(),
}


def derivative(machine, quantity, order):
    """Along the first coupling. The cubic term keeps the graph alive, as a penalty would."""
    value = QUANTITIES[quantity](machine) + machine.theta.pow(3).sum()
    for _ in range(order):
        value = torch.autograd.grad(value, machine.theta, create_graph=True)[0][0]
    return value


@pytest.mark.parametrize(
    ("quantity", "highest"), [("log_prob", 1), ("expectations", 1), ("log_partition", 2)]
)
def test_the_next_order_is_refused(quantity, highest):
    machine = build("chain", 2, std=0.5)
    expected = derivative(machine, quantity, highest)
    machine.solver = "lanczos"
    close(derivative(machine, quantity, highest), expected, 1e-3)
    with pytest.raises(RuntimeError, match="solver='exact'"):
        derivative(machine, quantity, highest + 1)


def test_forward_mode_is_refused():
    machine = build("chain", 2, "lanczos", std=0.5)
    theta = machine.theta.detach()

    def log_prob(theta):
        return functional_call(machine, {"theta": theta}, torch.ones(2))

    with pytest.raises(RuntimeError):
        torch.func.jvp(log_prob, (theta,), (theta,))
    with pytest.raises(RuntimeError):
        torch.autograd.functional.jvp(log_prob, theta, theta)
    with forward_ad.dual_level(), pytest.raises(RuntimeError):
        log_prob(forward_ad.make_dual(theta, theta))


def test_gradient_of_expectations_scales_with_a_tiny_cotangent():
    machine = build("chain", 2, "lanczos", std=0.5)
    (tiny,) = torch.autograd.grad(1e-200 * machine.expectations()[0], machine.theta)
    machine.solver = "exact"
    close(1e200 * tiny, machine.metric()[0], 1e-3)
