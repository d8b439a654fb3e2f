"""Autograd and `torch.compile` support for fused scans.

A scan maps tensors, the last of which is the initial state, to an output and the final state. Its
operators take only tensors and plain data. An exported graph names the scan in qtorch's portable
operator instead, which any process can load, and picks the kernels where it runs.
"""

from collections.abc import Callable
from importlib import import_module
from math import prod
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.engine import runner_for
from qtorch.support import portable
from qtorch.support.memory import require_bytes
from qtorch.support.precision import full_precision
from qtorch.support.torch_private import is_batched_cotangent, under_forward_mode, under_transform


class Scan(NamedTuple):
    """`kernels` names a module for each kind of device. It fills the tensors that it is given:

    forward(inputs, option, output, state, history)
    backward(inputs, option, output, history, d_output, d_state, gradients)
    """

    plain: Callable[[list[Tensor], float], tuple[Tensor, Tensor]]
    shapes: Callable[[list[Tensor], bool], tuple[Any, Any]]  # of the output and the history
    n_constants: int  # leading inputs, for which the kernels give no gradient
    kernels: dict[str, str]
    fits_card: Callable[[list[Tensor]], bool] = lambda inputs: True  # the Triton kernels' limits


SCANS: dict[str, Scan] = {}


def run(name: str, inputs: list[Tensor], option: float) -> tuple[Tensor, Tensor]:
    scan = SCANS[name]
    if torch.compiler.is_exporting():
        return _exported(name, inputs, option)
    if (
        not is_fused(name, inputs[-1])
        or not _fits(name, inputs)
        or any(tensor.requires_grad for tensor in inputs[: scan.n_constants])
    ):
        return scan.plain(inputs, option)
    keep = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        output, state, _ = torch.ops.qtorch.scan(name, inputs, option, keep)
    elif keep:
        output, state = _Eager.apply(name, option, *inputs)
    else:
        output, state, _ = _forward(name, inputs, option, keep)
    return output, state


def _exported(name: str, inputs: list[Tensor], option: float) -> tuple[Tensor, Tensor]:
    """The portable operator has one result, so each row holds the output and then the state."""
    state = inputs[-1]
    shape = SCANS[name].shapes(inputs, False)[0]
    widths = [prod(shape[1:]), prod(state.shape[1:])]
    data = {"name": name, "option": option}
    rows = portable.call("sequence.scan", data, inputs, (shape[0], sum(widths)), state.dtype)
    output, final = rows.split(widths, 1)
    return output.reshape(shape), final.reshape(state.shape)


@portable.register("sequence.scan")
def _build_exported(data: dict[str, Any]) -> Callable[..., Tensor]:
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
        and _has_kernels(state.device.type)
        and state.dtype in (torch.float32, torch.float64)
        and state.shape[0] > 0
        and not under_transform()
    )


def _fits(name: str, inputs: list[Tensor]) -> bool:
    return inputs[-1].is_cpu or SCANS[name].fits_card(inputs)


@torch.compiler.assume_constant_result
def _has_kernels(device_type: str) -> bool:
    return device_type == "cpu" or runner_for(device_type) is not None


def _kernels(name: str, device: torch.device) -> ModuleType:
    return import_module(f"{__package__}.{SCANS[name].kernels[device.type]}")


def _allocate(name: str, inputs: list[Tensor], option: float, keep: bool) -> tuple[Tensor, ...]:
    state = inputs[-1]
    output, history = SCANS[name].shapes(inputs, keep)
    return state.new_zeros(output), state.new_empty(state.shape), state.new_empty(history)


def _allocate_gradients(name: str, inputs: list[Tensor], *_: Any) -> list[Tensor]:
    return [tensor.new_zeros(tensor.shape) for tensor in inputs[SCANS[name].n_constants :]]


def _dense(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.detach().contiguous() for tensor in tensors]


