"""The device's methods for dynamic circuits."""

from typing import Any

import torch
from torch import Tensor

from qtorch.engine.record.bits import Bit, as_bit
from qtorch.support.precision import complex_type


class DynamicMethods:
    """Outputs are the exact average over all outcomes, or are sampled if the layer has shots."""

    tape: Any
    record_op: bool

    def measure(self, wire: Any, *, reset: bool = False, postselect: int | None = None) -> Bit:
        """Measure a wire in Z, and return the outcome: 0 for |0> and 1 for |1>.

        Args:
            wire: the wire, which can be used on.
            reset: whether to put it in |0> afterwards.
            postselect: keep only the runs with this outcome.
        """
        if postselect is not None and postselect not in (0, 1):
            raise ValueError(f"postselect must be 0, 1 or None, got {postselect!r}")
        self._refuse_history()
        bit: Bit = self.tape.add_measurement(wire)
        if postselect is not None:
            self.tape.add_postselection(bit if postselect else ~bit)
        if reset:
            self.tape.add_reset(wire)
        return bit

    def when(self, bit: Bit | bool) -> "_When":
        """A `with` block whose steps act only in the runs where the bit is 1. Blocks nest."""
        return _When(self, as_bit("when", bit))

    def postselect(self, bit: Bit) -> None:
        """Make every output of the layer an average over the runs in which the bit is 1."""
        self.tape.add_postselection(as_bit("postselect", bit))

    def output(self, name: str, bit: Bit) -> None:
        """Let `measure=["bit:NAME"]` give the share of runs in which the bit is 1."""
        if not isinstance(name, str) or not name:
            raise TypeError("output takes a name and then a bit, as in qdev.output('ok', bit)")
        self.tape.add_output(name, as_bit("output", bit))

    def kraus(self, wires: Any, operators: Any) -> None:
        """Apply the channel rho -> sum_j K_j rho K_j^H.

        Args:
            wires: k wires, of which the first is the matrices' most significant bit.
            operators: the K_j as a list or as one array, (m, 2**k, 2**k) or (batch, m, 2**k, 2**k).
                sum_j K_j^H K_j must be the identity. Gradients reach them.
        """
        self._refuse_history()
        settings = self.tape.settings

        def as_tensor(values: Any) -> Tensor:
            dtype = complex_type(settings.dtype)
            return torch.as_tensor(values, dtype=dtype, device=settings.device)

        if not isinstance(operators, (list, tuple)):
            return self.tape.add_kraus(wires, as_tensor(operators))
        matrices = [as_tensor(operator) for operator in operators]
        if not matrices or any(matrix.dim() < 2 for matrix in matrices):
            raise ValueError("kraus takes a list of one or more matrices")
        if any(matrix.shape[-2:] != matrices[0].shape[-2:] for matrix in matrices):
            raise ValueError("kraus takes matrices of one size")
        return self.tape.add_kraus(wires, torch.stack(torch.broadcast_tensors(*matrices), -3))

    def _refuse_history(self) -> None:
        if self.record_op:
            raise ValueError("op_history cannot hold measurements or channels; drop record_op")


class _When:
    def __init__(self, device: DynamicMethods, bit: Bit) -> None:
        self.device = device
        self.bit = bit

    def __enter__(self) -> None:
        self.device.tape.begin_when(self.bit)

    def __exit__(self, *_: Any) -> None:
        self.device.tape.end_when()
