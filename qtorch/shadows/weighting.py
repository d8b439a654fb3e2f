"""The classical half of a flipped layer: f(x) = w(x) . m + bias, for expectations m."""

import torch
from torch import Tensor, nn

from qtorch.support.precision import full_precision


class Weighting(nn.Module):
    """Linear in m, so it serves exact expectations and estimates alike."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        n_observables: int,
        weights: nn.Module | None,
        bias: bool,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.n_observables, self.weights = n_observables, weights
        self.scale = nn.Parameter(torch.ones(out_features)) if weights is None else None
        self.bias = nn.Parameter(torch.zeros(out_features)) if bias else None

    def forward(self, x: Tensor, expectations: Tensor) -> Tensor:
        x = check_input(x, self.in_features, expectations.dtype)
        with full_precision(x.device):
            if self.scale is not None:
                matrix = self.scale[:, None] * expectations.view(self.out_features, -1)
                return nn.functional.linear(x, matrix, self.bias)
            output = self._evaluate(x) @ expectations
            return output if self.bias is None else output + self.bias

    def norm(self, x: Tensor, sizes: Tensor) -> Tensor:
        """The sum over j of |w_j(x)| * sizes[j], with shape (..., out_features)."""
        x = check_input(x, self.in_features, sizes.dtype)
        if self.scale is not None:
            return x.abs() @ (self.scale.abs()[:, None] * sizes.view(self.out_features, -1)).T
        return self._evaluate(x).abs() @ sizes

    def _evaluate(self, x: Tensor) -> Tensor:
        w, shape = self.weights(x), (self.out_features, self.n_observables)  # type: ignore[misc]
        if w.shape[x.dim() - 1 :] not in (shape, (shape[0] * shape[1],)):
            raise ValueError(
                f"weights must give {shape[1]} numbers, one per observable, for each of "
                f"{shape[0]} output(s): shape (..., {shape[0] * shape[1]}) or (..., {shape[0]}, "
                f"{shape[1]}), got {tuple(w.shape)}"
            )
        return w if w.dim() > x.dim() else w.unflatten(-1, shape)

    def extra_repr(self) -> str:
        return f"{self.in_features} -> {self.out_features}, observables={self.n_observables}"


def check_input(x: Tensor, n_features: int, dtype: torch.dtype) -> Tensor:
    if not isinstance(x, Tensor) or x.is_complex():
        got = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"x must be a real tensor of shape (..., {n_features}), got {got}")
    if x.shape[-1:] != (n_features,):
        raise ValueError(f"x must have shape (..., {n_features}), got {tuple(x.shape)}")
    return x if x.dtype == dtype else x.to(dtype)
