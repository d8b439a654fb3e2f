"""Dynamic circuits under a layer's noise: deferred, with the steps of a real device marked."""

import torch
from torch import Tensor

from qtorch.engine.compile import events
from qtorch.engine.compile.program import Program, order_of
from qtorch.engine.simulators import density
from qtorch.engine.simulators.dynamic import checks
from qtorch.engine.simulators.dynamic.plan import Deferred, Plan, plan_of
from qtorch.engine.simulators.hardware.simulator import Hardware
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.support.constants import take_columns
from qtorch.support.host import may_inspect

MAX_OUTPUTS_TOGETHER = 2  # each output bit keeps a wire to the end, which costs a factor of 4
MAX_WIRES_UNCUT = 8


def run(plan: Plan, inputs: Inputs, settings: Settings, hardware: Hardware) -> Tensor:
    program = plan.program
    if len(events.output_names(program.readout)) > MAX_OUTPUTS_TOGETHER:
        return _bit_by_bit(program, inputs, settings, hardware)
    form = _narrowest(plan, hardware)
    inputs = form.inputs(inputs)
    if not form.projectors:
        return form.finish(hardware.run(form.program, inputs, settings))
    exactly = hardware._replace(shots=None)
    outputs = exactly.run(form.program, inputs, settings)
    mean = (
        form.finish(outputs) * _one_if_possible(form, outputs, inputs, settings, exactly)[:, None]
    )
    if hardware.shots is None:
        return mean
    with torch.no_grad():  # only ratios of probabilities enter a draw
        sampled = form.finish(hardware.run(form.program, inputs, settings))
    return sampled + (mean - mean.detach())


def _narrowest(plan: Plan, hardware: Hardware) -> Deferred:
    """Only fresh wires let the circuit be cut into light cones, or run as trajectories."""
    noise = hardware.noise
    assert noise is not None
    reusing = plan.deferred(reuse=True, noisy=True)
    width = reusing.program.n_wires
    if plan.channels or (width <= MAX_WIRES_UNCUT and noise.method != "trajectories"):
        return reusing
    if noise.method == "trajectories" or width > density.MAX_WIRES:
        return plan.deferred(noisy=True)
    pays = sum(4**part for part in plan.deferred().program.widths) < 4**width
    return plan.deferred(noisy=True) if pays else reusing


def _bit_by_bit(program: Program, inputs: Inputs, settings: Settings, hardware: Hardware) -> Tensor:
    assert not isinstance(program.readout, str)
    is_bit = [events.output_name(string) is not None for string in program.readout]
    groups = [[place] for place, own in enumerate(is_bit) if own]
    groups += filter(None, [[place for place, own in enumerate(is_bit) if not own]])
    outputs = []
    for group in groups:
        part = program.with_steps(program.steps, tuple(program.readout[k] for k in group))
        outputs.append(run(plan_of(part), inputs, settings, hardware))
    places = [place for group in groups for place in group]
    return take_columns(torch.cat(outputs, dim=1), order_of(places))


def _one_if_possible(
    form: Deferred, outputs: Tensor, inputs: Inputs, settings: Settings, hardware: Hardware
) -> Tensor:
    """A tiny probability may be a product of many fair ones, so then each is checked by itself."""
    total = form.trace(outputs).detach()
    before = torch.ones_like(total)
    if not may_inspect(total):
        return checks.possible(total, before / 2 ** (len(form.projectors) - 1), False) / total
    if checks.is_impossible(total, before, False).any():
        for end in form.projectors:
            start = form.program.with_steps(form.program.steps[:end], ((),))
            with torch.no_grad():
                before = checks.possible(hardware.run(start, inputs, settings)[:, 0], before, False)
    return torch.ones_like(total)
