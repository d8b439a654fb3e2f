"""Reorder commuting blocks so that fewer passes hold them."""

from qtorch.engine.frame import Block, parity
from qtorch.engine.segment import Segment
from qtorch.engine.spans import Shear, Span, TileSpan

LOOK_AHEAD = 256  # blocks that a pass may leave behind before it closes
WORTHWHILE = 0.8  # of the passes; a smaller gain does not make up for breaking up layers


def in_few_passes(
    segment: Segment, tile_bits: int, lane_bits: int = 0, run_bits: int = 0
) -> Segment:
    """The same circuit, in the order in which `make_plan` should take its blocks."""
    if segment.n_wires <= tile_bits and not lane_bits:
        return segment
    shear = Shear({block.pair for block in segment.blocks}, segment.n_wires, lane_bits)
    sizes = tile_bits, len(shear.shifts), min(run_bits, tile_bits)
    n_as_written = _passes(segment.blocks, shear, sizes, 1)[1]
    blocks, n_reordered = _passes(segment.blocks, shear, sizes, LOOK_AHEAD)
    return segment.with_blocks(blocks) if n_reordered <= WORTHWHILE * n_as_written else segment


def _passes(
    blocks: list[Block], shear: Shear, sizes: tuple[int, int, int], look_ahead: int
) -> tuple[list[Block], int]:
    """Each pass takes every block that fits and commutes with all that it leaves behind."""
    waiting, ordered, count = blocks[::-1], [], 0
    while waiting:
        tile, flipped, read = TileSpan(*sizes), Span(), Span()
        left: list[Block] = []
        while waiting and len(left) < look_ahead:
            block = waiting.pop()
            masks = block.sign, *block.controls
            blocked = any(parity(block.pair & mask) for mask in read.basis) or any(
                parity(pair & mask) for pair in flipped.basis for mask in masks
            )
            if not blocked and tile.admit(shear.pair(block.pair)):
                ordered.append(block)
            else:
                left.append(block)
                flipped.extend([block.pair])
                read.extend(masks)
        waiting += reversed(left)
        count += 1
    return ordered, count
