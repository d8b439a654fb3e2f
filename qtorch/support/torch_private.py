"""The private interfaces of torch that qtorch uses. Look here first when a new release breaks.

Each has no public equivalent. Elsewhere, qtorch only reads the dictionaries in which an `nn.Module`
keeps its weights, children and hooks, and names some of torch's modules in the tracer's allow-list.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

# torch.func and forward mode.


def under_torch_func() -> bool:
    return torch._C._are_functorch_transforms_active()


def under_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def under_transform() -> bool:
    """Whether `torch.func` or forward mode is active. Kernels cannot read their tensors."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def under_vmap_only() -> bool:
    stack = _functorch.get_interpreter_stack() or []
    all_vmap = all(level.key() == _functorch.TransformType.Vmap for level in stack)
    return bool(stack) and all_vmap and not under_forward_mode()


def outside_transforms() -> AbstractContextManager[Any]:
    """Tensors made in this context are plain, so they may outlive a transform."""
    return torch._C._DisableFuncTorch()


def is_batched_cotangent(tensor: Tensor) -> bool:
    """Whether it comes from `torch.autograd.grad(..., is_grads_batched=True)`."""
    return _functorch.is_legacy_batchedtensor(tensor)


class InnermostVmap:
    """The level of `torch.vmap` that is now active, to run it as a plain batch."""

    def __init__(self) -> None:
        self._interpreter = retrieve_current_functorch_interpreter()
        self._level = self._interpreter.level()
        self.size: int = self._interpreter.batch_size()  # type: ignore[attr-defined]

    def unwrap(self, tensor: Tensor) -> tuple[Tensor, int | None]:
        """The tensor of all mapped calls, and its mapped axis if it has one."""
        return _functorch._unwrap_batched(tensor, self._level)

    def wrap(self, tensor: Tensor) -> Tensor:
        """The inverse of `unwrap`, for axis 0."""
        return _functorch._add_batch_dim(tensor, 0, self._level)

    def outside(self) -> AbstractContextManager[Any]:
        return self._interpreter.lower()


# Autograd.


def saved_tensor_hooks() -> object:
    """The innermost pair of hooks on saved tensors, such as a checkpoint's, or None."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False)


def in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def in_autograd_function() -> bool:
    """torch switches forward mode off inside the forward of a `torch.autograd.Function`."""
    return not torch._C._is_fwd_grad_enabled()


def assert_on_device(condition: Tensor, message: str) -> None:
    """Fail on the tensor's device if it is false, without making the host wait."""
    torch._assert_async(condition, message)


# Custom operators.

_EAGER_KEYS = [
    key
    for name, key in torch._C.DispatchKey.__members__.items()
    if name.startswith(("Conjugate", "Negative", "ZeroTensor", "ADInplaceOrView", "FuncTorch"))
]


@contextmanager
def as_in_eager_mode() -> Iterator[None]:
    """An operator's body runs without autograd, and under a dispatch mode without even more."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(torch.is_inference_mode_enabled()))
        for key in filter(torch._C._dispatch_tls_is_dispatch_key_excluded, _EAGER_KEYS):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield


def below_autograd() -> AbstractContextManager[Any]:
    """In this context an operator skips its autograd kernel."""
    return torch._C._AutoDispatchBelowAutograd()


# Dynamo and other tracers.


def dynamo_is_waiting() -> bool:
    """Whether this is eager code inside a compiled call, so that new frames would be compiled."""
    return get_eval_frame_callback() is not None


def under_make_fx() -> bool:
    """Whether torch operations are being written down, which would miss the work of kernels."""
    if torch.compiler.is_compiling():
        return False
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def break_graph(reason: str) -> None:
    torch._dynamo.graph_break(reason)


def has_stand_in(function: Callable[..., Any]) -> bool:
    return hasattr(function, "_torchdynamo_inline")


def set_stand_in(function: Any, stand_in: Callable[..., Any]) -> None:
    """Make Dynamo trace `stand_in` in place of the function. Eager calls are not affected."""
    function._torchdynamo_inline = stand_in
