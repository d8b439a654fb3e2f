"""Linear and convolutional layers whose ±1 weights are drawn from Born machines."""

import threading
from collections.abc import Callable
from math import log, prod
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.born import divergence
from qtorch.born.ansatzes import HardwareEfficientAnsatz
from qtorch.born.blocks import Blocks, standard_normal
from qtorch.born.machine import BornMachine
from qtorch.born.posterior import Posterior
from qtorch.born.spins import all_spins
from qtorch.support.checks import check_positive
from qtorch.support.precision import full_precision
from qtorch.support.torch_private import in_backward_pass, saved_tensor_hooks

MAX_BLOCK_SIZE = 12
LAYER_JITTER = 1.0
# By layer, grad mode and version of the weights: a distribution, and those weights.
Cache = dict[tuple[Any, ...], tuple[Blocks, list[Tensor]]]


class _Shared(threading.local):
    found: Cache | None = None  # inside `shared_circuits`


shared = _Shared()


def _open_cache() -> Cache | None:
    """None also under `torch.utils.checkpoint`, whose two runs must do the same work."""
    if torch.compiler.is_compiling() or shared.found is None:
        return None
    is_first_run = saved_tensor_hooks() is not None
    return None if is_first_run or in_backward_pass() else shared.found


class BornLayer(nn.Module):
    """Weights `scale[o] * w[o, ...]`, where each neuron's w is cut into independent blocks.

    Args:
        block_size: wires per block, at most 12. A neuron's last block may have idle wires.
        circuit: the circuit of every block, on `block_size` wires; by default a depth-1
            `HardwareEfficientAnsatz`.
        posterior: instead of a circuit, a function from (block_size, blocks) to a `Posterior`.
        prior: None for uniform, or a layer of this shape or its `posterior`, such as one trained
            on earlier tasks. Its distribution is copied, and stays fixed.
        jitter: the deviation of the noise on each block's first angles. Near zero, all weights
            have mean zero, so the layer passes on only noise and starts to learn slowly.
        generator: the source of the layer's randomness, by default torch's.
        layer_options: `backend` and other options of `QuantumLayer`.
    """

    prior_probs: Tensor | None

    def __init__(
        self,
        template: nn.Linear | nn.Conv2d,
        device: Any,
        dtype: torch.dtype | None,
        *,
        block_size: int = 4,
        circuit: nn.Module | None = None,
        posterior: Callable[[int, int], Posterior] | None = None,
        prior: "BornLayer | Posterior | None" = None,
        jitter: float = LAYER_JITTER,
        generator: torch.Generator | None = None,
        **layer_options: Any,
    ) -> None:
        super().__init__()
        self.weight_shape = tuple(template.weight.shape)
        neurons, self.fan_in = self.weight_shape[0], prod(self.weight_shape[1:])
        check_positive(block_size=block_size, inputs=self.fan_in, outputs=neurons)
        if block_size > MAX_BLOCK_SIZE:
            raise ValueError(
                f"block_size must be at most {MAX_BLOCK_SIZE}, got {block_size}; for longer "
                "correlations give a BornMachine with simulator='mps' to free_energy"
            )
        self.block_size, self.generator = block_size, generator
        self.idle = -self.fan_in % block_size
        blocks = neurons * (self.fan_in + self.idle) // block_size
        if posterior is None:
            if circuit is None:
                circuit = HardwareEfficientAnsatz(block_size, jitter=0.0)
            self.posterior: Posterior = BornMachine(
                circuit, block_size, blocks=blocks, jitter=jitter, **layer_options
            )
        elif circuit is None and not layer_options:
            self.posterior = posterior(block_size, blocks)
        else:
            raise ValueError("give either posterior=, or circuit= and its layer options")
        self._check_blocks("posterior", self.posterior, block_size, blocks)
        # As a logarithm the scale takes relative steps, so it bears the angles' learning rate.
        self.log_scale = nn.Parameter(torch.full((neurons,), -log(self.fan_in) / 2))
        self.bias = None if template.bias is None else nn.Parameter(torch.zeros(neurons))
        self.register_buffer("prior_probs", None)
        self.to(device, dtype)
        self.set_prior(prior)

    @property
    def scale(self) -> Tensor:
        return self.log_scale.exp()

    def set_prior(self, prior: "BornLayer | Posterior | None") -> None:
        """Copy the prior's present distribution. `layer.set_prior(layer)` starts a new task."""
        if isinstance(prior, BornLayer):
            if prior.weight_shape != self.weight_shape:
                raise ValueError(
                    f"the prior has weights {prior.weight_shape}, the layer {self.weight_shape}; "
                    "use a layer of the same shape, or prior=None for the uniform one"
                )
            prior = prior.posterior
        if prior is None:
            self.prior_probs = None
            return
        self._check_blocks("prior", prior, self.block_size, self.posterior.blocks)
        with torch.no_grad():
            self.prior_probs = prior().probs.to(self.log_scale, copy=True)

    @staticmethod
    def _check_blocks(name: str, given: Any, n_wires: int, blocks: int) -> None:
        if not isinstance(given, Posterior):
            raise TypeError(f"the {name} must be a BornMachine, got {type(given).__name__}")
        if (given.n_wires, given.blocks) != (n_wires, blocks):
            raise ValueError(
                f"the {name} has {given.blocks} block(s) of {given.n_wires} wires, but the layer "
                f"needs BornMachine(circuit, {n_wires}, blocks={blocks}); or leave {name}= out"
            )

    def distribution(self) -> Blocks:
        """Over all wires, idle ones included, neuron by neuron."""
        found = _open_cache()
        if found is None:
            return self.posterior()
        weights: list[Tensor] = list(self.posterior.parameters())
        versions = [(id(w), None if w.is_inference() else w._version) for w in weights]
        key = (self, torch.is_grad_enabled(), *versions)
        if key not in found:
            q = self.posterior()
            found[key] = q, weights  # held, so that their ids stay theirs
            if q.probs.requires_grad:  # a fused optimiser may step next, and leaves no trace
                q.probs.register_hook(lambda _: found.clear())
        return found[key][0]

    def kl(self) -> Tensor:
        """The exact KL(q‖prior) of the layer's weights, in nats."""
        own = self._without_idle_wires(self.distribution().probs)
        prior = (
            [None] * 2 if self.prior_probs is None else self._without_idle_wires(self.prior_probs)
        )
        return torch.stack(list(map(divergence.kl_divergence, own, prior))).sum()

    def _without_idle_wires(self, probs: Tensor) -> list[Blocks]:
        if not self.idle:
            return [Blocks(probs)]
        by_neuron = probs.unflatten(0, (self.weight_shape[0], -1))
        full, last = by_neuron.split([by_neuron.shape[1] - 1, 1], 1)
        last = last.unflatten(-1, (-1, 1 << self.idle)).sum(-1)
        return [Blocks(part.flatten(0, 1)) for part in (full, last)]

    def sample_weight(self) -> Tensor:
        """One draw of ±1 weights, in the shape of the `nn` namesake's."""
        with torch.no_grad():
            return self._as_weight(self.distribution().sample((), self.generator))

    def _as_weight(self, spins: Tensor) -> Tensor:
        return spins.reshape(self.weight_shape[0], -1)[:, : self.fan_in].reshape(self.weight_shape)

    def plain_layer(self) -> nn.Module:
        """The `nn` namesake without a bias, on the meta device."""
        raise NotImplementedError

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if self.prior_probs is None and prefix + "prior_probs" in state_dict:
            self.prior_probs = self.log_scale.new_empty(self.posterior.blocks, 1 << self.block_size)
        super()._load_from_state_dict(state_dict, prefix, *args)


