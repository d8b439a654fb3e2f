"""`accelerate`: run a whole TorchQuantum or PennyLane model on the engine."""

import functools
import inspect
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from qtorch import circuits
from qtorch.engine import (
    Hardware,
    ModelTraces,
    Noise,
    Resources,
    Settings,
    call_in_watch,
    check_operators,
    describe_operators,
    forgetting_devices,
    is_drawn_at_random,
    trusted,
    watched_model,
)
from qtorch.layer import QuantumLayer
from qtorch.support import portable
from qtorch.support.modules import first_weight
from qtorch.support.stored_structure import StoresStructure
from qtorch.support.torch_private import saved_tensor_hooks

Model = TypeVar("Model", bound=Callable[..., Any])
LAYERS = QuantumLayer, circuits.PennyLaneLayer  # these have options of their own
_FRAMEWORKS = ("torch", "lightning", "pytorch_lightning", "lightning_fabric", "builtins")
_CALLS = ("__call__", "forward")
_SLOTS = ("accelerate_options", "_copied_from")


def accelerate(
    model: Model,
    *,
    shots: int | None = None,
    noise: Noise | Mapping[str, Any] | None = None,
    generator: torch.Generator | None = None,
) -> Model:
    """Return the model or function with its circuits run by the fused kernels.

    TorchQuantum's devices record gates and run them when they are measured or read, and PennyLane's
    `TorchLayer`s are swapped by `circuits.from_pennylane`. As in a `QuantumLayer`, the record of a
    call serves later ones where that is known to give the same result and to skip no side effect.
    The result shares all weights with `model`, under the same names, and `model` runs as before.
    If there is nothing to speed up, a warning says so, at the latest after the first call.

    Inputs and outputs keep their shapes. Each circuit costs what it would in a `QuantumLayer`,
    which is `O(gates * 2**n_wires)` for a sample.

    Args:
        model: a module, or a function that makes or is given TorchQuantum devices. A module that is
            accelerated already keeps the options that are not given again.
        shots: the number of measurements, as for `QuantumLayer`. Each measurement in the model gets
            shots of its own. By default the results are exact.
        noise: a `Noise`, or a dict of its arguments. To train it, make it an attribute of the model
            too.
        generator: the source of shots and trajectories; by default torch's.

    Examples:
        >>> import torch
        >>> import qtorch
        >>> import torchquantum as tq
        >>> def model(x):
        ...     qdev = tq.QuantumDevice(n_wires=1, bsz=len(x))
        ...     qdev.ry(wires=0, params=x)
        ...     return tq.MeasureAll(tq.PauliZ)(qdev)
        >>> fast = qtorch.accelerate(model)
        >>> fast(torch.tensor([0.0, torch.pi / 3]))  # cos x
        tensor([[1.0000],
                [0.5000]])
    """
    _check_model(model)
    checked = QuantumLayer(nn.Module(), 1, shots=shots, noise=noise)  # also reads a dict
    options = Options(shots, checked.noise, generator)
    if isinstance(model, nn.Module):
        return _accelerate_module(model, options)  # type: ignore[return-value]

    def run(*args: Any, **kwargs: Any) -> Any:
        tensors = [own for own in (*args, *kwargs.values()) if isinstance(own, Tensor)]
        return _run(functools.partial(model, *args, **kwargs), options, tensors, None, True)

    @functools.wraps(model)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        eager = torch.compiler.disable(run) if torch.compiler.is_compiling() else run
        return eager(*args, **kwargs)

    return wrapper  # type: ignore[return-value]


