"""Hand a recorded circuit to its simulator."""

from typing import NamedTuple

from torch import Tensor, nn

from qtorch.engine.compile.program import Program
from qtorch.engine.simulators import initial
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.support import memory


class Call(NamedTuple):
    """A program with the tensors of one call, as the circuit gave them."""

    program: Program
    inputs: Inputs
    settings: Settings
    batch: int
    n_discarded: int  # the program's last wires hold what resets threw away
    normalise: bool  # whether the initial state is amplitudes, still to be padded and normalised

    def run(self) -> Tensor:
        """(batch, outputs)."""
        program, inputs, settings, batch, n_discarded, normalise = self
        if n_discarded and program.readout == "state":
            raise ValueError(
                "after a reset the state is mixed; read 'probs' or expectations instead"
            )
        if settings.simulator is not None:
            output = settings.simulator.run(program, self.simulator_inputs(), settings)
        elif normalise and not (inputs.matrices or n_discarded):  # the kernels normalise faster
            inputs = inputs._replace(initial=self._amplitudes())
            output = STATE_VECTOR.run(program, inputs, settings, normalise=True)
        else:
            output = STATE_VECTOR.run(program, self._complex_inputs(), settings)
        if n_discarded and program.readout == "probs":
            output = output.unflatten(1, (-1, 1 << n_discarded)).sum(-1)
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
        n_wires = self.program.n_wires - self.n_discarded
        return initial.padded(x.to(self.settings.device, dtype), n_wires)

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
            if self.n_discarded:
                memory.require_states(state.shape[0], self.program.n_wires, dtype, device)
                padding = 0, (1 << self.n_discarded) - 1
                state = nn.functional.pad(state[..., None], padding).flatten(1)
        return inputs._replace(matrices=matrices, initial=state)
