"""Run `torch.vmap` on the kernels, which cannot read its wrapped tensors."""

from collections.abc import Callable

import torch
from torch import Tensor

from qtorch.engine.compile.segment import Segment
from qtorch.support.torch_private import InnermostVmap


def fold_vmap(
    run: Callable[[Segment, Tensor, Tensor, Tensor | None], Tensor],
    segment: Segment,
    per_sample: Tensor,
    shared: Tensor,
    initial: Tensor | None,
) -> Tensor:
    """Run one level of `vmap` as more samples. Mapped weights become per-sample angles."""
    level = InnermostVmap()
    batch = per_sample.shape[0]
    angles, angles_axis = level.unwrap(per_sample)
    weights, weights_axis = level.unwrap(shared)
    states, states_axis = (None, None) if initial is None else level.unwrap(initial)

    def as_samples(tensor: Tensor, axis: int | None) -> Tensor:
        mapped = tensor.expand(level.size, -1, -1) if axis is None else tensor.movedim(axis, 0)
        return mapped.flatten(0, 1)

    with level.outside():
        if (angles_axis, weights_axis, states_axis) == (None, None, None):
            return run(segment, per_sample, shared, initial)
        angles = as_samples(angles, angles_axis)
        if weights_axis is not None:
            segment = segment.with_shared_columns_from(angles.shape[1])
            repeated = weights.movedim(weights_axis, 0).repeat_interleave(batch, dim=0)
            angles = torch.cat([angles, repeated], dim=1)
            weights = weights.new_empty(0)
        if states is not None:
            states = as_samples(states, states_axis)
        output = run(segment, angles, weights, states).unflatten(0, (level.size, batch))
    return level.wrap(output)
