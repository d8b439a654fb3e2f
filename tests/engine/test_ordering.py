from qtorch.engine.gates import Gate
from qtorch.engine.operations import Angle
from qtorch.engine.ordering import in_few_passes
from qtorch.engine.plan import make_plan
from qtorch.engine.segment import Segment


def test_a_shallow_chain_needs_few_passes():
    """Three layers on 24 wires are 8 tiles as written. Each tile can finish 6 wires or more."""
    layer = [Gate("rx", (wire,), (Angle(offset=1.0),)) for wire in range(24)]
    layer += [Gate("cz", (wire, wire + 1)) for wire in range(23)]
    segment = Segment(24, layer * 3, "probs", True)
    assert len(make_plan(segment, 9).tables.passes) == 8
    assert len(make_plan(in_few_passes(segment, 9), 9).tables.passes) <= 4
