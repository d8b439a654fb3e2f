"""Hand a recorded circuit to its simulator."""

from typing import NamedTuple

from torch import Tensor

from qtorch.engine.compile.program import Program
from qtorch.engine.simulators import density, initial, wide
from qtorch.engine.simulators.dynamic import simulator as dynamic
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.support import memory


class Call(NamedTuple):
    """A program with the tensors of one call, as the circuit gave them."""

    program: Program
    inputs: Inputs
    settings: Settings
    batch: int
    normalise: bool  # whether the initial state is amplitudes, still to be padded and normalised

    def run(self) -> Tensor:
        """(batch, outputs)."""
        program, inputs, settings, batch, normalise = self
        is_plain = settings.simulator is None and settings.choice is None and not program.is_dynamic
        if is_plain and normalise and not inputs.matrices:  # the kernels normalise faster
            inputs = inputs._replace(initial=self._amplitudes())
            output = STATE_VECTOR.run(program, inputs, settings, normalise=True)
        else:
            inputs = (
                self._complex_inputs() if settings.simulator is None else self.simulator_inputs()
            )
            if program.is_dynamic:
                output = dynamic.run(program, inputs, settings, _run_without_events)
            else:
                output = _run_without_events(program, inputs, settings)
        if output.shape[0] == batch:
            return output
        memory.require_bytes(  # equal samples ran once, but the layer returns a row for each
            batch * output.shape[1] * output.element_size(),
            settings.device,
            f"{batch} outputs of {output.shape[1]} numbers",
            "use a smaller batch, or measure Paulis",
        )
        return output.expand(batch, -1)

    def simulator_inputs(self) -> Inputs:
        """With a row for every sample: a simulator may be random, so equal ones run separately."""
        inputs = self._complex_inputs()
        return inputs._replace(per_sample=inputs.per_sample.expand(self.batch, -1))

    def _amplitudes(self) -> Tensor:
        x = self.inputs.initial
        assert x is not None
        dtype = self.settings.dtype.to_complex() if x.is_complex() else self.settings.dtype
        return initial.padded(x.to(self.settings.device, dtype), self.program.n_wires)

    def _complex_inputs(self) -> Inputs:
        """Matrices (rows, 2**k, 2**k), and a normalised initial state on all wires."""
        inputs = self.inputs
        if not inputs.matrices and inputs.initial is None:
            return inputs
        dtype = self.settings.dtype.to_complex()
        device = self.settings.device
        matrices = [m.to(device, dtype).reshape(-1, *m.shape[-2:]) for m in inputs.matrices]
        state = inputs.initial
        if state is not None:
            state = (
                initial.normalised(self._amplitudes()) if self.normalise else initial.checked(state)
            )
            state = state.to(device, dtype).flatten(1)
        return inputs._replace(matrices=matrices, initial=state)


def _run_without_events(program: Program, inputs: Inputs, settings: Settings) -> Tensor:
    if settings.simulator is not None:
        return settings.simulator.run(program, inputs, settings)
    if (other := wide.simulator_for(program, settings)) is not None:
        return other.run(program, inputs, settings)
    if program.has_channels:
        return density.DensityMatrix().run(program, inputs, settings)
    return STATE_VECTOR.run(program, inputs, settings)
