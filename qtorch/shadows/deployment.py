"""Replace a model's flipped layers by frozen estimates, and export the result."""

import copy
import io
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from qtorch import engine
from qtorch.layer import QuantumLayer
from qtorch.shadows import bounds, fingerprints, tapes
from qtorch.shadows.flipped import FlippedLayer
from qtorch.shadows.radii import Radii
from qtorch.shadows.record import NEAR_CERTAINTY, ClassicalShadow, Estimates
from qtorch.support.files import write_atomically
from qtorch.support.torch_private import tree_map_only

ROUNDING = 1e-4  # allowed for in a simulated expectation


class ShadowLayer(nn.Module):
    """A flipped layer with estimates in place of its circuit: two numbers per observable."""

    expectations: Tensor
    errors: Tensor

    def __init__(self, layer: FlippedLayer, estimates: Estimates) -> None:
        super().__init__()
        dtype, device = layer.quantum.placement(None)
        self.weighting, self.uncovered = layer.weighting, estimates.uncovered
        self.register_buffer("expectations", estimates.values.to(dtype).to(device))
        self.register_buffer("errors", estimates.errors.to(dtype).to(device))

    def forward(self, x: Tensor) -> Tensor:
        return self.weighting(x, self.expectations)


class ShadowModel(nn.Module):
    """What `deploy` returns: a classical model that can bound its own error.

    Args:
        model: the classical copy, which a call runs.
        confidence: the probability with which `error_bound` holds.
    """

    def __init__(self, model: nn.Module, confidence: float) -> None:
        super().__init__()
        self.model, self.confidence = model, confidence

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs)

    @property
    def uncovered(self) -> tuple[str, ...]:
        """The Pauli strings that no snapshot measured. Each adds its full weight to the bound."""
        return tuple(string for layer in self._layers() for string in layer.uncovered)

    def error_bound(self, *inputs: Tensor) -> Tensor:
        """How far each output can be from the quantum model's, up to rounding.

        With probability `confidence` over the record, this holds for all inputs at once. For one
        layer it is sum_j |w_j(x)| * error_j. Operations after it are followed by interval
        arithmetic: linear layers, sums, products, reshaping, softmax and the usual activations.
        """
        with torch.inference_mode(False), torch.enable_grad():
            twin = copy.deepcopy(self).eval().requires_grad_(False)
            inputs = tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), inputs)
            with Radii(
                (m.expectations.requires_grad_(), m.errors) for m in twin._layers()
            ) as radii:
                output = twin(*inputs)
        if not isinstance(output, Tensor):
            raise TypeError(f"the model must return one tensor, got {type(output).__name__}")
        return radii.of(output).contiguous()

    def _layers(self) -> list[ShadowLayer]:
        return [part for part in self.modules() if isinstance(part, ShadowLayer)]


def deploy(
    model: nn.Module,
    records: int | ClassicalShadow | Mapping[str, ClassicalShadow],
    *,
    statistic: str = "matched",
    confidence: float = bounds.CONFIDENCE,
    verify: bool = True,
    generator: torch.Generator | None = None,
) -> ShadowModel:
    """A classical, frozen copy of a model with flipped layers, in eval mode.

    It keeps the estimates and not the snapshots, so its cost does not depend on their number.

    Args:
        model: a `FlippedLayer`, or any module that holds some.
        records: a record, records by their layers' names in `model.named_modules()`, or the number
            of snapshots to collect from each layer now.
        statistic: "matched", "mean" or "median", which `ClassicalShadow` describes.
        confidence: the probability with which `error_bound` holds, for all layers together.
        verify: compare a record with the simulated state, and refuse one that is not of it. Turn it
            off for records from noisy hardware: the bound is then relative to the state that was
            really measured. A record's fingerprint is checked either way.
        generator: the source of the snapshots that are collected now; by default torch's.
    """
    layers = {name: m for name, m in model.named_modules() if isinstance(m, FlippedLayer)}
    _check_deployable(model, layers)
    bounds.log_odds(len(layers), confidence)
    if isinstance(records, ClassicalShadow) and len(layers) == 1:
        records = dict.fromkeys(layers, records)
    if isinstance(records, Mapping | ClassicalShadow):
        if isinstance(records, ClassicalShadow) or set(records) != set(layers):
            raise ValueError(f"give one record per flipped layer, as a dict with keys {[*layers]}")
        for name, layer in layers.items():
            _check_record(layer, records[name], verify)
    elif not hasattr(records, "__index__"):
        raise TypeError(
            "records must be a number of snapshots, a ClassicalShadow or a dict of them, got "
            f"{type(records).__name__}; read a file with ClassicalShadow.load"
        )
    else:
        records = {name: m.shadow(records, generator=generator) for name, m in layers.items()}
    share = 1 - (1 - confidence) / len(layers)
    replaced: dict[int, object] = {}  # as deepcopy's memo, it swaps each layer wherever it is held
    for name, layer in layers.items():
        estimates = records[name].estimate(layer.observables, statistic, share)
        replaced[id(layer)] = ShadowLayer(layer, estimates)
    for standin in list(replaced.values()):
        standin.weighting = copy.deepcopy(standin.weighting, replaced)  # type: ignore[attr-defined]
    return ShadowModel(copy.deepcopy(model, replaced), confidence).eval().requires_grad_(False)


