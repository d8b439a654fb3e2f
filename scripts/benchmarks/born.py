"""Training steps with Born machines.

**meta** is one first-order step of `born_meta`'s default network: 12 qubits, five inner steps, the
query's free energy and its optimiser. Its peer is the same code with `backend="torchquantum"`,
which also runs the tasks as one batch.

**linear** is a forward pass, the KL, backward and Adam for 784 x 128 binary weights in blocks of k
qubits. Its peer is a mean-field Bernoulli layer written directly in torch. That is a simpler model,
so ratios below one are expected: they give the price of the circuits and the correlations.
"unshared" leaves out `shared_circuits()`, so the circuits run twice.
"""

from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from qtorch import born
from qtorch.data.sine_tasks import SineTasks
from qtorch.studies.born.sine_curves import TanhBasis
from scripts.benchmarks.harness import Case, Step, median_seconds
from scripts.benchmarks.sequence import saved_mebibytes


class BernoulliLinear(nn.Module):
    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.field = nn.Parameter(torch.randn(out_features, in_features))
        self.scale = nn.Parameter(torch.full((out_features,), in_features**-0.5))
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the KL to the uniform prior."""
        mean = self.field.tanh()
        spread = (x.square() @ (1 - mean.square()).T + 1e-8).sqrt()
        output = self.bias + self.scale * (x @ mean.T + spread * torch.randn_like(spread))
        plus, minus = 1 + mean, 1 - mean
        return output, (plus * (plus + 1e-9).log() + minus * (minus + 1e-9).log()).sum() / 2


def linear_step(batch: int, block_size: int | None, share: bool, device: str) -> Step:
    layer: nn.Module = BernoulliLinear(784, 128)
    if block_size:
        layer = born.BornLinear(784, 128, block_size=block_size)
    optimizer = torch.optim.Adam(layer.to(device).parameters(), fused=True)
    x = torch.randn(batch, 784, device=device)

    def step() -> list[Tensor]:
        optimizer.zero_grad()
        with born.shared_circuits() if share else nullcontext():
            output, kl = (layer(x), born.model_kl(layer)) if block_size else layer(x)
        (output.square().mean() + 1e-6 * kl).backward()
        optimizer.step()
        return []

    return step


def meta_step(n_tasks: int, backend: str, device: str) -> Step:
    machine = born.BornMachine(born.HardwareEfficientAnsatz(12), 12, backend=backend)
    learner = born.Hypernetwork(machine, TanhBasis(), sigma=0.3, kl_weight=3.0).to(device)
    x, y, query_x, query_y = (t.to(device) for t in SineTasks(n_train=n_tasks).load()["train"])
    # A rate of zero keeps the weights equal, so that the results can be compared.
    optimizer = torch.optim.AdamW(
        learner.parameters(), lr=0.0, fused=True, capturable=device == "cuda"
    )

    def step() -> list[Tensor | None]:
        optimizer.zero_grad()
        loss = born.meta_loss(learner, (x, y, query_x, query_y), lr=0.1).mean()
        loss.backward()
        optimizer.step()
        return [loss.detach(), *(weight.grad for weight in learner.parameters())]

    return step


def cases(device: str) -> list[Case]:
    backends = {"qtorch": "auto", "TorchQuantum": "torchquantum"}
    found = [
        Case(
            f"meta, {n_tasks} tasks",
            {name: partial(meta_step, n_tasks, kind, device) for name, kind in backends.items()},
        )
        for n_tasks in (2, 4, 16)
    ]
    for batch, k, share in [
        (128, 4, True),
        (512, 4, True),
        (2048, 4, True),
        (128, 2, True),
        (512, 2, True),
        (512, 4, False),
    ]:
        contenders = {
            name: partial(linear_step, batch, size, share, device)
            for name, size in [("qtorch", k), ("Bernoulli layer", None)]
        }
        name = f"linear, batch {batch}, k={k}{'' if share else ', unshared'}"
        found.append(Case(name, dict(contenders), tolerance=None))
    return found


def chain_row(n_wires: int, device: str) -> str:
    machine = born.BornMachine(born.HardwareEfficientAnsatz(n_wires, 2), n_wires).to(device)

    def step() -> list[Tensor]:
        born.free_energy(machine, lambda w: w.mean(-1).square(), samples=64).backward()
        return []

    sampling = median_seconds(lambda: [machine.sample((64,))], device)[0]
    training = median_seconds(step, device)[0]
    cells = [1e3 * sampling, 1e3 * training, saved_mebibytes(step)]
    return f"| {n_wires:,} | {' | '.join(f'{cell:,.1f}' for cell in cells)} |"


def extra(device: str) -> str:
    header = (
        "## Matrix product state\n\nA depth-2 chain and 64 samples. A step is `free_energy` by the "
        "score estimator, and its backward.\n\n"
        "| Wires | Sampling, ms | Step, ms | Saved for backward, MiB |\n| --: | --: | --: | --: |\n"
    )
    return header + "\n".join(chain_row(n_wires, device) for n_wires in (1000, 10_000))
