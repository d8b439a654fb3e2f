"""Projected features and their Gaussian Gram matrix for 800 points, with the embeddings E1 to E3 on
n inputs (E3 has n + 1 wires). All contenders apply the same gates, simulate each point once, and
must agree. qtorch runs in float32, and the peers in their default, float64.

qtorch always runs all 800 points. A peer that would need more than about a second runs the first
few, and **its time is scaled up to 800** in proportion. sQUlearn uses its Qulacs executor, which
like PennyLane's `lightning.qubit` takes one point at a time; `default.qubit` takes a batch.
sQUlearn's default executor is slower still, and the widest E3 case would take it hours.

The scikit-learn cases fit a new classifier to 200 rows and predict 100 more, as a search does, and
nothing is scaled up: `QuantumKernelClassifier` in float64, sQUlearn's `QSVC`, and PennyLane's
features in a pipeline with `SVC`. sQUlearn skips E3, which would take it minutes. Fits share the
trace of an embedding given by name, while one given as a module is copied and traced by each.
"""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distributions
from itertools import combinations
from typing import Any

import numpy as np
import torch
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from qtorch.kernels import (
    ProjectedKernel,
    ProjectedTransformer,
    QuantumKernelClassifier,
    QuantumNystroem,
)
from qtorch.kernels.embeddings import named_embedding
from scripts.benchmarks.harness import Case, Step

N_POINTS, N_COMPARED, GAMMA = 800, 2, 0.1
# (embedding, n): the points that sQUlearn, lightning.qubit and default.qubit run
SIZES = {
    ("E1", 8): (200, 800, 800),
    ("E2", 8): (20, 200, 800),
    ("E2", 12): (4, 100, 32),
    ("E2", 16): (2, 16, 2),
    ("E3", 8): (2, 50, 200),
    ("E3", 12): (2, 20, 6),
    ("E3", 16): (0, 4, 2),
}
WIDE_POINTS = 64
N_FITTED, N_PREDICTED = 200, 100


def _points(count: int, n: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(count, n))


def _gates(name: str, circuit: Any, column: Callable[[int], Any]) -> Iterator[tuple[Any, ...]]:
    """The embedding as (gate, wires, *angles), for any simulator's kind of input column."""
    wires, scale = range(circuit.n_wires), circuit.scale
    if name == "E1":
        yield from (("rx", [j], 2 * scale * column(j)) for j in wires)
    for _ in range(2 if name == "E2" else 0):
        yield from (("h", [j]) for j in wires)
        yield from (("rz", [j], -2 * scale * column(j)) for j in wires)
        for j, k in combinations(wires, 2):
            yield "rzz", [j, k], -4 * scale**2 * column(j) * column(k)
    if name == "E3":
        for j, (polar, azimuth) in enumerate(circuit.initial.tolist()):
            yield from [("ry", [j], polar), ("rz", [j], azimuth)]
        angles = [2 * scale * circuit.time / circuit.steps * column(j) for j in wires[:-1]]
        for j, angle in list(enumerate(angles)) * circuit.steps:
            yield from ((gate, [j, j + 1], angle) for gate in ("rxx", "ryy", "rzz"))


def qtorch(name: str, n: int, device: str, count: int = N_POINTS) -> Step:
    kernel = ProjectedKernel(named_embedding(name, n), gamma=GAMMA).requires_grad_(False).to(device)
    x = torch.from_numpy(_points(count, n)).float().to(device)
    return lambda: [kernel.gram(kernel.transform(x, progress=False))[:N_COMPARED, :N_COMPARED]]


def _pennylane_features(simulator: str, name: str, n: int) -> Callable[[np.ndarray], np.ndarray]:
    import pennylane as qml

    circuit = named_embedding(name, n)
    gates = {"h": qml.Hadamard, "rx": qml.RX, "ry": qml.RY, "rz": qml.RZ}
    gates |= {"rxx": qml.IsingXX, "ryy": qml.IsingYY, "rzz": qml.IsingZZ}

    @qml.qnode(qml.device(simulator, wires=circuit.n_wires), diff_method=None)
    def features(rows: np.ndarray) -> list[Any]:
        for gate, wires, *angles in _gates(name, circuit, lambda j: rows[:, j]):
            gates[gate](*angles, wires=wires)
        return [qml.expval(p(w)) for w in range(circuit.n_wires) for p in (qml.X, qml.Y, qml.Z)]

    return lambda rows: np.transpose(features(rows))


def pennylane(simulator: str, name: str, n: int, count: int) -> Step:
    features, x = _pennylane_features(simulator, name, n), _points(count, n)
    return lambda: [rbf_kernel(features(x), gamma=GAMMA)[:N_COMPARED, :N_COMPARED]]


