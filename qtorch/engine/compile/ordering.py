"""Reorder commuting blocks, so that they meet a smaller state and fewer passes hold them."""

from collections.abc import Callable

from qtorch.engine.compile.frame import Block, parity
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.spans import Shear, Span, TileSpan

LOOK_AHEAD = 256  # blocks that a search may leave behind before it ends
WORTHWHILE = 0.8  # of the cost; a smaller gain does not make up for breaking up layers
MIN_WIRES = 5


def reordered(segment: Segment, tile_bits: int, lane_bits: int = 0, run_bits: int = 0) -> Segment:
    """The same circuit, in the order in which `make_plan` should take its blocks."""
    blocks, n_wires = segment.blocks, segment.n_wires
    if segment.from_zero and n_wires >= MIN_WIRES:
        late = _growing_late(blocks, n_wires)
        limit = n_wires - lane_bits
        blocks = late if _work(late, limit) <= WORTHWHILE * _work(blocks, limit) else blocks
    if n_wires > tile_bits or lane_bits:
        shear = Shear({block.pair for block in blocks}, n_wires, lane_bits)
        sizes = tile_bits, len(shear.shifts), min(run_bits, tile_bits)
        n_passes = _filling_passes(blocks, n_wires, shear, sizes, 1)[1]
        filled, n_filled = _filling_passes(blocks, n_wires, shear, sizes, LOOK_AHEAD)
        blocks = filled if n_filled <= WORTHWHILE * n_passes else blocks
    return segment.with_blocks(blocks)


def _growing_late(blocks: list[Block], n_wires: int) -> list[Block]:
    """From |0...0>, every new pair mask doubles the state. First run all that need no new one."""
    waiting, ordered, support = blocks[::-1], [], Span()
    while waiting:
        support.extend([waiting[-1].pair])
        ordered += take(waiting, lambda block: block.pair in support, n_wires)
    return ordered


def _work(blocks: list[Block], max_bits: int) -> float:
    """The rows that the blocks meet. A diagonal block costs about a quarter of another."""
    support, total = Span(), 0.0
    for block in blocks:
        support.extend([block.pair], max_bits)
        total += 2 ** len(support.basis) * (1 if block.pair else 0.25)
    return total


def _filling_passes(
    blocks: list[Block], n_wires: int, shear: Shear, sizes: tuple[int, int, int], look_ahead: int
) -> tuple[list[Block], int]:
    """The order in which each pass takes every block that it can, and the number of passes."""

    def fits(block: Block) -> bool:
        return tile.admit(shear.pair(block.pair))

    waiting, ordered, count = blocks[::-1], [], 0
    while waiting:
        tile = TileSpan(*sizes)
        ordered += take(waiting, fits, n_wires, look_ahead)
        count += 1
    return ordered, count


def take(
    waiting: list[Block], fits: Callable[[Block], bool], n_wires: int, look_ahead: int = LOOK_AHEAD
) -> list[Block]:
    """Pop the blocks that fit and that commute with all that they overtake.

    `waiting` is a stack: its last block is the next to act.
    """
    taken, flipped, read = [], Span(), Span()
    left: list[Block] = []
    while waiting and len(left) < look_ahead and len(flipped.basis) < n_wires:
        block = waiting.pop()
        masks = block.sign, *block.controls
        blocked = any(parity(block.pair & mask) for mask in read.basis) or any(
            parity(pair & mask) for pair in flipped.basis for mask in masks
        )
        if not blocked and fits(block):
            taken.append(block)
        else:
            left.append(block)
            flipped.extend([block.pair])
            read.extend(masks)
    waiting += reversed(left)
    return taken
