"""Lay a segment out for the GPU: choose the shape of a program, and fill the kernels' tables."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from qtorch.engine.compile.frame import Block
from qtorch.engine.compile.operations import X, Y
from qtorch.engine.compile.plan import address_table
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.spans import combinations, parities
from qtorch.engine.simulators.statevector.gpu import tables as columns
from qtorch.engine.simulators.statevector.gpu.placement import Placement, place
from qtorch.engine.simulators.statevector.gpu.rounds import Round, plan_rounds
from qtorch.engine.simulators.statevector.gpu.tables import Tables

# (register bits, thread bits) of a full tile. Backward, its amplitudes fill 64 registers a thread.
FULL_TILE = {torch.float32: (4, 7), torch.float64: (3, 7)}
MIN_THREADS = 64  # within one warp Triton exchanges by shuffles, whose number grows quadratically
MIN_DOT_BITS = 4  # `tl.dot` takes matrices of at least 16 x 16
MAX_INT32_WIRES = 30
WARP = 32


class Shape(NamedTuple):
    """One program holds a tile of each of `samples` samples, in `threads` threads."""

    register_bits: int
    thread_bits: int  # of one sample

    @classmethod
    def of(cls, n_wires: int, dtype: torch.dtype) -> "Shape":
        """Small states keep fewer amplitudes per thread, so that more threads have work."""
        most_register_bits, most_thread_bits = FULL_TILE[dtype]
        register_bits = max(1, min(most_register_bits, n_wires // 2))
        thread_bits = n_wires - register_bits
        if thread_bits > most_thread_bits + 1:  # one tile of twice the size beats several passes
            thread_bits = most_thread_bits
        return cls(register_bits, thread_bits)

    @property
    def tile_bits(self) -> int:
        return self.register_bits + self.thread_bits

    @property
    def threads(self) -> int:
        return max(MIN_THREADS, 1 << self.thread_bits)

    @property
    def samples(self) -> int:
        return self.threads >> self.thread_bits

    @property
    def warps_per_tile(self) -> int:
        return max(1, (1 << self.thread_bits) // WARP)


class Launch(NamedTuple):
    """What the kernel of one pass needs besides the tables."""

    first_round: int
    end_round: int
    bases: torch.Tensor  # the bits of a tile's number pick those that XOR to its first address
    has_irregular: bool


class Schedule:
    """A segment's tables on one device, for one precision."""

    def __init__(self, segment: Segment, dtype: torch.dtype, device: torch.device) -> None:
        self.shape = shape = Shape.of(segment.n_wires, dtype)
        self.n_tiles = 1 << segment.n_wires - shape.tile_bits
        by_dot = dtype == torch.float32 and shape.samples == 1
        by_dot = by_dot and shape.register_bits >= MIN_DOT_BITS
        index_type = np.int32 if segment.n_wires <= MAX_INT32_WIRES else np.int64

        def upload(table: object) -> torch.Tensor:
            return torch.from_numpy(np.array(table, index_type)).to(device)

        writer = _TableWriter(shape)
        self.passes = []
        self.has_runs = False  # for all passes alike, to compile fewer variants of the kernel
        for step in plan_rounds(segment, shape.tile_bits, shape.register_bits, by_dot):
            first_round = len(writer.rounds)
            kinds = writer.add_pass(step.rounds, place(step, shape.register_bits))
            has_irregular = any(kind & columns.IRREGULAR.value for kind in kinds)
            self.has_runs |= any(one.phase_run for one in step.rounds)
            bases = upload(step.bases)
            self.passes.append(Launch(first_round, len(writer.rounds), bases, has_irregular))
        self.n_blocks = len(writer.blocks)
        self.readout = _readout_kind(segment, by_dot)
        padding = [[0] * columns.BLOCK_COLUMNS.value] * columns.RUN_CHUNK.value
        self.tables = Tables(
            rounds=upload(writer.rounds),
            threads=upload(writer.threads),
            blocks=upload(writer.blocks + padding),
            controls=upload(writer.controls),
            rotations=upload(writer.rotations).reshape(-1, 2),
            affine=torch.tensor(writer.affine, dtype=dtype, device="cpu").to(device),
            readout=upload(segment.terms or address_table(segment.frame.pair)),
        )


