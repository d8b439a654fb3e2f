"""From a plan of passes to the instructions of a forward and a backward run.

Forward keeps the state before every `stride`-th pass. Backward recomputes the states between those,
and within a pass those of each tile. For each multiplication c = a b, be it of a tile or of two
matrices, it then finds the adjoints a' = c' b^T and b' = a^T c'.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from qtorch.engine.simulators.maps.cpu import kernel
from qtorch.engine.simulators.maps.instructions import Code, Operand, Place, Writer
from qtorch.engine.simulators.maps.network import Bits, Map, Network, Product
from qtorch.engine.simulators.maps.passes import Exchange, Multiplication, Pass, Plan

# The kernel's arrays. These hold vectors:
OWN = 0  # a worker's tiles and matrices
TEAM = 1  # a team's whole states
KEPT = 2  # a group's states, from forward to backward
# These hold a row of floats for each sample:
INITIAL = 3  # backward, its gradient
OUTPUT = 4  # backward, its cotangent
PER_SAMPLE = 5  # the tables, side by side
D_PER_SAMPLE = 6  # for each member of a team, its share of their gradient
# These hold the tables that all samples share, and each worker's share of their gradient:
SHARED = 7
D_SHARED = 8
N_SPACES = 9

TRANSFER_BITS = 8  # log2 of the vectors in a tile that is gathered or scattered


class TableKind(NamedTuple):
    per_sample: bool
    trains: bool
    width: int  # the floats in one of its rows


def table_widths(tables: Sequence[TableKind]) -> list[int]:
    """The floats in a row of all shared tables, and in one of all the others."""
    return [sum(own.width for own in tables if own.per_sample == sort) for sort in (False, True)]


class Schedule(NamedTuple):
    forward: Code
    backward: Code | None
    own_floats: int
    team_floats: int
    kept_floats: int


class _Matrix(NamedTuple):
    """Row by row, with its bits from the most significant on."""

    bits: Bits
    place: Place
    adjoint: Place | None  # None if it needs no gradient


def make_schedule(
    network: Network,
    plan: Plan,
    tables: Sequence[TableKind],
    lanes: int,
    stride: int | None,
    trains_initial: bool,
) -> Schedule:
    """With a `stride` of None, nothing is kept, and there is no backward run."""
    builder = _Builder(network, plan, tables, lanes, stride)
    forward = builder.forward()
    backward = builder.backward(trains_initial) if stride else None
    team_floats = (1 + (stride or 1)) * builder.state_floats
    return Schedule(forward, backward, builder.own_floats, team_floats, builder.kept_floats)


class _Builder:
    """A state's bit b is the axis b, or ~b where it is a matrix's column."""

    def __init__(
        self,
        network: Network,
        plan: Plan,
        tables: Sequence[TableKind],
        lanes: int,
        stride: int | None,
    ) -> None:
        self.network, self.plan, self.tables = network, plan, tables
        self.lanes, self.stride = lanes, stride
        self.writer = Writer(lanes)
        # OWN starts with the shared tables and the samples' ones, and then their gradients.
        self.widths = table_widths(tables)
        self.table_floats = sum(self.widths) * lanes
        self.own_floats = self.free = self.first_free = 2 * self.table_floats
        ends = [0, self.widths[0] * lanes]
        self.table_starts = []
        for table in tables:
            self.table_starts.append(ends[table.per_sample])
            ends[table.per_sample] += table.width * lanes
        sizes = [lanes << len(own.layouts[0]) for own in plan.passes]
        self.state_floats = max(*sizes, lanes << len(plan.passes[-1].layouts[-1]))
        numbers = range(0, len(sizes), stride) if stride else range(0)
        *starts, self.kept_floats = accumulate((sizes[number] for number in numbers), initial=0)
        self.kept = {number: Place(KEPT, at) for number, at in zip(numbers, starts, strict=True)}

    def forward(self) -> Code:
        passes = self.plan.passes
        places = [self.kept.get(k) or self._whole(k % 2) for k in range(len(passes) + 1)]
        self._start()
        self._move_first(kernel.GATHER, places[0])
        for number, own in enumerate(passes):
            self._forward_pass(own, places[number], places[number + 1])
        self._move_last(kernel.SCATTER, places[-1])
        return self.writer.code()

    def backward(self, trains_initial: bool) -> Code:
        assert self.stride is not None
        passes = self.plan.passes
        places = [self.kept.get(k) or self._whole(1 + k % self.stride) for k in range(len(passes))]
        adjoints = [self._whole(k % 2) for k in range(len(passes) + 1)]
        self._start()
        for per_sample, when in enumerate((kernel.FIRST_GROUP, kernel.EVERY_GROUP)):
            self.writer.stage(None, when)
            self.writer.clear(self._tables(per_sample, True), self.widths[per_sample] * self.lanes)
        self._move_last(kernel.GATHER, adjoints[-1])
        for first in reversed(self.kept):
            stretch = range(len(passes))[first : first + self.stride]
            for k in stretch[:-1]:
                self._forward_pass(passes[k], places[k], places[k + 1])
            for k in reversed(stretch):
                self._backward_pass(passes[k], places[k], adjoints[k], adjoints[k + 1])
        if trains_initial:
            self._move_first(kernel.SCATTER, adjoints[0])
        if any(table.per_sample and table.trains for table in self.tables):
            self._move_tables(kernel.FOLD, D_PER_SAMPLE, kernel.EVERY_GROUP)
        self._move_tables(kernel.FOLD, D_SHARED, kernel.LAST_GROUP)
        return self.writer.code()

    def _start(self) -> None:
        self.writer = Writer(self.lanes)
        self._move_tables(kernel.SPREAD, SHARED, kernel.FIRST_GROUP)
        self._move_tables(kernel.SPREAD, PER_SAMPLE, kernel.EVERY_GROUP)

    def _tables(self, per_sample: int, gradient: bool) -> Place:
        return Place(OWN, gradient * self.table_floats + per_sample * self.widths[0] * self.lanes)

    def _whole(self, number: int) -> Place:
        return Place(TEAM, number * self.state_floats)

    def _allocate(self, n_bits: int) -> Place:
        """Room for 2**n_bits vectors until the end of the pass."""
        start = self.free
        self.free += (self.lanes << n_bits) + self.lanes  # one more spreads arrays over the cache
        self.own_floats = max(self.own_floats, self.free)
        return Place(OWN, start)

    # Between rows of floats and vectors.

    def _move_tables(self, kind: int, space: int, when: int) -> None:
        per_sample = when == kernel.EVERY_GROUP
        lanes = 1 << len(self.plan.first_lanes) if per_sample else self.lanes
        vectors = self._tables(per_sample, gradient=kind == kernel.FOLD)
        self.writer.stage(None, when)
        self.writer.move_tables(kind, vectors, Place(space, 0), self.widths[per_sample], lanes)

    def _move_first(self, kind: int, place: Place) -> None:
        bits = () if self.network.from_zero else tuple(range(self.network.n_bits))
        layout = self.plan.passes[0].layouts[0]
        self._move_state(kind, self._state(place, layout), self.plan.first_lanes, INITIAL, bits)

    def _move_last(self, kind: int, place: Place) -> None:
        state = self._state(place, self.plan.passes[-1].layouts[-1])
        self._move_state(kind, state, self.plan.last_lanes, OUTPUT, self.network.read_bits)

    def _move_state(self, kind: int, state: Operand, lanes: Bits, space: int, bits: Bits) -> None:
        rows = Operand(Place(space, 0), {bit: 1 << k for k, bit in enumerate(reversed(bits))})
        self.writer.stage(sorted(state.strides, reverse=True)[TRANSFER_BITS:])
        self.writer.move_state(kind, state, rows, lanes)

    # Passes.

    def _forward_pass(self, own: Pass, source: Place, target: Place) -> None:
        matrices = self._bind(own, None)
        spare = self._spare_tiles(own)
        places = [source, *(spare[k % 2] for k in range(1, len(own.steps))), target]
        self.writer.stage(own.outer)
        for k, matrix in enumerate(matrices):
            self._step(own, k, matrix, places[k], places[k + 1], backward=False)

    def _backward_pass(self, own: Pass, source: Place, d_source: Place, d_target: Place) -> None:
        tape: list[tuple[_Matrix, _Matrix, _Matrix]] = []
        matrices = self._bind(own, tape)
        trained = [k for k, matrix in enumerate(matrices) if matrix and matrix.adjoint]
        spare = self._spare_tiles(own)
        places = [source]
        self.writer.stage(own.outer)
        for k in range(1, max(trained, default=0) + 1):
            places.append(self._allocate(len(own.layouts[k])) if k in trained else spare[k % 2])
            self._step(own, k - 1, matrices[k - 1], places[k - 1], places[k], backward=False)
        adjoints = [d_source, *(spare[k % 2] for k in range(1, len(own.steps))), d_target]
        for k, matrix in reversed(list(enumerate(matrices))):
            if matrix and matrix.adjoint:
                self.writer.multiply(
                    self._matrix(matrix.adjoint, matrix.bits),
                    self._state(adjoints[k + 1], own.layouts[k + 1]),
                    self._state(places[k], own.layouts[k], matrix.bits),
                    adds=True,
                )
            self._step(own, k, matrix, adjoints[k], adjoints[k + 1], backward=True)
        self.writer.stage(None)
        for result, later, earlier in reversed(tape):
            self._multiply_back(result, later, earlier)

    def _spare_tiles(self, own: Pass) -> list[Place]:
        return [self._allocate(max(map(len, own.layouts[1:-1]), default=0)) for _ in range(2)]

    def _step(
        self, own: Pass, k: int, matrix: _Matrix | None, before: Place, after: Place, backward: bool
    ) -> None:
        """Step k takes a tile from `before` to `after`, or backward the other way."""
        step = own.steps[k]
        source = self._state(before, own.layouts[k], matrix.bits if matrix else ())
        target = self._state(after, own.layouts[k + 1])
        if backward:
            source, target = target, source
        if isinstance(step, Exchange):
            leaving, entering = step.bits[::-1] if backward else step.bits
            self.writer.exchange(target, source, step.lane_bit, leaving, entering)
        else:
            assert matrix is not None
            self.writer.multiply(target, self._matrix(matrix.place, matrix.bits), source)

    def _state(self, place: Place, layout: Bits, columns: Bits = ()) -> Operand:
        names = (~bit if bit in columns else bit for bit in layout)
        return Operand(place, {name: self.lanes << k for k, name in enumerate(names)})

    # Matrices.

    def _bind(
        self, own: Pass, tape: list[tuple[_Matrix, _Matrix, _Matrix]] | None
    ) -> list[_Matrix | None]:
        """Start a pass by multiplying out each step's matrix. A tape is for their gradients."""
        self.free = self.first_free
        self.writer.stage(None)
        return [
            self._multiplied_out(step.product, tape) if isinstance(step, Multiplication) else None
            for step in own.steps
        ]

    def _multiplied_out(
        self, product: Product, tape: list[tuple[_Matrix, _Matrix, _Matrix]] | None
    ) -> _Matrix:
        matrix = self._given(product.core)
        factors = [(own, True) for own in reversed(product.before)]
        for factor, is_earlier in factors + [(own, False) for own in product.after]:
            other = self._multiplied_out(factor, tape)
            later, earlier = (matrix, other) if is_earlier else (other, matrix)
            n_bits = 2 * len(matrix.bits)
            trains = tape is not None and bool(later.adjoint or earlier.adjoint)
            adjoint = self._allocate(n_bits) if trains else None
            matrix = _Matrix(matrix.bits, self._allocate(n_bits), adjoint)
            operands = self._factors(later, earlier, later.place, earlier.place)
            self.writer.multiply(self._matrix(matrix.place, matrix.bits), *operands)
            if tape is not None and adjoint:
                self.writer.clear(adjoint, self.lanes << n_bits)
                tape.append((matrix, later, earlier))
        return matrix

    def _multiply_back(self, result: _Matrix, later: _Matrix, earlier: _Matrix) -> None:
        assert result.adjoint is not None
        d_result = self._matrix(result.adjoint, result.bits)
        if later.adjoint:
            d_later, other = self._factors(later, earlier, later.adjoint, earlier.place)
            self.writer.multiply(d_later, d_result, other, adds=True)
        if earlier.adjoint:
            other, d_earlier = self._factors(later, earlier, later.place, earlier.adjoint)
            self.writer.multiply(d_earlier, other, d_result, adds=True)

    def _given(self, own: Map) -> _Matrix:
        bits = self.network.bits_of(own.wires)
        table = self.tables[own.table]
        start = self.table_starts[own.table] + own.number * (self.lanes << 2 * len(bits))
        adjoint = Place(OWN, start + self.table_floats) if table.trains else None
        return _Matrix(bits, Place(OWN, start), adjoint)

    def _factors(
        self, later: _Matrix, earlier: _Matrix, of_later: Place, of_earlier: Place
    ) -> tuple[Operand, Operand]:
        """The bits that both act on get new names: the later's columns are the earlier's rows."""
        between = {bit: self.network.n_bits + bit for bit in later.bits if bit in earlier.bits}
        columns = [between.get(bit, ~bit) for bit in later.bits]
        rows = [between.get(bit, bit) for bit in earlier.bits]
        return (
            self._state(of_later, (*later.bits, *columns)[::-1]),
            self._state(of_earlier, (*rows, *(~bit for bit in earlier.bits))[::-1]),
        )

    def _matrix(self, place: Place, bits: Bits) -> Operand:
        return self._state(place, (*bits, *(~bit for bit in bits))[::-1])
