"""Which simulator runs a program: the one that the user named, or the cheapest exact one.

Costs are rough times of one sample's training step on one core. They only rank the simulators.
"""

import functools
from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from qtorch.engine.compile import cones
from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.faults import Channels
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.mps import simulator as mps
from qtorch.support import memory
from qtorch.support.drawing import uniform
from qtorch.support.paulis import PauliString

NARROW = 14  # up to so many wires nothing beats the state vector, so nothing else is considered
WIDEST_FOR_SHOTS = 30  # up to here shots come from the state vector, which draws outputs together
MIN_GAIN = 2  # by which another simulator must beat the state vector

SECONDS_PER_AMPLITUDE = 0.1e-9  # and gate, of which many are fused
GPU_SPEEDUP = 50  # of the state vector; the others are bound by the host
SECONDS_PER_PRODUCT = 3e-9  # of a site's χ³ complex products, for all that a step does with it
SECONDS_PER_ENTRY = 25e-9  # of a site
SECONDS_PER_PAULI_STEP = 1.5e-9
SECONDS_PER_CALL = 64e-6  # of a few tensor operations
USUAL_BATCH = 16  # its samples share those calls
WORTH_PROPAGATING = 2e-3  # a cheaper program is not worth the search for a plan
MAX_PAULI_STEPS = 20_000_000  # which a search gives up on within seconds
LIGHT_STRING = 12  # wires, beyond which a string's length sets the time of that search


class Cost(NamedTuple):
    """Of one sample's training step."""

    simulator: str
    size: str  # in words, what the cost grows with
    seconds: float
    n_bytes: int


class Wide(NamedTuple):
    """A simulator other than the state vector. It is given whole programs."""

    name: str
    cutoff: int | None = None
    noise: Channels | None = None

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        if self.name == "mps":
            return mps.MatrixProduct(self.cutoff).run(program, inputs, settings)
        from qtorch.engine.simulators.propagation.simulator import PauliPropagation  # loads Numba

        simulator = PauliPropagation(self.cutoff, self.noise)
        output = simulator.run(program, inputs, settings)
        if settings.choice is not None and self.cutoff is not None:
            per_sample, shared = inputs.per_sample.detach(), inputs.shared.detach()
            kept = Inputs(per_sample.clone(), shared.clone(), [], None)
            later = program, kept, settings._replace(simulator=None, choice=None)
            settings.choice.report(functools.partial(simulator.truncation_error, *later))
        return output

    def probabilities(
        self, program: Program, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
    ) -> Iterator[Tensor]:
        raise ValueError(
            f"simulator={self.name!r} holds no table of probabilities, which uneven readout errors "
            "on long Pauli strings need; use simulator='statevector'"
        )

    def cost(self, program: Program, settings: Settings) -> Cost:
        if self.name == "mps":
            return _mps_cost(program, self.cutoff, settings.dtype)
        from qtorch.engine.simulators.propagation.simulator import PauliPropagation

        n_steps = PauliPropagation(self.cutoff, self.noise).n_steps(program, settings)
        return _pauli_cost(program, n_steps, settings.dtype)


def simulator_for(program: Program, settings: Settings) -> Wide | None:
    """For a program without noise. None is the state vector, on light cones where that pays."""
    choice = settings.choice
    if choice is None:
        if program.n_wires <= NARROW:
            return None
        return _cheapest(program, settings.dtype, settings.device, settings.memory_budget)
    if choice.simulator == "statevector":
        return None
    return Wide(choice.simulator, choice.max_bond or choice.max_weight)


def takes_over(program: Program, settings: Settings) -> bool:
    """Whether a program without shots or noise runs on something else than the state vector."""
    return settings.simulator is None and simulator_for(program, settings) is not None


def draws_samples(n_wires: int, settings: Settings) -> bool:
    """Whether samples come from `samples`, and not from a table of probabilities."""
    choice = settings.choice
    return n_wires > WIDEST_FOR_SHOTS if choice is None else choice.simulator == "mps"


