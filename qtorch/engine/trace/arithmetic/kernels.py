"""Fill columns of the two tables of angles from earlier ones, and pass their gradients back.

Row k of `columns` is (result, first, second, is_product), and row k of `affine` holds the scale and
offset of the first operand and of the second. As for an `Angle`, column c is in `per_sample`
(batch, p), and column ~c in `shared` (s,). A shared result has only shared operands.
"""

from qtorch.support.numba.compiling import Array, inline, kernel


@inline()
def _read(per_sample: Array, shared: Array, row: int, column: int) -> float:
    return per_sample[row, column] if column >= 0 else shared[~column]


@kernel
def forward(columns: Array, affine: Array, per_sample: Array, shared: Array) -> None:
    for k in range(len(columns)):
        result, first, second, is_product = columns[k]
        scale_a, offset_a, scale_b, offset_b = affine[k]
        for row in range(len(per_sample) if result >= 0 else 1):
            a = scale_a * _read(per_sample, shared, row, first) + offset_a
            b = scale_b * _read(per_sample, shared, row, second) + offset_b
            if result >= 0:
                per_sample[row, result] = a * b if is_product else a + b
            else:
                shared[~result] = a * b if is_product else a + b


@kernel
def backward(
    columns: Array,
    affine: Array,
    per_sample: Array,
    shared: Array,
    d_per_sample: Array,
    d_shared: Array,
) -> None:
    """Add each result's gradient to those of its operands, last to first."""
    for k in range(len(columns) - 1, -1, -1):
        result, is_product = columns[k, 0], columns[k, 3]
        for side in range(2):
            own, other = columns[k, 1 + side], columns[k, 2 - side]
            own_scale = affine[k, 2 * side]
            scale, offset = affine[k, 2 - 2 * side], affine[k, 3 - 2 * side]
            total = 0.0
            for row in range(len(per_sample) if result >= 0 else 1):
                slope = own_scale * _read(d_per_sample, d_shared, row, result)
                if is_product:
                    slope *= scale * _read(per_sample, shared, row, other) + offset
                if own >= 0:
                    d_per_sample[row, own] += slope
                total += slope
            if own < 0:
                d_shared[~own] += total