def _check_deployable(model: nn.Module, layers: Mapping[str, FlippedLayer]) -> None:
    if not layers:
        raise ValueError(
            f"{type(model).__name__} holds no FlippedLayer; for a QuantumLayer use FourierSurrogate"
        )
    own = {layer.quantum for layer in layers.values()}
    for name, part in model.named_modules():
        if isinstance(part, QuantumLayer) and part not in own:
            raise ValueError(
                f"{name} is a QuantumLayer, whose state depends on the input, so no record can "
                "stand in for it; replace it by a FourierSurrogate first"
            )
        if isinstance(part, FlippedLayer) and type(part).forward is not FlippedLayer.forward:
            raise ValueError(
                f"{type(part).__name__} overrides FlippedLayer.forward, which deployment would "
                "lose; hold the layer in a module of your own instead"
            )


def _check_record(layer: FlippedLayer, record: ClassicalShadow, verify: bool) -> None:
    circuit, n_wires = layer.quantum.circuit, layer.quantum.n_wires
    if not isinstance(record, ClassicalShadow):
        raise TypeError(f"a record must be a ClassicalShadow, got {type(record).__name__}")
    if record.n_wires != n_wires:
        raise ValueError(f"the record has {record.n_wires} wires but the layer has {n_wires}")
    is_simulated = record.fingerprint is not None
    if record.fingerprint is not None and not fingerprints.matches(
        record.fingerprint, circuit, n_wires
    ):
        raise ValueError(
            "the record was taken from other weights, other angles or another circuit; every "
            "training step outdates a record, so collect a new one with layer.shadow(n_snapshots)"
        )
    if not verify:
        return
    if is_simulated and layer.quantum.noise is not None:
        raise ValueError(
            "the record is of the noiseless circuit, but the layer has noise; set its noise to "
            "None, or pass verify=False to deploy the noiseless model"
        )
    strings = layer.strings
    if (noise := copy.copy(layer.quantum.noise)) is not None:
        noise.method = "exact"  # trajectories would be off by their own sampling error
    with tapes.frozen(circuit):
        exact = QuantumLayer(circuit, n_wires, strings, noise=noise)().cpu()
    values, errors, _ = record.estimate(strings, confidence=NEAR_CERTAINTY, warn=False)
    excess, worst = ((values - exact).abs() - errors).max(0)
    if not excess <= ROUNDING:
        raise ValueError(
            f"the record gives {values[worst]:.3f} +- {errors[worst]:.3f} for {strings[worst]} but "
            f"the circuit {exact[worst]:.3f}: it is from other weights, or its wires or codes are "
            "in another order; for a record from noisy hardware, pass verify=False"
        )


def export(model: nn.Module, example: Tensor, path: str | Path) -> None:
    """Save a classical model by `torch.export`, for any batch size.

    `torch.export.load(path).module()` runs it without qtorch.

    Args:
        model: one that runs no circuit, such as the result of `deploy` or a `FourierSurrogate`. A
            layer that runs by Pauli propagation counts as classical, since the file holds its steps
            as tensor operations.
        example: a batch of inputs, `(batch, ..., features)`. Only its shape, dtype and device are
            used, so none of its values end up in the file.
        path: the file to write.
    """
    refusal = (
        "the model still runs a circuit; deploy its flipped layers, and replace each QuantumLayer "
        "by a FourierSurrogate or give it simulator='pauli'"
    )
    layers = [part for part in model.modules() if isinstance(part, QuantumLayer)]
    if any(layer.simulator != "pauli" and layer.max_weight is None for layer in layers):
        raise ValueError(refusal)
    if not isinstance(example, Tensor) or example.dim() < 2:
        got = tuple(example.shape) if isinstance(example, Tensor) else type(example).__name__
        raise ValueError(f"example must be a batch of inputs, (batch, ..., features), got {got}")
    blank = example.new_zeros(2, *example.shape[1:])
    shapes = torch.export.ShapesCollection()
    shapes[blank] = {0: torch.export.Dim.DYNAMIC}
    with tapes.frozen(model):
        program = torch.export.export(model, (blank,), dynamic_shapes=shapes)
        if layers:
            plain = engine.without_circuits(program)
            program = torch.export.export(plain, (blank,), dynamic_shapes=shapes)
    if any(getattr(node.target, "namespace", "") == "qtorch" for node in program.graph.nodes):
        raise ValueError(refusal)
    torch.export.save(program, file := io.BytesIO())
    write_atomically(Path(path), file.getvalue())
