"""One float32 training step on 256 sequences of length 100: the forward pass, then the gradients of
all weights. Tokens are drawn from 9, and real inputs have 8 features.

- "circuit" rows run `TorchQuantumCell` of depth 2 in `QuantumRNN`, and step by step on a
  `tq.QuantumDevice`. In mode "measure" the cell has an ancilla beside its qubits.
- "free" rows set the projective cell with a free unitary against `nn.LSTM` of width 64 on 8
  features, without embedding or head. These are different models.
- "contextual" rows set `ContextualRNN` against its equations written line by line in torch, or
  against that LSTM.
- "HMM" rows time the float64 likelihood alone, against hmmlearn's faster "scaling" method.

The TorchQuantum loop and the equations do the same work at every step, so they run sequences of
length 10 and their time is multiplied by 10. Every peer but the LSTM must agree with qtorch on the
sequences that it runs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.sequence import HMM, BasisEnhancedHMM, ContextualRNN, QuantumRNN
from qtorch.sequence.tq_cell import TorchQuantumCell
from scripts.benchmarks import _sequence_peers as peers
from scripts.benchmarks.harness import OURS, Case, Step, median_seconds

BATCH, LENGTH, TOKENS, FEATURES = 256, 100, 9, 8
SHORT = 10  # the length that slow peers run
WIRES = (2, 4, 6)
Builder = Callable[..., Step]


def training(model: nn.Module, run: Callable[[], Tensor]) -> Step:
    weights = list(model.parameters())

    def step() -> list[Tensor]:
        output = run()
        return [output, *torch.autograd.grad(output.mean(), weights)]

    return step


def tokens(count: int, device: str, length: int = LENGTH) -> Tensor:
    return torch.randint(count, (BATCH, length)).to(device)


def features(device: str, length: int = LENGTH) -> Tensor:
    return torch.randn(BATCH, length, FEATURES).to(device)


def measured(n: int, device: str, engine: str = "free", length: int = LENGTH) -> Step:
    circuit = TorchQuantumCell(n + 1, 2)
    options: Any = {} if engine == "free" else {"cell": "ancilla", "circuit": circuit}
    rnn = QuantumRNN(TOKENS, n, batch_first=True, mode="measure", **options).to(device)
    y, x = tokens(2, device, length), tokens(TOKENS, device, length)
    if engine == "loop":
        return training(rnn, lambda: peers.torchquantum_log_prob(rnn, circuit, y, x))
    return training(rnn, lambda: rnn.log_prob(y, x))


def expectation(n: int, device: str, engine: str = "free", length: int = LENGTH) -> Step:
    circuit = None if engine == "free" else TorchQuantumCell(n, 2)
    rnn = QuantumRNN(FEATURES, n, batch_first=True, circuit=circuit).to(device)
    x = features(device, length)
    if engine == "loop":
        return training(rnn, lambda: peers.torchquantum_bloch(rnn, circuit, x))
    return training(rnn, lambda: rnn(x)[0])


def lstm(device: str) -> Step:
    rnn, x = nn.LSTM(FEATURES, 64, batch_first=True).to(device), features(device)
    return training(rnn, lambda: rnn(x)[0])


def contextual(n: int, device: str, direct: bool = False, length: int = LENGTH) -> Step:
    rnn, x = ContextualRNN(FEATURES, n, batch_first=True).to(device), features(device, length)
    run: Any = partial(peers.contextual_by_equations, rnn.cells[0]) if direct else rnn
    return training(rnn, lambda: run(x)[0])


def markov(kind: Any, device: str, length: int) -> Step:
    model, y = kind(2, 4).to(device), tokens(2, device, length)
    return training(model, lambda: model(y))


def likelihood(n_states: int, device: str, peer: bool = False) -> Step:
    model = HMM(TOKENS, n_states).to(device, torch.float64).requires_grad_(False)
    y = tokens(TOKENS, device)
    if not peer:
        return lambda: [model(y).sum()]
    from hmmlearn.hmm import CategoricalHMM

    other, column = CategoricalHMM(n_states, implementation="scaling"), y.view(-1, 1).cpu().numpy()
    tables = [table[0].cpu().numpy() for table in model.probabilities()]
    other.startprob_, other.transmat_, other.emissionprob_ = tables
    return lambda: [other.score(column, [LENGTH] * BATCH)]


def against_loop(name: str, ours: Builder, peer: str, loop: Builder, tolerance: float) -> Case:
    """The loop runs short sequences, on which it is checked before it is timed."""

    def checked() -> Step:
        torch.manual_seed(0)
        reference = ours(length=SHORT)()
        torch.manual_seed(0)
        step = loop(length=SHORT)
        for found, expected in zip(step(), reference, strict=True):
            limit = tolerance * max(expected.abs().max().item(), 0.1)
            torch.testing.assert_close(found, expected, atol=limit, rtol=0)
        return step

    return Case(name, {OURS: ours, peer: checked}, tolerance=None, factors={peer: LENGTH / SHORT})


def against_lstm(name: str, ours: Builder, device: str) -> Case:
    return Case(name, {OURS: ours, "nn.LSTM": partial(lstm, device)}, tolerance=None)


def cases(device: str) -> list[Case]:
    found = []
    for mode, build in [("measure", measured), ("expectation", expectation)]:
        for n in WIRES:
            ours, loop = (partial(build, n, device, engine) for engine in ("circuit", "loop"))
            name = f"{mode}, circuit, {n} qubits"
            found.append(against_loop(name, ours, "TorchQuantum loop", loop, 1e-2))
        for n in WIRES:
            name = f"{mode}, free, {n} qubits"
            found.append(against_lstm(name, partial(build, n, device), device))
    for n in (10, 26):
        ours, loop = (partial(contextual, n, device, direct) for direct in (False, True))
        found.append(against_loop(f"contextual, width {n}", ours, "equations", loop, 1e-3))
    name = "contextual, width 26, against the LSTM"
    found.append(against_lstm(name, partial(contextual, 26, device), device))
    for n in (4, 16, 64):
        ours, peer = (partial(likelihood, n, device, is_peer) for is_peer in (False, True))
        found.append(Case(f"HMM, {n} states", {OURS: ours, "hmmlearn": peer}))
    return found


def saved_mebibytes(step: Step) -> float:
    """What autograd keeps for the backward pass."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step()
    return sum(storages.values()) / 2**20


def extra(device: str) -> str:
    rows = [
        "## Growth with length\n\nA training step, and the tensors saved for its backward pass.\n",
        "| Layer | ms at 100 | ms at 1,000 | MiB at 100 | MiB at 1,000 |",
        "| --- | --: | --: | --: | --: |",
    ]
    layers: dict[str, Any] = {
        "measure, free, 4 qubits": partial(measured, 4, device),
        "expectation, free, 4 qubits": partial(expectation, 4, device),
        "contextual, width 10": partial(contextual, 10, device),
        "HMM, 4 states": partial(markov, HMM, device),
        "enhanced HMM, 4 states, 2 outcomes": partial(markov, BasisEnhancedHMM, device),
    }
    for name, build in layers.items():
        steps = [build(length=length) for length in (100, 1000)]
        cells = [1e3 * median_seconds(step, device)[0] for step in steps]
        cells += map(saved_mebibytes, steps)
        rows.append(f"| {name} | {' | '.join(f'{cell:,.1f}' for cell in cells)} |")
    return "\n".join(rows)
