"""Speed up a TorchQuantum model without changing its source, and then train it.

Needs the `torchquantum` extra.
"""

import copy
import timeit

import torch
import torchquantum as tq
from sklearn.datasets import load_digits
from torch import nn

import qtorch

N_WIRES = 8


class Classifier(tq.QuantumModule):
    """An ordinary TorchQuantum model. Nothing in it knows of qtorch."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(64, N_WIRES)
        self.encoder = tq.GeneralEncoder(
            [{"input_idx": [wire], "func": "ry", "wires": [wire]} for wire in range(N_WIRES)]
        )
        self.ansatz = tq.U3CU3Layer0({"n_wires": N_WIRES, "n_blocks": 2})
        self.measure = tq.MeasureAll(tq.PauliZ)
        self.head = nn.Linear(N_WIRES, 10)

    def forward(self, x):
        qdev = tq.QuantumDevice(n_wires=N_WIRES, bsz=len(x), device=x.device)
        self.encoder(qdev, self.project(x))
        self.ansatz(qdev)
        return self.head(self.measure(qdev))


def milliseconds_per_step(model, x, repeats=8):
    """The best of several steps, since the first ones compile the kernels and trace the model."""
    return 1000 * min(timeit.repeat(lambda: model(x).sum().backward(), number=1, repeat=repeats))


def main():
    torch.manual_seed(0)
    pixels, labels = load_digits(return_X_y=True)
    x, y = torch.tensor(pixels / 16 - 0.5, dtype=torch.float32), torch.tensor(labels)
    x_train, y_train, x_test, y_test = x[:1400], y[:1400], x[1400:], y[1400:]

    model = Classifier()
    slow = copy.deepcopy(model)  # stays on TorchQuantum, to compare with

    # One line speeds up the whole model. The result shares its weights with the original.
    fast = qtorch.accelerate(model)

    # The other way is a QuantumLayer around the circuit alone, which has all of qtorch's options.
    circuit = qtorch.circuits.Chain(model.encoder, model.ansatz)
    layered = nn.Sequential(model.project, qtorch.QuantumLayer(circuit, N_WIRES), model.head)

    batch = x_train[:128]
    for name, version in {"TorchQuantum": slow, "accelerate": fast, "layer": layered}.items():
        torch.testing.assert_close(version(batch), slow(batch))
        print(f"{name:>12}: {milliseconds_per_step(version, batch):6.1f} ms per training step")

    optimizer = torch.optim.Adam(fast.parameters(), lr=0.03)
    for rows in torch.randint(len(x_train), (200, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(fast(x_train[rows]), y_train[rows]).backward()
        optimizer.step()

    # Training the fast model has trained the original too.
    accuracy = (model(x_test).argmax(1) == y_test).float().mean()
    print(f"test accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main()
