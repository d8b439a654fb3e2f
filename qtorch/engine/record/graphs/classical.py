"""Replace the circuits in an exported graph by Pauli propagation in plain torch."""

import json
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.engine.compile.program import Program
from qtorch.engine.record.graphs import recipe
from qtorch.engine.simulators.faults import Channels
from qtorch.engine.simulators.propagation import plain
from qtorch.engine.simulators.propagation.simulator import PauliPropagation, output_slots
from qtorch.engine.simulators.propagation.waves import waves_of
from qtorch.support.constants import Constant


class _Propagated(nn.Module):
    """It takes and gives what the operator does for this recipe: angles, and a pair."""

    def __init__(self, data: Any) -> None:
        super().__init__()
        noise = _fixed_noise(data)
        readout = data["readout"]
        if not isinstance(readout, str):
            readout = tuple(tuple(map(tuple, string)) for string in readout)
        steps = recipe.read_steps(data, iter(()))
        program = Program(data["n_wires"], steps, readout, data["start"] == "zero")
        simulator = PauliPropagation(data["choice"]["max_weight"], noise)
        self.plan, self.angles = simulator.plan(program, data["memory_budget"])
        waves_of(self.plan)  # its tables cannot be made while torch traces
        self.slots = Constant(output_slots(program))
        contrasts = [
            prod(1 - sum(noise.misreading(wire)) for wire, _ in string) if noise else 1
            for string in readout
        ]
        self.contrasts = Constant(torch.tensor(contrasts, dtype=torch.float64))

    def forward(self, per_sample: Tensor, shared: Tensor) -> tuple[Tensor, None]:
        values = plain.sweep(self.plan, self.angles.evaluate(per_sample, shared))
        output = values.index_select(1, self.slots.on(values.device)) * self.contrasts.like(values)
        return output.expand(per_sample.shape[0], -1).contiguous(), None


def without_circuits(exported: torch.export.ExportedProgram) -> nn.Module:
    """A module to export again, in which each propagated layer is plain tensor operations."""
    module: Any = exported.module()
    calls = module.graph.find_nodes(op="call_function", target=torch.ops.qtorch.call.default)
    for number, node in enumerate(calls):
        text, per_sample, (shared, *_), *_ = node.args
        parsed = json.loads(text)
        choice = parsed["data"].get("choice") if parsed["function"] == recipe.NAME else None
        if choice is None or choice["simulator"] != "pauli":
            continue
        module.add_module(name := f"propagated_{number}", _Propagated(parsed["data"]))
        with module.graph.inserting_before(node):
            node.replace_all_uses_with(module.graph.call_module(name, (per_sample, shared)))
        module.graph.erase_node(node)
    module.recompile()
    return module  # type: ignore[no-any-return]


def _fixed_noise(data: Any) -> Channels | None:
    """Refuses what a fixed list of steps cannot hold."""

    def refuse(what: str) -> Any:
        raise ValueError(f"a propagated layer cannot be exported as plain torch with {what}")

    device = data["device"] or {"shots": None, "noise": None}
    if device["shots"] is not None:
        refuse("shots; set layer.shots = None")
    if data["late_wires"]:
        refuse("wires that come from a tensor; give them as integers")
    if device["noise"] is None:
        return None
    no_tensors = iter(lambda: refuse("trained noise; give numbers in place of nn.Parameter"), None)
    noise = Channels.from_data(device["noise"], no_tensors)
    if not noise.has_symmetric_readout:
        refuse("readout errors that differ between 0 and 1")
    return noise
