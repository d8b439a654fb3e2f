"""Classical recurrent layers, and the width at which one equals another model in size."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import orthogonal
from torch.nn.utils.rnn import pack_padded_sequence

from qtorch.baselines.feedforward import count_parameters

MAX_WIDTH = 1 << 14


class OrthogonalRNN(nn.Module):
    """A classical recurrent layer whose recurrence is an orthogonal matrix Q.

    A step is `h <- modReLU(Q h + E x)`, where `modReLU(z) = sign(z) relu(|z| + b)`. It maps
    `(batch, time, input_size)` to `(batch, time, hidden_size)`, and also returns the state
    `(1, batch, hidden_size)`.

    Args:
        input_size: the number of features in each step.
        hidden_size: the width of h.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = self.memory = hidden_size
        self.inject = nn.Linear(input_size, hidden_size, bias=False)
        self.rotate: Any = orthogonal(nn.Linear(hidden_size, hidden_size, bias=False))
        self.bias = nn.Parameter(torch.zeros(hidden_size))

    def forward(
        self, x: Tensor, state: Tensor | None = None, *, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the output at every step, and the state after each sequence's last step.

        Args:
            x: the inputs, `(batch, time, input_size)`.
            state: what an earlier call returned, or None to start from zero.
            lengths: the number of steps of each padded sequence, `(batch,)`.
        """
        hidden = x.new_zeros(len(x), self.hidden_size) if state is None else state[0]
        rotation, steps = self.rotate.weight.T, []
        for push in self.inject(x).unbind(1):
            total = torch.addmm(push, hidden, rotation)
            steps.append(hidden := total.sign() * (total.abs() + self.bias).relu())
        output = torch.stack(steps, 1)
        if lengths is not None:
            hidden = output[torch.arange(len(x), device=x.device), lengths - 1]
        return output, hidden[None]


class GatedRNN(nn.Module):
    """`nn.GRU` or `nn.LSTM`, batch first, whose final state ignores the steps past `lengths`.

    Args:
        kind: the class `nn.GRU` or `nn.LSTM`.
        input_size: the number of features in each step.
        hidden_size: the number of hidden units, and so of outputs in each step.
    """

    def __init__(self, kind: type[nn.GRU | nn.LSTM], input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.rnn = kind(input_size, hidden_size, batch_first=True)
        self.memory = hidden_size * (2 if kind is nn.LSTM else 1)

    def forward(self, x: Tensor, state: Any = None, *, lengths: Tensor | None = None) -> Any:
        """Return the output at every step, and the state after each sequence's last step.

        Args:
            x: the inputs, `(batch, time, input_size)`.
            state: what an earlier call returned, or None to start from zero.
            lengths: the number of steps of each padded sequence, `(batch,)`.
        """
        if lengths is None:
            return self.rnn(x, state)
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        output, state = self.rnn(packed, state)
        return nn.utils.rnn.pad_packed_sequence(output, True, total_length=x.shape[1])[0], state


RECURRENT: dict[str, Callable[[int, int], Any]] = {
    "lstm": lambda input_size, width: GatedRNN(nn.LSTM, input_size, width),
    "gru": lambda input_size, width: GatedRNN(nn.GRU, input_size, width),
    "orthogonal": OrthogonalRNN,
}


def sized(build: Callable[[int], Any], width: int | str, match: Any) -> Any:
    """`build(width)`. A width of "memory" or "parameters" is the least with as much as `match`."""
    if not isinstance(width, str) and width > 0:
        return build(width)
    sizes: dict[Any, Any] = {"memory": lambda model: model.memory, "parameters": count_parameters}
    if width not in sizes or match is None:
        raise ValueError(
            "width must be a positive integer, or 'memory' or 'parameters' together with a model "
            f"to match, got {width!r}"
        )
    size, low, high = sizes[width], 0, 1
    while size(build(high)) < size(match):
        low, high = high, 2 * high
        if high > MAX_WIDTH:
            raise ValueError(f"no width up to {MAX_WIDTH} has {size(match)} numbers of {width}")
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if size(build(middle)) < size(match) else (low, middle)
    return build(high)