class BornLinear(BornLayer):
    """An `nn.Linear` whose weights are ±1, and are drawn from Born machines.

    It maps `(..., in_features)` to `(..., out_features)` by `y = scale * (x wᵀ) + bias`, with a
    trainable scale for each output. Each neuron's weights w are cut into independent blocks, and
    each block is the outcome of a small circuit. Add `born.model_kl` to the loss.

    In eval mode each call draws real ±1 weights. In training each output is drawn from the Gaussian
    with its exact mean and variance, which is differentiable and sees the correlations. That is
    close to the truth above a fan-in of about 50. It costs (block_size + 3) / 2 matrix products,
    and one run of each block's circuit.

    The keyword options are these:

    - `block_size`: the wires of a block, 4 by default and at most 12. A neuron's last block may
      have idle wires.
    - `circuit`: the circuit of every block, on `block_size` wires; by default a depth-1
      `HardwareEfficientAnsatz`.
    - `posterior`: in place of a circuit, a function from `(block_size, blocks)` to a `Posterior`.
    - `prior`: None for the uniform one, or a layer of this shape or its `posterior`, such as one
      trained on earlier tasks. Its distribution is copied, and stays fixed.
    - `jitter`: the standard deviation of the noise on each block's first angles, 1 by default. Near
      zero, all weights have mean zero, so the layer passes on only noise and starts to learn
      slowly.
    - `generator`: the source of the layer's randomness; by default torch's.
    - `backend`, and other options of `QuantumLayer`.

    Args:
        in_features: the width of an input.
        out_features: the width of an output.
        bias: whether to add a real, trainable bias.
        device: where the parameters are made.
        dtype: the precision of the parameters.
        **options: the keyword options that are listed above.

    Examples:
        >>> import torch
        >>> import qtorch
        >>> layer = qtorch.BornLinear(8, 3)
        >>> layer(torch.ones(5, 8)).shape
        torch.Size([5, 3])
        >>> layer.sample_weight().abs().unique()
        tensor([1.])
    """

    _design: Tensor  # for all outcomes of a block: each spin, then -w_i w_j by distance j - i

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        template = nn.Linear(in_features, out_features, bias, device="meta")
        super().__init__(template, device, dtype, **options)
        self.in_features, self.out_features = in_features, out_features
        spins = all_spins(self.block_size, self.log_scale).T
        design = torch.cat([spins, *(-spins[d:] * spins[:-d] for d in range(1, self.block_size))])
        self.register_buffer("_design", design, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        with full_precision(x.device):
            if not self.training:
                return self._affine(self._checked(x) @ self.sample_weight().T)
            # Each row is scaled to entries of at most one, so that no square leaves the dtype's
            # range. The floor, which keeps the root differentiable, is then below rounding.
            x = self._checked(x)
            largest = x.detach().abs().amax(-1, keepdim=True)
            unit = largest.masked_fill(largest == 0, 1)
            mean, variance = self._moments(x / unit)
            deviation = (variance + torch.finfo(x.dtype).eps / 8).sqrt()
            noise = standard_normal(mean.shape, mean, self.generator)
            return self._affine((mean * unit).addcmul(deviation, noise * largest))

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The exact mean and variance of the output over the weights, each (..., out_features)."""
        with full_precision(x.device):
            mean, variance = self._moments(x)
        return self._affine(mean), variance * self.scale.square()

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Σ x_j m_j, and Σ x_j² (1 - m_j²) + 2 Σ_{i<j} x_i x_j (E[w_i w_j] - m_i m_j) by block."""
        x, size = self._checked(x), self.block_size
        rows = x.reshape(-1, self.in_features)
        if self.idle:
            rows = nn.functional.pad(rows, (0, self.idle))
        # Both are (rows or neurons, wires of a block, blocks), so pairs at a distance are slices.
        inputs = rows.unflatten(1, (-1, size)).mT.contiguous()
        moments = (self._design @ self.distribution().probs.T).unflatten(1, (self.out_features, -1))
        sizes = [size, *range(size - 1, 0, -1)]
        means, *products = moments.transpose(0, 1).contiguous().split(sizes, 1)
        flat, weight = inputs.flatten(1), means.flatten(1)
        mean, variance = flat @ weight.T, (flat * flat) @ (1 - weight * weight).T
        doubled = -2 * inputs  # signs and factors here cost nothing in the weights' backward pass
        for d, product in enumerate(products, start=1):
            negated = (means[:, d:] * means[:, :-d] + product).flatten(1)
            variance = variance.addmm((doubled[:, d:] * inputs[:, :-d]).flatten(1), negated.T)
        shape = *x.shape[:-1], self.out_features
        return mean.reshape(shape), variance.relu().reshape(shape)

    def _checked(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"x must have shape (..., {self.in_features}), got {tuple(x.shape)}; change "
                "in_features or flatten x"
            )
        return x.to(self.log_scale.dtype)

    def _affine(self, sums: Tensor) -> Tensor:
        return sums * self.scale if self.bias is None else self.bias.addcmul(sums, self.scale)

    def plain_layer(self) -> nn.Linear:
        return nn.Linear(self.in_features, self.out_features, False, device="meta")

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"


class BornConv2d(BornLayer):
    """An `nn.Conv2d` whose kernels are ±1, and are drawn from Born machines.

    It maps `(..., in_channels, height, width)` to `(..., out_channels, new height, new width)`,
    with a trainable scale for each output channel. Each channel's kernel is cut into independent
    blocks, and each block is the outcome of a small circuit.

    In eval mode each call draws real ±1 kernels. In training it draws Gaussian kernels with their
    exact mean and covariance. Either way one draw serves all positions, so the correlations between
    positions are right. The cost is one convolution, and one run of each block's circuit.

    Args:
        in_channels: the number of channels of an input.
        out_channels: the number of channels of an output.
        kernel_size: the kernel's height and width, as one number or a pair.
        stride: the step from one position to the next, as in `nn.Conv2d`.
        padding: how much is added on each side of an image, as in `nn.Conv2d`.
        dilation: the distance between the kernel's entries, as in `nn.Conv2d`.
        groups: the number of groups of channels that are convolved apart.
        bias: whether to add a real, trainable bias.
        padding_mode: "zeros", "reflect", "replicate" or "circular".
        device: where the parameters are made.
        dtype: the precision of the parameters.
        **options: the keyword options of `BornLinear`: `block_size`, `circuit`, `posterior`,
            `prior`, `jitter`, `generator`, and those of `QuantumLayer`.

    Examples:
        >>> import torch
        >>> import qtorch
        >>> layer = qtorch.BornConv2d(1, 4, kernel_size=3)
        >>> layer(torch.ones(2, 1, 8, 8)).shape
        torch.Size([2, 4, 6, 6])
        >>> layer.sample_weight().shape
        torch.Size([4, 1, 3, 3])
    """

    in_channels: int
    kernel_size: tuple[int, int]
    dilation: tuple[int, int]
    _reversed_padding_repeated_twice: list[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Any = "zeros",
        device: Any = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        geometry = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        template = nn.Conv2d(*geometry, bias, padding_mode, device="meta")
        super().__init__(template, device, dtype, **options)
        for name in [*template.__constants__, "_reversed_padding_repeated_twice"]:
            setattr(self, name, getattr(template, name))
        self._geometry = *geometry, False, padding_mode

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-3:-2] != (self.in_channels,):
            raise ValueError(
                f"x must have shape (..., {self.in_channels}, height, width), got {tuple(x.shape)}"
            )
        spans = [d * (k - 1) + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)]
        pads = self._reversed_padding_repeated_twice
        if x.shape[-2] + sum(pads[2:]) < spans[0] or x.shape[-1] + sum(pads[:2]) < spans[1]:
            raise ValueError(
                f"x has images of {x.shape[-2]} by {x.shape[-1]}, but the kernel spans {spans[0]} "
                f"by {spans[1]}; add padding or use a smaller kernel"
            )
        with full_precision(x.device):
            if self.training:
                weight = self._as_weight(self.distribution().relaxed_sample(None, self.generator))
            else:
                weight = self.sample_weight()
            images = x.to(self.log_scale.dtype).reshape(-1, *x.shape[-3:])
            weight = weight * self.scale.view(-1, 1, 1, 1)
            output = nn.Conv2d._conv_forward(self, images, weight, self.bias)  # type: ignore[arg-type]
        return output.reshape(*x.shape[:-3], *output.shape[1:])

    def plain_layer(self) -> nn.Conv2d:
        return nn.Conv2d(*self._geometry, device="meta")

    def extra_repr(self) -> str:
        return nn.Conv2d.extra_repr(self)  # type: ignore[arg-type]
