"""`ContextualRNN`: the classical simulation of a continuous-variable recurrent circuit."""

import torch
from torch import Tensor, nn

from qtorch.sequence.recurrent import Cell, Recurrent, full_lengths
from qtorch.sequence.scans import lattice
from qtorch.sequence.unitaries import exp_rotation
from qtorch.support.checks import check_positive
from qtorch.support.memory import require_bytes


class ContextualCell(Cell):
    """`maps` (to r and K) and `readout` are frozen. The last input column of a map is its bias."""

    maps: Tensor
    readout: Tensor

    def __init__(self, input_size: int, n: int, contextual: bool, epsilon: float) -> None:
        super().__init__()
        needed, device = 16 * n * n * (input_size + n), torch.get_default_device()
        require_bytes(needed, device, f"{n} modes", "use a smaller hidden_size")
        self.hidden_size, self.epsilon = n, epsilon
        self.n_lattice = n if contextual else 0
        self.state_size = n * (n + self.n_lattice + 1)
        self.memory = self.state_size - n * (n - 1) // 2  # A is symmetric
        self.generator = nn.Parameter(torch.randn(2 * n, 2 * n) / (16 * n) ** 0.5)
        self.drive = nn.Linear(input_size, 2 * n)  # f and g
        maps = torch.randn(1 + contextual, n * n, input_size + 1) / (n * (input_size + 1)) ** 0.5
        compression = torch.randn(n, n, 2 * self.n_lattice) / n
        self.register_buffer("maps", maps)
        self.register_buffer("readout", torch.cat([torch.eye(n)[..., None], compression], -1))

    def coupling(self) -> tuple[Tensor, Tensor]:
        """W and W^-T, which are equal because W is orthogonal."""
        rotation = exp_rotation(self.generator)
        return rotation, rotation

    def initial(self) -> Tensor:
        n = self.hidden_size
        eye = torch.eye(n, dtype=self.maps.dtype, device=self.maps.device)
        rest = nn.functional.pad(eye[:, : self.n_lattice], (0, 1))
        return torch.cat([eye.flatten(), rest.flatten()])

    def forward(self, x: Tensor, lengths: Tensor | None, state: Tensor) -> tuple[Tensor, Tensor]:
        """`readout[:, i]` weighs row i of [gamma_Y | L[Y, H] | L[Y, Y]]."""
        n = self.hidden_size
        coupling, dual = self.coupling()
        w_hh, w_hy, _, _ = blocks = _quarters(coupling)
        dual_hh, dual_hy, dual_yh, dual_yy = blocks if dual is coupling else _quarters(dual)
        features = nn.functional.pad(x, (0, 1), value=1.0)
        # The drives and the ancilla's share of the output are linear in the features, so their
        # matrices are multiplied first.
        to_kick, to_beta = torch.cat([self.drive.weight, self.drive.bias[:, None]], 1).chunk(2)
        of_phase, of_memory, of_ancilla = self.readout.split([1, *[self.n_lattice] * 2], -1)
        graph, rest = state.split([n * n, self.state_size - n * n], 1)
        graph = graph.unflatten(1, (n, n))
        inputs = lattice.Inputs(
            lengths=full_lengths(lengths, x),
            maps=self.maps,
            readout=torch.cat([of_memory, of_phase], -1).flatten(1),
            blocks=torch.stack([w_hh, w_hy, dual_hh, dual_yh]),
            features=features,
            drives=features @ torch.cat([to_kick, dual_hy @ to_beta]).T,
            state=torch.cat([(graph + graph.mT).flatten(1) / 2, rest], 1),
        )
        output, state = lattice.run(inputs, self.epsilon)
        to_output = of_phase[..., 0] @ dual_yy @ to_beta
        if self.n_lattice:
            to_output = to_output + (dual_yy.T @ of_ancilla).flatten(1) @ self.maps[1]
        return output + features @ to_output.T, state


def _quarters(matrix: Tensor) -> tuple[Tensor, ...]:
    """The blocks HH, HY, YH and YY. Unlike four slices, their gradient is a single operation."""
    n = matrix.shape[0] // 2
    return matrix.reshape(2, n, 2, n).transpose(1, 2).reshape(4, n, n).unbind()


class ContextualRNN(Recurrent):
    """A recurrent layer that classically simulates a circuit on n bosonic modes of memory.

    It is called like `nn.GRU`. It maps `(time, *batch, input_size)` to `(time, *batch, n)`, and
    also returns a state `(num_layers, *batch, state_size)`, which holds a graph A, phases alpha and
    a lattice J. A step costs `O(n**2 (n + input_size))`.

    Despite its name, this layer is not contextual in effect. The lattice never acts back on A or
    alpha: A J is a linear filter of B K whose coefficients do not depend on the input, and it only
    adds a term to the output. On translation the layer ties with its Gaussian ablation. The
    contextual layer is `QuantumRNN(mode="measure")`, whose outcomes collapse its memory.

    Each step couples the modes to n fresh ones by a trainable orthogonal W, and measures those. It
    follows the central measurement outcome, so it is deterministic. With blocks H (memory) and Y
    (measured), trainable affine maps f and g, and frozen random affine maps r and h, it is

        alpha <- alpha + A^-1 f(x),    B = r(x) r(x)^T + epsilon I,    K = h(x)
        U = W (A + B) W^T,    gamma = W [alpha; g(x)],    L = W (J + K),    + being block diagonal
        output = gamma_Y + a frozen random compression of L[Y, :]
        J <- U_HH^-1 (W_HH A J + W_HY B K),    A <- U_HH,    alpha <- gamma_H

    Args:
        input_size: the number of real features in each step.
        hidden_size: n, which is also the number of outputs in each step.
        num_layers: the number of stacked layers.
        batch_first: whether the time axis follows the batch axes. By default it comes first.
        dropout: the probability of dropping an output of each layer but the last, in training.
        contextual: False gives the Gaussian ablation, which has no K, L and J.
        epsilon: the positive number in B that keeps A invertible.

    Examples:
        >>> import torch
        >>> import qtorch
        >>> rnn = qtorch.ContextualRNN(input_size=3, hidden_size=2, batch_first=True)
        >>> output, state = rnn(torch.zeros(4, 7, 3))
        >>> output.shape, state.shape
        (torch.Size([4, 7, 2]), torch.Size([1, 4, 10]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        batch_first: bool = False,
        dropout: float = 0.0,
        contextual: bool = True,
        epsilon: float = 1.0,
    ) -> None:
        check_positive(hidden_size=hidden_size)
        if not epsilon > 0:
            raise ValueError(f"epsilon must be positive to keep A invertible, got {epsilon}")
        super().__init__(
            lambda size: ContextualCell(size, hidden_size, bool(contextual), float(epsilon)),
            input_size,
            num_layers,
            batch_first,
            dropout,
        )
        self.contextual = contextual

    def unpack(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A, alpha and J of a state. The Gaussian cell's J has no columns."""
        n = self.hidden_size
        graph = state[..., : n * n].unflatten(-1, (n, n))
        rest = state[..., n * n :].unflatten(-1, (n, -1))
        return graph, rest[..., -1], torch.linalg.solve(graph, rest[..., :-1])

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, contextual={self.contextual}"
