"""A second torch device that needs no hardware, for finding device faults on a CPU.

Its tensors hold CPU data and behave as a GPU's do: mixing them with CPU tensors, `.numpy()` and a
CPU generator all raise. It lives in the slot that torch keeps for outside back ends, which
takes precedence over CUDA, so it serves only where there is no card. It says that it is not
available, so Lightning, DataLoader and `torch.accelerator` go on seeing a machine without one.

Layers take their plain paths on it, unless a test sends them to Triton's interpreter. It
cannot stand in under `torch.compile` or `torch.export`, in another
process, or for a backward pass in another thread.
"""

import functools
import traceback
import weakref
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch._C import DispatchKey
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing

OTHER = torch.device("privateuseone", 0)  # named "other" once it is registered
DOUBLES = (torch.float64, torch.complex128)

aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# On CUDA these wait for the card, though no tag of theirs says so.
HIDDEN_READS = {
    aten._linalg_check_errors,
    aten._linalg_eigh,
    aten._linalg_svd,
    aten.linalg_eig,
    aten.linalg_matrix_exp,
}
READS_IN_BACKWARD = {aten.prod, aten.cumprod}  # their derivatives look for zeros


@dataclass
class Traffic:
    """What crossed between host and device, each as "operator at file:line"."""

    reads: list[str] = field(default_factory=list)
    uploads: list[str] = field(default_factory=list)


@dataclass
class Rules:
    """What tests may ask of the device."""

    traffic: Traffic | None = None  # where to note transfers
    has_float64: bool = True


rules = Rules()
_backward_errors = []
_generators = weakref.WeakValueDictionary()  # by address: operators get a new Python object


class OtherTensor(torch.Tensor):
    """A tensor on the imitation device. `held` is the CPU tensor with its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype in DOUBLES and not rules.has_float64:
            raise TypeError(f"this device has no {held.dtype}, which {_caller()} asks for")
        self = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=OTHER
        )
        torch._C._set_conj(self, held.is_conj())
        torch._C._set_neg(self, held.is_neg())
        self.held = held
        return self

    def __repr__(self):
        return f"OtherTensor({self.held})"

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def __reduce_ex__(self, protocol):
        is_parameter = isinstance(self, torch.nn.Parameter)
        return _rebuild, (self.held, self.requires_grad, is_parameter)

    def __deepcopy__(self, memo):
        rebuild, (held, *flags) = self.__reduce_ex__(None)
        return rebuild(held.clone(), *flags)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert a tensor on another device to numpy; use .cpu() first")
        return self.cpu().numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.namespace == "qtorch":  # our own operators must see the device too
            with _lazy_conjugation():
                return operator._op_dk(DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        _check_devices(operator, args, kwargs)
        return _run(operator, args, kwargs)


class _EveryGenerator(type(torch.Generator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_EveryGenerator):
    """Stands in for `torch.Generator`: a CPU generator that can claim to be on the device."""

    def __new__(cls, device="cpu"):
        if torch.device(device).type != OTHER.type:
            return torch._C.Generator(device)
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        _generators[self._cdata] = self

    device = OTHER


@contextmanager
def other_device():
    """Make the imitation usable in this thread, and yield its `torch.device`."""
    _register()
    with (
        torch.autograd.set_multithreading_enabled(False),
        mock.patch.object(torch, "Generator", Generator),
        mock.patch.object(torch.nn.Module, "_apply", _keeping_parameters(torch.nn.Module._apply)),
        mock.patch.object(torch.autograd, "_engine_run_backward", _run_backward),
        _interpreting_held_tensors(),
        mock.patch.object(torch.cuda.device, "__init__", _select_no_card),
    ):
        yield OTHER


class _DeviceGuard(torch._C._acc.DeviceGuard):
    """Autograd calls this while an error leaves a backward pass, and aborts if the call fails."""

    def type_(self):
        try:
            object()  # with an error pending, any call into C raises, which takes the error over
        except SystemError as error:
            _backward_errors.append(error.__cause__)
        return torch._C._autograd.DeviceType.PrivateUse1


def _run_backward(*args, **kwargs):
    try:
        return torch.autograd.graph._engine_run_backward(*args, **kwargs)
    except Exception:
        if _backward_errors:
            raise _backward_errors.pop() from None
        raise


def _select_no_card(guard, device):
    """Launchers of kernels select their tensors' card. CUDA takes a negative index for none."""
    guard.idx = guard.prev_idx = -1


