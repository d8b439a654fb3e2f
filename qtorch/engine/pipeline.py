"""From a circuit and its input to a recording, which is ready to run."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from qtorch.engine.compile.program import Program
from qtorch.engine.compile.segment import Readout
from qtorch.engine.record import driver
from qtorch.engine.record.graphs import recipe  # noqa: F401  (exported files need it registered)
from qtorch.engine.record.tape import Tape
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.trace.cache import Recording, TraceCache
from qtorch.support.torch_private import under_functionalize


def record_tape(
    circuit: nn.Module,
    x: Tensor | None,
    n_wires: int,
    settings: Settings,
    start: Tensor | None = None,
) -> Tape:
    """Run the circuit's code on rows x (batch, d), from |0...0> or from states (batch, 2**n).

    Under `torch.compile` and `torch.export`, running the tape adds an operator to their graph.
    """
    batch = 1 if x is None else x.shape[0]
    if not torch.compiler.is_compiling():
        tape = Tape(n_wires, batch, settings)
        if start is not None:
            tape.restart(start.shape[0], start)
        with driver.one_at_a_time:
            driver.record(circuit, x, tape)
        return tape
    from qtorch.engine.record.graphs import tape as recording

    graph_tape = recording.GraphTape(n_wires, batch, settings)
    if start is not None:
        graph_tape.restart(start.shape[0], start)
    # Dynamo only imitates the circuit's code, which therefore needs no lock.
    with nullcontext() if torch.compiler.is_dynamo_compiling() else driver.one_at_a_time:
        recording.record(circuit, x, graph_tape)
    return graph_tape  # type: ignore[return-value]


def record_or_reuse(
    circuit: nn.Module,
    x: Tensor | None,
    n_wires: int,
    readout: Readout,
    settings: Settings,
    traces: TraceCache | None,
) -> Recording:
    """The replay of one of the traces if any applies, and otherwise a new recording."""
    if traces is not None:
        replay = traces.lookup(circuit, x, readout, settings)
        if replay is not None:
            return replay
        if not under_functionalize():
            return traces.record(circuit, x, n_wires, readout, settings)
    return record_tape(circuit, x, n_wires, settings)


def record_on_torchquantum(
    circuit: nn.Module, x: Tensor | None, n_wires: int, settings: Settings
) -> Tape:
    """A tape without gates, which starts from the state that TorchQuantum's simulator reaches."""
    tape = Tape(n_wires, 1, settings)
    with driver.one_at_a_time:
        tape.set_state(driver.run_on_torchquantum(circuit, x, n_wires, settings))
    return tape


def resolve(
    circuit: nn.Module, x: Tensor | None, n_wires: int, readout: Readout, settings: Settings
) -> tuple[Program, Inputs]:
    """What a simulator would be given. Where it can, each angle names a column of x itself."""
    recording = TraceCache().record(circuit, x, n_wires, readout, settings)
    if isinstance(recording, Tape) and recording.was_read:
        raise ValueError(
            "the circuit reads the state or measures as it runs, which cannot be combined with "
            "export; leave that to the layer"
        )
    call = recording.prepare(readout)
    return call.program, call.simulator_inputs()
