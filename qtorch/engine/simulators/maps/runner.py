"""Size the arrays for one batch and drive the CPU kernel."""

from collections.abc import Sequence
from math import ceil, sqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.simulators.maps import schedule as spaces
from qtorch.engine.simulators.maps.cpu import kernel
from qtorch.engine.simulators.maps.cpu.vectors import VECTOR_BYTES
from qtorch.engine.simulators.maps.instructions import Code
from qtorch.engine.simulators.maps.network import Network
from qtorch.engine.simulators.maps.passes import Plan, make_plan
from qtorch.engine.simulators.maps.schedule import Schedule, TableKind, make_schedule, table_widths
from qtorch.support import memory
from qtorch.support.numba import threads
from qtorch.support.numba.arrays import allocate
from qtorch.support.numba.compiling import Array

TILE_BITS = 8  # log2 of the vectors in a tile; two such fit in the first cache
STATE_BITS = 12  # a state of more vectors gives lanes to its own bits, so that a group has fewer
MATRIX_SHARE_BITS = 4  # so does one that would still have 16 times as many vectors as a matrix
HISTORY_BITS = 13  # log2 of the vectors in all the tiles that backward recomputes at once
KEPT_BYTES = 1 << 27  # if the states before all passes take more, most are recomputed
MIN_VECTORS_FOR_THREADS = 1 << 16  # times maps; less is over before a thread wakes
SHARING_COST = 1.25  # of workers that share each state, against those that have their own