def _readout_kind(segment: Segment, by_dot: bool) -> int:
    if segment.readout == "state":
        return columns.AMPLITUDES.value
    if segment.readout == "probs":
        return columns.PROBABILITIES.value
    if by_dot and not segment.reads_phases:
        return columns.Z_STRINGS.value
    return columns.PAULI_STRINGS.value


class _TableWriter:
    """Collects the rows that `tables` describes."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.rounds: list[list[int]] = []
        self.threads: list[list[NDArray[np.int64]]] = []
        self.blocks: list[list[int]] = []
        self.controls: list[tuple[int, int]] = []
        self.rotations: list[tuple[int, int]] = []
        self.affine: list[tuple[float, float]] = []

    def add_pass(self, rounds: list[Round], placements: list[Placement]) -> list[int]:
        """Returns the kinds of its blocks."""
        kinds = []
        for index, (one, own) in enumerate(zip(rounds, placements, strict=True)):
            previous = placements[max(index - 1, 0)]
            following = placements[min(index + 1, len(rounds) - 1)]
            mixer_kinds = [_mixer_kind(b, bit, own.registers) for bit, b in enumerate(one.mixers)]
            run_kinds = [columns.IN_RUN.value] * len(one.phase_run)
            phase_kinds = list(map(_phase_kind, one.phases))
            row = []
            for blocks, their_kinds in zip(one, (run_kinds, phase_kinds, mixer_kinds), strict=True):
                row.append(len(self.blocks))
                for block, kind in zip(blocks, their_kinds, strict=True):
                    self._add_block(block, kind, own)
            row.append(len(self.blocks))
            views = [own, self._seen_from(previous, own), self._seen_from(following, own)]
            for view in views:
                row += _padded(view.registers)
            self.rounds.append(row)
            self.threads.append(self._thread_rows(views))
            kinds += phase_kinds + mixer_kinds
        return kinds

    def _seen_from(self, writer: Placement, own: Placement) -> Placement:
        """`own` as places in shared memory, which holds one register of all threads at a time."""

        def places(vectors: list[int]) -> list[int]:
            split = (divmod(p, 1 << self.shape.thread_bits) for p in writer.places_of(vectors))
            return [register * self.shape.threads + thread for register, thread in split]

        return Placement(places(own.threads), places(own.registers))

    def _thread_rows(self, views: list[Placement]) -> list[NDArray[np.int64]]:
        """The samples of a program have the same addresses, but each has places of its own."""
        addresses, *places = (np.tile(combinations(v.threads), self.shape.samples) for v in views)
        first_thread = np.arange(self.shape.threads) >> self.shape.thread_bits
        first_thread <<= self.shape.thread_bits
        return [addresses, *(row + first_thread for row in places)]

    def _add_block(self, block: Block, kind: int, own: Placement) -> None:
        corners = combinations(own.registers).tolist()
        self.blocks.append(
            [
                block.sign,
                parities(block.sign, corners),
                parities(block.sign, own.threads + own.registers),
                kind,
                len(self.controls),
                len(self.controls) + len(block.controls),
                len(self.rotations),
                len(self.rotations) + len(block.rotations),
            ]
        )
        self.controls += [(mask, parities(mask, corners)) for mask in block.controls]
        self.rotations += [(axis, angle.column or 0) for axis, angle in block.rotations]
        self.affine += [(angle.scale, angle.offset) for _, angle in block.rotations]


def _phase_kind(block: Block) -> int:
    return columns.ABOUT_Z.value | (columns.IRREGULAR.value if block.controls else 0)


def _mixer_kind(block: Block, bit: int, registers: list[int]) -> int:
    if block.controls or parities(block.sign, registers) != 1 << bit:
        return columns.GENERAL.value | columns.IRREGULAR.value
    axes = {axis for axis, _ in block.rotations}
    if axes == {X}:
        return columns.ABOUT_X.value
    return columns.ABOUT_Y.value if axes == {Y} else columns.GENERAL.value


def _padded(values: list[int]) -> list[int]:
    return values + [0] * (columns.MAX_REGISTER_BITS.value - len(values))
