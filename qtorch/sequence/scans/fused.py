"""Autograd and `torch.compile` support for fused scans.

A scan maps tensors, the last of which is the initial state, to an output and the final state. A
compiled or exported graph names the scan in qtorch's portable operator, and picks the kernels where
it runs.
"""

from collections.abc import Callable
from importlib import import_module
from math import prod
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.engine import runner_for
from qtorch.support import higher_order, portable
from qtorch.support.memory import require_bytes
from qtorch.support.precision import full_precision
from qtorch.support.torch_private import under_transform


class Scan(NamedTuple):
    """`kernels` names a module for each kind of device. It fills the tensors that it is given:

    forward(inputs, option, output, state, history)
    backward(inputs, option, output, history, d_output, d_state, gradients)

    A module whose history is not of the scan's shape also has `history_shape(inputs, keep)`.
    """

    plain: Callable[[list[Tensor], float], tuple[Tensor, Tensor]]
    shapes: Callable[[list[Tensor], bool], tuple[Any, Any]]  # of the output and the history
    n_constants: int  # leading inputs, for which the kernels give no gradient
    kernels: dict[str, str]
    fits_card: Callable[[list[Tensor]], bool] = lambda inputs: True  # the Triton kernels' limits
    optional: tuple[int, ...] = ()  # inputs whose gradient, if unwanted, has an empty last axis


SCANS: dict[str, Scan] = {}


def run(name: str, inputs: list[Tensor], option: float) -> tuple[Tensor, Tensor]:
    """The output and the final state: from kernels if they can run, or else in plain torch."""
    scan = SCANS[name]
    if torch.compiler.is_exporting():
        return _as_operator(name, inputs, option)
    if (
        not is_fused(name, inputs[-1])
        or not _fits(name, inputs)
        or any(tensor.requires_grad for tensor in inputs[: scan.n_constants])
    ):
        return scan.plain(inputs, option)
    if torch.compiler.is_compiling():
        return _as_operator(name, inputs, option)
    portable.refuse_jit_trace()
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _Fused.apply(name, option, *inputs)
    output, state, _ = _forward(name, inputs, option, keep_history=False)
    return output, state


def _as_operator(name: str, inputs: list[Tensor], option: float) -> tuple[Tensor, Tensor]:
    """The portable operator has one result, so each row holds the output and then the state."""
    state = inputs[-1]
    shape = SCANS[name].shapes(inputs, False)[0]
    widths = [prod(shape[1:]), prod(state.shape[1:])]
    data = {"name": name, "option": option}
    rows = portable.call("sequence.scan", data, inputs, (shape[0], sum(widths)), state.dtype)
    output, final = rows.split(widths, 1)
    return output.reshape(shape), final.reshape(state.shape)


@portable.register("sequence.scan")
def _build_scan(data: dict[str, Any]) -> Callable[..., Tensor]:
    name = data["name"]
    option = float(data["option"])
    if name not in SCANS:
        raise ValueError(f"there is no scan {name!r}")

    def scan(*inputs: Tensor) -> Tensor:
        return torch.cat([result.flatten(1) for result in run(name, list(inputs), option)], 1)

    return scan


def is_fused(name: str, state: Tensor) -> bool:
    """Whether the scan has kernels for states of this device and dtype that can run now."""
    return (
        state.device.type in SCANS[name].kernels
        and _has_kernels(state.device)
        and state.dtype in (torch.float32, torch.float64)
        and state.shape[0] > 0
        and not under_transform()
    )


def _fits(name: str, inputs: list[Tensor]) -> bool:
    return inputs[-1].is_cpu or SCANS[name].fits_card(inputs)


@torch.compiler.assume_constant_result
def _has_kernels(device: torch.device) -> bool:
    return device.type == "cpu" or runner_for(device) is not None


def _kernels(name: str, device: torch.device) -> ModuleType:
    return import_module(f"{__package__}.{SCANS[name].kernels[device.type]}")


def _dense(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.detach().contiguous() for tensor in tensors]


def _forward(
    name: str, inputs: list[Tensor], option: float, keep_history: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the final state, and the history of states that backward reads."""
    state = inputs[-1]
    if any(t.device != state.device or t.dtype not in (state.dtype, torch.int64) for t in inputs):
        raise ValueError("the weights, the input and the state must share one dtype and device")
    output_shape, history_shape = SCANS[name].shapes(inputs, keep_history)
    kernels = _kernels(name, state.device)
    if hasattr(kernels, "history_shape"):
        history_shape = kernels.history_shape(inputs, keep_history)
    require_bytes(
        prod(history_shape) * state.dtype.itemsize,
        state.device,
        "the states of all steps",
        "use fewer or shorter sequences",
    )
    output = state.new_zeros(output_shape)
    final = state.new_empty(state.shape)
    history = state.new_empty(history_shape)
    with full_precision(state.device):
        kernels.forward(_dense(inputs), option, output, final, history)
    return output, final, history


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, option: float, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        output, final, history = _forward(name, list(inputs), option, keep_history=True)
        ctx.scan_name = name
        ctx.option = option
        ctx.save_for_backward(output, history, *inputs)
        return output, final

    @staticmethod
    def backward(ctx: Any, d_output: Tensor, d_final: Tensor) -> tuple[Tensor | None, ...]:
        output, history, *inputs = ctx.saved_tensors
        scan = SCANS[ctx.scan_name]
        if higher_order.is_needed(d_output, d_final):
            found = higher_order.gradients(
                lambda tensors: scan.plain(tensors, ctx.option), inputs, [d_output, d_final]
            )
            return None, None, *found
        needed = ctx.needs_input_grad[2:]
        gradients = [
            tensor.new_zeros(*tensor.shape[:-1], 0)
            if index in scan.optional and not needed[index]
            else tensor.new_zeros(tensor.shape)
            for index, tensor in enumerate(inputs[scan.n_constants :], scan.n_constants)
        ]
        given = _dense([output, history, d_output, d_final])
        kernels = _kernels(ctx.scan_name, output.device)
        with full_precision(output.device):
            kernels.backward(_dense(inputs), ctx.option, *given, gradients)
        every = [*[None] * scan.n_constants, *gradients]
        return None, None, *(own if need else None for own, need in zip(every, needed, strict=True))