def samples(
    program: Program,
    inputs: Inputs,
    settings: Settings,
    shots: int,
    noise: Channels | None,
    generator: torch.Generator | None,
) -> Tensor:
    """The readout "samples": (rows, shots * wires) bits, with the wires of a shot side by side."""
    _check_pure(noise)
    max_bond = None if settings.choice is None else settings.choice.max_bond
    bits = mps.MatrixProduct(max_bond).draw(program, inputs, settings, shots, generator)
    if noise is not None and noise.misreads:
        reads_one = noise.confusion(tuple(range(program.n_wires)), bits)[:, 1].detach()
        chances = torch.lerp(reads_one[:, 0], reads_one[:, 1], bits)
        bits = (uniform(bits.shape, bits.dtype, bits.device, generator) < chances).to(bits.dtype)
    return bits.flatten(1)


def _check_pure(noise: Channels | None) -> None:
    if noise is not None and noise.acts_on_gates:
        raise ValueError(
            "simulator='mps' holds pure states, so of all noise it takes only readout errors; "
            "simulator='pauli' gives expectations under Pauli noise on gates"
        )


def simulator_for_device(
    program: Program, settings: Settings, noise: Channels | None, shots: int | None
) -> Wide | None:
    """As `simulator_for`, under a layer's noise and shots. None leaves it to `Hardware`."""
    if noise is None or not noise.acts_on_gates:
        wants_table = shots is not None or (noise is not None and not noise.has_symmetric_readout)
        if not wants_table or settings.choice is not None or program.n_wires <= NARROW:
            return simulator_for(program, settings)
        is_narrow = max(_parts_of(program))[0] <= WIDEST_FOR_SHOTS
        return None if is_narrow else simulator_for(program, settings)
    if settings.choice is None or settings.choice.simulator == "statevector":
        return None
    if settings.choice.simulator == "mps":
        _check_pure(noise)
    return Wide("pauli", settings.choice.max_weight, noise)


@functools.lru_cache(maxsize=32)
def exact_propagation(program: Program, noise: Channels, budget: int | None = None) -> Wide | None:
    """For a noisy program that is too wide for a density matrix: propagation, if that fits."""
    return None if _pauli_steps(program, noise, inf, budget) is None else Wide("pauli", None, noise)


def cost_of(program: Program, settings: Settings) -> Cost:
    """Of the simulator that would run the program. If none can, that of the state vector."""
    if program.readout == "samples" and settings.choice is None:
        return _mps_cost(program, None, settings.dtype)
    try:
        simulator = simulator_for(program, settings)
    except MemoryError:
        simulator = None
    if simulator is None:
        return _state_vector_cost(program, settings.dtype, settings.device)
    return simulator.cost(program, settings)


@functools.lru_cache(maxsize=128)
def _cheapest(
    program: Program, dtype: torch.dtype, device: torch.device, budget: int | None
) -> Wide | None:
    if isinstance(program.readout, str) or mps.obstacle(program):
        return None
    costs = [_state_vector_cost(program, dtype, device), _mps_cost(program, None, dtype)]
    handicaps = {"statevector": 1, "mps": MIN_GAIN, "pauli": MIN_GAIN}

    def price(cost: Cost) -> float:
        fits = cost.n_bytes <= memory.SMALL or cost.n_bytes <= memory.available(device)
        return cost.seconds * handicaps[cost.simulator] if fits else inf

    best = min(map(price, costs))
    if best > WORTH_PROPAGATING:
        limit = best / MIN_GAIN / SECONDS_PER_PAULI_STEP
        if (n_steps := _pauli_steps(program, None, limit, budget)) is not None:
            costs.append(_pauli_cost(program, n_steps, dtype))
    cheapest = min(costs, key=price)
    if price(cheapest) == inf and costs[0].n_bytes // 2 > memory.available(device):
        _refuse(costs, device)  # half of those states are enough without gradients
    return None if cheapest.simulator == "statevector" else Wide(cheapest.simulator)


