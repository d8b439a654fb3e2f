"""The expectations of I, X, Y and Z on every wire, with 8 samples in the SIMD lanes.

The sweeps are those of `mps/sweeps.py`. The gradient is that of Σ_k <O_k>, where O_k holds the
cotangents of wire k. With L' and R' the environments that include this sum on their side, that of
a site A is 2 (L' A + O L A) R + 2 (L A) R'. The backward pass repeats the sweeps, so only the sites
are kept. A complex entry number e lies in the vectors 2e and 2e + 1 of a worker's scratch array.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from qtorch.support import higher_order
from qtorch.support.numba import threads
from qtorch.support.numba.arrays import allocate
from qtorch.support.numba.compiling import Array, helper, non_literal
from qtorch.support.numba.lanes import LANES, gather, lane, load, poke, store, zeros
from qtorch.support.numba.launching import WorkerKernel

Matrix = tuple[int, int, int]  # its first entry, and the steps to the next row and column

N_SITE_BUFFERS = 6  # A, conj(A), two halves, the gradient, and L with L'
MIN_WORK_PER_THREAD = 1 << 14  # wires χ³
ADD, SET = non_literal(True), non_literal(False)


@helper
def _multiply(
    scratch: Array, out: int, x: Matrix, y: Matrix, shape: tuple[int, int, int], adds: bool
) -> None:
    """out (+)= x y for even sizes (rows, inner, columns), in blocks of 2 x 2."""
    n_rows, n_inner, n_columns = shape
    for i in range(0, n_rows, 2):
        for j in range(0, n_columns, 2):
            ar = ai = br = bi = cr = ci = dr = di = zeros(scratch)
            p, q = 2 * (x[0] + i * x[1]), 2 * (y[0] + j * y[2])
            for _ in range(n_inner):
                xr, xi = load(scratch, p), load(scratch, p + 1)
                ur, ui = load(scratch, p + 2 * x[1]), load(scratch, p + 2 * x[1] + 1)
                yr, yi = load(scratch, q), load(scratch, q + 1)
                vr, vi = load(scratch, q + 2 * y[2]), load(scratch, q + 2 * y[2] + 1)
                ar, ai = ar + xr * yr - xi * yi, ai + xr * yi + xi * yr
                br, bi = br + xr * vr - xi * vi, bi + xr * vi + xi * vr
                cr, ci = cr + ur * yr - ui * yi, ci + ur * yi + ui * yr
                dr, di = dr + ur * vr - ui * vi, di + ur * vi + ui * vr
                p, q = p + 2 * x[2], q + 2 * y[1]
            for row, values in ((i, (ar, ai, br, bi)), (i + 1, (cr, ci, dr, di))):
                place = 2 * (out + row * n_columns + j)
                for value in values:
                    store(scratch, place, load(scratch, place) + value if adds else value)
                    place += 1


@helper
def _load_site(scratch: Array, sites: Array, start: int, size: int, last: int) -> None:
    """A at entry 0, and conj(A) after it. Lanes beyond `last` repeat that sample."""
    for k in range(0, 2 * size, 2):
        real = gather(sites, start + k, 2 * size, LANES - 1, last)
        imaginary = gather(sites, start + k + 1, 2 * size, LANES - 1, last)
        store(scratch, k, real)
        store(scratch, k + 1, imaginary)
        store(scratch, 2 * size + k, real)
        store(scratch, 2 * size + k + 1, zeros(scratch) - imaginary)


@helper
def _start(scratch: Array, environment: int, bond: int, corner: float) -> None:
    for k in range(2 * bond * bond):
        store(scratch, 2 * environment + k, 0.0 if k else corner)


@helper
def _read(scratch: Array, x: int, y: int, bond: int, values: Array, start: int, last: int) -> None:
    """The four expectations, from L A at `x` and A R at `y`."""
    up = down = real = imaginary = zeros(scratch)
    for left in range(bond):
        for k in range(2 * left * bond, (2 * left + 1) * bond):
            p, q = 2 * (x + k), 2 * (y + k)
            ar, ai = load(scratch, p), load(scratch, p + 1)
            br, bi = load(scratch, q + 2 * bond), load(scratch, q + 2 * bond + 1)
            up = up + ar * load(scratch, q) + ai * load(scratch, q + 1)
            down = down + load(scratch, p + 2 * bond) * br + load(scratch, p + 2 * bond + 1) * bi
            real, imaginary = real + ar * br + ai * bi, imaginary + ar * bi - ai * br
    for letter, value in enumerate((up + down, real + real, imaginary + imaginary, up - down)):
        for sample in range(last + 1):
            poke(values, start + 4 * sample + letter, lane(value, sample))


@helper
def _add_observed(
    scratch: Array, out: int, half: int, bond: int, weights: Array, start: int, last: int
) -> None:
    """out += O half, where O is the sum of the four Paulis with these weights."""
    i = gather(weights, start, 4, LANES - 1, last)
    x = gather(weights, start + 1, 4, LANES - 1, last)
    y = gather(weights, start + 2, 4, LANES - 1, last)
    z = gather(weights, start + 3, 4, LANES - 1, last)
    for left in range(bond):
        for k in range(2 * left * bond, (2 * left + 1) * bond):
            p, q = 2 * (half + k), 2 * (out + k)
            ar, ai = load(scratch, p), load(scratch, p + 1)
            br, bi = load(scratch, p + 2 * bond), load(scratch, p + 2 * bond + 1)
            store(scratch, q, load(scratch, q) + (i + z) * ar + x * br + y * bi)
            store(scratch, q + 1, load(scratch, q + 1) + (i + z) * ai + x * bi - y * br)
            q += 2 * bond
            store(scratch, q, load(scratch, q) + (i - z) * br + x * ar - y * ai)
            store(scratch, q + 1, load(scratch, q + 1) + (i - z) * bi + x * ai + y * ar)


@WorkerKernel
def _sweep(
    sites: Array,
    values: Array,
    gradient: Array,
    scratches: Array,
    shape: tuple[int, int, int],
    worker: int,
    _: int,
) -> None:
    """Write `values` (wires, rows, 4), or if there is a `gradient`, read them as cotangents."""
    n_wires, n_rows, bond = shape
    scratch, is_backward = scratches[worker], len(gradient) > 0
    area, size = bond * bond, 2 * bond * bond
    half, summed, of_site, left = 2 * size, 3 * size, 4 * size, 5 * size
    rights = N_SITE_BUFFERS * size  # each wire's R, and then its R'
    stride = size if is_backward else area
    tall, wide, square = (2 * bond, bond, bond), (bond, bond, 2 * bond), (bond, 2 * bond, bond)
    for first in range(worker * LANES, n_rows, len(scratches) * LANES):
        last = min(LANES, n_rows - first) - 1
        right = rights + (n_wires - 1) * stride
        _start(scratch, right + area, bond, 0.0)
        _start(scratch, right, bond, 1.0)
        for wire in range(n_wires - 1, 0, -1):
            number, right = wire * n_rows + first, rights + wire * stride
            _load_site(scratch, sites, 2 * size * number, size, last)
            adjoint = size, 1, 2 * bond
            _multiply(scratch, half, (0, bond, 1), (right, bond, 1), tall, SET)
            _multiply(scratch, right - stride, (half, 2 * bond, 1), adjoint, square, SET)
            if is_backward:
                _multiply(scratch, summed, (0, bond, 1), (right + area, bond, 1), tall, SET)
                _add_observed(scratch, summed, half, bond, values, 4 * number, last)
                _multiply(scratch, right - area, (summed, 2 * bond, 1), adjoint, square, SET)
        _start(scratch, left, bond, 1.0)
        _start(scratch, left + area, bond, 0.0)
        for wire in range(n_wires):
            number, right = wire * n_rows + first, rights + wire * stride
            _load_site(scratch, sites, 2 * size * number, size, last)
            site, adjoint = (0, 2 * bond, 1), (size, 1, bond)
            _multiply(scratch, half, (left, bond, 1), site, wide, SET)
            _multiply(scratch, left, adjoint, (half, bond, 1), square, SET)
            if not is_backward:
                _multiply(scratch, summed, (0, bond, 1), (right, bond, 1), tall, SET)
                _read(scratch, half, summed, bond, values, 4 * number, last)
                continue
            _multiply(scratch, summed, (left + area, bond, 1), site, wide, SET)
            _add_observed(scratch, summed, half, bond, values, 4 * number, last)
            _multiply(scratch, left + area, adjoint, (summed, bond, 1), square, SET)
            _multiply(scratch, of_site, (summed, bond, 1), (right, bond, 1), tall, SET)
            _multiply(scratch, of_site, (half, bond, 1), (right + area, bond, 1), tall, ADD)
            for k in range(2 * size):
                value = load(scratch, 2 * of_site + k)
                for sample in range(last + 1):
                    poke(gradient, 2 * size * (number + sample) + k, lane(value + value, sample))


def _launch(sites: Tensor, values: Tensor, gradient: Tensor) -> None:
    n_wires, n_rows, bond = sites.shape[:3]
    n_groups = -(-n_rows // LANES)
    worth = max(1, n_groups * n_wires * bond**3 // MIN_WORK_PER_THREAD)
    n_workers = min(threads.available(), n_groups, worth)
    n_areas = 2 * N_SITE_BUFFERS + (n_wires + 1) * (2 if gradient.numel() else 1)
    flat = [tensor.numpy(force=True).reshape(-1) for tensor in (sites, values, gradient)]
    dtype = flat[1].dtype
    shape = n_workers, n_areas * bond**2 * 2 * LANES
    scratches = allocate({"scratches": (shape, dtype)})[0]["scratches"]
    arrays = [array.view(dtype) for array in flat]
    _sweep.launch((*arrays, scratches, (n_wires, n_rows, bond)), dtype, n_workers)


def bloch(sites: Tensor, plain: Callable[[Tensor], Tensor]) -> Tensor:
    """Complex sites (wires, rows, χ, 2, χ) of even χ -> (wires, rows, 4), as `plain(sites)`.

    The sites are saved before the sweep. A checkpoint repeats a call only up to its last saved
    tensor, so it can skip the sweep.
    """
    zeros_with_gradient = _Gradient.apply(sites, plain)
    values = torch.empty_like(zeros_with_gradient)
    _launch(sites.detach().contiguous(), values, sites.new_empty(0))
    return values + zeros_with_gradient


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sites: Tensor, plain: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.save_for_backward(sites)
        ctx.plain = plain
        return sites.new_zeros(*sites.shape[:2], 4, dtype=sites.dtype.to_real())

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, None]:
        (sites,) = ctx.saved_tensors
        if higher_order.is_needed(cotangent):
            return higher_order.gradients(lambda s: [ctx.plain(*s)], [sites], [cotangent])[0], None
        gradient = sites.new_empty(sites.shape)
        _launch(sites.contiguous(), cotangent.contiguous(), gradient)
        return gradient, None
