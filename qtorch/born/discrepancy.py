"""The maximum mean discrepancy between a distribution over ±1 vectors and data."""

from collections.abc import Sequence
from math import exp, log

import torch
from torch import Tensor

from qtorch.born.blocks import Blocks
from qtorch.born.iqp import exact
from qtorch.born.iqp.machine import IQPBornMachine
from qtorch.born.parities import check_spins, count_odd, on_every_wire
from qtorch.born.posterior import Posterior
from qtorch.born.spins import Spins, score_term
from qtorch.support.checks import check_positive
from qtorch.support.constants import on_device
from qtorch.support.drawing import uniform
from qtorch.support.precision import full_precision

MEAN_WEIGHTS = (2, 4, 6)  # of the masks, under the default bandwidths
MAX_MASK_DENSITY = 0.4
MASKS = 512
KERNEL_ENTRIES = 1 << 22  # held at once


def mmd(
    model: IQPBornMachine | Posterior | Spins | Tensor,
    data: Tensor,
    sigma: float | Sequence[float] | None = None,
    *,
    masks: int | None = None,
    draws: int = 512,
    unbiased: bool = True,
    generator: torch.Generator | None = None,
) -> Tensor:
    """MMD² between a model and data, under the kernel exp(-differing bits / (2 sigma²)).

    That equals the mean of (<Z^a>_model - <Z^a>_data)² over masks a whose bits are 1 with
    probability (1 - exp(-1 / (2 sigma²))) / 2. Value and gradient are unbiased, so a value can be
    negative.

    - State vectors, blocks and IQP machines of up to 14 wires are summed exactly.
    - Wider IQP machines take `masks` masks and `draws` values of z, in O(masks (draws + rows)).
    - Other machines draw `draws` samples, and have the gradient of the score function.

    Without masks, all pairs of rows are compared, in O(rows² n).

    Args:
        model: a machine, the distribution that it returns, or samples (count, n) of ±1.
        data: (rows, n) of ±1, or (rows, *batch_shape, n) for a batch of distributions.
        sigma: a bandwidth, or several to average. By default three, whose masks have 2, 4 and 6
            wires on average, but at most 40% of the wires.
        masks: how many masks to draw, by default 512 where they are needed. Samples and narrow
            IQP machines use masks only if this is given.
        draws: the number of z, or of samples.
        unbiased: True takes the rows for independent draws from the law to be matched, and False
            for that law itself.
        generator: the source of the masks, which are drawn first, and of the draws.
    """
    if not isinstance(model, IQPBornMachine | Posterior | Spins | Tensor):
        raise TypeError(f"model must be a Born machine or samples, got {type(model).__name__}")
    with full_precision(data.device):
        model = model() if isinstance(model, Posterior) else model
        if isinstance(model, IQPBornMachine):
            n_wires, like = model.n_wires, model.theta
        else:
            like = model.like if isinstance(model, Spins) else model
            n_wires = model.size if isinstance(model, Spins) else data.shape[-1]
        dtype = torch.promote_types(like.dtype, torch.float32)
        invalid = check_spins("data", data, n_wires)
        if isinstance(model, Tensor):
            invalid = invalid + check_spins("samples", model, n_wires)
        if unbiased and min(len(data), len(model) if isinstance(model, Tensor) else 2) < 2:
            raise ValueError("an unbiased estimate needs two rows; give more, or unbiased=False")
        decays = bit_decays(sigma, n_wires)

        if isinstance(model, IQPBornMachine) and masks is None:
            if n_wires > exact.ALWAYS_ONE_GROUP:
                masks = MASKS
            else:
                model = exact.outcomes(model.theta.to(dtype), model.circuit.gates, n_wires)
        if masks is None:
            assert not isinstance(model, IQPBornMachine)
            found = _by_kernel(model, data.to(dtype), decays, draws, unbiased, generator)
        elif isinstance(model, Spins) or data.dim() > 2:
            raise ValueError("masks= needs data (rows, n), and an IQPBornMachine or samples")
        else:
            drawn = draw_masks(masks, n_wires, decays, data.device, generator)
            found = _by_masks(model, data, drawn, dtype, draws, unbiased, generator)
        return found + invalid


def bit_decays(sigma: float | Sequence[float] | None, n_wires: int) -> tuple[float, ...]:
    """Each 1 / (2 sigma²), which is what a differing bit takes from the log of the kernel."""
    if sigma is None:
        return tuple(-log(1 - 2 * min(w / n_wires, MAX_MASK_DENSITY)) for w in MEAN_WEIGHTS)
    widths = torch.as_tensor(sigma, dtype=torch.float64, device="cpu").flatten().tolist()
    if not widths or not all(0 < width < torch.inf for width in widths):
        raise ValueError(f"sigma must be one or more positive numbers, got {sigma!r}")
    return tuple(0.5 / width**2 for width in widths)


