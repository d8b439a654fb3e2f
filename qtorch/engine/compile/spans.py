"""Linear algebra on bit masks, with XOR for addition."""

import random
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


class Shear:
    """A change of address basis after which no pair mask lies within the lowest bits.

    Those bits can then index SIMD lanes: no block ever mixes two lanes of one row. There may be
    fewer such bits than wanted, in a small circuit that uses almost every mask.
    """

    def __init__(self, pairs: set[int], n_wires: int, wanted_bits: int) -> None:
        rng = random.Random(0)
        for n_bits in range(wanted_bits, -1, -1):
            high = range(n_bits, n_wires)
            for attempt in range(48):  # sparse shifts first: they leave most controls lane-free
                weight = min(1 + attempt // 8, len(high))
                self.shifts = [
                    sum(1 << bit for bit in rng.sample(high, weight)) for _ in range(n_bits)
                ]
                if attempt == 0 and len(high) > n_bits:  # distant wires seldom share a pass
                    self.shifts = [1 << bit for bit in high[-1 - n_bits : -1]]
                if not any(self.pair(low) in pairs for low in range(1, 1 << n_bits)):
                    return

    def pair(self, mask: int) -> int:
        for bit, shift in enumerate(self.shifts):
            mask ^= shift * (mask >> bit & 1)
        return mask

    def sign(self, mask: int) -> int:
        return mask ^ parities(mask, self.shifts)


class TileSpan(Span):
    """The pair masks of one pass. A tile has 2**tile_bits rows.

    The lowest `lane_bits` of an address stay outside every tile (SIMD lanes), or the lowest
    `run_bits` stay inside every tile (coalesced loads).
    """

    def __init__(self, tile_bits: int, lane_bits: int, run_bits: int) -> None:
        super().__init__(1 << bit for bit in range(lane_bits + run_bits))
        self._limit, self._lane_bits, self._run_bits = lane_bits + tile_bits, lane_bits, run_bits

    def admit(self, pair: int) -> bool:
        """Whether a block with this pair mask can join the pass. If so, it has."""
        self.extend([pair >> self._run_bits << self._run_bits], self._limit)
        outside, coordinates = self.reduce(pair)
        return not (outside or coordinates % (1 << self._lane_bits))