def _refuse(costs: list[Cost], device: torch.device) -> NoReturn:
    vector, matrix_product = costs[:2]
    raise MemoryError(
        f"no exact simulator fits in the {memory.available(device) / 2**30:.1f} GiB that {device} "
        f"has free: one sample would take {memory.in_words(vector.n_bytes)} as {vector.size}, "
        f"{memory.in_words(matrix_product.n_bytes)} as a matrix product state of "
        f"{matrix_product.size}, and a search for a short Pauli propagation found none; "
        "use fewer entangled wires, or approximate with max_bond= or max_weight="
    )


@functools.lru_cache(maxsize=128)
def _parts_of(program: Program) -> list[tuple[int, int]]:
    """The wires and gates of each piece that the state vector runs apart."""
    if program.n_wires > NARROW and program.windows.programs:
        return [(part.n_wires, len(part.steps)) for part in program.windows.programs]
    gates = [step for step in program.steps if isinstance(step, Gate)]
    strings = program.readout
    if isinstance(strings, str) or len(gates) < len(program.steps) or not program.from_zero:
        return [(program.n_wires, len(program.steps))]
    kept = cones.light_cone(gates, strings)  # type: ignore[arg-type]
    widths = list(map(len, cones.independent_groups(kept, strings)))
    return [(width, len(kept) * width // sum(widths)) for width in widths]


def _call_share(program: Program) -> float:
    """A sample's share of a few tensor operations. A lone one, as without an input, bears all."""
    angles = (angle for step in program.steps if isinstance(step, Gate) for angle in step.angles)
    return SECONDS_PER_CALL / (USUAL_BATCH if any(angle.per_sample for angle in angles) else 1)


def _state_vector_cost(program: Program, dtype: torch.dtype, device: torch.device) -> Cost:
    parts = _parts_of(program)
    widest = max(parts)[0]
    work = sum((n_gates + 8) * 2.0 ** min(width, 900) for width, n_gates in parts)
    seconds = work * SECONDS_PER_AMPLITUDE / (1 if device.type == "cpu" else GPU_SPEEDUP)
    size = f"a state vector of {widest} wires"
    if len(parts) > 1:
        size = f"{len(parts)} state vectors of up to {widest} wires"
    n_bytes = 2 * memory.state_bytes(widest, dtype)
    return Cost("statevector", size, seconds + len(parts) * _call_share(program), n_bytes)


def _mps_cost(program: Program, max_bond: int | None, dtype: torch.dtype) -> Cost:
    simulator = mps.MatrixProduct(max_bond)
    plan, n_bytes = simulator.plan(program), simulator.bytes_per_sample(program, dtype)
    bond, per_call = float(min(plan.bond, 1 << 100)), _call_share(program)
    per_site = bond**3 * SECONDS_PER_PRODUCT + 2 * bond**2 * SECONDS_PER_ENTRY
    per_site += SECONDS_PER_CALL / USUAL_BATCH / 4 if plan.is_one_stage else per_call
    passes = 1 + (0 if plan.is_one_stage else 4 * plan.n_stages)
    n_sites = passes * plan.n_wires + mps.n_further_nodes(program)
    seconds = n_sites * per_site + 50 * per_call
    return Cost("mps", f"bond {mps.in_words(plan.bond)}", seconds, n_bytes)


def _pauli_steps(
    program: Program, noise: Channels | None, limit: float = inf, budget: int | None = None
) -> int | None:
    """None if a short search finds no plan. A step of it takes longer where the cones are wide."""
    from qtorch.engine.simulators.propagation.simulator import exact_steps

    slowdown = max(1, max(_parts_of(program))[0] / LIGHT_STRING)
    return exact_steps(program, int(min(limit, MAX_PAULI_STEPS) / slowdown), noise, budget)


def _pauli_cost(program: Program, n_steps: int, dtype: torch.dtype) -> Cost:
    seconds = n_steps * SECONDS_PER_PAULI_STEP + 10 * _call_share(program)
    return Cost("pauli", f"{n_steps:,} steps", seconds, 2 * n_steps * dtype.itemsize)
