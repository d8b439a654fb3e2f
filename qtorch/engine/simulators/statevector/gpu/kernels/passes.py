"""Run the rounds of one pass on the tiles that a program holds."""

import triton
import triton.language as tl

from qtorch.engine.simulators.statevector.gpu.kernels.arithmetic import parity
from qtorch.engine.simulators.statevector.gpu.kernels.blocks import apply_block
from qtorch.engine.simulators.statevector.gpu.kernels.phases import apply_phase_run
from qtorch.engine.simulators.statevector.gpu.kernels.registers import (
    corners,
    exchanged,
    load_all,
    store_all,
)
from qtorch.engine.simulators.statevector.gpu.kernels.torques import add_torque
from qtorch.engine.simulators.statevector.gpu.kernels.turns import apply_turn
from qtorch.engine.simulators.statevector.gpu.tables import (
    ABOUT_X,
    ABOUT_Y,
    ABOUT_Z,
    ADDRESS,
    BLOCK_COLUMNS,
    BLOCK_KIND,
    END_MIXER,
    FIRST_MIXER,
    FIRST_OF_RUN,
    FIRST_PHASE,
    GENERAL,
    IRREGULAR,
    MAX_REGISTER_BITS,
    NEXT_PLACE,
    PREVIOUS_PLACE,
    REGISTER_STEPS,
    ROUND_COLUMNS,
    SHEAR_SIGN,
    SIGN,
    VIEWS,
    Tables,
)


@triton.jit
def _first_register(
    tables: Tables, index: tl.tensor, VIEW: tl.constexpr, THREADS: tl.constexpr
) -> tl.tensor:
    """Where each thread's first amplitude lies in round `index`."""
    return tl.load(tables.threads + (VIEWS * index + VIEW) * THREADS + tl.arange(0, THREADS))


@triton.jit
def _all_registers(
    first: tl.tensor, tables: Tables, index: tl.tensor, VIEW: tl.constexpr, BITS: tl.constexpr
) -> tl.tuple:
    steps = tables.rounds + ROUND_COLUMNS * index + REGISTER_STEPS + VIEW * MAX_REGISTER_BITS
    return corners(first, steps, BITS)


