"""Read outputs from the final state, or, backward, set the adjoint state from their cotangent.

A program takes WIDTH consecutive amplitudes, starting at `start`, of each of its samples.
"""

import triton
import triton.language as tl

from qtorch.engine.simulators.statevector.gpu.kernels.arithmetic import (
    dot_with_signs,
    parity,
    signs,
)
from qtorch.engine.simulators.statevector.gpu.kernels.registers import (
    load_amplitude,
    store_amplitude,
)
from qtorch.engine.simulators.statevector.gpu.tables import (
    AMPLITUDES,
    PAULI_STRINGS,
    TERM_COLUMNS,
    TERM_FACTOR,
    TERM_FLIP,
    TERM_IMAGINARY,
    TERM_SIGN,
    Z_STRINGS,
)

COLUMNS = tl.constexpr(32)  # Z strings see a tile as a matrix with this many columns
TERMS = tl.constexpr(32)  # and are taken this many at a time


@triton.jit
def _amplitudes(
    state: tl.tensor,
    adjoint: tl.tensor,
    values: tl.tensor,
    addresses: tl.tensor,
    indices: tl.tensor,
    valid: tl.tensor,
    n_wires: tl.tensor,
    READOUT: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Amplitudes or probabilities, in the order of the wires."""
    low_bits = (n_wires + 1) // 2
    high = tl.load(addresses + (indices >> low_bits))
    address = high ^ tl.load(addresses + (1 << low_bits) + (indices & ((1 << low_bits) - 1)))
    if READOUT == AMPLITUDES and BACKWARD:
        store_amplitude(adjoint, address, load_amplitude(values, indices), valid)
    else:
        re, im = load_amplitude(state, address)
        if READOUT == AMPLITUDES:
            store_amplitude(values, indices, (re, im), valid)
        elif BACKWARD:
            weight = 2 * tl.load(values + indices)
            store_amplitude(adjoint, address, (weight * re, weight * im), valid)
        else:
            tl.store(values + indices, re * re + im * im, valid)


@triton.jit
def _pauli_strings(
    state: tl.tensor,
    adjoint: tl.tensor,
    values: tl.tensor,
    terms: tl.tensor,
    indices: tl.tensor,
    valid: tl.tensor,
    n_terms: tl.tensor,
    BACKWARD: tl.constexpr,
) -> None:
    """values[t] = <psi|P_t|psi>, or adjoint = 2 sum_t values[t] P_t psi."""
    re, im = load_amplitude(state, indices)
    sum_re = tl.zeros_like(re)
    sum_im = tl.zeros_like(re)
    for t in range(n_terms):
        row = terms + TERM_COLUMNS * t
        flip = tl.load(row + TERM_FLIP)
        other_re, other_im = re, im
        if flip != 0:
            other_re, other_im = load_amplitude(state, indices ^ flip)
        if tl.load(row + TERM_IMAGINARY) != 0:
            other_re, other_im = -other_im, other_re
        odd = parity(indices & tl.load(row + TERM_SIGN)) != 0
        factor = tl.load(row + TERM_FACTOR).to(re.dtype)
        if BACKWARD:
            weight = 2 * factor * tl.load(values + t)
            weights = tl.where(odd, -weight, weight)
            sum_re += weights * other_re
            sum_im += weights * other_im
        else:
            overlap = re * other_re + im * other_im
            total = tl.sum(tl.where(odd, -overlap, overlap), 1, keep_dims=True)
            tl.store(values + t, factor * total, valid)
    if BACKWARD:
        store_amplitude(adjoint, indices, (sum_re, sum_im), valid)


@triton.jit
def _z_strings(
    state: tl.tensor,
    adjoint: tl.tensor,
    values: tl.tensor,
    terms: tl.tensor,
    start: tl.tensor,
    n_terms: tl.tensor,
    WIDTH: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """As `_pauli_strings`, for one sample. A string's sign is its row's times its column's."""
    rows = start + tl.arange(0, WIDTH // COLUMNS) * COLUMNS
    columns = tl.arange(0, COLUMNS)
    indices = rows[:, None] + columns[None, :]
    re, im = load_amplitude(state, indices)
    weights = tl.zeros_like(re)
    for first in tl.range(0, n_terms, TERMS, num_stages=1):
        t = first + tl.arange(0, TERMS)
        masks = tl.load(terms + TERM_COLUMNS * t + TERM_SIGN, t < n_terms, 0)
        by_row = signs(rows[:, None] & masks[None, :])
        if BACKWARD:
            by_row *= 2 * tl.load(values + t, t < n_terms, 0.0)[None, :]
            weights = dot_with_signs(by_row, signs(masks[:, None] & columns[None, :]), weights)
        else:
            by_column = signs(columns[:, None] & masks[None, :])
            sums = dot_with_signs(re * re + im * im, by_column, tl.zeros_like(by_row))
            tl.store(values + t, tl.sum(by_row * sums, 0), t < n_terms)
    if BACKWARD:
        store_amplitude(adjoint, indices, (weights * re, weights * im), indices >= 0)


@triton.jit
def read_tile(
    state: tl.tensor,
    adjoint: tl.tensor,
    values: tl.tensor,
    table: tl.tensor,
    first_sample: tl.tensor,
    tile: tl.tensor,
    batch: tl.tensor,
    n_wires: tl.tensor,
    n_terms: tl.tensor,
    WIDTH: tl.constexpr,
    SAMPLES: tl.constexpr,
    READOUT: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Fill `values`, or backward fill `adjoint` from them. `table` is `Tables.readout`.

    `values` are (batch, 2**n) amplitudes or probabilities. For strings they are (batch, tiles,
    terms) partial sums forward, and (batch, terms) backward.
    """
    if READOUT == Z_STRINGS:
        samples = first_sample
    else:
        samples = first_sample + tl.arange(0, SAMPLES)[:, None]
    valid = samples < batch
    samples = tl.minimum(samples, batch - 1)
    first_amplitude = samples << n_wires
    state += 2 * first_amplitude
    adjoint += 2 * first_amplitude
    start = tile.to(table.dtype.element_ty) * WIDTH
    indices = start + tl.arange(0, WIDTH)[None, :]
    if READOUT >= PAULI_STRINGS:
        values += (samples if BACKWARD else first_amplitude // WIDTH + tile) * n_terms
        if READOUT == Z_STRINGS:
            _z_strings(state, adjoint, values, table, start, n_terms, WIDTH, BACKWARD)
        else:
            _pauli_strings(state, adjoint, values, table, indices, valid, n_terms, BACKWARD)
    else:
        values += first_amplitude * (2 if READOUT == AMPLITUDES else 1)
        _amplitudes(state, adjoint, values, table, indices, valid, n_wires, READOUT, BACKWARD)
