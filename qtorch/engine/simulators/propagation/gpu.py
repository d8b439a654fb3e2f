"""Run a plan in Triton: a launch for each wave and kind of step, and a program for each block.

The arithmetic is that of kernels/sweeps.py. Every table has the samples as its last axis. A block
writes its share of a gradient to a row of its own, so the kernels need no atomic operation.
"""

from collections.abc import Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from qtorch.engine.simulators.propagation.kernels.sweeps import DAMP, TURN
from qtorch.engine.simulators.propagation.plan import Plan
from qtorch.engine.simulators.propagation.waves import BLOCK_STEPS, Table, waves_of
from qtorch.support import memory

BLOCK_ROWS = 32


@triton.jit(do_not_specialize=["first_block", "n_steps"])
def _wave(
    steps: tl.tensor,
    blocks: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    numbers: tl.tensor,
    values: tl.tensor,
    adjoints: tl.tensor,
    tape: tl.tensor,
    shares: tl.tensor,
    first_block: tl.tensor,
    n_steps: tl.tensor,
    n_rows: tl.tensor,
    TURNS: tl.constexpr,
    DAMPS: tl.constexpr,
    TAPED: tl.constexpr,
    BACKWARD: tl.constexpr,
    STEPS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    block = first_block + tl.program_id(0).to(tl.int64)
    start = tl.load(blocks + block)
    step = start + tl.arange(0, STEPS)[:, None]
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[None, :]
    is_step, is_row = step < tl.load(blocks + block + 1), row < n_rows
    inside = is_step & is_row
    if DAMPS:
        c = tl.load(numbers + tl.load(steps + step, is_step, 0))
    else:
        angle = tl.load(steps + start).to(tl.int64) * n_rows + row
        c, s = tl.load(cos + angle, is_row, 0), tl.load(sin + angle, is_row, 0)
    a = tl.load(steps + n_steps + step, is_step, 0).to(tl.int64) * n_rows + row
    if TURNS:
        b = tl.load(steps + n_steps + n_steps + step, is_step, 0).to(tl.int64) * n_rows + row
        p, q = tl.load(values + a, inside, 0), tl.load(values + b, inside, 0)
        if BACKWARD:
            s = -s
            u, w = tl.load(adjoints + a, inside, 0), tl.load(adjoints + b, inside, 0)
            tl.store(shares + block * n_rows + row, tl.sum(u * q - w * p, 0)[None, :], is_row)
            tl.store(adjoints + a, c * u + s * w, inside)
            tl.store(adjoints + b, c * w - s * u, inside)
        tl.store(values + a, c * p + s * q, inside)
        tl.store(values + b, c * q - s * p, inside)
    elif BACKWARD:
        p, u = tl.load(tape + step * n_rows + row, inside, 0), tl.load(adjoints + a, inside, 0)
        if not DAMPS:
            tl.store(shares + block * n_rows + row, -s * tl.sum(u * p, 0)[None, :], is_row)
        tl.store(values + a, p, inside)
        tl.store(adjoints + a, c * u, inside)
    else:
        p = tl.load(values + a, inside, 0)
        if TAPED:
            tl.store(tape + step * n_rows + row, p, inside)
        tl.store(values + a, c * p, inside)


class _Sweep:
    """The forward sweep of some rows, which `unwind` can follow if it is `taped`."""

    def __init__(self, plan: Plan, angles: Tensor, taped: bool) -> None:
        self.waves, self.n_rows = waves_of(plan), len(angles)
        by_column = angles.detach().T.contiguous()
        self.cos, self.sin = by_column.cos(), by_column.sin()
        self.values = self.waves.first_values.like(angles)[:, None].repeat(1, self.n_rows)
        self.adjoints = self.values  # the forward kernels read neither these nor `shares`
        self.shares = self.tapes = {table.kind: self.values for table in self.waves.tables}
        if taped:
            lengths = {t.kind: 1 if t.kind == TURN else t.n_steps for t in self.waves.tables}
            self.tapes = {kind: angles.new_empty(n, self.n_rows) for kind, n in lengths.items()}
        for wave in range(self.waves.n_waves):
            for table in self.waves.tables_in(wave):
                self._launch(table, wave, TAPED=taped and table.kind != TURN, BACKWARD=False)

    def unwind(self, cotangent: Tensor) -> Tensor:
        """The gradients (rows, columns)."""
        tables = self.waves.tables
        self.adjoints = torch.zeros_like(self.values)
        self.adjoints[: cotangent.shape[1]] = cotangent.T
        self.shares = {t.kind: self.cos.new_empty(t.n_blocks, self.n_rows) for t in tables}
        for wave in reversed(range(self.waves.n_waves)):
            for table in self.waves.tables_in(wave):
                self._launch(table, wave, TAPED=False, BACKWARD=True)
        gradients = torch.zeros_like(self.cos)
        for table in tables:
            if table.kind != DAMP:
                columns = table.block_columns.on(gradients.device)
                gradients.index_add_(0, columns, self.shares[table.kind])
        return gradients.T

    def _launch(self, table: Table, wave: int, **options: Any) -> None:
        device, (first, stop) = self.values.device, table.block_bounds[wave : wave + 2]
        rows = min(BLOCK_ROWS, triton.next_power_of_2(self.n_rows))
        _wave[stop - first, triton.cdiv(self.n_rows, rows)](
            *(table.steps.on(device), table.blocks.on(device), self.cos, self.sin),
            self.waves.numbers.like(self.cos) if table.kind == DAMP else self.cos,
            *(self.values, self.adjoints, self.tapes[table.kind], self.shares[table.kind]),
            *(first, table.n_steps, self.n_rows),
            TURNS=table.kind == TURN,
            DAMPS=table.kind == DAMP,
            STEPS=BLOCK_STEPS,
            ROWS=rows,
            num_warps=min(4, 2 * rows),  # so that no two threads hold the same value
            **options,
        )


def forward(plan: Plan, angles: Tensor, budget: int) -> Tensor:
    outputs = angles.new_empty(len(angles), plan.n_outputs)
    for rows in _chunks(plan, angles, budget, plan.n_slots):
        outputs[rows] = _Sweep(plan, angles[rows], False).values[: plan.n_outputs].T
    return outputs


def backward(plan: Plan, angles: Tensor, cotangent: Tensor, budget: int) -> Tensor:
    gradients = angles.new_empty(angles.shape)
    n_blocks = sum(table.n_blocks for table in waves_of(plan).tables)
    for rows in _chunks(plan, angles, budget, 2 * plan.n_slots + plan.n_scalings + n_blocks):
        gradients[rows] = _Sweep(plan, angles[rows], True).unwind(cotangent[rows])
    return gradients


def _chunks(plan: Plan, angles: Tensor, budget: int, n_numbers: int) -> Iterator[slice]:
    """Rows that fit together, at this many numbers each. Triton launches on the current card."""
    n_bytes = n_numbers * angles.element_size()
    what = f"{plan.n_steps:,} steps of Pauli propagation"
    memory.require_bytes(n_bytes, angles.device, what, "lower max_weight")
    size = min(memory.chunk_size(len(angles), n_bytes, angles.device, budget), 1 << 20)
    with torch.cuda.device(angles.device if angles.is_cuda else -1):
        yield from (slice(start, start + size) for start in range(0, len(angles), size))
