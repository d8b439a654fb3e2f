"""The private interfaces of torch that qtorch uses. Look here first when a new release breaks.

Each has no public equivalent. Elsewhere, qtorch only reads the dictionaries in which an `nn.Module`
keeps its weights, children and hooks, and names some of torch's modules in the tracer's allow-list.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch._functorch.autograd_function import VmapInfo
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.utils import enable_single_level_autograd_function, unwrap_dead_wrappers
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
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


def under_functionalize() -> bool:
    """It is the one transform that cannot call a `torch.autograd.Function`."""
    stack = _functorch.get_interpreter_stack() or []
    return any(level.key() == _functorch.TransformType.Functionalize for level in stack)


def with_forward_mode() -> AbstractContextManager[Any]:
    """Inside the `jvp` of a `torch.autograd.Function`, forward mode is off, at outer levels too."""
    return forward_ad._set_fwd_grad_enabled(True)


def outside_transforms() -> AbstractContextManager[Any]:
    """Tensors made in this context are plain, so they may outlive a transform."""
    return torch._C._DisableFuncTorch()


def is_batched_cotangent(tensor: Tensor) -> bool:
    """Whether it comes from `torch.autograd.grad(..., is_grads_batched=True)`."""
    return _functorch.is_legacy_batchedtensor(tensor)


class BatchedCotangents:
    """Tensors, some of which `is_batched_cotangent`, with a leading axis for each such mapping.

    The axis has size 1 in a tensor that is not mapped along it.
    """

    def __init__(self, tensors: Sequence[Tensor | None]) -> None:
        self.unwrapped = list(tensors)
        self.sizes: list[int] = []
        while any(t is not None and is_batched_cotangent(t) for t in self.unwrapped):
            level = len(self.sizes) + 1
            self.unwrapped = [
                t if t is None else torch._remove_batch_dim(t, level, 1, 0) for t in self.unwrapped
            ]
            sizes = {len(t) for t in self.unwrapped if t is not None}
            self.sizes.insert(0, max(sizes - {1}, default=1))

    def wrap(self, tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
        """The inverse, for tensors whose leading axes have all the `sizes`."""

        def wrapped(tensor: Tensor) -> Tensor:
            for level, axis in enumerate(reversed(range(len(self.sizes))), 1):
                is_mapped = self.sizes[axis] != 1
                tensor = (
                    torch._add_batch_dim(tensor, axis, level) if is_mapped else tensor.sum(axis)
                )
            return tensor

        return [tensor if tensor is None else wrapped(tensor) for tensor in tensors]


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


def apply_by_level(function: Any, constant: object, *tensors: Tensor | None) -> tuple[Tensor, ...]:
    """`function.apply(constant, *tensors)`, for an autograd function that returns new tensors.

    It takes the same steps as torch, which would also make a class and walk several trees of
    arguments for each transform. That takes longer than a small circuit's whole training step.
    """
    tensors = unwrap_dead_wrappers(tensors)
    for_this_level = _for_one_level(function, torch.is_grad_enabled())
    if not under_torch_func():
        return for_this_level.apply(constant, *tensors)
    interpreter: Any = retrieve_current_functorch_interpreter()
    if interpreter.key() != _functorch.TransformType.Vmap:
        lifted = [t if t is None else interpreter._cptr.lift(t) for t in tensors]
        with enable_single_level_autograd_function():
            return for_this_level.apply(constant, *lifted)
    level = interpreter.level()
    pairs = [(t, t) if t is None else _functorch._unwrap_batched(t, level) for t in tensors]
    unwrapped, axes = zip(*pairs, strict=True)
    info = VmapInfo(interpreter.batch_size(), interpreter.randomness())
    with interpreter.lower():
        if all(axis is None for axis in axes):
            return apply_by_level(function, constant, *tensors)
        outputs, axis = function.vmap(info, (None, *axes), constant, *unwrapped)
    return tuple(_functorch._add_batch_dim(output, axis, level) for output in outputs)


@functools.cache
def _for_one_level(function: Any, grad_mode: bool) -> Any:
    """The function as the innermost `grad` or `jvp` sees it, or else plain autograd.

    Outer levels get the caller's gradient mode, so that `no_grad` holds for them too.
    """

    def forward(constant: object, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        if not under_torch_func():
            return function.forward(constant, *tensors)
        interpreter = retrieve_current_functorch_interpreter()
        level = interpreter.level()
        unwrapped = [t if t is None else _functorch._unwrap_for_grad(t, level) for t in tensors]
        with torch.set_grad_enabled(grad_mode), with_forward_mode(), interpreter.lower():
            outputs = apply_by_level(function, constant, *unwrapped)
        return tuple(_functorch._wrap_for_grad(output, level) for output in outputs)

    rules = {name: getattr(function, name) for name in ("setup_context", "backward", "jvp")}
    methods = {name: staticmethod(rule) for name, rule in (rules | {"forward": forward}).items()}
    return type(function.__name__, (_SingleLevelFunction,), methods)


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