def _forward(name: str, inputs: list[Tensor], option: float, keep: bool) -> tuple[Tensor, ...]:
    state = inputs[-1]
    if any(t.device != state.device or t.dtype not in (state.dtype, torch.int64) for t in inputs):
        raise ValueError("the weights, the input and the state must share one dtype and device")
    if under_forward_mode():  # only a traced graph gets here: `run` takes the plain path
        raise NotImplementedError(
            "a traced sequence layer has no forward-mode derivative; call the layer itself"
        )
    history = prod(SCANS[name].shapes(inputs, keep)[1]) * state.dtype.itemsize
    require_bytes(
        history, state.device, "the states of all steps", "use fewer or shorter sequences"
    )
    results = _allocate(name, inputs, option, keep)
    with full_precision(state.device):
        _kernels(name, state.device).forward(_dense(inputs), option, *results)
    return results


def _backward(name: str, inputs: list[Tensor], option: float, given: list[Tensor]) -> list[Tensor]:
    gradients = _allocate_gradients(name, inputs)
    device = inputs[-1].device
    with full_precision(device):
        _kernels(name, device).backward(_dense(inputs), option, *_dense(given), gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.name, tensors, ctx.option, ctx.kept = inputs
    ctx.set_materialize_grads(False)  # the history's would be large
    ctx.save_for_backward(output[0], output[2], *tensors)


def _differentiate(ctx: Any, d_output: Any, d_state: Any, _: Any) -> tuple[Any, ...]:
    return None, _gradients(ctx, d_output, d_state, torch.ops.qtorch.scan_backward), None, None


class _Eager(torch.autograd.Function):
    """The operator without its dispatch, which takes the host longer than the launches do."""

    @staticmethod
    def forward(ctx: Any, name: str, option: float, *inputs: Tensor) -> tuple[Tensor, ...]:
        arguments = (name, list(inputs), option, True)
        results = _forward(*arguments)
        _save(ctx, arguments, results)
        return results[:2]

    @staticmethod
    def backward(ctx: Any, d_output: Any, d_state: Any) -> tuple[Tensor | None, ...]:
        return None, None, *_gradients(ctx, d_output, d_state, _backward)


def _gradients(
    ctx: Any, d_output: Any, d_state: Any, by_kernels: Callable[..., list[Tensor]]
) -> list[Tensor | None]:
    """One for each input. Those that must be differentiated or mapped come from the plain twin."""
    output, history, *inputs = ctx.saved_tensors
    scan, higher_order = SCANS[ctx.name], torch.is_grad_enabled()
    cotangents = [
        torch.zeros_like(like) if given is None else given
        for given, like in ((d_output, output), (d_state, inputs[-1]))
    ]
    batched = any(map(is_batched_cotangent, cotangents))
    # A graph that was traced without gradients has kept no history.
    if ctx.kept and not (higher_order or batched or under_transform()):
        given = [output, history, *cotangents]
        gradients = by_kernels(ctx.name, inputs, ctx.option, given)
        return [*[None] * scan.n_constants, *gradients]
    with torch.enable_grad():
        # Views keep the inputs apart even if one was computed from another.
        inputs = [tensor.view_as(tensor) for tensor in inputs]
        results = scan.plain(inputs, ctx.option)
    pairs = [pair for pair in zip(results, cotangents, strict=True) if pair[0].requires_grad]
    found = iter(
        torch.autograd.grad(
            [result for result, _ in pairs],
            [tensor for tensor in inputs if tensor.requires_grad],
            [cotangent for _, cotangent in pairs],
            create_graph=higher_order,
            materialize_grads=True,
        )
    )
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


_library = torch.library.Library("qtorch", "FRAGMENT")
_library.define(
    "scan(str name, Tensor[] inputs, float option, bool keep) -> (Tensor, Tensor, Tensor)"
)
_library.define(
    "scan_backward(str name, Tensor[] inputs, float option, Tensor[] given) -> Tensor[]"
)
_library.impl("scan", _forward, "CompositeExplicitAutograd")
_library.impl("scan_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("qtorch::scan", _allocate, lib=_library)
torch.library.register_fake("qtorch::scan_backward", _allocate_gradients, lib=_library)
torch.library.register_autograd("qtorch::scan", _differentiate, setup_context=_save, lib=_library)
