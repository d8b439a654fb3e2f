"""Linear algebra on bit masks, with XOR for addition."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from qtorch.engine.compile.frame import parity


def combinations(basis: Sequence[int]) -> NDArray[np.int64]:
    """Entry k is the XOR of the vectors that the bits of k pick."""
    masks = np.zeros(1, np.int64)
    for vector in basis:
        masks = np.concatenate([masks, masks ^ vector])
    return masks


def parities(mask: int, vectors: Sequence[int]) -> int:
    """Bit k of the result is the parity of `mask & vectors[k]`."""
    return sum(parity(mask & vector) << bit for bit, vector in enumerate(vectors))


class Span:
    """A subspace of bit masks under XOR, with coordinates in the order of its basis."""

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        self._echelon: list[tuple[int, int]] = []
        self.extend(vectors)

    def reduce(self, vector: int) -> tuple[int, int]:
        """The part of the vector outside the span, and the coordinates of the part inside."""
        coordinates = 0
        for row, row_coordinates in self._echelon:
            if vector ^ row < vector:
                vector, coordinates = vector ^ row, coordinates ^ row_coordinates
        return vector, coordinates

    def __contains__(self, vector: int) -> bool:
        return not self.reduce(vector)[0]

    def extend(self, vectors: Iterable[int], limit: int = 64) -> None:
        for vector in vectors:
            if len(self.basis) >= limit:
                return
            rest, coordinates = self.reduce(vector)
            if rest:
                self._echelon.append((rest, coordinates ^ 1 << len(self.basis)))
                self.basis.append(vector)


class TileSpan(Span):
    """The pair masks of one pass on a GPU. A tile has 2**tile_bits amplitudes.

    The lowest `run_bits` of an address stay inside every tile, for coalesced loads.
    """

    def __init__(self, tile_bits: int, run_bits: int) -> None:
        super().__init__(1 << bit for bit in range(run_bits))
        self._limit, self._run_bits = tile_bits, run_bits

    def admit(self, pair: int) -> bool:
        """Whether a block with this pair mask can join the pass. If so, it has."""
        self.extend([pair >> self._run_bits << self._run_bits], self._limit)
        return pair in self