class Options:
    """What `accelerate` was given, and what its calls have found."""

    may_trace = False  # until a call has used a TorchQuantum device, in a model without `LAYERS`

    def __init__(
        self,
        shots: int | None = None,
        noise: Noise | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        self.shots, self.noise, self.generator = shots, noise, generator
        self.needs_a_circuit = True  # until one is found, or the warning has been given

    @functools.cached_property
    def traces(self) -> ModelTraces:
        return ModelTraces()

    @property
    def models_a_device(self) -> bool:
        return self.shots is not None or self.noise is not None

    def given(self) -> dict[str, Any]:
        values = {"shots": self.shots, "noise": self.noise, "generator": self.generator}
        return {name: value for name, value in values.items() if value is not None}

    def hardware(self) -> Hardware | None:
        if not self.models_a_device:
            return None
        channels = None if self.noise is None else self.noise.channels()
        return Hardware(self.shots and int(self.shots), channels, False, Resources(self.generator))

    def warn_of_nothing_found(self) -> None:
        self.needs_a_circuit = False
        unused = ", so shots and noise have no effect" if self.models_a_device else ""
        warnings.warn(
            "accelerate found nothing to speed up: no tq.QuantumDevice and no PennyLane "
            f"TorchLayer{unused}. A bare QNode needs qtorch.circuits.from_pennylane, and qtorch's "
            "own layers are fast already",
            stacklevel=4,
        )


_active: ContextVar[Options | None] = ContextVar("options", default=None)  # of the call in flight


def _check_model(model: Any) -> None:
    if isinstance(model, type) or not callable(model):
        got = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise TypeError(f"accelerate takes an nn.Module or a function, got {got}")
    if (pennylane := sys.modules.get("pennylane")) and isinstance(model, pennylane.QNode):
        raise TypeError(
            "a QNode does not say which arguments are weights; accelerate its TorchLayer, or use "
            "qtorch.circuits.from_pennylane(qnode, weight_shapes)"
        )


def _accelerate_module(model: nn.Module, options: Options) -> nn.Module:
    if isinstance(model, Accelerated):
        if not options.given():
            return model
        options = Options(**(model.accelerate_options.given() | options.given()))
    _check_reach(model, options)
    swapped = _with_layers_swapped(model, options, {})
    if swapped is not model:
        options.needs_a_circuit = False
        return swapped
    if any(isinstance(module, Accelerated) for module in model.modules()):
        options.needs_a_circuit = False  # that module looks for its own
    elif isinstance(model, LAYERS) or all(map(_is_torchs_own, model.modules())):
        options.warn_of_nothing_found()
    fast = _blank(_plain_class(model), options, getattr(model, "_copied_from", None))
    fast.__dict__ = model.__dict__
    return fast


def _check_reach(model: nn.Module, options: Options) -> None:
    """Refuse options that would be without effect on some part of the model."""
    if not options.models_a_device:
        return
    for name, module in model.named_modules():
        if name and isinstance(module, Accelerated) and module.accelerate_options.models_a_device:
            raise ValueError(
                f"{name} was accelerated with shots or noise of its own, which these would not "
                "replace; give them to one of the two calls of accelerate"
            )
        if isinstance(module, LAYERS):
            raise ValueError(
                f"{name or 'the model'} is a {type(module).__name__}, which accelerate's shots and "
                "noise do not reach; give them to that layer"
            )
    trained = set() if options.noise is None else set(options.noise.parameters())
    if any(weight.requires_grad for weight in trained - set(model.parameters())):
        raise ValueError(
            "the noise has parameters that model.parameters() would leave out; set "
            "model.noise = noise before you call accelerate"
        )


def _is_torchs_own(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn.") and "forward" not in vars(module)


def _with_layers_swapped(module: Any, options: Options, done: dict[int, Any]) -> Any:
    """The modules above a `TorchLayer` are copied, with the same weights. Others are shared."""
    if module is None or (pennylane := sys.modules.get("pennylane")) is None:
        return module
    if id(module) not in done:
        done[id(module)] = module
        if isinstance(module, pennylane.qnn.TorchLayer):
            ported = circuits.from_pennylane(module, **options.given())
            done[id(module)] = ported.train(module.training)
            return ported
        children = {
            name: _with_layers_swapped(child, options, done)
            for name, child in module._modules.items()
        }
        if any(child is not module._modules[name] for name, child in children.items()):
            done[id(module)] = twin = _blank(_plain_class(module), options, module)
            twin.__dict__ = vars(module) | {"_modules": children}
    return done[id(module)]


def _plain_class(module: nn.Module) -> type:
    return getattr(type(module), "_original_class", type(module))


def _blank(
    original: type, options: Options | None = None, copied_from: nn.Module | None = None
) -> nn.Module:
    fast: Any = Accelerated.__new__(_accelerated_class(original))
    fast.accelerate_options = options or fast.accelerate_options
    fast._copied_from = copied_from
    return fast


def _run(
    call: Callable[[], Any],
    options: Options,
    tensors: Iterable[Tensor | None],
    model: nn.Module | None,
    expects_a_circuit: bool,
) -> Any:
    """Call it with TorchQuantum's devices recorded, in float64 if any of the tensors is."""
    portable.refuse_jit_trace()
    if torch.compiler.is_exporting():
        raise RuntimeError(
            "an accelerated model cannot be exported; put its circuit in a qtorch.QuantumLayer"
        )
    if "torchquantum" not in sys.modules:  # as in a PennyLane model, which need not have it
        result, is_found = call(), False
    else:
        from qtorch.engine import is_capturing, rerouted

        if (not options.models_a_device or _active.get() is options) and is_capturing():
            return call()
        wide = torch.float64, torch.complex128
        is_double = any(tensor is not None and tensor.dtype in wide for tensor in tensors)
        dtype = torch.float64 if is_double else torch.float32
        settings = Settings(dtype, torch.device("cpu"), simulator=options.hardware())
        tidy = nullcontext() if model is None else forgetting_devices(model, keep_own=True)
        token = _active.set(options)
        try:
            with rerouted(settings) as scope, tidy:
                result = call()
        finally:
            _active.reset(token)
        is_found = scope.found_a_device
    if is_found:
        if options.needs_a_circuit and model is not None:
            options.may_trace = not any(isinstance(part, LAYERS) for part in model.modules())
        options.needs_a_circuit = False
    elif expects_a_circuit and options.needs_a_circuit:
        options.warn_of_nothing_found()
    return result


def _captured(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def run(self: "Accelerated", *args: Any, **kwargs: Any) -> Any:
        options = self.accelerate_options

        def capture(call: Callable[[], Any]) -> Any:
            return _run(call, options, _leading_weight(self), self, name in _CALLS)

        if options.may_trace and not options.models_a_device and _active.get() is None:
            if method is nn.Module.__call__ and _only_calls_forward(self):
                return method(self, *args, **kwargs)
            if name != "__call__" and len(args) == 1 and not kwargs:
                return options.traces.run(method, self, args[0], capture)
        return capture(functools.partial(method, self, *args, **kwargs))

    @functools.wraps(method)
    @trusted
    def wrapper(self: "Accelerated", /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(run)(self, *args, **kwargs)
        # One of its methods calls another. Inside a checkpoint, that is captured on its own.
        if watched_model.get() is self and saved_tensor_hooks() is None:
            return call_in_watch(method, self, *args, **kwargs)
        return run(self, *args, **kwargs)

    return wrapper


def _only_calls_forward(model: nn.Module) -> bool:
    """Whether calling the model runs nothing but its captured `forward`, and no hook."""
    everywhere = torch.nn.modules.module
    return not (
        model._forward_hooks
        or model._forward_pre_hooks
        or everywhere._global_forward_hooks
        or everywhere._global_forward_pre_hooks
        or "forward" in vars(model)
        or "forward" not in vars(type(model))
    )


def _leading_weight(model: nn.Module) -> Iterable[Tensor | None]:
    weight = first_weight(model)
    yield next(model.parameters(), None) if weight is None else weight


class Accelerated(StoresStructure):
    """What `accelerate` adds to a model's class."""

    _structure_key = "random_gates"
    _original_class: type
    accelerate_options: Options  # a slot, since the original shares all attributes
    _copied_from: nn.Module | None  # a slot too: the original, if it has other submodules

    def __new__(cls, *args: Any, **kwargs: Any) -> "Accelerated":
        fast = object.__new__(cls)
        fast._copied_from = None
        fast.accelerate_options = Options()
        return fast

    def __setattr__(self, name: str, value: Any) -> None:
        """A QNode's function may be a method of the original, and read its mode or settings."""
        if name in _SLOTS:
            return object.__setattr__(self, name, value)
        if self._copied_from is not None and name not in ("__dict__", "_modules"):
            setattr(self._copied_from, name, value)
        return super().__setattr__(name, value)

    def _replicate_for_data_parallel(self) -> "Accelerated":
        replica = super()._replicate_for_data_parallel()
        replica.accelerate_options = self.accelerate_options
        return replica

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        arguments = self._original_class, self.accelerate_options, self._copied_from
        return _blank, arguments, self.__getstate__()

    # The circuit's structure travels as metadata, so that the keys stay those of the original. A
    # copied dictionary loses metadata, so where the gates were drawn at random it gets a key too.
    def _describe_structure(self) -> str | None:
        return describe_operators(self) if is_drawn_at_random(self) else None

    def _check_structure(self, saved: str) -> None:
        check_operators(self, saved)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["structure"] = describe_operators(self)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, metadata: Any, *args: Any
    ) -> None:
        if saved := metadata.get("structure"):
            check_operators(self, saved)
        super()._load_from_state_dict(state_dict, prefix, metadata, *args)


@functools.cache
def _accelerated_class(original: type) -> type:
    """A subclass in which calls, and the model's own public methods, capture their devices."""
    names = set(_CALLS) | {
        name
        for cls in original.__mro__
        if cls.__module__.partition(".")[0] not in (*_FRAMEWORKS, "torchquantum")
        for name in vars(cls)
        if not name.startswith("_")
    }
    members = {name: inspect.getattr_static(original, name) for name in names}
    methods = {
        name: _captured(name, m) for name, m in members.items() if isinstance(m, types.FunctionType)
    }
    own = {"_original_class": original, "__slots__": _SLOTS}
    return type(original.__name__, (Accelerated, original), methods | own)
