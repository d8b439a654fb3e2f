"""Train a layer of 100 entangled qubits, exactly, and then draw whole bit strings from it.

No state vector of that size exists. The circuit is shallow, so the layer picks a simulator that
needs none. For the same reason it is easy for a classical computer, and shows no quantum advantage.
"""

import torch
from torch import nn

from qtorch import QuantumLayer, circuits

N_WIRES = 100


def noisy_waves(count):
    """Signals of 100 points, and whether each holds three cycles or six."""
    labels = torch.randint(2, (count,))
    cycles = 3 + 3 * labels[:, None]
    phases = 0.3 * torch.rand(count, 1) + cycles * torch.linspace(0, 1, N_WIRES)
    return torch.sin(2 * torch.pi * phases) + 0.3 * torch.randn(count, N_WIRES), labels


def main():
    torch.manual_seed(0)
    x_test, y_test = noisy_waves(200)

    # Each point of a signal rotates one wire, and CNOTs entangle each wire with the next.
    circuit = circuits.Reuploading(N_WIRES, depth=2, topology="chain")
    layer = QuantumLayer(circuit)
    print(circuits.summary(layer, x_test))

    model = nn.Sequential(layer, nn.Linear(N_WIRES, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for step in range(1, 61):
        x, y = noisy_waves(32)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    with torch.no_grad():
        accuracy = (model(x_test).argmax(1) == y_test).float().mean()
    print(f"test accuracy: {accuracy:.3f}")

    # A second layer on the same circuit shares its weights, and measures all wires in each shot.
    shots = QuantumLayer(circuit, measure="samples", shots=3)(x_test[0])
    for bits in shots.int().tolist():
        print(*bits, sep="")


if __name__ == "__main__":
    main()
