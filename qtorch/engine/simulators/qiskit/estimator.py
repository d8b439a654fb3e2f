"""Evaluate a program through any Qiskit V2 estimator."""

from collections.abc import Iterator
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from qiskit.quantum_info import SparsePauliOp
from torch import Tensor

from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.qiskit.export import to_circuit, to_observables
from qtorch.support.torch_private import under_transform

MAX_EXECUTIONS = 10_000_000  # circuits times shots in one job, which is IBM's limit
DEFAULT_SHOTS = 4096  # what estimators on devices take when they are given no precision


class _Publication(NamedTuple):
    circuit: Any
    observables: list[Any]
    values: np.ndarray  # (rows, 1, parameters)


class Estimator(NamedTuple):
    """The simulator that hands a program to a Qiskit primitive, and so to a real device."""

    primitive: Any
    pass_manager: Any
    shots: int | None

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        """(rows, strings), in as few jobs as `MAX_EXECUTIONS` allows, one after another."""
        if under_transform():
            raise ValueError("an estimator cannot run under torch.func; use torch.autograd")
        assert not isinstance(program.readout, str)
        observables = to_observables(program.readout, program.n_wires)
        precision = None if self.shots is None else self.shots**-0.5
        n_bases = len(SparsePauliOp.sum(observables).group_commuting(qubit_wise=True))
        rows_per_job = max(1, MAX_EXECUTIONS // (n_bases * _shots_of(self.primitive, precision)))
        publications = _publications(program, inputs, observables, self.pass_manager)
        values = []
        for job in _jobs(publications, rows_per_job):
            results = self.primitive.run(job, precision=precision).result()
            values += [result.data.evs for result in results]
        return inputs.shared.new_tensor(np.concatenate(values))


def _shots_of(estimator: Any, precision: float | None) -> int:
    """How often the estimator runs each circuit."""
    options = getattr(estimator, "options", None)
    if precision is None and isinstance(shots := getattr(options, "default_shots", None), int):
        return shots
    defaults = (getattr(owner, "default_precision", None) for owner in (options, estimator))
    for value in (precision, *defaults):
        if isinstance(value, float) and value > 0:
            return ceil(1 / value**2)
    return DEFAULT_SHOTS


def _publications(
    program: Program, inputs: Inputs, observables: list[Any], pass_manager: Any
) -> Iterator[_Publication]:
    """Samples share a circuit unless their matrices or initial states differ."""
    values = inputs.per_sample.expand(inputs.rows, -1).numpy(force=True).astype(float)
    differ = any(t is not None and len(t) > 1 for t in (*inputs.matrices, inputs.initial))
    for row, batch in enumerate(np.split(values, len(values) if differ else 1)):
        circuit, columns = to_circuit(program, inputs, row)
        column_of = dict(zip(circuit.parameters, columns, strict=True))
        placed = observables
        if pass_manager is not None:
            circuit = pass_manager.run(circuit)
            placed = [observable.apply_layout(circuit.layout) for observable in observables]
        kept = [column_of[parameter] for parameter in circuit.parameters]
        yield _Publication(circuit, placed, batch[:, None, kept])


def _jobs(publications: Iterator[_Publication], rows_per_job: int) -> Iterator[list[_Publication]]:
    """Fill each job with rows, in order, cutting a publication where it does not fit."""
    job: list[_Publication] = []
    room = rows_per_job
    for publication in publications:
        remaining = publication.values
        while len(remaining):
            taken, remaining = remaining[:room], remaining[room:]
            job.append(publication._replace(values=taken))
            room -= len(taken)
            if not room:
                yield job
                job = []
                room = rows_per_job
    if job:
        yield job
