from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.ordering import reordered
from qtorch.engine.compile.plan import make_plan
from qtorch.engine.compile.segment import Segment


def chain(n_wires, depth, from_zero):
    layer = [Gate("rx", (wire,), (Angle(offset=1.0),)) for wire in range(n_wires)]
    layer += [Gate("cz", (wire, wire + 1)) for wire in range(n_wires - 1)]
    return Segment(n_wires, layer * depth, "probs", from_zero)


def test_a_shallow_chain_meets_the_whole_state_only_at_its_end():
    """Only the last wire's light cone, 1 + 2 + 3 rotations, has to wait for that wire."""
    segment = chain(12, 3, from_zero=True)
    for order, expected in [(segment, 25), (reordered(segment, 12), 6)]:
        blocks = make_plan(order, 12).tables.blocks
        assert ((blocks[:, 0] != 0) & (blocks[:, 3] == 2**12)).sum() == expected


def test_a_shallow_chain_needs_few_passes():
    """Three layers on 24 wires are 8 tiles as written. Each tile can finish 6 wires or more."""
    segment = chain(24, 3, from_zero=False)
    assert len(make_plan(segment, 9).tables.passes) == 8
    assert len(make_plan(reordered(segment, 9), 9).tables.passes) <= 4
