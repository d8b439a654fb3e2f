"""Store a model's structure with its weights, so that they are never loaded into another."""

from typing import Any

import torch
from torch import nn


class StoresStructure(nn.Module):
    """Adds a description, as the bytes of a text, to the `state_dict`, and checks it on loading.

    Weights without a description load unchecked.
    """

    _structure_key: str

    def _describe_structure(self) -> str | None:
        """None if the weights' names and shapes say it all."""
        raise NotImplementedError

    def _check_structure(self, saved: str) -> None:
        """Raise if weights with this description do not belong to this model."""
        raise NotImplementedError

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if text := self._describe_structure():
            entry = torch.tensor(list(text.encode()), dtype=torch.uint8)
            destination[prefix + self._structure_key] = entry

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if (saved := state_dict.pop(prefix + self._structure_key, None)) is not None:
            self._check_structure(bytes(saved.to(torch.uint8).tolist()).decode())
        super()._load_from_state_dict(state_dict, prefix, *args)