@triton.jit
def _apply_one(
    held: tl.tuple,
    block: tl.tensor,
    address: tl.tensor,
    tables: Tables,
    sample_rows: tl.tuple,
    PAIR: tl.constexpr,
    TEAM: tl.constexpr,
    HAS_IRREGULAR: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> tl.tuple:
    """Apply one block by the code for its kind, and backward add its torque to memory.

    `held` is psi, the adjoint, and the sign that turns have left out of both. `sample_rows` are
    each thread's pointers to its sample's coefficients and its team's torques, and whether its
    sample exists.
    """
    psi, adjoint, sign = held
    sample_coefficients, torques, valid = sample_rows
    row = tables.blocks + BLOCK_COLUMNS * block
    kind = tl.load(row + BLOCK_KIND)
    odd = -parity(address & tl.load(row + SIGN))
    coefficients = ()
    for i in tl.static_range(4):
        coefficients += (tl.load(sample_coefficients + 4 * block + i),)
    masks = (odd, row, tables.controls, address)
    if PAIR == 0:
        PHASE: tl.constexpr = ABOUT_Z | IRREGULAR if HAS_IRREGULAR else ABOUT_Z
        psi, adjoint, torque = apply_block(
            psi, adjoint, coefficients, *masks, 0, PHASE, TEAM, BACKWARD
        )
    elif kind == ABOUT_Y:
        psi, adjoint, torque = apply_turn(
            psi, adjoint, coefficients, odd, PAIR, ABOUT_Y, TEAM, BACKWARD
        )
        sign *= coefficients[SHEAR_SIGN]
    elif kind == ABOUT_X:
        psi, adjoint, torque = apply_turn(
            psi, adjoint, coefficients, odd, PAIR, ABOUT_X, TEAM, BACKWARD
        )
        sign *= coefficients[SHEAR_SIGN]
    elif HAS_IRREGULAR and kind != GENERAL:
        psi, adjoint, torque = apply_block(
            psi, adjoint, coefficients, *masks, PAIR, GENERAL | IRREGULAR, TEAM, BACKWARD
        )
    else:
        psi, adjoint, torque = apply_block(
            psi, adjoint, coefficients, *masks, PAIR, GENERAL, TEAM, BACKWARD
        )
    if BACKWARD:
        add_torque(torques + 3 * block, torque, valid, TEAM)
    return psi, adjoint, sign


@triton.jit
def _apply_mixers(
    held: tl.tuple,
    row: tl.tensor,
    address: tl.tensor,
    tables: Tables,
    sample_rows: tl.tuple,
    BITS: tl.constexpr,
    TEAM: tl.constexpr,
    HAS_IRREGULAR: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> tl.tuple:
    first = tl.load(row + FIRST_MIXER)
    end = tl.load(row + END_MIXER)
    for bit in tl.static_range(
        BITS - 1 if BACKWARD else 0, -1 if BACKWARD else BITS, -1 if BACKWARD else 1
    ):
        if first + bit < end:
            held = _apply_one(
                held,
                first + bit,
                address,
                tables,
                sample_rows,
                1 << bit,
                TEAM,
                HAS_IRREGULAR,
                BACKWARD,
            )
    return held


@triton.jit
def run_rounds(
    source: tl.tensor,
    state: tl.tensor,
    adjoint_state: tl.tensor,
    coefficients: tl.tensor,
    torques: tl.tensor,
    tables: Tables,
    first_sample: tl.tensor,
    tile: tl.tensor,
    base: tl.tensor,
    first_round: tl.tensor,
    end_round: tl.tensor,
    from_zero: tl.tensor,
    batch: tl.tensor,
    n_wires: tl.tensor,
    n_blocks: tl.tensor,
    n_slots: tl.tensor,
    THREADS: tl.constexpr,
    SAMPLES: tl.constexpr,
    BITS: tl.constexpr,
    HAS_IRREGULAR: tl.constexpr,
    HAS_RUNS: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Take the tile that starts at address `base` from `source`, through the rounds, to `state`.

    With `from_zero` the pass starts at |0...0>, so forward it loads nothing, and backward it stores
    nothing. Coefficients are (batch, blocks, 4) and torques (batch, n_slots, blocks, 3). Each team
    adds to one slot, and teams take the slots in turn.
    """
    THREADS_PER_TILE: tl.constexpr = THREADS // SAMPLES
    TEAM: tl.constexpr = min(THREADS_PER_TILE, 32)
    TEAMS: tl.constexpr = THREADS_PER_TILE // TEAM
    EXCHANGE: tl.constexpr = NEXT_PLACE if BACKWARD else PREVIOUS_PLACE
    thread = tl.arange(0, THREADS)
    if SAMPLES == 1:
        sample = first_sample
        valid = thread >= 0
        sample_bits = tl.zeros([THREADS], tl.int32)
    else:  # threads past the batch repeat its last sample, and write nothing
        valid = first_sample + thread // THREADS_PER_TILE < batch
        sample = tl.minimum(first_sample + thread // THREADS_PER_TILE, batch - 1)
        sample_bits = (sample - first_sample).to(tl.int32) << n_wires  # no mask reaches these
    start = 2 * first_sample << n_wires
    coefficients += sample * n_blocks * 4
    torques += (sample * n_slots + (tile * TEAMS & (n_slots - 1))) * n_blocks * 3
    team_slot = thread // TEAM % TEAMS & (n_slots - 1)
    team_torques = torques + team_slot * n_blocks * 3 + thread % TEAM
    sample_rows = (coefficients, team_torques, valid)

    index = end_round - 1 if BACKWARD else first_round
    address = _first_register(tables, index, ADDRESS, THREADS) ^ base
    addresses = _all_registers(address ^ sample_bits, tables, index, ADDRESS, BITS)
    zero = tl.zeros([THREADS], state.dtype.element_ty)
    if BACKWARD:
        psi = load_all(source + start, addresses, BITS)
        adjoint = load_all(adjoint_state + start, addresses, BITS)
    else:
        adjoint = ((zero, zero),)  # unused
        if from_zero:
            psi = ()
            for i in tl.static_range(1 << BITS):
                psi += (((addresses[i] == sample_bits).to(zero.dtype), zero),)
        else:
            psi = load_all(source + start, addresses, BITS)

    held = (psi, adjoint, zero + 1)
    for count in tl.range(end_round - first_round, disable_licm=True):  # that would spill registers
        index = end_round - 1 - count if BACKWARD else first_round + count
        row = tables.rounds + ROUND_COLUMNS * index
        if count > 0:
            address = _first_register(tables, index, ADDRESS, THREADS) ^ base
            place = _first_register(tables, index, EXCHANGE, THREADS)
            places = _all_registers(place, tables, index, EXCHANGE, BITS)
            adjoint = exchanged(held[1], places, BITS) if BACKWARD else held[1]
            held = (exchanged(held[0], places, BITS), adjoint, held[2])
        if BACKWARD:
            held = _apply_mixers(
                held, row, address, tables, sample_rows, BITS, TEAM, HAS_IRREGULAR, True
            )
        first_phase = tl.load(row + FIRST_PHASE)
        if HAS_RUNS:
            first_of_run = tl.load(row + FIRST_OF_RUN)
            if first_of_run < first_phase:
                psi, adjoint = apply_phase_run(
                    held[0],
                    held[1],
                    first_of_run,
                    first_phase,
                    base,
                    tables,
                    coefficients,
                    torques,
                    BITS,
                    BACKWARD,
                )
                held = (psi, adjoint, held[2])
        block = first_phase
        end_phase = tl.load(row + FIRST_MIXER)
        while block < end_phase:  # Triton 3.6 would take two copies of `held` through a `for`
            held = _apply_one(
                held, block, address, tables, sample_rows, 0, TEAM, HAS_IRREGULAR, BACKWARD
            )
            block += 1
        if not BACKWARD:
            held = _apply_mixers(
                held, row, address, tables, sample_rows, BITS, TEAM, HAS_IRREGULAR, False
            )

    psi, adjoint, sign = held
    addresses = _all_registers(address ^ sample_bits, tables, index, ADDRESS, BITS)
    if not BACKWARD:
        store_all(state + start, addresses, psi, sign, valid, BITS)
    elif not from_zero:
        store_all(state + start, addresses, psi, sign, valid, BITS)
        store_all(adjoint_state + start, addresses, adjoint, sign, valid, BITS)
