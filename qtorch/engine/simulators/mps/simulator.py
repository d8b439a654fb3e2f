"""`MatrixProduct`: a program's Pauli outputs and samples, from a matrix product state."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qtorch.engine.compile import cones
from qtorch.engine.compile.gates import DenseGate, Gate
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.mps import adjoint, compression
from qtorch.engine.simulators.mps.building import Builder
from qtorch.engine.simulators.mps.compression import Cuts
from qtorch.engine.simulators.mps.plan import Plan
from qtorch.engine.simulators.mps.splitting import MAX_MATRIX_WIRES
from qtorch.engine.simulators.mps.state import MatrixProductState
from qtorch.engine.simulators.mps.strings import WIDEST_IN_LANES, reader_of
from qtorch.support import memory
from qtorch.support.host import widest_dtype
from qtorch.support.torch_private import under_transform

COPIES_IN_A_STEP = 12  # tensors the size of all sites that a training step holds
COPIES_IN_LANES = 4  # or only these, where the kernels read chunks of at least `FULL_LANES` rows
FULL_LANES = 8
COPIES_IN_A_STAGE = 6  # and those that each stage adds, at its own wider bond
DRAWS_AT_ONCE = 1 << 22


class MatrixProduct(NamedTuple):
    """A sample costs O(wires χ³) time and O(wires χ²) memory at bond χ, for each stage."""

    max_bond: int | None = None

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        strings = program.readout
        if isinstance(strings, str):
            raise ValueError(
                f"simulator='mps' gives Pauli outputs and samples, but not {strings!r}, which "
                "takes a whole state vector; use simulator='statevector'"
            )
        builder = self._builder(program, settings)
        trains = torch.is_grad_enabled()

        def read(part: Inputs) -> tuple[Tensor, Tensor]:
            state, cuts = final_state(builder, part, settings.fused)
            values = state.expectations(strings, builder.plan.keeps_norm).expand(part.rows, -1)
            if builder.plan.truncates and values.requires_grad:
                values = adjoint.with_gradient(
                    values, cuts, builder, strings, _widened(part), settings.fused
                )
            return values, cuts.log_kept.expand(part.rows)

        if not inputs.rows:  # a compiled graph may hold an empty batch
            return (inputs.per_sample.sum() + inputs.shared.sum()).expand(0, len(strings))
        parts = list(self._chunks(program, inputs, settings))
        if len(parts) > 1 and trains and not under_transform():
            found = [checkpoint(read, part, use_reentrant=False) for part in parts]
        else:
            found = [read(part) for part in parts]
        _report([log_kept for _, log_kept in found], settings)
        output = _joined([values for values, _ in found])
        if trains and not output.requires_grad:  # no angle matters, so all gradients are zero
            output = output + (inputs.per_sample[:0].sum() + inputs.shared[:0].sum())
        return output.expand(inputs.rows, -1)

    def draw(
        self,
        program: Program,
        inputs: Inputs,
        settings: Settings,
        count: int,
        generator: torch.Generator | None,
    ) -> Tensor:
        """Outcomes in the Z basis, as bits (rows, count, wires). Each costs O(wires χ²)."""
        builder = self._builder(program, settings)
        shape = inputs.rows, count, program.n_wires
        n_bytes = settings.dtype.itemsize * shape[0] * count * program.n_wires
        memory.require_bytes(n_bytes, settings.device, f"samples {shape}", "take fewer shots")
        bits = inputs.shared.new_empty(shape)
        logs, start = [], 0
        with torch.no_grad():
            for part in self._chunks(program, inputs, settings) if inputs.rows else ():
                state, cuts = final_state(builder, part, settings.fused)
                # One state serves all rows if no gate tells them apart.
                rows = part.rows if _differ(inputs) else inputs.rows
                state = MatrixProductState(state.sites.expand(-1, rows, -1, -1, -1))
                size = max(1, DRAWS_AT_ONCE // (rows * program.n_wires))
                for own in bits[start : start + rows].split(size, dim=1):
                    own.copy_(state.draw(own.shape[1], generator).transpose(0, 1))
                logs.append(cuts.log_kept)
                start += rows
        _report(logs or [bits.new_zeros(0)], settings)
        return bits

    def state(self, program: Program, inputs: Inputs, settings: Settings) -> MatrixProductState:
        """The final states of all rows at once, up to a phase, in the device's best precision."""
        plan, inputs = self.plan(program), _widened(inputs)
        n_bytes = inputs.rows * self.bytes_per_sample(program, inputs.shared.dtype) // 2
        what = f"{inputs.rows} matrix product state(s) of bond {in_words(plan.bond)}"
        memory.require_bytes(n_bytes, settings.device, what, "use a smaller batch, or max_bond=")
        state, cuts = final_state(builder_of(plan), inputs, settings.fused)
        _report([cuts.log_kept], settings)
        return MatrixProductState(state.sites.expand(-1, inputs.rows, -1, -1, -1), settings.fused)

    def plan(self, program: Program) -> Plan:
        if (problem := obstacle(program)) is not None:
            raise ValueError(f"simulator='mps' {problem}; use simulator='auto', without max_bond")
        return _plan(program, self.max_bond)

    def bytes_per_sample(self, program: Program, dtype: torch.dtype) -> int:
        """Of a training step."""
        plan = self.plan(program)
        n_sites = plan.n_wires + n_further_nodes(program)
        copies = COPIES_IN_A_STEP * dtype.itemsize * n_sites
        if not plan.is_one_stage:
            copies += COPIES_IN_A_STAGE * 4 * 8 * plan.n_wires * plan.n_stages
        return copies * 2 * plan.bond**2 * (1 if plan.is_real else 2)

    def _builder(self, program: Program, settings: Settings) -> Builder:
        plan = self.plan(program)
        if plan.truncates and under_transform():
            raise NotImplementedError(
                "a matrix product state that max_bond cuts runs under neither torch.func nor "
                "forward mode; use backward(), or drop max_bond"
            )
        memory.require_bytes(
            self.bytes_per_sample(program, settings.dtype) // (1 if torch.is_grad_enabled() else 2),
            settings.device,
            f"a matrix product state of {plan.n_wires} wires and bond {in_words(plan.bond)}",
            "for an approximation, give max_bond=" if self.max_bond is None else "lower max_bond",
        )
        return builder_of(plan)

    def _reads_in_lanes(self, program: Program, settings: Settings) -> bool:
        plan = self.plan(program)
        has_kernels = settings.fused and settings.device.type == "cpu" and not under_transform()
        is_local = not (isinstance(program.readout, str) or n_further_nodes(program))
        is_plain = plan.is_one_stage and not plan.is_real and plan.bond <= WIDEST_IN_LANES
        return has_kernels and is_local and is_plain

    def _chunks(self, program: Program, inputs: Inputs, settings: Settings) -> Iterator[Inputs]:
        if not _differ(inputs):
            yield inputs._replace(per_sample=inputs.per_sample[:1])
            return
        rows, budget = inputs.rows, settings.memory_budget
        size, n_bytes = rows, self.bytes_per_sample(program, settings.dtype)
        if budget is not None or rows * n_bytes > memory.SMALL:
            size = memory.chunk_size(rows, n_bytes, settings.device, budget)
            if self._reads_in_lanes(program, settings):
                fewer_bytes = n_bytes * COPIES_IN_LANES // COPIES_IN_A_STEP
                larger = memory.chunk_size(rows, fewer_bytes, settings.device, budget)
                size = larger if larger >= FULL_LANES else size
        if size >= rows:
            yield inputs
            return
        yield from inputs.split(size)


