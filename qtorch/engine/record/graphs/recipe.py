"""A circuit as the data of a recipe, and the function that runs it.

The data has these keys:

    n_wires, readout, fused, memory_budget: as for `Program` and `Settings`
    start: "zero", "state", or "amplitudes" that are still to be padded and normalised
    late_wires: whether some wires are None, and come in a tensor
    device: None, or the result of `hardware_data`
    choice: the result of `Choice.as_data`, if the layer names a simulator or a cutoff
    steps: lists of the forms

    ["gate", name, wires, inverse, angles]
    ["matrix", name, wires, inverse, n_controls]
    ["reset", "reset", wires]
    ["event", name, wires, bits, label, size]

where `angles` is None, a number, or the shape of a tensor, with `ANY_BATCH` for a batch axis.
The tensors are, in order: the per-sample angles (batch, p), the shared angles (s,), the late wires
if any, one for each matrix or channel, the initial state if any, each trained noise probability,
and what the circuit returned if that is to be checked. Angles and wires come in the steps' order.
"""

import functools
from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.compile import events
from qtorch.engine.compile.channels import KRAUS, RESET
from qtorch.engine.compile.events import Event
from qtorch.engine.compile.gates import GATES, DenseGate, Gate
from qtorch.engine.compile.measurement import check_returned
from qtorch.engine.compile.operations import Angle, Wires
from qtorch.engine.compile.program import Program, Step, compile_program
from qtorch.engine.compile.segment import Readout
from qtorch.engine.record.arguments import as_wires, check_wires, checked_entry
from qtorch.engine.simulators.choice import Choice
from qtorch.engine.simulators.execution import Call
from qtorch.engine.simulators.hardware.simulator import Hardware, Resources
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.noise import Channels
from qtorch.support import portable
from qtorch.support.precision import full_precision

NAME = "layer.circuit"
ANY_BATCH = 1000  # more than any gate has angles


def hardware_data(hardware: Hardware) -> dict[str, Any]:
    """A key stands for the live objects. Trained probabilities travel as tensors."""
    if hardware.resources.key is not None and torch.compiler.is_exporting():
        raise ValueError(
            "an exported file cannot hold a generator or an estimator; set them to None, and "
            "seed shots with torch.manual_seed"
        )
    return {
        "shots": hardware.shots,
        "noise": None if hardware.noise is None else hardware.noise.to_data(),
        "shifts": hardware.shifts,
        "resources": hardware.resources.key,
    }


def read_steps(data: Any, late_wires: Iterator[int]) -> tuple[Step, ...]:
    """The checked steps. A reset of a wire that is known to be in |0> is left out."""
    n_wires = data["n_wires"]
    steps: list[Step] = []
    is_conditional = False
    touched = set() if data["start"] == "zero" else set(range(n_wires))
    per_sample_columns = count()
    shared_columns = count(-1, -1)
    for kind, name, given_wires, *fields in data["steps"]:
        wires = as_wires(name, [next(late_wires) if w is None else w for w in given_wires])
        if kind != "event" or name in events.MIXING:
            check_wires(name, wires, 1 if kind == "event" and name != KRAUS else None, n_wires)
        if kind == "reset":
            steps += [Event(RESET, (wire,)) for wire in wires if wire in touched]
            touched.difference_update(() if is_conditional else wires)
            continue
        if kind == "gate":
            inverse, given = fields
            gate = name, wires, bool(inverse), n_wires
            steps.append(_read_gate(gate, given, per_sample_columns, shared_columns))
        elif kind == "matrix":
            inverse, n_controls = fields
            if n_controls not in range(len(wires)):
                raise ValueError(f"{name} on {len(wires)} wires cannot have {n_controls} controls")
            steps.append(DenseGate(wires, n_controls, bool(inverse), name == "qubitunitary"))
        elif kind == "event" and name in events.NAMES:
            bits, label, size = fields
            steps.append(Event(name, wires, tuple(bits), label, size))
            is_conditional = bool(bits) if name == events.WHEN else is_conditional
        else:
            raise ValueError(f"there is no step {kind!r}")
        touched.update(wires)
    return tuple(steps)


