"""A memory of polynomial size on which each outcome acts back: free fermions under measurement."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize

from qtorch.sequence.batches import Layout
from qtorch.sequence.limits import require_numbers
from qtorch.sequence.unitaries import exp_rotation
from qtorch.support.checks import check_positive
from qtorch.support.precision import full_precision

MAX_STRENGTH = 0.99  # so no outcome is rarer than 2.5e-5, and the update never divides by zero


class FermionCell(nn.Module):
    """A model of two-valued measurements whose memory is a Gaussian state of n fermionic modes.

    `log_prob` maps outcomes and inputs, both integers `(*batch, time)`, to log p(outcomes | inputs)
    `(*batch,)`, and `sample` draws outcomes. A step costs `O(n**3)`.

    The memory is the covariance `M[j, k] = <i g_j g_k>` of the 2 n Majorana operators g. An input
    picks learned orthonormal vectors u and v and a strength t. It measures A = i (u.g) (v.g) by the
    Kraus operator 1 + s A, where `s = (-1)**y t` for the outcome y. By Wick's theorem the state
    stays Gaussian:

        p(y) = (1 + r u.M v) / 2,    r = 2 s / (1 + s**2),    a = M u - s v,    b = M v + s u,
        M <- M + r (b a^T - a b^T) / (2 p(y)) + 2 s (u v^T - v u^T).

    The memory is n (2 n - 1) numbers, so the cell is an efficient classical model. Three modes can
    hold two qubits, whose 15 Paulis are such operators A, but those of three qubits are not. The
    memory is held in float64, since unlikely outcomes amplify rounding errors. So the cell does not
    run on Apple's GPUs.

    Args:
        n_inputs: the number of input tokens.
        n_modes: n, the number of modes. Training finds a solution more often if there are modes to
            spare.
        back_action: False gives the ablation. Its read-out is the same, but leaves the memory
            alone, which is instead turned by a learned rotation for each input and outcome.

    Examples:
        The probabilities of the four sequences of two outcomes add up to 1.

        >>> import torch
        >>> import qtorch
        >>> cell = qtorch.sequence.FermionCell(n_inputs=3, n_modes=2)
        >>> outcomes = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
        >>> x = torch.tensor([2, 0]).expand(4, 2)
        >>> round(cell.log_prob(outcomes, x).exp().sum().item(), 4)
        1.0
    """

    def __init__(self, n_inputs: int, n_modes: int, back_action: bool = True) -> None:
        super().__init__()
        check_positive(n_inputs=n_inputs, n_modes=n_modes)
        self.n_inputs = n_inputs
        self.size = size = 2 * n_modes
        self.memory = n_modes * (size - 1)
        self.start = nn.Parameter(0.3 * torch.randn(size, size))
        self.planes = nn.Parameter(torch.randn(n_inputs, 2, size) / size**0.5)
        self.strength_angles = nn.Parameter(torch.full([n_inputs], 1.2))
        self.rotations = None
        if not back_action:
            self.rotations = nn.Parameter(0.2 * torch.randn(2 * n_inputs, size, size) / size**0.5)

    def log_prob(self, outcomes: Tensor, x: Tensor) -> Tensor:
        """The exact log p(outcomes | x) of each sequence, in the shape `(*batch,)`.

        Args:
            outcomes: 0 and 1, in the shape `(*batch, time)`.
            x: the input tokens, in the same shape.
        """
        layout = Layout("x", x, 0, True, None)
        keys = 2 * layout.tokens(self.n_inputs) + layout.matching_tokens("outcomes", outcomes, 2)
        n_matrices = 16 * (keys.numel() if torch.is_grad_enabled() else len(keys))
        require_numbers(n_matrices * self.size**2, self.start, "the covariances of all steps")
        with full_precision(keys.device):
            step = self._stepper()
            covariance = self.initial_covariance().expand(len(keys), -1, -1)
            probabilities = []
            for key in keys.unbind(1):
                probability, covariance = step(covariance, key)
                probabilities.append(probability)
        logs = torch.stack(probabilities).log().sum(0)
        return logs.to(self.start.dtype).reshape(layout.batch_shape)

    @torch.no_grad()
    def sample(self, x: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        """Draw outcomes 0 and 1, in the shape of x.

        Args:
            x: the input tokens, `(*batch, time)`.
            generator: the source of the random numbers; by default torch's.
        """
        layout = Layout("x", x, 0, True, None)
        tokens = layout.tokens(self.n_inputs)
        coins = torch.rand(tokens.shape, generator=generator, device=tokens.device)
        outcomes = []
        with full_precision(tokens.device):
            step = self._stepper()
            covariance = self.initial_covariance().expand(len(tokens), -1, -1)
            for token, coin in zip(tokens.unbind(1), coins.unbind(1), strict=True):
                chance_of_0 = step(covariance, 2 * token)[0]
                outcomes.append((coin >= chance_of_0).long())
                covariance = step(covariance, 2 * token + outcomes[-1])[1]
        return torch.stack(outcomes, 1).reshape(x.shape)

    def initial_covariance(self) -> Tensor:
        """The memory `(2 n, 2 n)` before the first step: a learned rotation of the vacuum."""
        first, second = exp_rotation(self.start.double()).chunk(2, 1)
        return first @ second.T - second @ first.T

    def measurements(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each input's u and v, both (inputs, 2 n), and its strength t."""
        u, v = self.planes.double().unbind(1)
        u = normalize(u)
        v = normalize(v - (u * v).sum(1, keepdim=True) * u)
        return u, v, MAX_STRENGTH * self.strength_angles.double().sin()

    def _stepper(self) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """From covariances and keys 2 x + y to the outcomes' probabilities and new covariances."""
        u, v, strength = self.measurements()
        signed = torch.stack([strength, -strength], 1).view(-1, 1)
        table = torch.cat([torch.cat([u, v], 1).repeat_interleave(2, 0), signed], 1)
        rotations = None
        if self.rotations is not None:
            rotations = exp_rotation(self.rotations.double()).flatten(1)

        def step(covariance: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
            plane, s = embedding(keys, table).split([2 * self.size, 1], 1)
            plane = plane.unflatten(1, (2, self.size))
            u, v = plane.unbind(1)
            image_u, image_v = (plane @ covariance.mT).unbind(1)
            r = 2 * s / (1 + s * s)
            odds = 1 + r * (u * image_v).sum(1, keepdim=True).clamp(-1, 1)  # 2 p(y)
            if rotations is None:
                left = torch.stack([r / odds * (image_v + s * u), 2 * s * u], 2)
                change = left @ torch.stack([image_u - s * v, v], 1)
                covariance = covariance + change - change.mT
            else:
                rotation = embedding(keys, rotations).view_as(covariance)
                covariance = rotation @ covariance @ rotation.mT
            return odds[:, 0] / 2, covariance + _drift_correction(covariance)

        return step


@torch.no_grad()
def _drift_correction(covariance: Tensor) -> Tensor:
    """A Newton step back to M M = -1, since unlikely outcomes would amplify rounding errors.

    It is zero in exact arithmetic, and so has no gradient.
    """
    covariance = covariance.detach()
    corrected = torch.baddbmm(covariance, covariance @ covariance, covariance, beta=1.5, alpha=0.5)
    return (corrected - corrected.mT) / 2 - covariance
