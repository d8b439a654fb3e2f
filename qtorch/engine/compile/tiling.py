"""Cut blocks into the CPU's passes, and choose each pass's tiles. All masks are a `Layout`'s.

A pass is a run of blocks whose pair masks span at most `tile_bits` dimensions. Each coset of that
span is a tile: it is loaded once, meets all the pass's blocks in the cache, and is stored.
From |0...0> the state stays inside the span of the pair masks met so far, its *support*, so the
tiles and rows outside it are skipped, forwards and backwards.
"""

from collections.abc import Iterator
from typing import NamedTuple

from qtorch.engine.compile.frame import Block
from qtorch.engine.compile.ordering import take
from qtorch.engine.compile.spans import Span

# A state beyond the second-level cache is read in runs of 2**RUN_BITS neighbouring rows.
RUN_BITS = 2
MIN_ROW_BITS_FOR_RUNS = 16


class Shape(NamedTuple):
    """The address of an amplitude has `n_wires` bits, of which the lowest index lanes."""

    n_wires: int
    lane_bits: int
    tile_bits: int  # a tile has 2**tile_bits rows

    @property
    def units(self) -> list[int]:
        return [1 << bit for bit in range(self.n_wires)]

    @property
    def lanes(self) -> list[int]:
        return self.units[: self.lane_bits]

    @property
    def runs(self) -> list[int]:
        """The bits that every tile holds."""
        is_large = self.n_wires - self.lane_bits >= MIN_ROW_BITS_FOR_RUNS
        count = min(RUN_BITS, self.tile_bits - 1) if is_large else 0
        return self.units[self.lane_bits : self.lane_bits + count]


class Tiles(NamedTuple):
    """Those of one pass."""

    basis: list[int]  # of the addresses within one tile
    bases: list[int]  # a basis of the tiles that are not zero
    rows_before: int  # later rows of a tile are zero when the pass starts
    local_pairs: list[int]  # per block, in the coordinates of `basis`
    rows_in_use: list[int]  # per block: later rows of a tile are still zero


class _Room:
    """The pair masks of one pass. No combination of them may lie within the lanes."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._pairs = Span(shape.lanes)
        self._with_runs = Span(shape.lanes + shape.runs)

    def admit(self, block: Block) -> bool:
        """Whether the block can join the pass. If so, it has."""
        outside, coordinates = self._pairs.reduce(block.pair)
        if not outside:
            return not coordinates % (1 << self._shape.lane_bits)
        self._with_runs.extend([block.pair], self._shape.lane_bits + self._shape.tile_bits)
        if block.pair not in self._with_runs:
            return False
        self._pairs.extend([block.pair])
        return True


def into_full_passes(blocks: list[Block], shape: Shape) -> list[list[Block]]:
    """At least one pass. Each takes every block that it can."""
    waiting = blocks[::-1]
    passes: list[list[Block]] = []
    while waiting or not passes:
        passes.append(take(waiting, _Room(shape).admit, shape.n_wires))
    return passes


def tiles_of(passes: list[list[Block]], shape: Shape, from_zero: bool) -> Iterator[Tiles]:
    """A tile's first rows are those in the support, and each doubling of it adds the next ones."""
    _, lane_bits, tile_bits = shape
    support = Span(shape.lanes if from_zero else shape.units)
    for blocks in passes:
        pairs = [block.pair for block in blocks]
        tile = Span(shape.lanes)
        tile.extend(pairs + shape.runs + support.basis + shape.units, lane_bits + tile_bits)
        old, new = _inside_and_outside(tile.basis[lane_bits:], support)
        basis = _ascending(old) + new
        span = Span(shape.lanes + basis + support.basis)
        local_pairs = [span.reduce(pair)[1] >> lane_bits for pair in pairs]
        rows_in_use = []
        rows = 1 << len(old)
        for pair in local_pairs:
            rows = max(rows, 1 << pair.bit_length())
            rows_in_use.append(rows)
        bases = _ascending(span.basis[lane_bits + tile_bits :])
        yield Tiles(basis, bases, 1 << len(old), local_pairs, rows_in_use)
        support.extend(pairs)


def _inside_and_outside(vectors: list[int], support: Span) -> tuple[list[int], list[int]]:
    """Another basis of the vectors' span: that of its part within the support, and the rest."""
    span = Span(support.basis)
    inside: list[int] = []
    outside: list[int] = []
    for vector in vectors:
        rest, coordinates = span.reduce(vector)
        if rest:
            span.extend([vector])
            outside.append(vector)
            continue
        for place, earlier in enumerate(outside, start=len(support.basis)):
            vector ^= earlier * (coordinates >> place & 1)
        inside.append(vector)
    return inside, outside


def _ascending(vectors: list[int]) -> list[int]:
    """A basis of the same span in which counting visits near addresses first."""
    basis: list[int] = []
    for vector in vectors:
        for other in basis:
            vector = min(vector, vector ^ other)
        basis = [min(other, other ^ vector) for other in basis] + [vector]
    return sorted(basis)
