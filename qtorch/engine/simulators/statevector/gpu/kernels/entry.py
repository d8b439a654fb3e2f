"""The kernels that the host launches.

A state of several tiles takes a launch for each stage and pass. If it is one tile, a program has
its samples to itself, and runs all stages of a direction in one launch.

Grids have one axis, the only one without a low cap. No size is compiled into a kernel.
"""

import triton
import triton.language as tl

from qtorch.engine.simulators.statevector.gpu.kernels.binding import bind_blocks, unbind_blocks
from qtorch.engine.simulators.statevector.gpu.kernels.passes import run_rounds
from qtorch.engine.simulators.statevector.gpu.kernels.readout import read_tile
from qtorch.engine.simulators.statevector.gpu.tables import Tables

_SIZES = ["batch", "width", "n_blocks"]
_ONE_TILE_SIZES = [*_SIZES, "n_wires", "n_terms", "n_rounds", "from_zero"]


@triton.jit
def _binding_grid(n_blocks: tl.tensor, BLOCKS: tl.constexpr, SAMPLES: tl.constexpr) -> tl.tuple:
    n_groups = tl.cdiv(n_blocks, BLOCKS)
    blocks = tl.program_id(0) % n_groups * BLOCKS + tl.arange(0, BLOCKS)
    samples = (tl.program_id(0) // n_groups).to(tl.int64) * SAMPLES + tl.arange(0, SAMPLES)
    return blocks[:, None], samples[None, :]


@triton.jit(do_not_specialize=_SIZES)
def bind(
    per_sample: tl.tensor,
    shared: tl.tensor,
    coefficients: tl.tensor,
    tables: Tables,
    batch: int,
    width: int,
    n_blocks: int,
    BLOCKS: tl.constexpr,
    SAMPLES: tl.constexpr,
) -> None:
    blocks, samples = _binding_grid(n_blocks, BLOCKS, SAMPLES)
    bind_blocks(
        per_sample, shared, coefficients, tables, blocks, samples, batch, width, n_blocks, True
    )


@triton.jit(do_not_specialize=[*_SIZES, "n_rotations"])
def unbind(
    per_sample: tl.tensor,
    shared: tl.tensor,
    torques: tl.tensor,
    own_gradients: tl.tensor,
    shared_gradients: tl.tensor,
    tables: Tables,
    batch: int,
    width: int,
    n_blocks: int,
    n_rotations: int,
    BLOCKS: tl.constexpr,
    SAMPLES: tl.constexpr,
    BY_ROTATION: tl.constexpr,
) -> None:
    blocks, samples = _binding_grid(n_blocks, BLOCKS, SAMPLES)
    unbind_blocks(
        per_sample, shared, torques, own_gradients, shared_gradients, tables,
        blocks, samples, batch, width, n_blocks, n_rotations, BY_ROTATION,
    )  # fmt: skip


@triton.jit(
    do_not_specialize=[
        *("n_bases", "first_tile", "launch_bits", "first_round", "end_round", "from_zero"),
        *("batch", "n_wires", "n_blocks", "n_slots"),
    ]
)
def run_pass(
    source: tl.tensor,
    state: tl.tensor,
    adjoint: tl.tensor,
    coefficients: tl.tensor,
    torques: tl.tensor,
    tables: Tables,
    bases: tl.tensor,
    n_bases: int,
    first_tile: int,
    launch_bits: int,
    first_round: int,
    end_round: int,
    from_zero: int,
    batch: int,
    n_wires: int,
    n_blocks: int,
    n_slots: int,
    THREADS: tl.constexpr,
    SAMPLES: tl.constexpr,
    BITS: tl.constexpr,
    HAS_IRREGULAR: tl.constexpr,
    HAS_RUNS: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Run one pass on 2**launch_bits tiles of each sample, from `first_tile` on."""
    group = tl.program_id(0) >> launch_bits
    tile = first_tile + tl.program_id(0) - (group << launch_bits)
    bit = tl.arange(0, 32)
    base = tl.xor_sum(tl.load(bases + bit, bit < n_bases, 0) * (tile >> bit & 1))
    run_rounds(
        source, state, adjoint, coefficients, torques, tables,
        group.to(tl.int64) * SAMPLES, tile, base, first_round, end_round, from_zero != 0,
        batch, n_wires, n_blocks, n_slots,
        THREADS, SAMPLES, BITS, HAS_IRREGULAR, HAS_RUNS, BACKWARD,
    )  # fmt: skip


@triton.jit(do_not_specialize=["batch", "n_wires", "n_tiles", "n_terms"])
def read_out(
    state: tl.tensor,
    adjoint: tl.tensor,
    values: tl.tensor,
    table: tl.tensor,
    batch: int,
    n_wires: int,
    n_tiles: int,
    n_terms: int,
    WIDTH: tl.constexpr,
    SAMPLES: tl.constexpr,
    READOUT: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    first_sample = (tl.program_id(0) // n_tiles).to(tl.int64) * SAMPLES
    read_tile(
        state, adjoint, values, table, first_sample, tl.program_id(0) % n_tiles,
        batch, n_wires, n_terms, WIDTH, SAMPLES, READOUT, BACKWARD,
    )  # fmt: skip


@triton.jit(do_not_specialize=_ONE_TILE_SIZES)
def one_tile_forward(
    per_sample: tl.tensor,
    shared: tl.tensor,
    source: tl.tensor,
    state: tl.tensor,
    coefficients: tl.tensor,
    output: tl.tensor,
    tables: Tables,
    batch: int,
    width: int,
    n_blocks: int,
    n_wires: int,
    n_terms: int,
    n_rounds: int,
    from_zero: int,
    THREADS: tl.constexpr,
    SAMPLES: tl.constexpr,
    BITS: tl.constexpr,
    HAS_IRREGULAR: tl.constexpr,
    HAS_RUNS: tl.constexpr,
    READOUT: tl.constexpr,
) -> None:
    """`bind`, `run_pass` and `read_out`. A barrier makes one stage's writes visible to the next."""
    first_sample = tl.program_id(0).to(tl.int64) * SAMPLES
    samples = first_sample + tl.arange(0, SAMPLES)[None, :]
    zero = tl.zeros((), tl.int32)
    for first in range(0, n_blocks, THREADS // SAMPLES):
        blocks = first + tl.arange(0, THREADS // SAMPLES)[:, None]
        bind_blocks(
            per_sample, shared, coefficients, tables, blocks, samples, batch, width, n_blocks,
            HAS_RUNS,
        )  # fmt: skip
    tl.debug_barrier()
    run_rounds(
        source, state, state, coefficients, coefficients, tables,
        first_sample, zero, zero, zero, n_rounds, from_zero != 0, batch, n_wires, n_blocks, 1,
        THREADS, SAMPLES, BITS, HAS_IRREGULAR, HAS_RUNS, False,
    )  # fmt: skip
    tl.debug_barrier()
    read_tile(
        state, state, output, tables.readout, first_sample, zero,
        batch, n_wires, n_terms, THREADS // SAMPLES << BITS, SAMPLES, READOUT, False,
    )  # fmt: skip


@triton.jit(do_not_specialize=_ONE_TILE_SIZES)
def one_tile_backward(
    per_sample: tl.tensor,
    shared: tl.tensor,
    state: tl.tensor,
    adjoint: tl.tensor,
    coefficients: tl.tensor,
    cotangent: tl.tensor,
    torques: tl.tensor,
    own_gradients: tl.tensor,
    shared_gradients: tl.tensor,
    tables: Tables,
    batch: int,
    width: int,
    n_blocks: int,
    n_wires: int,
    n_terms: int,
    n_rounds: int,
    from_zero: int,
    THREADS: tl.constexpr,
    SAMPLES: tl.constexpr,
    BITS: tl.constexpr,
    HAS_IRREGULAR: tl.constexpr,
    HAS_RUNS: tl.constexpr,
    READOUT: tl.constexpr,
) -> None:
    """`read_out`, `run_pass` and `unbind`, backward."""
    first_sample = tl.program_id(0).to(tl.int64) * SAMPLES
    samples = first_sample + tl.arange(0, SAMPLES)[None, :]
    zero = tl.zeros((), tl.int32)
    read_tile(
        state, adjoint, cotangent, tables.readout, first_sample, zero,
        batch, n_wires, n_terms, THREADS // SAMPLES << BITS, SAMPLES, READOUT, True,
    )  # fmt: skip
    tl.debug_barrier()
    run_rounds(
        state, state, adjoint, coefficients, torques, tables,
        first_sample, zero, zero, zero, n_rounds, from_zero != 0, batch, n_wires, n_blocks, 1,
        THREADS, SAMPLES, BITS, HAS_IRREGULAR, HAS_RUNS, True,
    )  # fmt: skip
    tl.debug_barrier()
    for first in range(0, n_blocks, THREADS // SAMPLES):
        blocks = first + tl.arange(0, THREADS // SAMPLES)[:, None]
        unbind_blocks(
            per_sample, shared, torques, own_gradients, shared_gradients, tables,
            blocks, samples, batch, width, n_blocks, 0, False,
        )  # fmt: skip
