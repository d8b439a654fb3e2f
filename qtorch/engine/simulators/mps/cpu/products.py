"""The product of two operator sites, (wires, rows, left, out, in, right), in one pass."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.support import higher_order
from qtorch.support.numba.compiling import Array, kernel


@kernel
def _multiply(later: Array, earlier: Array, joined: Array) -> None:
    """`joined` is (wires, rows, left, left, out, in, right, right). A size 1 is broadcast."""
    n_wires, n_rows, lefts, other_lefts, _, ins, rights, other_rights = joined.shape
    flat, place = joined.reshape(-1), 0
    for wire in range(n_wires):
        for row in range(n_rows):
            x = later[min(wire, later.shape[0] - 1), min(row, later.shape[1] - 1)]
            y = earlier[min(wire, earlier.shape[0] - 1), min(row, earlier.shape[1] - 1)]
            for a in range(lefts):
                for c in range(other_lefts):
                    for s in range(2):
                        for u in range(ins):
                            for b in range(rights):
                                zero, one = x[a, s, 0, b], x[a, s, 1, b]
                                for d in range(other_rights):
                                    flat[place] = zero * y[c, 0, u, d] + one * y[c, 1, u, d]
                                    place += 1


@kernel
def _pull_back(
    later: Array, earlier: Array, joined: Array, of_later: Array, of_earlier: Array
) -> None:
    """Add to the factors' gradients, given that of their product in `joined`."""
    n_wires, n_rows, lefts, other_lefts, _, ins, rights, other_rights = joined.shape
    flat, place = joined.reshape(-1), 0
    for wire in range(n_wires):
        for row in range(n_rows):
            at = min(wire, later.shape[0] - 1), min(row, later.shape[1] - 1)
            x, of_x = later[at], of_later[at]
            at = min(wire, earlier.shape[0] - 1), min(row, earlier.shape[1] - 1)
            y, of_y = earlier[at], of_earlier[at]
            for a in range(lefts):
                for c in range(other_lefts):
                    for s in range(2):
                        for u in range(ins):
                            for b in range(rights):
                                zero, one = np.conj(x[a, s, 0, b]), np.conj(x[a, s, 1, b])
                                of_zero, of_one = of_x[a, s, 0, b], of_x[a, s, 1, b]
                                for d in range(other_rights):
                                    given = flat[place]
                                    place += 1
                                    of_zero += given * np.conj(y[c, 0, u, d])
                                    of_one += given * np.conj(y[c, 1, u, d])
                                    of_y[c, 0, u, d] += given * zero
                                    of_y[c, 1, u, d] += given * one
                                of_x[a, s, 0, b], of_x[a, s, 1, b] = of_zero, of_one


class Product(torch.autograd.Function):
    """`plain(later, earlier)`, which also serves the derivatives that the kernels cannot give."""

    @staticmethod
    def forward(ctx: Any, later: Tensor, earlier: Tensor, plain: Callable[..., Tensor]) -> Tensor:
        ctx.save_for_backward(later, earlier)
        ctx.plain = plain
        *leading, left, _, _, right = later.shape
        *others, other_left, _, ins, other_right = earlier.shape
        leading = list(map(max, leading, others))
        ctx.shape = *leading, left, other_left, 2, ins, right, other_right
        joined = later.new_empty(*leading, left * other_left, 2, ins, right * other_right)
        _multiply(_array(later), _array(earlier), joined.numpy().reshape(ctx.shape))
        return joined

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        factors = ctx.saved_tensors
        if higher_order.is_needed(cotangent):
            return *higher_order.gradients(lambda f: [ctx.plain(*f)], factors, [cotangent]), None
        found = [factor.new_zeros(factor.shape) for factor in factors]
        given = _array(cotangent).reshape(ctx.shape)
        _pull_back(*map(_array, factors), given, *map(Tensor.numpy, found))
        return *found, None


def _array(tensor: Tensor) -> Array:
    return tensor.contiguous().numpy(force=True)
