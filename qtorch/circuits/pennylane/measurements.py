"""What a quantum function returns, as a layer's `measure`, and the way back to its shapes."""

import functools
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from pennylane import measurements as kinds
from torch import Tensor

from qtorch.circuits.pennylane.operations import refuse
from qtorch.circuits.pennylane.outcomes import table_of
from qtorch.engine import Probabilities, ReducedDensity, Samples, Variance
from qtorch.support.observables import sparse_text, terms_of

MAX_BITS = 8  # in `probs` of mid-circuit measurements, where each outcome is an output


class Piece(NamedTuple):
    """One measurement among the layer's outputs."""

    width: int  # its columns; 0 for the only output, which keeps its shape
    is_scalar: bool = False
    has_moments: bool = False  # whether its columns are the means of a value and of its square


class Readings:
    """The measurements of one call.

    `measure` is for the layer, `rotations` are operations to apply last, and `bits` names the
    (value, result) whose equality the circuit has to give out.
    """

    def __init__(
        self, processes: Sequence[Any], places: Mapping[Hashable, int], is_mixed: bool
    ) -> None:
        self._places = places
        self._is_mixed = is_mixed
        self._is_alone = len(processes) == 1
        self.measure: Any = []
        self.rotations: list[Any] = []
        self.bits: dict[str, tuple[Any, Any]] = {}
        self.pieces = tuple(self._add(process) for process in processes)

    def _add(self, process: Any) -> Piece:
        kind = type(process)
        if process.mv is not None:
            return self._add_outcome(process)
        if kind in (kinds.ExpectationMP, kinds.VarianceMP) and process.obs is not None:
            terms = terms_of(process.obs, len(self._places), self._places)
            total = {sparse_text(string): weight for string, weight in terms.items()}
            self.measure.append(total if kind is kinds.ExpectationMP else Variance(total))
            return Piece(1, is_scalar=True)
        wires = [self._places[label] for label in process.wires or self._places]
        if kind is kinds.ProbabilityMP:
            rotations = [] if process.obs is None else process.obs.diagonalizing_gates()
            if rotations and not self._is_alone:
                refuse(f"{process} beside other measurements", "rotate the wires yourself")
            self.rotations += rotations
            self.measure.append(Probabilities(wires))
            return Piece(1 << len(wires))
        is_sample = kind is kinds.SampleMP and process.obs is None
        if not is_sample and kind not in (kinds.StateMP, kinds.DensityMatrixMP):
            refuse(f"the measurement {process}", "there are expval, var, probs, state and sample")
        if not self._is_alone:
            refuse(f"{process} beside other measurements")
        is_vector = kind is kinds.StateMP and not self._is_mixed
        self.measure = "state" if is_vector else (Samples if is_sample else ReducedDensity)(wires)
        return Piece(0)

    def _add_outcome(self, process: Any) -> Piece:
        kind, value = type(process), process.mv
        if kind is kinds.ProbabilityMP:
            values = value if isinstance(value, Sequence) else [value]
            if len(values) > MAX_BITS:
                refuse(f"probs of more than {MAX_BITS} mid-circuit measurements")
            number = functools.reduce(lambda high, low: 2 * high + low, values)
            self.measure += [self._bit(number, k) for k in range(1 << len(values))]
            return Piece(1 << len(values))
        if kind not in (kinds.ExpectationMP, kinds.VarianceMP):
            refuse(f"{kind.__name__[:-2].lower()} of a mid-circuit measurement")
        results = sorted(set(map(float, table_of(value))))
        bits = {self._bit(value, result): result for result in filter(None, results)} or {"I": 0.0}
        if kind is kinds.ExpectationMP:
            self.measure.append(bits)
            return Piece(1, is_scalar=True)
        self.measure += [bits, {name: result**2 for name, result in bits.items()}]
        return Piece(2, is_scalar=True, has_moments=True)

    def _bit(self, value: Any, result: float) -> str:
        name = str(len(self.bits))
        self.bits[name] = value, result
        return f"bit:{name}"


def grouping(returned: Any, processes: Sequence[Any]) -> tuple[int, ...] | None:
    """The sizes of the groups that a `TorchLayer` stacks; one group is only joined.

    None stands for a measurement that is returned as it is.
    """
    if isinstance(returned, kinds.MeasurementProcess):
        groups, sizes = [[returned]], None
    elif isinstance(returned, list | tuple) and returned:
        is_stacked = isinstance(returned, tuple) and len(returned) > 1
        nested = returned if is_stacked else [returned]
        groups = [list(group) if isinstance(group, list | tuple) else [group] for group in nested]
        sizes = tuple(map(len, groups))
    else:
        refuse(f"a quantum function that returns {type(returned).__name__}", "return measurements")
    listed = [process for group in groups for process in group]
    if len(listed) != len(processes) or not all(map(operator.is_, listed, processes)):
        refuse(
            "a quantum function that does not return its measurements in their order, as one, "
            "a list or a tuple of lists,"
        )
    return sizes


class Layout(NamedTuple):
    """All that a call needs beside the gates."""

    n_wires: int
    measure: Any
    pieces: tuple[Piece, ...]
    groups: tuple[int, ...] | None
    broadcast: int | None  # for one sample: how often the function's parameters repeat the circuit

    def arrange(self, output: Tensor, batch_shape: torch.Size) -> Tensor:
        """The layer's rows as a `TorchLayer` returns them, for inputs (*batch_shape, d)."""
        is_spread = self.broadcast is not None
        if self.groups is None:
            output = self._parts(output)[0]
            output = output.squeeze(1) if self.pieces[0].is_scalar else output
            return output if is_spread else _unflattened(output, batch_shape)
        if len(self.groups) == 1 and not is_spread and all(map(_is_plain, self.pieces)):
            return _unflattened(output, batch_shape)
        parts = [part.flatten(1) for part in self._parts(output)]
        if is_spread:
            parts = [p.squeeze(1) if k.is_scalar else p for p, k in zip(parts, self.pieces)]  # noqa: B905
        remaining = iter(parts)
        joined = [torch.hstack([next(remaining) for _ in range(size)]) for size in self.groups]
        joined = joined if is_spread else [_unflattened(rows, batch_shape) for rows in joined]
        return torch.stack(joined) if len(joined) > 1 else joined[0]

    def _parts(self, output: Tensor) -> list[Tensor]:
        widths = [piece.width for piece in self.pieces]
        parts = output.split(widths, dim=1) if len(widths) > 1 else [output]
        return [
            part[:, 1:] - part[:, :1].square() if piece.has_moments else part
            for part, piece in zip(parts, self.pieces, strict=True)
        ]


def _is_plain(piece: Piece) -> bool:
    return bool(piece.width) and not piece.has_moments


def _unflattened(rows: Tensor, batch_shape: torch.Size) -> Tensor:
    return rows if len(batch_shape) == 1 else rows.reshape((*batch_shape, *rows.shape[1:]))
