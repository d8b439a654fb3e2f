"""Small operations that several stages share."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)  # the interpreter has no libdevice


@triton.jit
def parity(bits: tl.tensor) -> tl.tensor:
    if INTERPRETED:
        bits = bits.to(tl.int64)
        for level in tl.static_range(6):
            bits ^= bits >> (1 << level)
        return (bits & 1).to(tl.int32)
    else:
        return libdevice.popc(bits) & 1


@triton.jit
def is_set(bits: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    return (bits & (1 << BIT)) != 0


@triton.jit
def signs(bits: tl.tensor) -> tl.tensor:
    """(-1)^parity(bits) in float32, by setting the sign bit of 1.0."""
    return (parity(bits) << 31 | 0x3F800000).to(tl.float32, bitcast=True)


@triton.jit
def fast_cos_sin(angle: tl.tensor) -> tl.tuple:
    """One instruction each. The error is about that of rounding the float32 angle, or 4e-7."""
    if INTERPRETED:
        return tl.cos(angle), tl.sin(angle)
    else:
        return libdevice.fast_cosf(angle), libdevice.fast_sinf(angle)


@triton.jit
def _high_part(values: tl.tensor) -> tl.tensor:
    """The 11 significant bits that TF32, the format of the tensor cores, keeps."""
    return (values.to(tl.uint32, bitcast=True) >> 13 << 13).to(tl.float32, bitcast=True)


@triton.jit
def dot_with_signs(
    left: tl.tensor, right: tl.tensor, total: tl.tensor, SIGNS_LEFT: tl.constexpr = False
) -> tl.tensor:
    """total + left @ right on the tensor cores, where one factor holds only 1 and -1.

    Signs are exact in TF32, and the other factor keeps 22 bits as a sum of two parts.
    """
    if SIGNS_LEFT:
        total = tl.dot(left, right - _high_part(right), total, input_precision="tf32")
        return tl.dot(left, _high_part(right), total, input_precision="tf32")
    else:
        total = tl.dot(left - _high_part(left), right, total, input_precision="tf32")
        return tl.dot(_high_part(left), right, total, input_precision="tf32")
