"""TorchQuantum's gate functions, operators and amplitude encoder on a recorder."""

from collections.abc import Callable
from typing import Any

import torchquantum as tq
from torch import Tensor

from qtorch.engine.compile.gates import GATES
from qtorch.engine.record import understood
from qtorch.engine.record.recorder import Recorder
from qtorch.engine.record.tq import swaps


def _refuse_static_mode() -> None:
    raise RuntimeError("static mode hides gates from qtorch; call static_off() on the module")


def gate(
    name: str,
    mat: Any,
    method: str,
    q_device: Recorder,
    wires: Any,
    params: Any = None,
    n_wires: int | None = None,
    static: bool = False,
    parent_graph: Any = None,
    inverse: bool = False,
) -> None:
    """`gate_wrapper`, which every gate function of TorchQuantum calls."""
    if static:
        _refuse_static_mode()
    if params is None and name == "qubitunitaryfast":  # as controlled_unitary passes it
        params = mat
    q_device.apply_gate(name, wires, params, inverse)


_native_operator = swaps.clone(tq.Operator.forward)


@understood.reads(
    "op",
    "static_mode",
    "noise_model_tq",
    "clifford_quantization",
    "wires",
    "params",
    "inverse",
    "func",
)
def operator(
    op: Any, q_device: Recorder, wires: Any = None, params: Any = None, inverse: Any = None
) -> None:
    """Unlike the original, this leaves the call's tensors out of the operator's attributes."""
    if op.static_mode:
        _refuse_static_mode()
    if op.noise_model_tq is not None or op.clifford_quantization:
        return _native_operator(op, q_device, wires, params, inverse)
    wires = op.wires if wires is None else wires
    params = op._parameters.get("params") if params is None else params  # `op.params` is slow
    params = op.params if params is None else params
    inverse = op.inverse if inverse is None else inverse
    name = _gate_name(op.func)
    if name in GATES and not q_device.record_op:
        return q_device.tape.add_gate(name, wires, params, inverse)
    if name == "reset":
        return q_device.reset(wires)
    if name:
        return q_device.apply_gate(name, wires, params, inverse)
    return _custom_operator(op, q_device, wires, params, inverse)


@understood.reads("op", "n_wires", "func")
def _custom_operator(op: Any, q_device: Recorder, wires: Any, params: Any, inverse: Any) -> None:
    """Call a user's gate function with the arguments that TorchQuantum would give it."""
    options = {"inverse": inverse}
    if params is not None:
        is_flat = isinstance(params, Tensor) and params.dim() == 1
        options["params"] = params.unsqueeze(-1) if is_flat else params
    if op.n_wires is not None:
        options["n_wires"] = op.n_wires
    op.func(q_device, [wires] if isinstance(wires, int) else wires, **options)


def _gate_name(function: Callable[..., Any]) -> str | None:
    """None for a user's function. Two operator classes name the gate's matrix by mistake."""
    is_stock = function.__module__.startswith("torchquantum.")
    return function.__name__.removesuffix("_matrix") if is_stock else None


def encode_amplitudes(encoder: Any, qdev: Recorder, x: Tensor) -> None:
    qdev.tape.encode(x)


def controlled_unitary(qdev: Recorder, *args: Any, **kwargs: Any) -> None:
    qdev.controlled_unitary(*args, **kwargs)