def _interpreting_held_tensors():
    """A context in which Triton's interpreter accepts tensors on this device."""
    if find_spec("triton") is None:
        return nullcontext()
    from triton.runtime.interpreter import GridExecutor

    launch = GridExecutor.__call__

    def launch_on_held(executor, *args, **kwargs):
        is_on_device = OtherTensor in map(type, _tensors((args, kwargs)))
        if is_on_device and _on_host((args, kwargs)):
            raise ValueError("a kernel was given a pointer to a CPU tensor")
        args, kwargs = _map_tensors(_held, (args, kwargs))
        return launch(executor, *args, **kwargs)

    return mock.patch.object(GridExecutor, "__call__", launch_on_held)


def _keeping_parameters(apply):
    """`module.to("cuda")` keeps each Parameter object, on which ties and optimisers rely."""

    def apply_in_place(module, convert, recurse=True):
        for weight in module.parameters(recurse=False):
            with torch.no_grad():
                moved = convert(weight)
            if moved is not weight and OtherTensor in (type(weight), type(moved)):
                _become(weight, torch.nn.Parameter(moved, weight.requires_grad))
        return apply(module, convert, recurse)

    return apply_in_place


def _become(weight, replacement):
    """`torch.utils.swap_tensors`, which itself refuses a tensor that has weak references."""
    weight.__class__, replacement.__class__ = replacement.__class__, weight.__class__
    weight.__dict__, replacement.__dict__ = replacement.__dict__, weight.__dict__
    torch._C._swap_tensor_impl(weight, replacement)


@functools.cache
def _register():
    """Tell torch of the device, once. The result keeps the kernels registered."""
    # Autograd counts devices at its first use. Had it seen this one, it would start a thread for
    # it, and then refuse to run in forked processes.
    with torch.enable_grad():
        torch.zeros((), requires_grad=True).backward()
    module = SimpleNamespace(
        is_available=lambda: False,
        is_initialized=lambda: True,
        _initialized=True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 0,
        current_device=lambda: 0,
        device=lambda index: torch.device("cpu"),
        get_amp_supported_dtype=lambda: [torch.bfloat16, torch.float16],
        # Random numbers come from the CPU's generator, so a seed gives the same on both devices.
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
    )
    torch.utils.rename_privateuse1_backend("other")
    torch._register_device_module("other", module)
    torch._C._acc.register_python_privateuseone_hook(backend_registration._DummyPrivateUse1Hook())
    torch._C._acc.register_python_privateuseone_device_guard(_DeviceGuard())
    torch.serialization.add_safe_globals([_rebuild])

    # Calls that have no tensor on the device yet, or that bypass `__torch_dispatch__`.
    kernels = torch.library.Library("aten", "IMPL")
    for factory in (aten.empty.memory_format, aten.empty_strided.default):
        kernels.impl(factory, functools.partial(_create, factory), "PrivateUse1")
    for name in ("arange", "eye", "linspace", "tril_indices", "triu_indices"):
        for overload in getattr(aten, name).overloads():
            factory = getattr(getattr(aten, name), overload)
            if "device" in [argument.name for argument in factory._schema.arguments]:
                kernels.impl(factory, functools.partial(_create, factory), "PrivateUse1")
    kernels.impl(aten._efficientzerotensor.default, _zeros, "PrivateUse1")
    kernels.impl(aten._copy_from.default, _copy_from, "PrivateUse1")
    autocast = torch.library.Library("_", "IMPL")
    autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    return kernels, autocast


def _create(factory, *args, **kwargs):
    return OtherTensor(factory(*args, **kwargs | {"device": "cpu"}))


def _zeros(*args, **kwargs):
    return _create(torch.zeros, *args, **kwargs)


def _copy_from(source, target, non_blocking=False):
    return _run(aten.copy_.default, (target, source), {})


