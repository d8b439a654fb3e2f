"""Training steps so small that on a GPU their time is launches and host work.

The recurrent layers take 256 sequences of length 100, beside `nn.LSTM` of width 64, which is a
different model and gives the scale. The Born step is that of the `born` suite, optimiser included,
and the layer that of the `layer` suite. On a card each is also replayed as a CUDA graph.
"""

from collections.abc import Callable
from functools import partial

from scripts.benchmarks import born, layer, sequence
from scripts.benchmarks.harness import Case, Step, ours


def cases(device: str) -> list[Case]:
    def case(name: str, build: Callable[[], Step], beside_lstm: bool = False) -> Case:
        peers = {"nn.LSTM": partial(sequence.lstm, device)} if beside_lstm else {}
        return Case(name, ours(build, device) | peers, tolerance=None if peers else 1e-3)

    recurrent: list[tuple[str, Callable[..., Step], tuple[int, ...]]] = [
        ("QuantumRNN on tokens, {} qubits", sequence.measured, (2, 3, 4)),
        ("QuantumRNN on real inputs, {} qubits", sequence.expectation, (2, 4, 6)),
        ("ContextualRNN, width {}", sequence.contextual, (10, 26)),
    ]
    return [
        *(
            case(name.format(size), partial(build, size, device), beside_lstm=True)
            for name, build, sizes in recurrent
            for size in sizes
        ),
        case("Born meta step, 4 tasks", partial(born.meta_step, 4, "auto", device)),
        case(
            "QuantumLayer, 4 x 4 x 256",
            partial(layer.torch_step, layer.qtorch, (4, 4, 256), device),
        ),
    ]
