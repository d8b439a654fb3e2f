"""Choose how a dynamic program runs.

- Deferred measurement suits few measurements, and wide circuits, which it lets the engine cut up.
- Branches suit many measurements, and never cost more than density matrices.
- Trajectories suit circuits that are too wide for those. They are an estimate, so they need shots.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from qtorch.engine.compile import events
from qtorch.engine.compile.measurement import MixedStateError
from qtorch.engine.compile.program import Program, order_of
from qtorch.engine.simulators import density, wide
from qtorch.engine.simulators.dynamic import branching, checks, costs, noisy
from qtorch.engine.simulators.dynamic.branching import Branching
from qtorch.engine.simulators.dynamic.plan import Deferred, Plan, plan_of
from qtorch.engine.simulators.hardware import sampling, shift
from qtorch.engine.simulators.hardware.simulator import Hardware
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.support.constants import take_columns
from qtorch.support.torch_private import under_transform

Run = Callable[[Program, Inputs, Settings], Tensor]
MIN_WORK_TO_SAMPLE = 1 << 30  # for each sample: a good part of a second


def run(program: Program, inputs: Inputs, settings: Settings, ordinary: Run) -> Tensor:
    """The program's outputs. `ordinary` runs one that has no events."""
    if program.readout == "state":
        raise MixedStateError(events.MIXED_STATE)
    if program.readout == "samples":
        raise ValueError(
            "samples of a matrix product state (simulator='mps', or many wires) cannot follow a "
            "reset, a measurement or a channel; sample fewer wires with simulator='auto'"
        )
    plan = plan_of(program)
    for place, wires in plan.channels:
        checks.check_channel(inputs.matrices[place], wires)
    hardware = settings.simulator
    assert hardware is None or isinstance(hardware, Hardware)
    if hardware is not None and hardware.shifts and plan.postselects:
        raise ValueError(
            "a post-selection has no parameter-shift rule, so it cannot be used with "
            "gradient='shift' or an estimator; use gradient='adjoint'"
        )

    def deferred(form: Deferred) -> Tensor:
        return form.finish(ordinary(form.program, form.inputs(inputs), settings))

    if named := _named_simulator(settings):
        if obstacle := plan.obstacle_to_deferring:
            raise ValueError(f"{named} cannot run {obstacle}; leave the simulator to the layer")
        return deferred(plan.deferred(noisy=hardware is not None and hardware.noise is not None))
    if hardware is not None and (noise := hardware.noise) is not None:
        if noise.acts_on_gates or noise.misreads:
            return noisy.run(plan, inputs, settings, hardware)
        hardware = hardware._replace(noise=None)
    way = _cheapest(plan, inputs, settings, hardware)
    if isinstance(way, Deferred):
        return deferred(way)
    if hardware is None:
        return way.run(program, inputs, settings)
    return _on_hardware(program, inputs, settings, hardware._replace(base=way), way)


def preview(program: Program, inputs: Inputs, settings: Settings) -> Program | wide.Cost:
    """Without shots and noise: the ordinary program that would run, or the cost of branches."""
    if not program.is_dynamic:
        return program
    plan = plan_of(program)
    if _named_simulator(settings) and not plan.obstacle_to_deferring:
        return plan.deferred().program
    way = _cheapest(plan, inputs, settings, None)
    if isinstance(way, Deferred) and not way.program.has_channels:
        return way.program
    cost = plan.branching_cost
    size = f"states or density matrices of {program.n_wires} wires"
    seconds = cost.work * wide.SECONDS_PER_AMPLITUDE
    return wide.Cost("branches", size, seconds, cost.n_bytes(True, settings.dtype))


def _named_simulator(settings: Settings) -> str | None:
    """The option, if any, by which the user has chosen a simulator that knows only gates."""
    hardware, choice = settings.simulator, settings.choice
    if isinstance(hardware, Hardware) and hardware.resources.estimator is not None:
        return "an estimator"
    if choice is not None and choice.simulator != "statevector":
        return f"simulator={choice.simulator!r}"
    return None


def _cheapest(
    plan: Plan, inputs: Inputs, settings: Settings, hardware: Hardware | None
) -> Deferred | Branching:
    rows = inputs.rows
    by_deferring, by_branching = plan.deferred_cost, plan.branching_cost
    fits = branching.fits(by_branching, inputs, settings)
    defers = by_deferring.time(rows) <= by_branching.time(rows) or not fits
    least = (by_deferring if defers else by_branching).work
    if hardware is not None and hardware.shots and least > MIN_WORK_TO_SAMPLE:
        runs = min(hardware.shots, plan.n_histories)
        each = costs.of_trajectory(plan.program.n_wires, plan.stages)
        if runs * each.work < least / 2 and branching.fits(each, inputs, settings):
            return Branching(hardware.shots, hardware.resources.generator)
    if not (fits or plan.postselects) and by_deferring.work > by_branching.work:
        reusing = plan.deferred(reuse=True)  # its simulator keeps checkpoints, not a history
        if reusing.program.n_wires <= density.MAX_WIRES:
            return reusing
    if defers and by_deferring.peak <= costs.MAX_AMPLITUDES:
        return plan.deferred()
    # A circuit that is too wide for even one branch may suit another simulator.
    one_branch = costs.of_trajectory(plan.program.n_wires, plan.stages)._replace(history=0)
    is_wide = not (fits or branching.fits(one_branch, inputs, settings))
    return plan.deferred() if is_wide and not plan.obstacle_to_deferring else Branching()


def _on_hardware(
    program: Program, inputs: Inputs, settings: Settings, hardware: Hardware, way: Branching
) -> Tensor:
    """Shots and shifts. The mean of each output bit has shots of its own."""
    if not program.reads_bits:
        return hardware.run(program, inputs, settings)
    assert not isinstance(program.readout, str)
    readout = program.readout
    places = sorted(range(len(readout)), key=lambda k: events.output_name(readout[k]) is None)
    ordered = tuple(readout[place] for place in places)
    n_bits = len(events.output_names(readout))

    def means(own: Program, inputs: Inputs, settings: Settings) -> Tensor:
        exact = way.run(own, inputs, settings)
        if hardware.shots is None or way.trajectories:
            return exact
        chances = torch.stack([exact, 1 - exact], dim=-1).detach().flatten(0, 1)
        seen = sampling.frequencies(chances, hardware.shots, hardware.resources.generator)
        return seen[:, 0].view_as(exact) + (exact - exact.detach())

    of_bits = program.with_steps(program.steps, ordered[:n_bits])
    if hardware.shifts and inputs.trains and not under_transform():
        columns = [shift.run(means, of_bits, inputs, settings)]
    else:
        columns = [means(of_bits, inputs, settings)]
    if strings := ordered[n_bits:]:
        columns.append(hardware.run(program.with_steps(program.steps, strings), inputs, settings))
    return take_columns(torch.cat(columns, dim=1), order_of(places))
