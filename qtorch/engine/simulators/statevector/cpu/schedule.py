"""Arrange a segment for the CPU: its layout, its passes and their sweeps, all as tables."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qtorch.engine.compile.layout import Layout, growing_layout, plain_layout
from qtorch.engine.compile.ordering import growing_late
from qtorch.engine.compile.plan import (
    BLOCK_COLUMNS,
    BLOCK_END_ROTATION,
    BLOCK_FIRST_ROTATION,
    PASS_COLUMNS,
    PASS_FIRST_BLOCK,
    ROTATION_ANGLE,
    Table,
    as_table,
    make_plan,
)
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.tiling import Shape
from qtorch.engine.simulators.statevector.cpu.rewriting import Step, rewritten
from qtorch.engine.simulators.statevector.cpu.routes import make_route
from qtorch.engine.simulators.statevector.cpu.sweeps import (
    CONTROL_SWITCH,
    PHASES_COLUMNS,
    SWEEP_COLUMNS,
    SweepWriter,
)

# A pass has the plan's columns, and then these.
PASS_FIRST_SWEEP = PASS_COLUMNS
PASS_END_SWEEP = PASS_COLUMNS + 1


class Schedule(NamedTuple):
    """The fields of `Plan` and its `Tables`, and how the kernels walk them."""

    passes: Table
    offsets: Table
    bases: Table
    blocks: Table  # in the sweeps' order; in a phase table, a block's local sign is its entry
    controls: Table
    rotations: Table
    terms: Table
    sweeps: Table  # (sweeps, SWEEP_COLUMNS)
    steps: Table  # [sweep, t]: what the sweep XORs into its place when its counter ends in t zeros
    phase_tables: Table  # (tables, PHASES_COLUMNS)
    per_sample_blocks: Table  # 1 for a block with an angle that differs between samples
    columns: Table
    affine: NDArray[np.float64]
    first_route: Table  # as from `make_route`, for given initial states
    last_route: Table  # and for a dense output
    lane_bits: int
    n_shared: int


def make_schedule(segment: Segment, tile_bits: int, lane_bits: int, trains: bool) -> Schedule:
    """For tiles of 2**tile_bits rows, and up to `lane_bits` address bits within a vector.

    Unless it `trains`, it can only be run forwards.
    """
    layout, shape, all_steps = _planned(segment, tile_bits, lane_bits, not trains)
    members = [[block for step in steps for block in step] for steps in all_steps]
    segment = segment.with_blocks(block for own in members for block in own)
    plan = make_plan(segment, layout, members, shape)
    writer = SweepWriter(segment.blocks, plan, shape.tile_bits)
    passes = []
    for row, steps in zip(plan.tables.passes.tolist(), all_steps, strict=True):
        first_sweep = len(writer.sweeps)
        writer.add_pass(row[PASS_FIRST_BLOCK], steps)
        passes.append((*row, first_sweep, len(writer.sweeps)))
    blocks = writer.blocks
    angles = plan.tables.rotations[:, ROTATION_ANGLE].tolist()
    last_angles = [max(angles[b[BLOCK_FIRST_ROTATION] : b[BLOCK_END_ROTATION]]) for b in blocks]
    return Schedule(
        passes=as_table(passes, PASS_END_SWEEP + 1),
        offsets=plan.tables.offsets,
        bases=plan.tables.bases,
        blocks=as_table(blocks, BLOCK_COLUMNS),
        controls=as_table(writer.controls, CONTROL_SWITCH + 1),
        rotations=plan.tables.rotations,
        terms=plan.tables.terms,
        sweeps=as_table(writer.sweeps, SWEEP_COLUMNS),
        steps=as_table(writer.steps, writer.n_steps),
        phase_tables=as_table(writer.phase_tables, PHASES_COLUMNS),
        per_sample_blocks=np.array([a >= segment.n_shared for a in last_angles], np.int64),
        columns=plan.columns,
        affine=plan.affine,
        first_route=make_route([] if segment.from_zero else plan.first_pairs, layout.lane_bits),
        last_route=make_route([] if segment.terms else plan.last_pairs, layout.lane_bits),
        lane_bits=layout.lane_bits,
        n_shared=segment.n_shared,
    )


def _planned(
    segment: Segment, tile_bits: int, lane_bits: int, fuses: bool
) -> tuple[Layout, Shape, list[list[Step]]]:
    """The layout of the state, and the steps of each pass."""
    blocks, n_wires = segment.blocks, segment.n_wires
    grows = segment.from_zero and n_wires - lane_bits > tile_bits
    if segment.from_zero:
        blocks = growing_late(blocks, n_wires, n_wires if grows else n_wires - lane_bits)
    if grows:
        layout = growing_layout(blocks, n_wires, lane_bits, tile_bits)
    else:
        layout = plain_layout(blocks, n_wires, lane_bits)
    shape = Shape(n_wires, layout.lane_bits, min(tile_bits, n_wires - layout.lane_bits))
    return layout, shape, rewritten(list(map(layout.block, blocks)), shape, segment, fuses)
