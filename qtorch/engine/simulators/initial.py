"""Initial states that a circuit gives as amplitudes."""

from typing import NoReturn

from torch import Tensor, nn

from qtorch.support import memory
from qtorch.support.host import may_inspect


def check_width(features: int, n_wires: int) -> None:
    if not 1 <= features <= 1 << n_wires:
        raise ValueError(
            f"x has {features} features but {n_wires} wires hold {1 << n_wires} amplitudes; "
            f"use n_wires={(features - 1).bit_length()} or reduce x first"
        )


def padded(x: Tensor, n_wires: int) -> Tensor:
    """Rows (batch, d) followed by zeros, (batch, 2**n_wires)."""
    if not (missing := (1 << n_wires) - x.shape[-1]):
        return x
    memory.require_states(x.shape[0], n_wires, x.dtype, x.device)
    return nn.functional.pad(x, (0, missing))


def normalised(x: Tensor) -> Tensor:
    """Real or complex rows as complex rows of unit length."""
    x = x / x.detach().abs().amax(-1, keepdim=True)  # squares neither overflow nor vanish
    unit = x / (x.conj() * x).real.sum(-1, keepdim=True).sqrt()
    return checked(unit).to(unit.dtype.to_complex())


def checked(state: Tensor) -> Tensor:
    """Refuse NaN. Where its values may not be read, the NaN reaches the output instead."""
    if may_inspect(state) and state.detach().sum().isnan():
        refuse()
    return state


def refuse() -> NoReturn:
    raise ValueError(
        "the initial state holds NaN; check the input for NaN and, under amplitude encoding, for a "
        "row of zeros, which has no direction: drop the row or add a constant feature"
    )
