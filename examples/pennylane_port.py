"""Port a PennyLane classifier in two ways: convert its layer, or rewrite the circuit.

Needs the `pennylane` extra.
"""

import pennylane as qml
import torch
from sklearn.datasets import make_moons
from torch import nn

import qtorch
from qtorch import circuits

N_WIRES, DEPTH = 4, 3


@qml.qnode(qml.device("default.qubit", wires=N_WIRES))
def qnode(inputs, weights):
    qml.AngleEmbedding(inputs, wires=range(N_WIRES))
    qml.BasicEntanglerLayers(weights, wires=range(N_WIRES))
    return [qml.expval(qml.Z(wire)) for wire in range(N_WIRES)]


class Rewritten(nn.Module):
    """The same circuit in qtorch's gates. The layer around it says what is measured."""

    def __init__(self, weights):
        super().__init__()
        self.encoding = circuits.AngleEncoding(N_WIRES, axes="x")  # PennyLane embeds about X
        self.weights = nn.Parameter(weights.detach().clone())

    def forward(self, qdev, x):
        self.encoding(qdev, x)
        for angles in self.weights:
            for wire in range(N_WIRES):
                qdev.rx(wire, angles[wire])  # the wire comes before the angle
            for wire in range(N_WIRES):
                qdev.cnot([wire, (wire + 1) % N_WIRES])


def main():
    torch.manual_seed(0)
    points, labels = make_moons(600, noise=0.1, random_state=0)
    x, y = torch.tensor(points, dtype=torch.float32), torch.tensor(labels)
    x_train, y_train, x_test, y_test = x[:400], y[:400], x[400:], y[400:]

    original = qml.qnn.TorchLayer(qnode, {"weights": (DEPTH, N_WIRES)})
    model = nn.Sequential(nn.Linear(2, N_WIRES), original, nn.Linear(N_WIRES, 2))

    # The first way converts every TorchLayer of the model, and shares the weights.
    fast = qtorch.accelerate(model)
    optimizer = torch.optim.Adam(fast.parameters(), lr=0.05)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.cross_entropy(fast(x_train), y_train).backward()
        optimizer.step()
    torch.testing.assert_close(fast(x_test), model(x_test), atol=1e-4, rtol=0)

    # The second way gives a model that no longer needs PennyLane.
    layer = qtorch.QuantumLayer(Rewritten(original.weights), N_WIRES, measure="z")
    ported = nn.Sequential(model[0], layer, model[2])
    torch.testing.assert_close(ported(x_test), model(x_test), atol=1e-4, rtol=0)

    accuracy = (ported(x_test).argmax(1) == y_test).float().mean()
    print(f"test accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main()
