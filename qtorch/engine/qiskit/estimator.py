"""Evaluate a program through any Qiskit V2 estimator."""

from typing import Any

import numpy as np
from torch import Tensor

from qtorch.engine.program import Inputs, Program
from qtorch.engine.qiskit.export import to_circuit, to_observables
from qtorch.engine.transforms import under_transform


def evaluate(
    estimator: Any, pass_manager: Any, shots: int | None, program: Program, inputs: Inputs
) -> Tensor:
    """(rows, strings), as one job. Samples share a circuit unless matrices or states differ."""
    if under_transform():
        raise ValueError("an estimator cannot run under torch.func; use torch.autograd")
    assert not isinstance(program.readout, str)
    values = inputs.per_sample.expand(inputs.rows, -1).numpy(force=True).astype(float)
    differ = any(t is not None and len(t) > 1 for t in (*inputs.matrices, inputs.initial))
    pubs, batches = [], np.split(values, len(values) if differ else 1)
    for row, batch in enumerate(batches):
        circuit, columns = to_circuit(program, inputs, row)
        observables = to_observables(program.readout, program.n_wires)
        parameters = tuple(circuit.parameters)
        if pass_manager is not None:
            circuit = pass_manager.run(circuit)
            observables = [observable.apply_layout(circuit.layout) for observable in observables]
        kept = dict(zip(parameters, columns, strict=True))
        pubs.append((circuit, observables, batch[:, None, [kept[p] for p in circuit.parameters]]))
    results = estimator.run(pubs, precision=shots and shots**-0.5).result()
    return inputs.shared.new_tensor(np.concatenate([result.data.evs for result in results]))