def draw_masks(
    count: int,
    n_wires: int,
    decays: tuple[float, ...],
    device: torch.device,
    generator: torch.Generator | None,
) -> Tensor:
    """Booleans (bandwidths, masks, n_wires), with `count` masks shared out and rounded up."""
    check_positive(masks=count)
    densities = on_device(tuple((1 - exp(-decay)) / 2 for decay in decays), torch.float32, device)
    shape = (len(decays), -(-count // len(decays)), n_wires)
    return uniform(shape, torch.float32, device, generator) < densities[:, None, None]


def _by_masks(
    model: IQPBornMachine | Tensor,
    data: Tensor,
    masks: Tensor,
    dtype: torch.dtype,
    draws: int,
    unbiased: bool,
    generator: torch.Generator | None,
) -> Tensor:
    masks = masks.flatten(0, 1)

    def moments(spins: Tensor) -> tuple[Tensor, Tensor]:
        """Each parity's mean, and what the square of that exceeds the true one's by."""
        mean = 1 - 2 * count_odd(masks, spins).to(dtype) / len(spins)
        return mean, (1 - mean.square()) * (1 / (len(spins) - 1) if unbiased else 0.0)

    if isinstance(model, Tensor):
        mean, excess = moments(model)
    else:
        cosines = model.cosines(masks, draws, generator)
        mean = cosines.mean(1)
        variance = torch.linalg.vecdot(cosines, cosines) / cosines.shape[1] - mean.square()
        excess = variance * (0.0 if model.enumerates(draws) else 1 / (draws - 1))
    data_mean, data_excess = moments(data)
    return ((mean - data_mean).square() - excess - data_excess).mean()


def _by_kernel(
    model: Spins | Tensor,
    data: Tensor,
    decays: tuple[float, ...],
    draws: int,
    unbiased: bool,
    generator: torch.Generator | None,
) -> Tensor:
    batch = model.batch_shape if isinstance(model, Spins) else model.shape[1:-1]
    if data.dim() == 2:
        data = data.view(len(data), *[1] * len(batch), -1)
    elif data.shape[1:-1] != batch:
        raise ValueError(
            f"data must have shape (rows, n) or {('rows', *batch, 'n')}, got {tuple(data.shape)}"
        )
    within_data = _similarity_within(data, decays, unbiased).mean(0)
    if isinstance(model, Blocks):
        terms = [_summed(model, data, decay) for decay in decays]
        return torch.stack(terms).mean(0) + within_data
    if isinstance(model, Tensor):
        spins = model.to(data)
        within = _similarity_within(spins, decays, unbiased)
        return (within - 2 * _similarity(spins, data, decays)).mean(0) + within_data
    if draws < 3:
        raise ValueError(f"draws must be at least 3, got {draws}")
    spins = model.sample((draws,), generator).to(data)
    within, across = _similarity_within(spins, decays, True), _similarity(spins, data, decays)
    # A sample also enters the others' costs, and so its own baseline. The factor undoes that.
    cost = 2 * (within * (draws - 1) / (draws - 2) - across)
    gradient = score_term(cost, model.unchecked_log_prob(spins))
    return (within - 2 * across).mean(0) + within_data + gradient


def _summed(model: Blocks, data: Tensor, decay: float) -> Tensor:
    """E k(w, w') - 2 E k(w, data), exactly. The kernel is a product over the wires."""
    probs = model.probs.to(data.dtype)
    kernel = on_device(((1.0, exp(-decay)), (exp(-decay), 1.0)), probs.dtype, probs.device)
    smoothed = on_every_wire(probs, kernel)
    across = Blocks(smoothed).block_probs(data < 0).prod(-1).mean(0)
    return (probs * smoothed).sum(-1).prod(-1) - 2 * across


def _similarity(spins: Tensor, others: Tensor, decays: tuple[float, ...]) -> Tensor:
    """Each row's mean kernel with the others: (rows, ..., n), (others, ..., n) -> (rows, ...)."""
    parts = []
    columns = others.movedim(0, -1)
    for rows in spins.split(max(1, KERNEL_ENTRIES // others.shape[:-1].numel())):
        differing = (spins.shape[-1] - rows.movedim(0, -2) @ columns) / 2
        means = [(-decay * differing).exp().mean(-1) for decay in decays]
        parts.append(torch.stack(means).mean(0).movedim(-1, 0))
    return torch.cat(parts)


def _similarity_within(spins: Tensor, decays: tuple[float, ...], unbiased: bool) -> Tensor:
    """If `unbiased`, a row does not meet itself."""
    means = _similarity(spins, spins, decays)
    return (len(spins) * means - 1) / (len(spins) - 1) if unbiased else means