def _rebuild(held, requires_grad, is_parameter):
    tensor = OtherTensor(held)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _map_tensors(function, value):
    """For nested tuples, lists and dicts. torch's `tree_map` would take most of a test's time."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) in (tuple, list):
        return type(value)([_map_tensors(function, item) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*[_map_tensors(function, item) for item in value])
    if type(value) is dict:
        return {name: _map_tensors(function, item) for name, item in value.items()}
    return value


def _tensors(value):
    found = []
    _map_tensors(found.append, value)
    return found


def _on_host(value):
    return [tensor for tensor in _tensors(value) if not isinstance(tensor, OtherTensor)]


def _held(tensor):
    return tensor.held if isinstance(tensor, OtherTensor) else tensor


def _check_devices(operator, args, kwargs):
    """CUDA's rule: a CPU tensor may join in as a scalar, as an index or in a copy."""
    if operator.overloadpacket is aten.copy_:
        return
    if operator.overloadpacket in INDEXING and isinstance(args[0], OtherTensor):
        args = args[2:]
    written = _on_host(args[:1]) if operator._schema.is_mutable else []
    if written or any(tensor.dim() for tensor in _on_host((args, kwargs))):
        raise RuntimeError(f"{operator}: expected all tensors to be on the same device")
    generator = kwargs.get("generator")
    if generator is not None and generator._cdata not in _generators:
        raise RuntimeError(f"{operator}: the generator is on the CPU, and the tensor is not")


def _run(operator, args, kwargs):
    """Run an operator on the held tensors, and put its result where it belongs."""
    leaves_device = (kwargs.get("device") or OTHER).type != OTHER.type
    if rules.traffic is not None:
        _note_traffic(operator, args, leaves_device)
    held_args, held_kwargs = _map_tensors(_held, (args, kwargs))
    if "device" in held_kwargs and not leaves_device:
        held_kwargs["device"] = torch.device("cpu")
    with _lazy_conjugation():
        result = operator(*held_args, **held_kwargs)
    if leaves_device:
        return result
    in_place = operator._schema.is_mutable and result is held_args[0]
    if in_place and torch.Tag.inplace_view not in operator.tags:
        return args[0]
    if kwargs.get("out") is not None:
        return _resized(kwargs["out"])
    if torch.Tag.inplace_view in operator.tags:
        return _resized(args[0])
    wrapped = _map_tensors(OtherTensor, result)
    if not operator.is_view:
        return wrapped
    return return_and_correct_aliasing(operator, args, kwargs, wrapped)


def _resized(tensor):
    """Give a tensor the shape that its held tensor has taken."""
    if (tensor.shape, tensor.stride()) != (tensor.held.shape, tensor.held.stride()):
        tensor.data = OtherTensor(tensor.held)
    return tensor


@contextmanager
def _lazy_conjugation():
    """`__torch_dispatch__` turns off the handling of `conj()` views, which held tensors need."""
    with (
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.Conjugate, False),
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.Negative, False),
    ):
        yield


def _note_traffic(operator, args, leaves_device):
    family = operator.overloadpacket
    reads = uploads = False
    if family is aten.copy_:
        reads = bool(_on_host(args[0]))
        uploads = bool(_on_host(args[1]))
    elif family in INDEXING:
        indices = [index for index in args[1] if index is not None]
        has_mask = any(index.dtype == torch.bool and not index.is_cpu for index in indices)
        reads = has_mask  # the host must learn how many entries it selects
        uploads = bool(_on_host(indices))
    elif family in READS_IN_BACKWARD:
        reads = args[0].requires_grad
    else:
        depends_on_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        reads = leaves_device or family in HIDDEN_READS or depends_on_values & set(operator.tags)
    if reads:
        rules.traffic.reads.append(f"{family} at {_caller()}")
    if uploads:
        rules.traffic.uploads.append(f"{family} at {_caller()}")


def _caller():
    """The innermost line outside torch and this file."""
    inside = (str(Path(torch.__file__).parent), __file__)
    for frame, line in traceback.walk_stack(None):
        if not frame.f_code.co_filename.startswith(inside):
            return f"{frame.f_code.co_filename}:{line}"
    return "an unknown line"
