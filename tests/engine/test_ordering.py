from qtorch.engine.compile.fusion import on_two_wires
from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.ordering import growing_late, in_layers, reordered
from qtorch.engine.compile.plan import into_passes
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.tiling import Shape, into_full_passes, tiles_of


def chain(n_wires, depth, from_zero):
    layer = [Gate("rx", (wire,), (Angle(offset=1.0),)) for wire in range(n_wires)]
    layer += [Gate("cz", (wire, wire + 1)) for wire in range(n_wires - 1)]
    return Segment(n_wires, layer * depth, "probs", from_zero)


def test_a_shallow_chain_meets_the_whole_state_only_at_its_end():
    """Only the last wire's light cone, 1 + 2 + 3 rotations, has to wait for that wire."""
    blocks = chain(12, 3, from_zero=True).blocks
    for order, expected in [(blocks, 25), (growing_late(blocks, 12, 12), 6)]:
        (tiles,) = tiles_of([order], Shape(12, 0, 12), from_zero=True)
        meetings = zip(tiles.local_pairs, tiles.rows_in_use, strict=True)
        assert sum(pair != 0 and rows == 2**12 for pair, rows in meetings) == expected


def test_a_shallow_chain_needs_few_passes():
    """Three layers on 24 wires are 8 tiles as written. Each tile can finish 6 wires or more."""
    segment = chain(24, 3, from_zero=False)

    def n_gpu_passes(order):
        return len(into_passes([block.pair for block in order.blocks], 24, False, 9))

    assert n_gpu_passes(segment) == 8
    assert n_gpu_passes(reordered(segment, 9)) <= 4
    assert len(into_full_passes(segment.blocks, Shape(24, 0, 11))) <= 4  # 2 bits go to runs


def test_a_staircase_falls_back_into_layers():
    staircase = growing_late(chain(12, 3, from_zero=True).blocks, 12, 12)
    assert [len(layer) for layer in in_layers(staircase) if layer[0].pair] == [12, 12, 12]


def test_each_brick_becomes_one_run_with_the_rotations_of_its_wires():
    angle = (Angle(offset=1.0),)
    rotations = [Gate("ry", (wire,), angle) for wire in range(6)]
    bricks = [Gate(name, (k, k + 1), angle) for name in ("rxx", "crz", "rzx") for k in (0, 2, 4)]
    blocks = Segment(6, rotations + bricks + rotations, "probs", False).blocks
    assert [len(run) for run in on_two_wires(blocks)] == [len(blocks) // 3] * 3