def _read_gate(
    gate: tuple[str, Wires, bool, int],
    given: Any,
    per_sample_columns: Iterator[int],
    shared_columns: Iterator[int],
) -> Gate:
    name = gate[0]
    angles: tuple[Angle, ...]
    if given is None:
        entry = checked_entry(*gate)
        angles = ()
    elif isinstance(given, int | float):
        entry = checked_entry(*gate, (), torch.float64)
        angles = (Angle(offset=float(given)),)
    else:
        entry = checked_entry(*gate, tuple(given), torch.float64)
        columns = per_sample_columns if entry.source and entry.source.per_sample else shared_columns
        angles = tuple(Angle(next(columns), 1.0) for _ in range(GATES[name].n_angles))
    return Gate(name, entry.wires, angles, entry.inverse)


def _read_readout(readout: Any, n_wires: int) -> Readout:
    if readout in ("probs", "state", "samples"):
        return readout
    strings = tuple(tuple((wire, letter) for wire, letter in string) for string in readout)
    for string in strings:
        if not string or events.output_name(string):
            continue
        check_wires(
            "a Pauli string", as_wires("a Pauli string", dict(string)), len(string), n_wires
        )
        if not {letter for _, letter in string} <= set("XYZ"):
            raise ValueError(f"a Pauli string holds the letters X, Y and Z, got {string}")
    return strings


def _read_hardware(data: Any, tensors: Iterator[Tensor]) -> Hardware:
    channels = None if data["noise"] is None else Channels.from_data(data["noise"], tensors)
    return Hardware(
        data["shots"], channels, bool(data["shifts"]), Resources.find(data["resources"])
    )


@portable.register(NAME)
def _build(data: Any) -> portable.Function:
    n_wires, start = data["n_wires"], data["start"]
    fused, budget, device = bool(data["fused"]), data["memory_budget"], data["device"]
    counts = {"n_wires": n_wires, "memory_budget": budget, "shots": device and device["shots"]}
    for name, value in counts.items():
        if value is not None and (not isinstance(value, int) or value < 1):
            raise ValueError(f"{name} must be a positive integer, got {value!r}")
    if start not in ("zero", "state", "amplitudes"):
        raise ValueError(f"there is no start {start!r}")
    readout = _read_readout(data["readout"], n_wires)
    if readout == "samples" and not counts["shots"]:
        raise ValueError("samples need shots")
    choice = Choice.from_data(data.get("choice"))
    n_matrices = sum(kind == "matrix" or name == KRAUS for kind, name, *_ in data["steps"])

    @functools.lru_cache(maxsize=32)
    def program_for(late_wires: Wires) -> Program:
        steps = read_steps(data, iter(late_wires))
        return compile_program(n_wires, steps, readout, start == "zero")

    if not data["late_wires"]:
        program_for(())

    def run(per_sample: Tensor, shared: Tensor, *others: Tensor) -> Tensor:
        remaining = iter(others)
        late_wires = next(remaining).tolist() if data["late_wires"] else ()
        program = program_for(tuple(late_wires))
        matrices = [next(remaining) for _ in range(n_matrices)]
        initial = None if start == "zero" else next(remaining)
        model = None if device is None else _read_hardware(device, remaining)
        settings = Settings(shared.dtype, shared.device, fused, budget, model, choice)
        batch = len(per_sample)
        if not per_sample.shape[1] and batch:  # equal samples are run once
            per_sample = per_sample[:1]
        inputs = Inputs(per_sample, shared, matrices, initial)
        with full_precision(shared.device):
            output = Call(program, inputs, settings, batch, start == "amplitudes").run()
        for returned in remaining:
            check_returned(returned, output, readout, n_wires)
        return output

    return run
