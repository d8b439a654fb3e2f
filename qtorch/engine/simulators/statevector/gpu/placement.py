"""Decide which thread and register holds each amplitude of a tile, round by round.

A placement is a basis of the tile's addresses. The bits of a thread's number pick among the first
vectors, the bits of a register's number among the last, and the XOR of those is the address.
"""

import random
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from operator import xor
from typing import NamedTuple

from qtorch.engine.compile.frame import Block, parity
from qtorch.engine.compile.spans import Span
from qtorch.engine.simulators.statevector.gpu.rounds import RUN_BITS, PassRounds

BANK_BITS = 4  # shared memory serves 16 amplitudes at once, if their places differ in these bits
ATTEMPTS = 24


class Placement(NamedTuple):
    threads: list[int]
    registers: list[int]

    def places_of(self, vectors: list[int]) -> list[int]:
        """Where this placement holds the addresses: thread in the low bits, register above."""
        span = Span(self.threads + self.registers)
        return [span.reduce(vector)[1] for vector in vectors]


def place(step: PassRounds, register_bits: int) -> list[Placement]:
    """One placement per round, chosen so that few memory accesses are serialised."""
    rng = random.Random(0)
    registers = [_registers(one.mixers, step.tile, register_bits) for one in step.rounds]
    placements: list[Placement] = []
    for index, own in enumerate(registers):
        previous = placements[-1] if placements else None
        following = registers[index + 1] if index + 1 < len(registers) else None
        scored = []
        for candidate in islice(_candidates(own, previous, step.tile, rng), ATTEMPTS):
            scored.append((_penalty(candidate, previous, following), candidate))
            if not scored[-1][0]:
                break
        placements.append(min(scored, key=lambda pair: pair[0])[1])
    return placements


def _registers(mixers: list[Block], tile: list[int], register_bits: int) -> list[int]:
    """The mixers' pair masks, and spare addresses that leave their signs alone."""
    span = Span(block.pair for block in mixers)
    for spare in reversed(tile):
        for block in mixers:
            spare ^= block.pair * parity(spare & block.sign)
        span.extend([spare], register_bits)
    return span.basis


def _candidates(
    registers: list[int], previous: Placement | None, tile: list[int], rng: random.Random
) -> Iterator[Placement]:
    """Neighbouring threads on neighbouring addresses, or as in the last round; then variations."""
    starts = [tile] if previous is None else [previous.threads + previous.registers, tile]
    yield from (_completed(start, registers) for start in starts)
    while True:
        start = list(rng.choice(starts))
        lanes, others = start[:BANK_BITS], start[BANK_BITS:]
        for bit in range(len(lanes)):
            if rng.random() < 0.5:
                lanes[bit] = reduce(xor, (v for v in others if rng.random() < 0.5), lanes[bit])
        rng.shuffle(others)
        yield _completed(lanes + others, registers)


def _completed(preferred: list[int], registers: list[int]) -> Placement:
    return Placement(Span(registers + preferred).basis[len(registers) :], registers)


def _penalty(own: Placement, previous: Placement | None, following: list[int] | None) -> int:
    """The sum of the base-2 logarithms of the factors by which accesses are slowed."""
    lanes = own.threads[:BANK_BITS]
    penalty = 0
    if previous is not None:
        penalty += bank_conflicts(own, previous) + bank_conflicts(previous, own)
    if following is not None:  # lanes that the next round keeps in one thread are sure to collide
        penalty += len(lanes) + len(following) - len(Span(lanes + following).basis)
    if previous is None or following is None:  # this round also meets global memory
        warp = own.threads[:5]
        runs = [1 << bit for bit in range(RUN_BITS)]
        penalty += 2 * (len(Span(warp + runs).basis) - max(len(warp), RUN_BITS))
    return penalty


def bank_conflicts(reader: Placement, writer: Placement) -> int:
    """log2 of the turns that shared memory needs to serve one read of an exchange."""
    lanes = reader.threads[:BANK_BITS]
    banks = [place % (1 << len(lanes)) for place in writer.places_of(lanes)]
    return len(lanes) - len(Span(banks).basis)