class Runner:
    """Runs a network on a batch of one size, with tables of the same kinds. It holds no tensor."""

    def __init__(
        self,
        network: Network,
        tables: tuple[TableKind, ...],
        batch: int,
        dtype: np.dtype[Any],
        trains_initial: bool,
        n_threads: int,
    ) -> None:
        self.network, self.tables, self.batch, self.dtype = network, tables, batch, dtype
        self.trains_initial = trains_initial
        self.lanes = VECTOR_BYTES // dtype.itemsize
        lane_bits = self._lane_bits()
        self.group_size = self.lanes >> lane_bits
        self.groups = ceil(batch / self.group_size)
        plan = self._plan(lane_bits)
        self.teams, self.team_size = self._divide(plan, n_threads)
        stride = self._stride(plan) if trains_initial or any(t.trains for t in tables) else None
        key = "schedule", lane_bits, self.lanes, tables, stride, trains_initial
        if key not in network.plans:
            network.plans[key] = make_schedule(
                network, plan, tables, self.lanes, stride, trains_initial
            )
        self.schedule: Schedule = network.plans[key]
        self.widths = table_widths(tables)
        own_floats = self.team_size * self.schedule.own_floats
        self.working_floats = self.teams * (self.schedule.team_floats + own_floats)
        self.steps = self._steps()

    def _lane_bits(self) -> int:
        """Lanes hold a sample's own entries if it is large, or else a fifth would stay empty."""
        most = min(self.lanes.bit_length() - 1, self.network.n_bits - self.network.widest)
        state_bits = min(STATE_BITS, max(TILE_BITS, 2 * self.network.widest + MATRIX_SHARE_BITS))
        lane_bits = max(0, min(most, self.network.n_bits - state_bits))
        while lane_bits < most and -self.batch % (self.lanes >> lane_bits) > self.batch / 4:
            lane_bits += 1
        return lane_bits

    def _plan(self, lane_bits: int) -> Plan:
        network, key = self.network, ("plan", lane_bits)
        if key not in network.plans:
            state_bits = network.n_bits - lane_bits
            tile_bits = min(state_bits, TILE_BITS)
            products = network.products(max_bits=(state_bits - 1) // 2)  # smaller than the state
            max_products = 1 << HISTORY_BITS - tile_bits
            network.plans[key] = make_plan(network, products, lane_bits, tile_bits, max_products)
        return network.plans[key]

    def _divide(self, plan: Plan, n_threads: int) -> tuple[int, int]:
        """The number of teams, and of workers in each."""
        widest = max(len(layout) for own in plan.passes for layout in own.layouts)
        work = self.groups * len(self.network.maps) << widest
        workers = n_threads if work >= MIN_VECTORS_FOR_THREADS else 1

        def busy(pieces: int) -> float:
            return pieces / (pieces + -pieces % workers)

        n_tiles = max(1 << len(own.outer) for own in plan.passes)
        if busy(n_tiles) > SHARING_COST * busy(self.groups):
            return 1, workers
        return min(workers, self.groups), 1

    def _stride(self, plan: Plan) -> int:
        """Each group keeps passes / stride states, and each team recomputes up to `stride`."""
        n_vectors = self.groups * sum(1 << len(own.layouts[0]) for own in plan.passes)
        if n_vectors * VECTOR_BYTES <= KEPT_BYTES:
            return 1
        n_passes = len(plan.passes)
        return min(n_passes, ceil(sqrt(n_passes * self.groups / self.teams)))

    def forward(self, initial: Tensor | None, tables: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The output, and the states that `backward` needs."""
        width = 1 << len(self.network.read_bits)
        n_kept = self.groups * self.schedule.kept_floats
        n_bytes = (n_kept + self.working_floats + self.batch * width) * self.dtype.itemsize
        if n_bytes > memory.SMALL:
            what = f"the states of {self.network.n_wires} wires for {self.batch} sample(s)"
            advice = "use fewer entangled wires, float32, or a smaller batch"
            memory.require_bytes(n_bytes, torch.device("cpu"), what, advice)
        kept = self._aligned(n_kept)
        start = np.ones(self.batch, self.dtype) if initial is None else self._floats(initial)
        output = np.zeros((self.batch, width), self.dtype)
        arrays = {spaces.KEPT: kept, spaces.INITIAL: start, spaces.OUTPUT: output}
        self._launch(self.schedule.forward, tables, arrays)
        return torch.from_numpy(output), torch.from_numpy(kept)

    def backward(
        self, kept: Tensor, tables: Sequence[Tensor], cotangent: Tensor
    ) -> list[Tensor | None]:
        """The gradients of the initial states and of each table. `kept` stays as it is."""
        assert self.schedule.backward is not None
        d_initial = np.zeros((self.batch, self.trains_initial << self.network.n_bits), self.dtype)
        d_shared = np.zeros((self.teams * self.team_size, 1, self.widths[False]), self.dtype)
        d_per_sample = np.zeros((self.team_size, self.batch, self.widths[True]), self.dtype)
        arrays = {spaces.KEPT: self._floats(kept), spaces.OUTPUT: self._floats(cotangent)}
        arrays |= {spaces.INITIAL: d_initial, spaces.D_SHARED: d_shared}
        self._launch(self.schedule.backward, tables, arrays | {spaces.D_PER_SAMPLE: d_per_sample})
        left = [own[0] if len(own) == 1 else own.sum(0) for own in (d_shared, d_per_sample)]
        gradients = [torch.from_numpy(d_initial) if self.trains_initial else None]
        for (per_sample, trains, width), table in zip(self.tables, tables, strict=True):
            own, left[per_sample] = left[per_sample][:, :width], left[per_sample][:, width:]
            gradients.append(torch.from_numpy(own.reshape(table.shape)) if trains else None)
        return gradients

    def _launch(self, code: Code, tables: Sequence[Tensor], arrays: dict[int, Array]) -> None:
        for per_sample, space in enumerate((spaces.SHARED, spaces.PER_SAMPLE)):
            pairs = zip(self.tables, tables, strict=True)
            rows = [
                t.numpy(force=True).reshape(len(t), -1)
                for k, t in pairs
                if k.per_sample == per_sample
            ]
            if rows:
                arrays[space] = np.ascontiguousarray(np.concatenate(rows, axis=1), self.dtype)
        working = self._aligned(self.working_floats)
        arrays |= {
            spaces.TEAM: working,
            spaces.OWN: working[self.teams * self.schedule.team_floats :],
        }
        table = self.steps.copy()
        for space, array in arrays.items():
            table[space, kernel.ADDRESS] = array.ctypes.data
        arguments = *code, table, working, self.batch, self.group_size, self.teams, self.team_size
        n_rounds = 1 if self.team_size == 1 else self.groups * len(code.stages)
        kernel.interpret.launch(arguments, self.dtype, self.teams * self.team_size, n_rounds)

    def _steps(self) -> Array:
        """The kernel's table of spaces, without their addresses."""
        network, schedule = self.network, self.schedule
        table = np.zeros((spaces.N_SPACES, kernel.SPACE_COLUMNS), np.int64)
        by_group, by_team, by_member = table.T[kernel.BY_GROUP :]
        by_group[spaces.KEPT] = schedule.kept_floats
        by_group[spaces.INITIAL] = self.group_size << (0 if network.from_zero else network.n_bits)
        by_group[spaces.OUTPUT] = self.group_size << len(network.read_bits)
        by_group[[spaces.PER_SAMPLE, spaces.D_PER_SAMPLE]] = self.group_size * self.widths[True]
        by_member[spaces.D_PER_SAMPLE] = self.batch * self.widths[True]
        by_team[spaces.TEAM] = schedule.team_floats
        for space, size in [
            (spaces.OWN, schedule.own_floats),
            (spaces.D_SHARED, self.widths[False]),
        ]:
            by_team[space], by_member[space] = self.team_size * size, size
        return table

    def _aligned(self, n_floats: int) -> Array:
        return allocate({"floats": ((n_floats,), self.dtype)})[0]["floats"]

    def _floats(self, tensor: Tensor) -> Array:
        return np.ascontiguousarray(tensor.numpy(force=True), self.dtype)


def runner_for(
    network: Network, tables: Sequence[Tensor], initial: Tensor | None, batch: int
) -> Runner:
    trains = torch.is_grad_enabled()
    kinds = tuple(
        TableKind(len(own) > 1, trains and own.requires_grad, own.numel() // len(own))
        for own in tables
    )
    dtype = np.dtype(np.float64 if tables[0].dtype == torch.float64 else np.float32)
    trains_initial = trains and initial is not None and initial.requires_grad
    key = kinds, batch, dtype, trains_initial, threads.available()
    if key not in network.plans:
        _check_sizes(network, tables)
        network.plans[key] = Runner(network, *key)
    return network.plans[key]


def _check_sizes(network: Network, tables: Sequence[Tensor]) -> None:
    """The last guard before a kernel that checks no bounds."""
    for wires, table, index in network.maps:
        size = 1 << len(network.bits_of(wires))
        if tables[table].shape[2:] != (size, size) or index >= tables[table].shape[1]:
            raise ValueError("the matrices do not match the planned circuit")
