"""Group the blocks of each pass into rounds.

A thread holds 2**register_bits amplitudes. In one round it applies diagonal blocks to them, and
then one mixing block for each register bit. Between rounds, the threads of a tile exchange their
amplitudes through shared memory. Diagonal blocks wait as long as they can, because a long run of
them costs little more than a short one.
"""

import math
from typing import NamedTuple

from qtorch.engine.compile.frame import Block, without_controls
from qtorch.engine.compile.ordering import reordered, take
from qtorch.engine.compile.plan import into_passes
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.spans import Span
from qtorch.engine.simulators.statevector.gpu.tables import RUN_CHUNK

RUN_BITS = 3  # a tile is made of runs of 8 neighbouring amplitudes, so that loads are whole sectors
MIN_PHASE_RUN = 3  # fewer diagonal blocks are cheaper one by one
LOOK_AHEAD = 96

# Machine instructions per amplitude in a training step, rounded.
EXCHANGE_COST = 18
GENERAL_BLOCK_COST = 40
ONE_AXIS_COST = 17
PHASE_COST = 25
PHASE_RUN_COST = 38
RUN_CHUNK_COST = 30


class Round(NamedTuple):
    """Its blocks act in the order of the fields."""

    phase_run: list[Block]  # diagonal blocks without controls, summed by one matrix product
    phases: list[Block]  # diagonal blocks, applied one by one
    mixers: list[Block]  # the pair mask of the j-th is the address of register bit j


class PassRounds(NamedTuple):
    tile: list[int]  # as in `plan.Pass`
    bases: list[int]
    rounds: list[Round]


def plan_rounds(
    segment: Segment, tile_bits: int, register_bits: int, phase_runs: bool
) -> list[PassRounds]:
    """With `phase_runs`, blocks are also split into their factors if that is cheaper."""
    segment = reordered(segment, tile_bits, run_bits=_run_bits(tile_bits))
    plans = [
        _plan(segment, tile_bits, register_bits, phase_runs, split)
        for split in ([False, True] if phase_runs else [False])
    ]
    return min(plans, key=_cost)


def _run_bits(tile_bits: int) -> int:
    """A tile needs one bit beside its runs, or a block with a high pair mask would fit no pass."""
    return min(RUN_BITS, tile_bits - 1)


def _plan(
    segment: Segment, tile_bits: int, register_bits: int, phase_runs: bool, split: bool
) -> list[PassRounds]:
    n_wires = segment.n_wires
    pairs = [block.pair for block in segment.blocks]
    run_bits = _run_bits(tile_bits)
    planned = []
    waiting: list[Block] = []  # between passes, the diagonal blocks that nothing has needed yet
    for step in into_passes(pairs, n_wires, segment.from_zero, tile_bits, run_bits=run_bits):
        blocks = segment.blocks[step.first : step.first + len(step.local_pairs)]
        if split:
            blocks = [factor for block in blocks for factor in _factors(block)]
        waiting = blocks[::-1] + waiting
        has_controls = any(block.controls for block in blocks)
        n_mixers = sum(bool(block.pair) for block in blocks)
        rounds = []
        while n_mixers:
            phases = []
            mixers = _take_mixers(waiting, n_wires, register_bits, has_controls)
            if not mixers:
                phases = take(waiting, lambda block: not block.pair, n_wires, LOOK_AHEAD)
                mixers = _take_mixers(waiting, n_wires, register_bits, has_controls)
            rounds.append(_round(phases, mixers, phase_runs))
            n_mixers -= len(mixers)
        planned.append(PassRounds(step.tile, step.bases, rounds))
    if waiting and segment.reads_phases:
        planned[-1].rounds.append(_round(waiting, [], phase_runs))
    return [step._replace(rounds=step.rounds or [Round([], [], [])]) for step in planned]


def _factors(block: Block) -> list[Block]:
    if not block.pair and len(block.controls) == 1:
        return without_controls(block)
    return [factor for factor in block.factors() or [block] if factor.rotations]


def _take_mixers(
    waiting: list[Block], n_wires: int, register_bits: int, may_interfere: bool
) -> list[Block]:
    """Pop up to one block per register bit.

    A block whose sign another one flips needs the slower code that controlled blocks use, so that
    is allowed only where the pass needs that code anyway.
    """
    chosen: list[Block] = []
    span = Span()

    def fits(block: Block) -> bool:
        if len(chosen) == register_bits or block.pair in span:
            return False
        if not may_interfere and any(block.flips(b) or b.flips(block) for b in chosen):
            return False
        chosen.append(block)
        span.extend([block.pair])
        return True

    return take(waiting, fits, n_wires, LOOK_AHEAD)


def _round(phases: list[Block], mixers: list[Block], phase_runs: bool) -> Round:
    free = [block for block in phases if not block.controls]
    if not phase_runs or len(free) < MIN_PHASE_RUN:
        return Round([], phases, mixers)
    return Round(free, [block for block in phases if block.controls], mixers)


def _cost(passes: list[PassRounds]) -> int:
    return sum(_round_cost(one) << len(step.bases) for step in passes for one in step.rounds)


def _round_cost(one: Round) -> int:
    cost = EXCHANGE_COST + PHASE_COST * len(one.phases)
    if one.phase_run:
        cost += PHASE_RUN_COST + RUN_CHUNK_COST * math.ceil(len(one.phase_run) / RUN_CHUNK.value)
    for block in one.mixers:
        axes = {axis for axis, _ in block.rotations}
        cost += ONE_AXIS_COST if len(axes) == 1 else GENERAL_BLOCK_COST
    return cost
