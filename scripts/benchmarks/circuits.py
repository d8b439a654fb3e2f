"""Thirty circuits of many kinds. A case names its circuit, wires x batch, readout and mode: a
training step (forward, and gradients of inputs and weights) or inference, in float32 unless marked.

qtorch runs each circuit as a user would, through `QuantumLayer` or `accelerate`. The peers get the
resolved gate list and ready-made angles and states, and their outputs must agree with qtorch's.
TensorCircuit-NG runs under `jax.jit` with no bridge to torch, and scans the 2,000-gate circuits. It
takes up to minutes to compile a case; set `JAX_COMPILATION_CACHE_DIR` to keep the results. Qulacs
runs where the batch is at most 32 and the readout is Paulis, and differentiates only their sum.

Two more columns explain the 4-wire cases. "From torch" is the same JAX function behind
TensorCircuit's own torch interface. "Torch alone" is qtorch's step with the layer replaced by an
autograd node that computes nothing: no layer in torch can be faster.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

import torch
import torchquantum as tq
from torch import Tensor, nn

from qtorch import QuantumLayer, accelerate, circuits
from scripts.benchmarks import _peers
from scripts.benchmarks.harness import Case, Step, sum_of_squares_step

SMALL_WIRES = 4


class Repeated(nn.Module):
    """`depth` times `layer(qdev, x, weight)`, with `weight` of shape (wires, 3)."""

    def __init__(self, layer: Callable[..., None], depth: int, n_wires: int) -> None:
        super().__init__()
        self.layer, self.weight = layer, nn.Parameter(torch.randn(depth, n_wires, 3))

    def forward(self, qdev: Any, x: Tensor) -> None:
        for weight in self.weight:
            self.layer(qdev, x, weight)


def all_to_all_zz(qdev: Any, x: Tensor, weight: Tensor) -> None:
    for wire in range(qdev.n_wires):
        qdev.ry(wire, weight[wire, 0])
    for a, b in combinations(range(qdev.n_wires), 2):
        qdev.rzz([a, b], x[:, a] * x[:, b])


def heisenberg(qdev: Any, x: Tensor, weight: Tensor) -> None:
    for wire in range(qdev.n_wires):
        qdev.ry(wire, x[:, wire])
    for wire in range(qdev.n_wires - 1):
        for axis, gate in enumerate((qdev.rxx, qdev.ryy, qdev.rzz)):
            gate([wire, wire + 1], weight[wire, axis])


def toffoli_ladder(qdev: Any, x: Tensor, weight: Tensor) -> None:
    for wire in range(qdev.n_wires):
        qdev.rx(wire, x[:, wire])
        qdev.ry(wire, weight[wire, 0])
    for wire in range(qdev.n_wires - 2):
        qdev.toffoli([wire, wire + 1, wire + 2])


def scaled_cz(qdev: Any, x: Tensor, weight: Tensor) -> None:
    for wire in range(qdev.n_wires):
        qdev.ry(wire, weight[wire, 0] * x[:, wire].atan() + weight[wire, 1])
        qdev.rx(wire, weight[wire, 2])
    for wire in range(qdev.n_wires - 1):
        qdev.cz([wire, wire + 1])


def _encoded(ansatz: nn.Module, n_wires: int) -> nn.Module:
    return circuits.Chain(circuits.AngleEncoding(n_wires), ansatz)


CIRCUITS: dict[str, Callable[[int], nn.Module]] = {
    "U3CU3Layer0": lambda n: _encoded(tq.U3CU3Layer0({"n_wires": n, "n_blocks": 2}), n),
    "RandomLayer": lambda n: _encoded(tq.RandomLayer(list(range(n)), n_ops=12 * n, seed=0), n),
    "all-to-all ZZ": partial(Repeated, all_to_all_zz, 2),
    "Heisenberg": partial(Repeated, heisenberg, 2),
    "Toffoli ladder": partial(Repeated, toffoli_ladder, 3),
    "scaled inputs, CZ": partial(Repeated, scaled_cz, 3),
    "amplitudes": lambda n: circuits.Chain(
        circuits.AmplitudeEncoding(), circuits.StronglyEntangling(n, 2)
    ),
    "2,000 gates": lambda n: circuits.Reuploading(n, 500 // n),
}
# Circuit, wires, batch, readout, mode.
CASES = [
    ("U3CU3Layer0", 4, 32, "z", "train"),
    ("U3CU3Layer0", 4, 4096, "z", "train"),
    ("U3CU3Layer0", 8, 256, "bloch", "train"),
    ("U3CU3Layer0", 12, 32, "z", "infer"),
    ("U3CU3Layer0", 8, 256, "z", "train accelerate"),
    ("RandomLayer", 4, 1, "z", "infer"),
    ("RandomLayer", 4, 256, "z", "train accelerate"),
    ("RandomLayer", 10, 64, "probs", "train"),
    ("RandomLayer", 14, 8, "z", "train float64"),
    ("all-to-all ZZ", 6, 1024, "z", "train"),
    ("all-to-all ZZ", 12, 64, "bloch", "infer"),
    ("all-to-all ZZ", 14, 4, "z", "train"),
    ("Heisenberg", 6, 256, "sum", "train"),
    ("Heisenberg", 10, 64, "z", "train float64"),
    ("Heisenberg", 16, 1, "sum", "train"),
    ("Heisenberg", 14, 16, "probs", "infer"),
    ("Toffoli ladder", 5, 4096, "probs", "infer"),
    ("Toffoli ladder", 10, 100, "z", "train"),
    ("Toffoli ladder", 16, 3, "z", "train"),
    ("scaled inputs, CZ", 4, 1, "z", "train"),
    ("scaled inputs, CZ", 8, 128, "sum", "train"),
    ("scaled inputs, CZ", 12, 50, "z", "infer float64"),
    ("scaled inputs, CZ", 18, 1, "z", "train"),
    ("amplitudes", 4, 4096, "z", "train"),
    ("amplitudes", 8, 256, "probs", "train"),
    ("amplitudes", 10, 512, "z", "infer"),
    ("amplitudes", 14, 16, "z", "train float64"),
    ("2,000 gates", 5, 64, "z", "train"),
    ("2,000 gates", 10, 1, "z", "train"),
    ("2,000 gates", 10, 32, "bloch", "infer"),
]


class Whole(nn.Module):
    """A circuit as a complete TorchQuantum model."""

    def __init__(self, circuit: nn.Module, n_wires: int) -> None:
        super().__init__()
        self.circuit, self.n_wires, self.measure = circuit, n_wires, tq.MeasureAll(tq.PauliZ)

    def forward(self, x: Tensor) -> Tensor:
        qdev = tq.QuantumDevice(self.n_wires, bsz=len(x), device=x.device)
        self.circuit(qdev, x)
        return self.measure(qdev)


def _ours(model: nn.Module, x: Tensor, train: bool) -> Step:
    x = x.clone().requires_grad_(train)
    return sum_of_squares_step(model, [x], [x, *model.parameters()] if train else [])


class _Nothing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, output: Tensor) -> Tensor:
        ctx.gradients = torch.empty_like(x), torch.empty_like(weights), None
        return output.clone()

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> Any:
        return ctx.gradients


class Floor(nn.Module):
    """What any layer must ask of torch: join the weights, and pass one node of autograd."""

    def __init__(self, layer: QuantumLayer, x: Tensor) -> None:
        super().__init__()
        self.layer, self.output = layer, layer(x).detach()
        self.weights: list[Tensor] = list(layer.parameters())

    def forward(self, x: Tensor) -> Tensor:
        joined = torch.stack(self.weights) if len(self.weights) > 1 else self.weights[0]
        return _Nothing.apply(x, joined, self.output) if x.requires_grad else self.output.clone()


def _case(name: str, n_wires: int, batch: int, readout: str, mode: str, device: str) -> Case:
    torch.manual_seed(0)
    dtype, train = torch.float64 if "float64" in mode else torch.float32, "train" in mode
    bonds = ["I" * k + 2 * p + "I" * (n_wires - k - 2) for k in range(n_wires - 1) for p in "XYZ"]
    measure: Any = [dict.fromkeys(bonds, 0.5)] if readout == "sum" else readout
    layer = QuantumLayer(CIRCUITS[name](n_wires), n_wires, measure).to(device, dtype)
    x = torch.randn(batch, 2**n_wires if name == "amplitudes" else n_wires).to(device, dtype)
    model = accelerate(Whole(layer.circuit, n_wires)) if "accelerate" in mode else layer
    repeats = getattr(layer.circuit, "depth", 1)
    # A single row would be resolved like weights, which the scan could not tell it from.
    program, inputs = layer.resolve(x.expand(max(batch, min(repeats, 2)), -1))
    inputs = inputs._replace(per_sample=inputs.per_sample[:batch])
    peers: dict[str, Callable[..., Step]] = {
        "FlagQuantum": _peers.flagquantum,
        "TensorCircuit-NG": partial(_peers.tensorcircuit, repeats=repeats),
    }
    if n_wires <= SMALL_WIRES:
        peers["TensorCircuit-NG from torch"] = partial(_peers.tensorcircuit, bridged=True)
    if batch <= 32 and readout != "probs" and name != "amplitudes" and device == "cpu":
        peers["Qulacs"] = _peers.qulacs
    return Case(
        f"{name}, {n_wires} x {batch}, {readout}, {mode.replace(' ', ', ')}",
        {"qtorch": partial(_ours, model, x, train)}
        | {peer: partial(build, program, inputs, train) for peer, build in peers.items()},
        floor=partial(_ours, Floor(layer, x), x, train) if n_wires <= SMALL_WIRES else None,
        finish=lambda readings: layer.combine(torch.tensor(readings)).numpy(),
    )


def cases(device: str) -> list[Case]:
    return [_case(*row, device) for row in CASES]
