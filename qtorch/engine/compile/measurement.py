"""The readouts that `measure` calls by name."""

from torch import Tensor

from qtorch.engine.compile.segment import Readout
from qtorch.support.torch_private import under_transform


class Measurement:
    """What the engine reads for "z", "bloch", "probs" or "state", and the shape of the output."""

    def __init__(self, name: str, n_wires: int) -> None:
        self.readout: Readout
        self.shape: tuple[int, ...]
        if name in ("z", "bloch"):
            letters = "Z" if name == "z" else "XYZ"
            self.readout = tuple(((wire, letter),) for wire in range(n_wires) for letter in letters)
            self.shape = (n_wires,) if name == "z" else (n_wires, 3)
        else:
            self.readout, self.shape = name, (1 << n_wires,)  # type: ignore[assignment]

    def finish(self, readings: Tensor) -> Tensor:
        return readings if len(self.shape) == 1 else readings.unflatten(1, self.shape)


def check_returned(returned: Tensor, output: Tensor, readout: Readout, n_wires: int) -> None:
    """Under the default readout, a circuit's own measurement must be the layer's output."""
    if readout != tuple(((wire, "Z"),) for wire in range(n_wires)) or under_transform():
        return
    comparable = returned.numel() == output.numel() and not returned.is_complex()
    if not comparable or not output.allclose(
        returned.to(output).reshape_as(output), atol=1e-4, equal_nan=True
    ):
        raise ValueError(
            "the circuit returns something other than Z on each wire, which a layer would "
            "ignore; leave measuring to measure=, or use qtorch.accelerate"
        )


class MixedStateError(ValueError):
    """The readout is "state", but the circuit ends in a mixed state, which has no amplitudes."""
