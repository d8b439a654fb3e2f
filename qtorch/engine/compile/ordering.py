"""Reorder commuting blocks, so that they meet a smaller state and fewer passes hold them."""

from collections.abc import Callable, Iterable

from qtorch.engine.compile.frame import Block, parity
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.spans import Span, TileSpan

LOOK_AHEAD = 256  # blocks that a search may leave behind before it ends
WORTHWHILE = 0.8  # of the cost; a smaller gain does not make up for breaking up layers
MIN_WIRES = 5
LOOK_BACK = 48  # layers that a block may overtake
N_KINDS = 3
PHASES, CONTROLLED, MIXING = range(N_KINDS)


def reordered(segment: Segment, tile_bits: int, run_bits: int = 0) -> Segment:
    """The same circuit, in the order in which `plan.into_passes` should take its blocks."""
    blocks, n_wires = segment.blocks, segment.n_wires
    if segment.from_zero:
        blocks = growing_late(blocks, n_wires, n_wires)
    if n_wires > tile_bits:
        sizes = tile_bits, min(run_bits, tile_bits)
        n_passes = _filling_passes(blocks, n_wires, sizes, 1)[1]
        filled, n_filled = _filling_passes(blocks, n_wires, sizes, LOOK_AHEAD)
        blocks = filled if n_filled <= WORTHWHILE * n_passes else blocks
    return segment.with_blocks(blocks)


def growing_late(blocks: list[Block], n_wires: int, max_bits: int) -> list[Block]:
    """From |0...0>, every new pair mask doubles the state. First run all that need no new one.

    The order stays as it is if that saves little on a state of up to 2**max_bits rows.
    """
    if n_wires < MIN_WIRES:
        return blocks
    waiting, ordered, support = blocks[::-1], [], Span()
    while waiting:
        support.extend([waiting[-1].pair])
        ordered += take(waiting, lambda block: block.pair in support, n_wires)
    return ordered if _work(ordered, max_bits) <= WORTHWHILE * _work(blocks, max_bits) else blocks


def _work(blocks: list[Block], max_bits: int) -> float:
    """The rows that the blocks meet. A diagonal block costs about a quarter of another."""
    support, total = Span(), 0.0
    for block in blocks:
        support.extend([block.pair], max_bits)
        total += 2 ** len(support.basis) * (1 if block.pair else 0.25)
    return total


def _filling_passes(
    blocks: list[Block], n_wires: int, sizes: tuple[int, int], look_ahead: int
) -> tuple[list[Block], int]:
    """The order in which each pass takes every block that it can, and the number of passes."""

    def fits(block: Block) -> bool:
        return tile.admit(block.pair)

    waiting, ordered, count = blocks[::-1], [], 0
    while waiting:
        tile = TileSpan(*sizes)
        ordered += take(waiting, fits, n_wires, look_ahead)
        count += 1
    return ordered, count


class Bundle:
    """Some blocks, and the masks that they flip and read."""

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        self.blocks: list[Block] = []
        self.flipped = Span()
        self.read = Span()
        for block in blocks:
            self.add(block)

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self.flipped.extend([block.pair])
        self.read.extend([block.sign, *block.controls])

    def commutes_with(self, block: Block) -> bool:
        masks = block.sign, *block.controls
        return not (
            any(parity(block.pair & mask) for mask in self.read.basis)
            or any(parity(pair & mask) for pair in self.flipped.basis for mask in masks)
        )


def in_layers(blocks: list[Block]) -> list[list[Block]]:
    """The same circuit, with each block in the earliest layer of its kind that it can reach.

    The kinds take turns: phases, controlled blocks, and independent blocks without controls.
    """
    layers: list[Bundle] = []
    for block in blocks:
        if block.pair and not block.controls:
            kind = MIXING
        else:
            kind = CONTROLLED if block.pair or len(block.controls) > 1 else PHASES
        place = len(layers)
        limit = max(place - LOOK_BACK, 0)
        while place > limit and layers[place - 1].commutes_with(block):
            place -= 1
        if kind == CONTROLLED and place:  # such a layer keeps its order, and needs no independence
            place -= (place - 1) % N_KINDS == CONTROLLED
        place += (kind - place) % N_KINDS
        layers += [Bundle() for _ in range(place + 1 - len(layers))]
        layers[place].add(block)
    return [layer.blocks for layer in layers if layer.blocks]


def take(
    waiting: list[Block], fits: Callable[[Block], bool], n_wires: int, look_ahead: int = LOOK_AHEAD
) -> list[Block]:
    """Pop the blocks that fit and that commute with all that they overtake.

    `waiting` is a stack: its last block is the next to act.
    """
    taken, left = [], Bundle()
    while waiting and len(left.blocks) < look_ahead and len(left.flipped.basis) < n_wires:
        block = waiting.pop()
        if left.commutes_with(block) and fits(block):
            taken.append(block)
        else:
            left.add(block)
    waiting += reversed(left.blocks)
    return taken
