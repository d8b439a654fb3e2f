"""Rewrite blocks into what the CPU runs fastest: Y rotations, runs of phases and 4 x 4 matrices."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from math import ceil, pi

from qtorch.engine.compile.frame import Block, without_controls
from qtorch.engine.compile.fusion import on_two_wires
from qtorch.engine.compile.operations import Angle, X, Y, Z
from qtorch.engine.compile.ordering import in_layers, take
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.spans import Span
from qtorch.engine.compile.tiling import Shape, into_full_passes

TABLE_BITS = 6  # the masks of a table of phases span at most so many dimensions
MIN_ROW_BITS = 7  # on fewer rows nothing is gained
MIN_BLOCKS = 4  # nor in a shorter run of phases
MIN_TILE_BITS_TO_FUSE = 8  # each tile builds its matrices anew

# The times of sweeps, against that for a block with one axis.
GENERAL_COST = 1.25
MATRIX_COST = 1.8
TABLE_COST = 0.4  # for each table of phases, beyond the trip itself

Step = list[Block]  # one block, or several that are applied as one matrix


def rewritten(blocks: list[Block], shape: Shape, segment: Segment, fuses: bool) -> list[list[Step]]:
    """Passes that give the same outputs as these blocks, which are the segment's in a layout."""
    # A global phase costs least at the start.
    blocks = sorted(blocks, key=lambda block: bool(block.sign or block.controls))
    if not segment.reads_phases:
        blocks = _without_closing_phases(blocks, shape.n_wires)
    full_passes = into_full_passes(blocks, shape)
    if shape.n_wires - shape.lane_bits < MIN_ROW_BITS:
        return [[[block] for block in members] for members in full_passes]
    support = Span([] if segment.from_zero else shape.units)
    fuses = fuses and shape.tile_bits >= MIN_TILE_BITS_TO_FUSE
    passes = []
    for members in full_passes:
        opening, *stages = _stages(members, support)
        steps = _cheapest([], opening, fuses)
        for stage in stages:
            steps += _cheapest(stage[:1], stage[1:], fuses)
        passes.append(steps)
    for earlier, later in pairwise(passes):  # phases that meet can share a sweep
        while later and _is_phase(later[0]):
            earlier.append(later.pop(0))
    while not segment.reads_phases and passes[-1] and _is_phase(passes[-1][-1]):
        passes[-1].pop()
    return passes


def _is_phase(step: Step) -> bool:
    return len(step) == 1 and not step[0].pair


def _without_closing_phases(blocks: list[Block], n_wires: int) -> list[Block]:
    """Those that could act last change no probability."""
    kept = list(blocks)
    take(kept, lambda block: not block.pair, n_wires)
    return kept


def _stages(blocks: list[Block], support: Span) -> list[list[Block]]:
    """Cut before each block that doubles the support, which grows as they are met."""
    stages: list[list[Block]] = [[]]
    for block in blocks:
        if block.pair not in support:
            support.extend([block.pair])
            stages.append([])
        stages[-1].append(block)
    return stages


def _cheapest(fixed: list[Block], blocks: list[Block], fuses: bool) -> list[Step]:
    """Steps for the fixed blocks and then the others, which may move."""
    layers = in_layers(blocks)
    choices = []
    for min_blocks in (len(blocks) + 1, 4, 2):
        split = fixed + [block for layer in layers for block in _split(layer, min_blocks)]
        choices.append([[block] for block in _phases_without_controls(split)])
    if fuses:
        runs = on_two_wires(fixed + blocks)
        choices.append([step for run in runs for step in _fused_if_cheaper(run)])
    return min(choices, key=_cost)


def _fused_if_cheaper(run: list[Block]) -> list[Step]:
    return min([[block] for block in run], [run], key=_cost)


def _cost(steps: list[Step]) -> float:
    """The rough time of the sweeps that `schedule` will make."""
    total = MATRIX_COST * sum(len(step) > 1 for step in steps)
    phases: list[int] = []  # the masks of the present run
    unpaired = None  # the Y rotation before
    for step in [*steps, []]:
        block = step[0] if len(step) == 1 else None
        if block and not block.pair and not block.controls:
            phases.append(block.sign)
            unpaired = None
            continue
        n_tables = ceil(len(Span(phases).basis) / TABLE_BITS)
        total += min(len(phases), 1 + TABLE_COST * n_tables)
        phases = []
        is_y = block is not None and is_y_rotation(block)
        if block and is_y and unpaired and independent(unpaired, block):
            unpaired = None
            continue
        unpaired = block if is_y else None
        if block:
            has_one_axis = len({axis for axis, _ in block.rotations}) == 1
            total += (1 if has_one_axis else GENERAL_COST) / 2 ** len(block.controls)
    return total


def _phases_without_controls(blocks: list[Block]) -> Iterator[Block]:
    """In long runs of phases, write those with one control as plain ones, which share a sweep."""
    for are_phases, members in groupby(blocks, lambda b: not b.pair and len(b.controls) <= 1):
        run = list(members)
        if are_phases and len(run) >= MIN_BLOCKS:
            for block in run:
                yield from without_controls(block)
        else:
            yield from run


def independent(a: Block, b: Block) -> bool:
    """Whether both mix rows, without controls, and neither changes the other's wire."""
    return bool(a.pair and b.pair) and not (a.controls or b.controls or a.flips(b) or b.flips(a))


def is_y_rotation(block: Block) -> bool:
    """A real rotation, which costs half of a general block."""
    return not block.controls and all(axis == Y for axis, _ in block.rotations)


def _split(layer: list[Block], min_blocks: int) -> list[Block]:
    """Write blocks as phase, Y rotation, phase. The layer's phases can then share sweeps."""
    parts = [(block, _around_y(block)) for block in layer]
    chosen = [part for _, part in parts if part]
    if len(chosen) < min_blocks:
        return layer
    before, middles, after = zip(*chosen, strict=True)
    rest = [block for block, part in parts if not part]
    return [block for block in (*before, *middles, *rest, *after) if block.rotations]


def _around_y(block: Block) -> tuple[Block, Block, Block] | None:
    """`Block.factors`, with the middle one about the Y axis."""
    if (factors := block.factors()) is None:
        return None
    before, middle, after = factors
    if middle.rotations[0][0] == X:  # RX = RZ(-pi / 2) RY RZ(pi / 2)
        before.rotations.append((Z, Angle(offset=pi / 2)))
        after.rotations.insert(0, (Z, Angle(offset=-pi / 2)))
        middle.rotations = [(Y, angle) for _, angle in middle.rotations]
    return before, middle, after
