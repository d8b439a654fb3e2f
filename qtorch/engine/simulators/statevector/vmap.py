"""Run `torch.vmap` on the kernels, which cannot read its wrapped tensors."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter

from qtorch.engine.compile.segment import Segment


def fold_vmap(
    run: Callable[[Segment, Tensor, Tensor, Tensor | None], Tensor],
    segment: Segment,
    per_sample: Tensor,
    shared: Tensor,
    initial: Tensor | None,
) -> Tensor:
    """Run one level of `vmap` as more samples. Mapped weights become per-sample angles."""
    interpreter = retrieve_current_functorch_interpreter()
    level, size, batch = interpreter.level(), interpreter.batch_size(), per_sample.shape[0]  # type: ignore[attr-defined]
    unwrapped = [
        (None, None) if tensor is None else _functorch._unwrap_batched(tensor, level)
        for tensor in (per_sample, shared, initial)
    ]

    def folded(tensor: Tensor, axis: int | None) -> Tensor:
        mapped = tensor.expand(size, -1, -1) if axis is None else tensor.movedim(axis, 0)
        return mapped.flatten(0, 1)

    with interpreter.lower():
        if all(axis is None for _, axis in unwrapped):
            return run(segment, per_sample, shared, initial)
        own, (common, axis), start = unwrapped
        assert common is not None
        angles = folded(*own)  # type: ignore[arg-type]
        if axis is not None:
            segment = segment.with_shared_columns_from(angles.shape[1])
            weights = common.movedim(axis, 0).repeat_interleave(batch, dim=0)
            angles, common = torch.cat([angles, weights], dim=1), common.new_empty(0)
        output = run(segment, angles, common, None if initial is None else folded(*start))  # type: ignore[arg-type]
        output = output.unflatten(0, (size, batch))
    return _functorch._add_batch_dim(output, 0, level)
