"""Gather blocks that act on the same two wires, so that one 4 x 4 matrix can stand for them."""

from qtorch.engine.compile.frame import Block
from qtorch.engine.compile.ordering import Bundle
from qtorch.engine.compile.spans import Span, parities

LOOK_BACK = 64  # bundles searched for one to join


def on_two_wires(blocks: list[Block]) -> list[list[Block]]:
    """The same circuit in runs. One of several blocks flips and reads exactly two wires."""
    bundles: list[Bundle] = []
    for block in blocks:
        place = len(bundles)
        while place > max(len(bundles) - LOOK_BACK, 0) and bundles[place - 1].commutes_with(block):
            place -= 1
        own = Bundle([block])
        if place and _fit_together(bundles[place - 1], own):
            bundles[place - 1].add(block)
            _pull_in_earlier(bundles, place - 1)
        else:
            bundles.append(own)
            _pull_in_earlier(bundles, len(bundles) - 1)
    runs: list[list[Block]] = []
    for bundle in bundles:
        runs += [bundle.blocks] if _is_whole(bundle) else [[block] for block in bundle.blocks]
    return runs


def _fit_together(a: Bundle, b: Bundle) -> bool:
    flipped = Span(a.flipped.basis + b.flipped.basis)
    return len(flipped.basis) <= 2 and len(Span(a.read.basis + b.read.basis).basis) <= 2


def _pull_in_earlier(bundles: list[Bundle], place: int) -> None:
    """Move into this bundle the earlier ones that it waits for, if they fit and can reach it."""
    between = Bundle()
    for earlier in reversed(range(max(place - LOOK_BACK, 0), place)):
        blocks = bundles[earlier].blocks
        if (
            not all(map(bundles[place].commutes_with, blocks))
            and _fit_together(bundles[earlier], bundles[place])
            and all(map(between.commutes_with, blocks))
        ):
            bundles[place] = Bundle(blocks + bundles[place].blocks)
            del bundles[earlier]
            place -= 1
        else:
            for block in blocks:
                between.add(block)
        if not any(map(between.commutes_with, bundles[place].blocks)):
            return


def _is_whole(bundle: Bundle) -> bool:
    """Whether what it reads tells apart the four rows that it mixes."""
    pairs = bundle.flipped.basis
    return len(Span(parities(mask, pairs) for mask in bundle.read.basis).basis) == 2
