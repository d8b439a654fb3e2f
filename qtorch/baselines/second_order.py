"""A recurrent layer in which each token picks the matrix that acts on the state."""

import torch
from torch import Tensor, nn


class SecondOrderRNN(nn.Module):
    """h <- z / rms(z) with z = W[token] h + b[token], from h = 0.

    This is the network of Giles et al. (1992) with a normalisation in place of their sigmoid,
    which lets it train at higher learning rates. Tokens are (batch, time), the output is
    (batch, time, hidden_size) and the state (1, batch, hidden_size). A step costs O(hidden_size²).
    """

    def __init__(self, n_tokens: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = self.memory = hidden_size
        noise = torch.randn(n_tokens, hidden_size, hidden_size) / hidden_size**0.5
        self.weight = nn.Parameter(0.5 * torch.eye(hidden_size) + 0.25 * noise)
        self.bias = nn.Parameter(0.1 * torch.randn(n_tokens, hidden_size))

    def forward(self, tokens: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        size = self.hidden_size
        hidden = self.bias.new_zeros(len(tokens), size) if state is None else state[0]
        weights = nn.functional.embedding(tokens.T, self.weight.flatten(1))
        biases = nn.functional.embedding(tokens.T, self.bias)
        steps = []
        for weight, bias in zip(weights.unflatten(2, (size, size)), biases, strict=True):
            total = (weight * hidden[:, None]).sum(2) + bias
            steps.append(hidden := nn.functional.rms_norm(total, [size], eps=1e-6))
        return torch.stack(steps, 1), hidden[None]
