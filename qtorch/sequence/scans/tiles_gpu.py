"""What the Triton scans share: square tiles of matrices, their products, and the launch.

A tile has BLOCK x BLOCK entries and is zero outside its matrix. A complex tile is a pair of them.
"""

from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

SMALLEST_PRODUCT = 16  # the least size of the tiles in `tl.dot`


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *others: Any, **options: Any) -> None:
    """Run a kernel on the device of its first argument."""
    with torch.cuda.device(first.device) if first.is_cuda else nullcontext():
        kernel[grid](first, *others, **options)


def block_for(size: int) -> int:
    """The side of a tile that holds a size x size matrix and can be multiplied."""
    return max(SMALLEST_PRODUCT, triton.next_power_of_2(size))


@triton.jit
def load(
    matrix: tl.tensor,
    size: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    rows = tl.arange(0, BLOCK)[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    inside = (rows < size) & (columns < size)
    return tl.load(matrix + rows * row_stride + columns * column_stride, inside, 0.0)


@triton.jit
def store(
    matrix: tl.tensor,
    tile: tl.tensor,
    size: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.arange(0, BLOCK)[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    inside = (rows < size) & (columns < size)
    tl.store(matrix + rows * row_stride + columns * column_stride, tile, inside)


@triton.jit
def dot(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """In full precision; by default Triton would round float32 to 10 bits."""
    return tl.dot(left, right, input_precision="ieee", out_dtype=left.dtype)


@triton.jit
def product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """`dot` for kernels with many products in a row.

    A thread holds whole rows and columns of both factors, and the compiler keeps those of several
    products at once, which spills kilobytes. A loop over the even and the odd terms prevents that.
    """
    ROWS: tl.constexpr = left.shape[0]
    TERMS: tl.constexpr = left.shape[1]
    COLUMNS: tl.constexpr = right.shape[1]
    if TERMS < 32:
        total = dot(left, right)
    else:
        left_even, left_odd = tl.split(tl.reshape(left, (ROWS, TERMS // 2, 2)))
        right_even, right_odd = tl.split(tl.reshape(tl.trans(right), (COLUMNS, TERMS // 2, 2)))
        total = tl.zeros((ROWS, COLUMNS), left.dtype)
        half = 0
        while half < 2:
            own_left = tl.where(half == 0, left_even, left_odd)
            own_right = tl.where(half == 0, right_even, right_odd)
            total += dot(own_left, tl.trans(own_right))
            half += 1
    return total


@triton.jit
def complex_product(
    left_re: tl.tensor, left_im: tl.tensor, right_re: tl.tensor, right_im: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    real = product(left_re, right_re) - product(left_im, right_im)
    imaginary = product(left_re, right_im) + product(left_im, right_re)
    return real, imaginary
