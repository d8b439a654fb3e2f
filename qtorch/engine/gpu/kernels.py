"""Triton kernels that read a plan as data, so a new circuit compiles nothing.

A state is (batch, 2, 2**n): all real parts, then all imaginary parts. One program holds one tile
in registers. The tables are those of plan.py. Grids have one axis, the only one without a low cap.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
READ_STATE, WRITE_STATE, READ_PROBS, SEED_PROBS = map(tl.constexpr, range(4))


@triton.jit
def _parity(bits: tl.tensor) -> tl.tensor:
    if INTERPRETED:  # the interpreter has no libdevice
        bits = bits.to(tl.int64)
        for level in tl.static_range(6):
            bits ^= bits >> (1 << level)
        return (bits & 1).to(tl.int32)
    else:
        return libdevice.popc(bits) & 1


@triton.jit
def _odd(rows: tl.tensor, base: tl.tensor, masks: tl.tensor) -> tl.tensor:
    """Whether each row's address has odd parity with the (local mask, mask) at `masks`."""
    return (_parity(rows & tl.load(masks).to(tl.int32)) ^ _parity(base & tl.load(masks + 1))) == 1


@triton.jit
def _turn(
    per_sample: tl.tensor,
    shared: tl.tensor,
    columns: tl.tensor,
    affine: tl.tensor,
    angle: tl.tensor,
    row_starts: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """cos and sin of a half angle for each sample. A constant has scale 0 and reads nothing."""
    column = tl.load(columns + angle)
    scale, offset = tl.load(affine + 2 * angle), tl.load(affine + 2 * angle + 1)
    places = row_starts + tl.where(scale != 0, column, -1)
    own = tl.load(per_sample + places, places >= row_starts, 0.0)
    half = 0.5 * (scale * (own + tl.load(shared + (-1 - column), column < 0, 0.0)) + offset)
    return tl.cos(half), tl.sin(half)


@triton.jit(do_not_specialize=["batch", "width", "n_blocks"])
def bind(
    per_sample: tl.tensor,
    shared: tl.tensor,
    columns: tl.tensor,
    affine: tl.tensor,
    blocks: tl.tensor,
    rotations: tl.tensor,
    quaternions: tl.tensor,
    batch: int,
    width: int,
    n_blocks: int,
    SAMPLES: tl.constexpr,
) -> None:
    """Multiply each block's rotations into quaternions (batch, blocks, 4)."""
    k = tl.program_id(0) % n_blocks
    sample = (tl.program_id(0) // n_blocks).to(tl.int64) * SAMPLES + tl.arange(0, SAMPLES)
    row_starts = tl.minimum(sample, batch - 1) * width
    x = tl.zeros([SAMPLES], quaternions.dtype.element_ty)
    w, y, z = x + 1, x, x
    for r in range(tl.load(blocks + 8 * k + 6), tl.load(blocks + 8 * k + 7)):
        axis, angle = tl.load(rotations + 2 * r), tl.load(rotations + 2 * r + 1)
        c, s = _turn(per_sample, shared, columns, affine, angle, row_starts)
        sx, sy, sz = tl.where(axis == 0, s, 0), tl.where(axis == 1, s, 0), tl.where(axis == 2, s, 0)
        w, x, y, z = (
            c * w - sx * x - sy * y - sz * z,
            c * x + sx * w + sy * z - sz * y,
            c * y + sy * w + sz * x - sx * z,
            c * z + sz * w + sx * y - sy * x,
        )
    at = quaternions + (sample * n_blocks + k) * 4
    tl.store(at, w, sample < batch)
    tl.store(at + 1, x, sample < batch)
    tl.store(at + 2, y, sample < batch)
    tl.store(at + 3, z, sample < batch)


@triton.jit(do_not_specialize=["batch", "width", "n_blocks", "n_rotations"])
def unbind(
    per_sample: tl.tensor,
    shared: tl.tensor,
    columns: tl.tensor,
    affine: tl.tensor,
    blocks: tl.tensor,
    rotations: tl.tensor,
    torques: tl.tensor,
    own_gradients: tl.tensor,
    shared_gradients: tl.tensor,
    batch: int,
    width: int,
    n_blocks: int,
    n_rotations: int,
    SAMPLES: tl.constexpr,
    BY_ROTATION: tl.constexpr,
) -> None:
    """Turn torques (batch, blocks, 3) back through the rotations, adding up input gradients.

    With BY_ROTATION nothing is added: `own_gradients` is (batch, rotations).
    """
    k = tl.program_id(0) % n_blocks
    sample = (tl.program_id(0) // n_blocks).to(tl.int64) * SAMPLES + tl.arange(0, SAMPLES)
    valid, row_starts = sample < batch, tl.minimum(sample, batch - 1) * width
    at = torques + (sample * n_blocks + k) * 3
    x = tl.load(at, valid, 0.0).to(affine.dtype.element_ty)
    y = tl.load(at + 1, valid, 0.0).to(affine.dtype.element_ty)
    z = tl.load(at + 2, valid, 0.0).to(affine.dtype.element_ty)
    first, last = tl.load(blocks + 8 * k + 6), tl.load(blocks + 8 * k + 7)
    for count in range(last - first):
        r = last - 1 - count
        axis, angle = tl.load(rotations + 2 * r), tl.load(rotations + 2 * r + 1)
        column, scale = tl.load(columns + angle), tl.load(affine + 2 * angle)
        gradient = 0.5 * scale * tl.where(axis == 0, x, tl.where(axis == 1, y, z))
        if BY_ROTATION:
            tl.store(own_gradients + sample * n_rotations + r, gradient, valid)
        elif column < 0:
            tl.atomic_add(shared_gradients + (-1 - column), tl.sum(gradient), sem="relaxed")
        elif scale != 0:
            tl.atomic_add(own_gradients + row_starts + column, gradient, valid, sem="relaxed")
        c, s = _turn(per_sample, shared, columns, affine, angle, row_starts)
        c, s = c * c - s * s, 2 * c * s
        x, y, z = (
            tl.where(axis == 0, x, tl.where(axis == 1, c * x - s * z, c * x + s * y)),
            tl.where(axis == 1, y, tl.where(axis == 2, c * y - s * x, c * y + s * z)),
            tl.where(axis == 2, z, tl.where(axis == 0, c * z - s * y, c * z + s * x)),
        )


@triton.jit
def _partner(re: tl.tensor, im: tl.tensor, rows: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    if re.dtype == tl.float32:  # one 64-bit gather halves the trips through shared memory
        low = re.to(tl.uint32, bitcast=True).to(tl.uint64)
        both = tl.gather(low | im.to(tl.uint32, bitcast=True).to(tl.uint64) << 32, rows, 0)
        return (
            both.to(tl.uint32).to(tl.float32, bitcast=True),
            (both >> 32).to(tl.uint32).to(tl.float32, bitcast=True),
        )
    else:
        return tl.gather(re, rows, 0), tl.gather(im, rows, 0)


@triton.jit
def _add_three(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, e: tl.tensor, f: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    return a + d, b + e, c + f


@triton.jit
def _mix(
    re: tl.tensor,
    im: tl.tensor,
    other_re: tl.tensor,
    other_im: tl.tensor,
    w: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    return (
        w * re + z * im - y * other_re + x * other_im,
        w * im - z * re - y * other_im - x * other_re,
    )


@triton.jit(do_not_specialize=["step", "n_blocks", "n_wires", "n_slots"])
def run_pass(
    psi: tl.tensor,
    adjoint: tl.tensor,
    quaternions: tl.tensor,
    torques: tl.tensor,
    passes: tl.tensor,
    offsets: tl.tensor,
    bases: tl.tensor,
    blocks: tl.tensor,
    controls: tl.tensor,
    step: int,
    n_blocks: int,
    n_wires: int,
    n_slots: int,
    TILE: tl.constexpr,
    FROM_ZERO: tl.constexpr,
    CONTROLLED: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Run one pass on one tile. Backward, add Im <adjoint| sigma |psi> to the torques.

    Torques are (batch, n_slots, blocks, 3). FROM_ZERO marks the pass that starts at |0...0>.
    """
    first, last = tl.load(passes + 3 * step), tl.load(passes + 3 * step + 1)
    n_bits, program = tl.load(passes + 3 * step + 2), tl.program_id(0).to(tl.int64)
    sample = program >> n_bits
    number, base = program - (sample << n_bits), program * 0
    for bit in range(n_bits):
        base ^= tl.load(bases + step * n_wires + bit) * (number >> bit & 1)
    rows, size = tl.arange(0, TILE), (program * 0 + 1) << n_wires
    address = tl.load(offsets + step * TILE + rows) ^ base
    at = 2 * sample * size + address
    if FROM_ZERO and not BACKWARD:
        re = (address == 0).to(psi.dtype.element_ty)
        im = tl.zeros_like(re)
    else:
        re, im = tl.load(psi + at), tl.load(psi + at + size)
    if BACKWARD:
        adjoint_re, adjoint_im = tl.load(adjoint + at), tl.load(adjoint + at + size)
    for count in range(last - first):
        k = last - 1 - count if BACKWARD else first + count
        block, q = blocks + 8 * k, quaternions + (sample * n_blocks + k) * 4
        partners, odd = rows ^ tl.load(block).to(tl.int32), _odd(rows, base, block + 1)
        w, x, y, z = tl.load(q), tl.load(q + 1), tl.load(q + 2), tl.load(q + 3)
        if BACKWARD:
            x, y, z = -x, -y, -z
        y, z = tl.where(odd, -y, y), tl.where(odd, -z, z)
        if CONTROLLED:
            active = rows >= 0
            for control in range(tl.load(block + 4), tl.load(block + 5)):
                active &= _odd(rows, base, controls + 2 * control)
            w, x = tl.where(active, w, 1), tl.where(active, x, 0)
            y, z = tl.where(active, y, 0), tl.where(active, z, 0)
        other_re, other_im = _partner(re, im, partners)
        if BACKWARD:
            tx = adjoint_re * other_im - adjoint_im * other_re
            ty = adjoint_re * other_re + adjoint_im * other_im
            tz = adjoint_re * im - adjoint_im * re
            ty, tz = tl.where(odd, ty, -ty), tl.where(odd, -tz, tz)
            if CONTROLLED:
                tx, ty, tz = (
                    tl.where(active, tx, 0),
                    tl.where(active, ty, 0),
                    tl.where(active, tz, 0),
                )
            if INTERPRETED:  # it runs a custom reduction one element at a time
                sum_x, sum_y, sum_z = tl.sum(tx), tl.sum(ty), tl.sum(tz)
            else:
                sum_x, sum_y, sum_z = tl.reduce((tx, ty, tz), 0, _add_three)
            axes = tl.arange(0, 4)
            torque = tl.where(axes == 0, sum_x, tl.where(axes == 1, sum_y, sum_z))
            slot = torques + ((sample * n_slots + number % n_slots) * n_blocks + k) * 3
            tl.atomic_add(slot + axes, torque.to(torques.dtype.element_ty), axes < 3, sem="relaxed")
            partner_re, partner_im = _partner(adjoint_re, adjoint_im, partners)
            adjoint_re, adjoint_im = _mix(
                adjoint_re, adjoint_im, partner_re, partner_im, w, x, y, z
            )
        re, im = _mix(re, im, other_re, other_im, w, x, y, z)
    if not (FROM_ZERO and BACKWARD):
        tl.store(psi + at, re)
        tl.store(psi + at + size, im)
        if BACKWARD:
            tl.store(adjoint + at, adjoint_re)
            tl.store(adjoint + at + size, adjoint_im)


@triton.jit
def _locate(n_wires: int, TILE: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """This program's sample, the state's size, and its tile of consecutive indices."""
    start = tl.program_id(0).to(tl.int64) * TILE
    size = (start * 0 + 1) << n_wires
    return start >> n_wires, size, start % size, tl.arange(0, TILE)


@triton.jit(do_not_specialize=["n_terms", "n_wires", "n_slots"])
def read_terms(
    psi: tl.tensor,
    adjoint: tl.tensor,
    terms: tl.tensor,
    readings: tl.tensor,
    n_terms: int,
    n_wires: int,
    n_slots: int,
    TILE: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Add <psi|P|psi> to readings (batch, n_slots, terms), or set adjoint = 2 sum reading P psi."""
    sample, size, start, rows = _locate(n_wires, TILE)
    origin = 2 * sample * size
    re, im = tl.load(psi + origin + start + rows), tl.load(psi + origin + size + start + rows)
    slot = readings + (sample * n_slots + start // TILE % n_slots) * n_terms
    sum_re, sum_im = tl.zeros_like(re), tl.zeros_like(re)
    for t in range(n_terms):
        flip, sign = tl.load(terms + 5 * t), tl.load(terms + 5 * t + 2)
        other_re, other_im = re, im
        if flip != 0:
            other = psi + origin + ((start + rows) ^ flip)
            other_re, other_im = tl.load(other), tl.load(other + size)
        if tl.load(terms + 5 * t + 1) != 0:
            other_re, other_im = -other_im, other_re
        odd = (_parity(rows & sign.to(tl.int32)) ^ _parity(start & sign)) == 1
        factor, output = tl.load(terms + 5 * t + 3).to(re.dtype), slot + tl.load(terms + 5 * t + 4)
        if BACKWARD:
            weight = 2 * factor * tl.load(output)
            weights = tl.where(odd, -weight, weight)
            sum_re, sum_im = sum_re + weights * other_re, sum_im + weights * other_im
        else:
            overlap = re * other_re + im * other_im
            total = factor * tl.sum(tl.where(odd, -overlap, overlap))
            tl.atomic_add(output, total.to(readings.dtype.element_ty), sem="relaxed")
    if BACKWARD:
        tl.store(adjoint + origin + start + rows, sum_re)
        tl.store(adjoint + origin + size + start + rows, sum_im)


@triton.jit(do_not_specialize=["half", "n_wires"])
def move_amplitudes(
    psi: tl.tensor,
    target: tl.tensor,
    samples: tl.tensor,
    addresses: tl.tensor,
    half: int,
    n_wires: int,
    TILE: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    """Exchange `samples`, (batch, 2**n, 1 or 2) in wire order, with states in a frame.

    Reading takes from `psi`. Writing fills `target`, for SEED_PROBS with 2 * samples * psi.
    """
    sample, size, start, rows = _locate(n_wires, TILE)
    index = start + rows
    address = tl.load(addresses + index // half) ^ tl.load(addresses + half + index % half)
    at, place = 2 * sample * size + address, sample * size + index
    if MODE == WRITE_STATE:
        tl.store(target + at, tl.load(samples + 2 * place))
        tl.store(target + at + size, tl.load(samples + 2 * place + 1))
    else:
        re, im = tl.load(psi + at), tl.load(psi + at + size)
        if MODE == READ_STATE:
            tl.store(samples + 2 * place, re)
            tl.store(samples + 2 * place + 1, im)
        elif MODE == READ_PROBS:
            tl.store(samples + place, re * re + im * im)
        else:
            weight = 2 * tl.load(samples + place)
            tl.store(target + at, weight * re)
            tl.store(target + at + size, weight * im)