def final_state(builder: Builder, inputs: Inputs, fused: bool) -> tuple[MatrixProductState, Cuts]:
    """The states in the inputs' precision, and what the cutoff took from them."""
    plan, dtype = builder.plan, inputs.shared.dtype
    if plan.is_one_stage:
        return MatrixProductState(builder.only_stage(inputs, fused), fused), Cuts.none(
            inputs.shared
        )
    sites, cuts = None, [Cuts.none(inputs.shared)]
    for operators in builder.stages(_widened(inputs) if plan.truncates else inputs, fused):
        sites, cut = compression.truncated(compression.applied(operators, sites), plan.bond)
        cuts.append(cut)
    assert sites is not None
    stacked = compression.stacked(sites).to(dtype if plan.is_real else dtype.to_complex())
    return MatrixProductState(stacked, fused), Cuts.joined(cuts)


def obstacle(program: Program) -> str | None:
    """Why no matrix product state can run the program's steps, if none can."""
    if not program.from_zero:
        return "starts from |0...0>, but the circuit sets or reads the state"
    for step in program.steps:
        if not isinstance(step, Gate | DenseGate):
            name = getattr(step, "name", type(step).__name__)
            return f"runs gates only, but the circuit has the step {name!r}"
        if isinstance(step, DenseGate) and len(step.wires) > MAX_MATRIX_WIRES:
            return f"takes matrices on {MAX_MATRIX_WIRES} wires at most, got {len(step.wires)}"
    return None


def in_words(bond: int) -> str:
    return f"{bond:,}" if bond < 1 << 20 else f"2**{bond.bit_length() - 1}"


@functools.lru_cache(maxsize=128)
def _plan(program: Program, max_bond: int | None) -> Plan:
    steps: Sequence[Gate | DenseGate] = program.steps  # type: ignore[assignment]
    gates = [step for step in steps if isinstance(step, Gate)]
    if len(gates) == len(steps) and not isinstance(program.readout, str):
        steps = cones.light_cone(gates, program.readout)  # type: ignore[arg-type,assignment]
    return Plan(program.n_wires, steps, max_bond)


builder_of = functools.lru_cache(maxsize=128)(Builder)


@functools.lru_cache(maxsize=128)
def n_further_nodes(program: Program) -> int:
    strings = program.readout
    return 0 if isinstance(strings, str) else reader_of(program.n_wires, strings).n_further_nodes


def _differ(inputs: Inputs) -> bool:
    """Whether the rows can have different states."""
    return inputs.per_sample.shape[1] > 0 or any(len(m) > 1 for m in inputs.matrices)


def _widened(inputs: Inputs) -> Inputs:
    """Truncation compares squared amplitudes, so it works in the best precision there is."""
    dtype = widest_dtype(inputs.shared)
    matrices = [matrix.to(dtype.to_complex()) for matrix in inputs.matrices]
    return Inputs(inputs.per_sample.to(dtype), inputs.shared.to(dtype), matrices, None)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _report(logs_kept: list[Tensor], settings: Settings) -> None:
    if settings.choice is not None and settings.choice.has_cutoff:
        settings.choice.report(0 - _joined(logs_kept).expm1())
