"""The `measure` argument of a layer."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from qtorch.engine.paulis import Observable, PauliSums
from qtorch.engine.segment import Readout

Measure = str | Sequence[Observable]


class Measurement:
    """What the engine reads, and how that becomes the layer's output of shape (batch, *shape)."""

    def __init__(self, measure: Measure, n_wires: int) -> None:
        self.readout: Readout
        self.shape: tuple[int, ...]
        self._sums = None
        if measure in ("z", "bloch"):
            letters = "Z" if measure == "z" else "XYZ"
            self.readout = tuple(((wire, letter),) for wire in range(n_wires) for letter in letters)
            self.shape = (n_wires,) if measure == "z" else (n_wires, 3)
        elif measure in ("probs", "state"):
            self.readout, self.shape = measure, (1 << n_wires,)  # type: ignore[assignment]
        elif isinstance(measure, str | Mapping) or not isinstance(measure, Sequence) or not measure:
            raise ValueError(
                "measure must be 'z', 'bloch', 'probs', 'state' or a list of Pauli strings and "
                f"sums such as ['ZI', {{'XX': 0.5, 'YY': 0.5}}], got {measure!r}"
            )
        else:
            self._sums = PauliSums(measure, n_wires)
            self.readout, self.shape = self._sums.strings, (len(measure),)

    def finish(self, readings: Tensor) -> Tensor:
        if self._sums is not None:
            return self._sums.combine(readings)
        return readings if len(self.shape) == 1 else readings.unflatten(1, self.shape)
