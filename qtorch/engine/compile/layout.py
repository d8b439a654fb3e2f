"""Where the CPU keeps each amplitude: a change of the basis in which addresses are written."""

import functools
import random
from collections.abc import Sequence

from qtorch.engine.compile.frame import Block
from qtorch.engine.compile.spans import Span, combinations, parities

SCATTERED_BITS = 10  # the bits of a row's number that choose its set in the second-level cache


class Layout:
    """Bit k of a stored address stands for the mask `basis[k]` of the circuit's own addresses.

    The lowest `lane_bits` index SIMD lanes. No pair mask lies within them, so no block ever mixes
    two lanes of one row.
    """

    def __init__(self, basis: list[int], lane_bits: int) -> None:
        span = Span(basis)
        self.lane_bits = lane_bits
        self.pair = functools.cache(lambda mask: span.reduce(mask)[1])
        self.sign = functools.cache(lambda mask: parities(mask, basis))

    def block(self, block: Block) -> Block:
        controls = tuple(map(self.sign, block.controls))
        return Block(self.pair(block.pair), self.sign(block.sign), controls, block.rotations)


def plain_layout(blocks: Sequence[Block], n_wires: int, lane_bits: int) -> Layout:
    """Close to the order of torch's tensors. It may have fewer lane bits than were asked for."""
    units = [1 << bit for bit in range(n_wires)]
    lanes = _lanes(blocks, units, lane_bits, n_wires)
    return Layout(lanes + units[len(lanes) :], len(lanes))


def growing_layout(blocks: Sequence[Block], n_wires: int, lane_bits: int, tile_bits: int) -> Layout:
    """For a state of many tiles that starts from |0...0>.

    Bits are given out as the blocks first flip them, so the state fills its lanes early and then
    grows from the start of its array. Each bit also flips some lower ones, at random: rows that lay
    a power of two apart would all fall in the same sets of the cache.
    """
    units = Span([block.pair for block in blocks] + [1 << bit for bit in range(n_wires)]).basis
    lanes = _lanes(blocks, units, lane_bits, tile_bits + lane_bits + 2)
    rows = units[len(lanes) :]
    rng = random.Random(0)
    for bit in range(SCATTERED_BITS // 2, len(rows)):
        for lower in rows[: min(bit, SCATTERED_BITS)]:
            rows[bit] ^= lower * rng.getrandbits(1)
    return Layout(lanes + rows, len(lanes))


def _lanes(blocks: Sequence[Block], units: list[int], wanted: int, reach: int) -> list[int]:
    """Masks that can replace the first few units, and of which no combination is a pair mask.

    Each is such a unit and some later ones, if possible among the first `reach`. There may be fewer
    than wanted, in a small circuit that uses almost every mask.
    """
    pairs = {block.pair for block in blocks} - {0}
    rng = random.Random(0)
    for count in range(wanted, 0, -1):
        later = units[count:]
        near = units[count:reach]
        for attempt in range(48):  # sparse masks first: they leave most controls lane-free
            lanes = units[:count]
            for k in range(count):
                partners = rng.sample(later, min(1 + attempt // 8, len(later)))
                if attempt == 0 and len(near) > count:  # distant wires seldom share a pass
                    partners = [near[k - 1 - count]]
                for partner in partners:
                    lanes[k] ^= partner
            if pairs.isdisjoint(combinations(lanes).tolist()):
                return lanes
    return []
