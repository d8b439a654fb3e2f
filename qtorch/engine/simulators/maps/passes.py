"""Cut a network's products into passes, and decide where each bit of the state's index lies.

A bit lies in the lanes, or among those that number the vectors. A product needs all its bits among
the latter, so an *exchange* first takes them out of the lanes. A bit is *live* from the first
product that acts on it to the last one, or to the end if the output has it. Only entries in which
all other bits are 0 are stored and computed. Each step writes a new state, in a layout of its own.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import NamedTuple

from qtorch.engine.simulators.maps.network import Bits, Network, Product

LOOK_AHEAD = 64  # products that a search may leave behind before it ends


class Multiplication(NamedTuple):
    product: Product
    bits: Bits


class Exchange(NamedTuple):
    lane_bit: int  # which bit of a lane's number changes its meaning
    bits: Bits  # the one that leaves the lanes, and the one that enters them


class Pass(NamedTuple):
    steps: list[Multiplication | Exchange]
    layouts: list[Bits]  # before each step and after the last: the bits by rising stride
    outer: Bits  # those that number the tiles; only the first and the last layout have them


class Plan(NamedTuple):
    passes: list[Pass]
    first_lanes: Bits  # what the low bits of a lane's number stand for; the others count samples
    last_lanes: Bits
    given_bits: Bits  # those that are live at the start


def make_plan(
    network: Network, products: Sequence[Product], lane_bits: int, tile_bits: int, max_products: int
) -> Plan:
    """For tiles of 2**tile_bits vectors. The widest product must fit beside the lanes' bits."""
    pending = [Multiplication(own, network.bits_of(own.core.wires)) for own in products]
    if network.from_zero:
        pending = _growing_late(pending, network.n_wires)
    walk = _Walk(network, pending, lane_bits)
    first_lanes, given_bits = tuple(walk.lanes), tuple(sorted(walk.live))
    drafts = []
    while walk.waiting:
        drafts.append(walk.next_pass(tile_bits + lane_bits, max_products))
    return Plan(_laid_out(drafts), first_lanes, tuple(walk.lanes), given_bits)


def _take(
    waiting: list[Multiplication], fits: Callable[[Multiplication], bool], n_wires: int
) -> list[Multiplication]:
    """Pop from the stack those that fit, and share no wire with any that they overtake."""
    taken: list[Multiplication] = []
    left: list[Multiplication] = []
    blocked: set[int] = set()
    while waiting and len(left) < LOOK_AHEAD and len(blocked) < n_wires:
        step = waiting.pop()
        if blocked.isdisjoint(step.product.core.wires) and fits(step):
            taken.append(step)
        else:
            left.append(step)
            blocked.update(step.product.core.wires)
    waiting += reversed(left)
    return taken


def _growing_late(steps: list[Multiplication], n_wires: int) -> list[Multiplication]:
    """Every new bit doubles the state, so first take all steps that need none."""
    waiting, ordered, met = steps[::-1], [], set[int]()
    while waiting:
        met.update(waiting[-1].bits)
        ordered += _take(waiting, lambda step: met.issuperset(step.bits), n_wires)
    return ordered


class _Draft(NamedTuple):
    steps: list[Multiplication | Exchange]
    stored: list[set[int]]  # the live bits outside the lanes, before each step and after the last
    tile: set[int]


class _Walk:
    """Goes through the products, and tracks which bits are live and which are in the lanes."""

    def __init__(self, network: Network, steps: list[Multiplication], lane_bits: int) -> None:
        self.network = network
        self.waiting = steps[::-1]
        self.uses = Counter(chain(network.read_bits, *(step.bits for step in steps)))
        self.live = set() if network.from_zero else set(self.uses)
        self.lanes = self._by_next_use(range(network.n_bits), steps)[::-1][:lane_bits]

    def next_pass(self, capacity: int, max_products: int) -> _Draft:
        tile, count = set(self.lanes), 0

        def fits(step: Multiplication) -> bool:
            nonlocal count
            if count == max_products or len(tile.union(step.bits)) > capacity:
                return False
            count += 1
            tile.update(step.bits)
            return True

        taken = _take(self.waiting, fits, self.network.n_wires)
        later = self.waiting[: -LOOK_AHEAD - 1 : -1]
        others = self._by_next_use(set(range(self.network.n_bits)) - tile, later)
        tile.update(sorted(others, key=lambda bit: bit not in self.live)[: capacity - len(tile)])
        draft = _Draft([], [self.live.difference(self.lanes)], tile)
        upcoming = taken + later
        for place, step in enumerate(taken):
            self._clear_lanes(draft, step.bits, upcoming[place : place + LOOK_AHEAD])
            self.uses.subtract(step.bits)
            self.live = {bit for bit in self.live.union(step.bits) if self.uses[bit]}
            self._add(draft, step)
        return draft

    def _clear_lanes(self, draft: _Draft, needed: Bits, upcoming: list[Multiplication]) -> None:
        """Take out the needed bits, and those that waste lanes. Live bits needed late go in."""
        for lane_bit, leaving in enumerate(self.lanes):
            if leaving not in needed and leaving in self.live:
                continue
            spare = draft.tile.difference(needed, self.lanes)
            candidates = spare & self.live or (spare if leaving in needed else ())
            if candidates:
                self.lanes[lane_bit] = self._by_next_use(candidates, upcoming)[-1]
                self._add(draft, Exchange(lane_bit, (leaving, self.lanes[lane_bit])))

    def _add(self, draft: _Draft, step: Multiplication | Exchange) -> None:
        draft.steps.append(step)
        draft.stored.append(self.live.difference(self.lanes))

    @staticmethod
    def _by_next_use(bits: Iterable[int], upcoming: Sequence[Multiplication]) -> list[int]:
        wanted = set(bits)
        used = chain.from_iterable(step.bits for step in islice(upcoming, LOOK_AHEAD))
        return [bit for bit in dict.fromkeys(chain(used, sorted(wanted))) if bit in wanted]


def _laid_out(drafts: list[_Draft]) -> list[Pass]:
    """The bits that a state's reader and writer act on get the smallest strides."""

    def layout(bits: set[int], *first: Iterable[int]) -> Bits:
        groups = list(map(set, first))
        return tuple(sorted(bits, key=lambda bit: [*(bit not in own for own in groups), -bit]))

    passes: list[Pass] = []
    start = layout(drafts[0].stored[0], drafts[0].tile, drafts[0].steps[0].bits)
    for (steps, stored, tile), following in zip(drafts, [*drafts[1:], None], strict=True):
        within = [
            layout(stored[place] & tile, steps[place].bits, steps[place - 1].bits)
            for place in range(1, len(steps))
        ]
        if following is None:
            end = layout(stored[-1], tile)
        else:
            end = layout(stored[-1], following.tile, tile, following.steps[0].bits, steps[-1].bits)
        passes.append(Pass(steps, [start, *within, end], tuple(b for b in end if b not in tile)))
        start = end
    return passes
