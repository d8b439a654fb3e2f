"""Gather blocks that act on the same two wires, so that one 4 x 4 matrix can stand for them."""

from qtorch.engine.compile.frame import Block
from qtorch.engine.compile.ordering import Bundle
from qtorch.engine.compile.spans import Span, parities

LOOK_BACK = 64  # bundles searched for one to join


def on_two_wires(blocks: list[Block]) -> list[list[Block]]:
    """The same circuit in runs. A run of several blocks flips and reads exactly two wires."""
    bundles = _gathered([Bundle([block]) for block in blocks], rotations_wait=True)
    bundles = _gathered(bundles, rotations_wait=False)
    runs: list[list[Block]] = []
    for bundle in bundles:
        runs += [bundle.blocks] if _is_whole(bundle) else [[block] for block in bundle.blocks]
    return runs


def _gathered(bundles: list[Bundle], rotations_wait: bool) -> list[Bundle]:
    """Each bundle joins the last one that it must follow, if they fit together.

    A rotation that waits joins no whole bundle, since the next gate may need it to become whole.
    """
    gathered: list[Bundle] = []
    for own in bundles:
        first = own.blocks[0]
        place = len(gathered) - 1
        limit = max(place - LOOK_BACK, 0)
        while place > limit and all(map(gathered[place].commutes_with, own.blocks)):
            place -= 1
        if not gathered or not _belong_together(gathered[place], own):
            gathered.append(own)
            _pull_in_earlier(gathered, len(gathered) - 1)
        elif rotations_wait and first.pair and not first.controls and _is_whole(gathered[place]):
            gathered.append(own)
        else:
            for block in own.blocks:
                gathered[place].add(block)
            _pull_in_earlier(gathered, place)
    return gathered


def _belong_together(a: Bundle, b: Bundle) -> bool:
    """Whether one must wait for the other, and both stay within two wires."""
    if all(map(a.commutes_with, b.blocks)):
        return False
    flipped = Span(a.flipped.basis + b.flipped.basis)
    return len(flipped.basis) <= 2 and len(Span(a.read.basis + b.read.basis).basis) <= 2


def _pull_in_earlier(bundles: list[Bundle], place: int) -> None:
    """Move into this bundle the earlier ones that it waits for, if they fit and can reach it."""
    between = Bundle()
    for earlier in reversed(range(max(place - LOOK_BACK, 0), place)):
        blocks = bundles[earlier].blocks
        belongs = _belong_together(bundles[place], bundles[earlier])
        if belongs and all(map(between.commutes_with, blocks)):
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
