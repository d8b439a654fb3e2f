"""Tell whether a record was taken from a circuit as it is now.

A fingerprint is "HASH:SKETCH". The hash covers the gates and the weights exactly. The sketch covers
what the gates were given: angles, matrices and the initial state, however they were computed. Those
differ by rounding between devices and precisions, so it is a few signed sums, compared with a
tolerance. Records of format 1 have only the hash. Changing either part needs a new record format.
"""

import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.circuits.parts import Device
from qtorch.engine import Entry, Event, Tape
from qtorch.shadows import tapes
from qtorch.shadows.counting import Array

N_SUMS = 8  # one for each bit of a byte
TOLERANCE = 4e-6  # relative to the norm of the values; float32 rounds each by 6e-8


def fingerprint(circuit: nn.Module, tape: Tape) -> str:
    sums = _signed_sums(_arguments(tape))
    return _hash(circuit, tape) + ":" + ",".join(f"{total:.12g}" for total in sums)


def matches(stored: str, circuit: nn.Module, n_wires: int) -> bool:
    digest, has_sketch, sketch = stored.partition(":")
    if not has_sketch:
        return digest == _hash(circuit, tapes.record(_WithEveryReset(circuit), n_wires))
    tape = tapes.record(circuit, n_wires)
    if digest != _hash(circuit, tape):
        return False
    values = _arguments(tape)
    sums = np.array(sketch.split(","), float)
    allowed = TOLERANCE * (1 + np.linalg.norm(values))
    return sums.shape == (N_SUMS,) and bool(np.abs(sums - _signed_sums(values)).max() <= allowed)


class _WithEveryReset(nn.Module):
    """The circuit as format 1 hashed it: with a swap for each reset, even of a wire in |0>."""

    def __init__(self, circuit: nn.Module) -> None:
        super().__init__()
        self.circuit = circuit

    def forward(self, qdev: Device) -> None:
        qdev.tape.add_reset = partial(_reset_always, qdev.tape)
        self.circuit(qdev)


def _reset_always(tape: Tape, wires: Any) -> None:
    for wire in tape.check_wires("reset", wires, None):
        tape.add_event("reset", wire)


def _hash(circuit: nn.Module, tape: Tape) -> str:
    """Of the gates and of the weights in single precision, so `.to()` leaves it alone."""
    gates = list(_described(tape))
    digest = hashlib.sha256(repr((tape.n_wires, gates, tape.numbers)).encode())
    for weight in (*circuit.parameters(), *circuit.buffers()):
        single = weight.detach().to(torch.complex64 if weight.is_complex() else torch.float32)
        digest.update(single.numpy(force=True).tobytes())
    return digest.hexdigest()


def _described(tape: Tape) -> Iterator[tuple[Any, ...]]:
    """Format 1 wrote a reset as a swap with a further wire."""
    further = count(tape.n_wires)
    for entry in tape.entries:
        if not isinstance(entry, Event):
            yield entry.name if isinstance(entry, Entry) else "matrix", entry.wires, entry.inverse
        elif entry.name == "reset":
            yield "swap", (*entry.wires, next(further)), False
        else:
            yield tuple(entry)


def _arguments(tape: Tape) -> Array:
    """All tensors of the tape as one real vector."""
    parts = [torch.zeros(0, dtype=torch.float64)]
    parts += [angles.detach().cpu().double().flatten() for angles in tape.tensors]
    parts += [_real_and_imaginary(matrix) for matrix in tape.matrices]
    if tape.start is not None:
        start = _real_and_imaginary(tape.start)
        parts.append(start / start.norm())
    return torch.cat(parts).numpy()


def _real_and_imaginary(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.detach().cpu().to(torch.complex128).resolve_conj()).flatten()


def _signed_sums(values: Array) -> Array:
    """The signs come from a hash function, whose output no library's version will change."""
    bits = np.frombuffer(hashlib.shake_128(b"qtorch").digest(len(values)), np.uint8)
    return np.array([np.where(bits >> k & 1, -values, values).sum() for k in range(N_SUMS)])
