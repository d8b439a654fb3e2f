"""Small Transformers on torch's own layers, with learned positions."""

from typing import Any

import torch
from torch import Tensor, nn


def _layer_options(width: int) -> dict[str, Any]:
    """As many heads, up to four, as leave each at least eight features."""
    heads = max(n for n in (1, 2, 3, 4) if n == 1 or (width % n == 0 and width >= 8 * n))
    sizes = {"d_model": width, "nhead": heads, "dim_feedforward": 2 * width}
    return sizes | {"dropout": 0.0, "batch_first": True, "norm_first": True}


def _causal_mask(x: Tensor) -> Tensor:
    return torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)


class WindowTransformer(nn.Module):
    """A causal Transformer that sees its last `window` inputs, called like a recurrent layer.

    The state is the inputs that are still in sight. `memory` counts their keys and values.

    Args:
        width: the number of features in each step. Inputs and outputs are `(batch, time, width)`.
        window: the most steps that an output depends on.
        depth: the number of Transformer layers.
    """

    def __init__(self, width: int, window: int, depth: int = 2) -> None:
        super().__init__()
        self.window, self.memory = window, 2 * depth * window * width
        self.position = nn.Parameter(torch.randn(window, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(**_layer_options(width)) for _ in range(depth)
        )

    def _attend(self, x: Tensor) -> Tensor:
        x = x + self.position[: x.shape[1]]
        for layer in self.layers:
            x = layer(x, _causal_mask(x), is_causal=True)
        return x

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        seen = x if state is None else torch.cat([state, x], 1)
        outputs = [self._attend(seen[:, : self.window])]
        for end in range(self.window + 1, seen.shape[1] + 1):
            outputs.append(self._attend(seen[:, end - self.window : end])[:, -1:])
        in_sight = seen[:, max(0, seen.shape[1] + 1 - self.window) :]
        return torch.cat(outputs, 1)[:, -x.shape[1] :], in_sight


class AttentionCoder(nn.Module):
    """One encoder and one decoder layer. Attention reads the whole source, so there is no
    bottleneck; `memory` counts the encoded source at its longest."""

    def __init__(self, width: int, max_length: int) -> None:
        super().__init__()
        self.memory = max_length * width
        self.position = nn.Parameter(torch.randn(2, max_length, width))
        self.encoder = nn.TransformerEncoderLayer(**_layer_options(width))
        self.norm = nn.LayerNorm(width)
        self.decoder = nn.TransformerDecoderLayer(**_layer_options(width))

    def encode(self, x: Tensor, lengths: Tensor) -> Any:
        padding = torch.arange(x.shape[1], device=x.device) >= lengths[:, None]
        source = self.encoder(x + self.position[0, : x.shape[1]], src_key_padding_mask=padding)
        return self.norm(source), padding, x[:, :0]

    def decode(self, x: Tensor, state: Any, lengths: Tensor | None = None) -> tuple[Tensor, Any]:
        source, padding, earlier = state
        seen = torch.cat([earlier, x], 1)
        placed = seen + self.position[1, : seen.shape[1]]
        output = self.decoder(
            placed, source, _causal_mask(seen), memory_key_padding_mask=padding, tgt_is_causal=True
        )
        return output[:, -x.shape[1] :], (source, padding, seen)