def _squlearn_kernel(name: str, n: int, gamma: float, caching: bool) -> Any:
    from qc_executor import QuantumCircuit
    from squlearn import Executor
    from squlearn.encoding_circuit.encoding_circuit_base import EncodingCircuitBase
    from squlearn.kernel import ProjectedQuantumKernel

    circuit = named_embedding(name, n)

    class Encoding(EncodingCircuitBase):
        num_encoding_slots = n

        def get_circuit(self, features: Any, parameters: Any) -> Any:
            built = QuantumCircuit(circuit.n_wires)
            for gate, wires, *angles in _gates(name, circuit, features.__getitem__):
                getattr(built, gate)(*wires, *angles)
            return built

    executor = Executor("qulacs", caching=False)
    return ProjectedQuantumKernel(Encoding(circuit.n_wires), executor, gamma=gamma, caching=caching)


def squlearn(name: str, n: int, count: int) -> Step:
    kernel, x = _squlearn_kernel(name, n, GAMMA, caching=False), _points(count, n)
    return lambda: [kernel.evaluate(x)[:N_COMPARED, :N_COMPARED]]


def classifier(contender: str, name: str, n: int, as_module: bool, device: str) -> Step:
    x, new = np.split(_points(N_FITTED + N_PREDICTED, n), [N_FITTED])
    gamma = 1 / (n * ProjectedTransformer(name).fit_transform(x).var())  # as qtorch sets it

    def make() -> Any:
        if contender == "qtorch":
            embedding = named_embedding(name, n, scale=1.0) if as_module else name
            return QuantumKernelClassifier(embedding, device=device)
        if contender == "sQUlearn":
            from squlearn.kernel import QSVC

            return make_pipeline(StandardScaler(), QSVC(_squlearn_kernel(name, n, gamma, True)))
        features = FunctionTransformer(_pennylane_features(contender, name, n))
        return make_pipeline(StandardScaler(), features, SVC(gamma=gamma))

    return lambda: [make().fit(x, x[:, 0] * x[:, 1] > 0).decision_function(new)]


def cases(device: str) -> list[Case]:
    found = []
    peers: dict[str, Callable[..., Step]] = {"sQUlearn": squlearn}
    peers |= {name: partial(pennylane, name) for name in ("lightning.qubit", "default.qubit")}
    for (name, n), counts in SIZES.items():
        rows = {peer: count for peer, count in zip(peers, counts, strict=True) if count}
        contenders: dict[str, Any] = {"qtorch": partial(qtorch, name, n, device)}
        contenders |= {peer: partial(peers[peer], name, n, count) for peer, count in rows.items()}
        factors = {peer: N_POINTS / count for peer, count in rows.items()}
        found.append(Case(f"{name}, n = {n}", contenders, factors=factors))
    for name, as_module, skipped in [("E2", False, 0), ("E3", False, 1), ("E3", True, 1)]:
        contenders = {
            contender: partial(classifier, contender, name, 8, as_module, device)
            for contender in ["qtorch", *list(peers)[skipped:]]
        }
        given = "as a module" if as_module else "by name"
        found.append(Case(f"scikit-learn, {name} {given}, n = 8", contenders, tolerance=1e-2))
    return found


def _first_call(step: Callable[[], Any]) -> float:
    start = time.perf_counter()
    step()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def extra(device: str) -> str:
    wide = qtorch("E3", 20, device, WIDE_POINTS)
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    tracemalloc.start()  # the CPU kernels keep their states in NumPy arrays
    seconds = _first_call(wide)
    peak = (
        torch.cuda.max_memory_allocated()
        if device == "cuda"
        else tracemalloc.get_traced_memory()[1]
    )
    tracemalloc.stop()
    nystroem = QuantumNystroem("E3", device=device)
    peers = ("squlearn", "qulacs", "pennylane")
    versions = {f"{d.name} {d.version}" for d in distributions() if d.name.lower() in peers}
    return (
        f"- E3 at n = 20: {WIDE_POINTS} points take {seconds:.1f} s with tracing, which scales to "
        f"{seconds * N_POINTS / WIDE_POINTS / 60:.1f} minutes for {N_POINTS}. The states in flight "
        f"peak at {peak / 2**30:.2f} GiB, however many points follow.\n"
        f"- E1 at n = 100: {N_POINTS} points take {_first_call(qtorch('E1', 100, device)):.2f} s "
        "with tracing.\n"
        "- `QuantumNystroem` with E3 at n = 8, in float64: 500 features of 60,000 points take "
        f"{_first_call(lambda: nystroem.fit_transform(_points(60_000, 8))):.1f} s.\n"
        f"- Peers: {', '.join(sorted(versions))}."
    )
