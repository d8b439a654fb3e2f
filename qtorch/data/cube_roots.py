"""Numbers modulo N = p q, labelled by the half of the circle on which their cube root lies."""

from math import isqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.data.splits import Splits, Tensors

MIN_BITS, MAX_BITS = 8, 31  # a product of two residues must fit in int64


def power(base: Tensor, exponent: Tensor | int, modulus: int) -> Tensor:
    """base**exponent mod modulus, for an exponent with at most as many bits as the modulus."""
    result = torch.ones_like(base)
    for place in range(modulus.bit_length()):
        result = result * (1 + (base - 1) * (exponent >> place & 1)) % modulus
        base = base * base % modulus
    return result


def in_half(roots: Tensor, start: Tensor | int, modulus: int) -> Tensor:
    return ((roots - start) % modulus <= (modulus - 1) // 2).long()


def to_bits(numbers: Tensor, n_bits: int) -> Tensor:
    """(..., n_bits) of -1 and 1, most significant first."""
    return 2.0 * (numbers[..., None] >> torch.arange(n_bits).flip(0) & 1) - 1


def from_bits(bits: Tensor) -> Tensor:
    return ((bits > 0).long() << torch.arange(bits.shape[-1], device=bits.device).flip(0)).sum(-1)


def draw_modulus(n_bits: int, rng: np.random.Generator) -> int:
    """A product with `n_bits` bits of two distinct primes of similar size, both 2 mod 3."""
    middle = isqrt(1 << n_bits)
    candidates = range(middle // 12 * 6 + 5, 2 * middle, 6)
    primes = [k for k in candidates if all(k % d for d in range(3, isqrt(k) + 1, 2))]
    products = np.outer(primes, primes)[np.triu_indices(len(primes), 1)]
    return int(rng.choice(products[products >> n_bits - 1 == 1]))


class CubeRoots(Splits):
    """Numbers modulo N = p q, labelled by the half of the circle on which their cube root lies.

    An input is `x = r**3 mod N`, as `n_bits` values of ±1. Its label is 1 if
    `(r - s) mod N <= (N - 1) / 2`, for a secret s. Cubing permutes the residues, so distinct roots
    give disjoint splits. Learners see only N and the samples.

    Args:
        n_bits: the number of bits of N, from 8 to 31.
        n_train: the number of training samples.
        n_held_out: the number of validation samples, and also of test samples.
        reveal_roots: gives learners r in place of x, as a control.
        task_seed: picks N, s and the samples. The task is the same for every `seed`.
        **options: `batch_size` and `seed`, as for `Splits`.
    """

    def __init__(
        self,
        n_bits: int = 16,
        n_train: int = 4096,
        n_held_out: int = 2048,
        reveal_roots: bool = False,
        task_seed: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not MIN_BITS <= n_bits <= MAX_BITS:
            raise ValueError(f"n_bits must be from {MIN_BITS} to {MAX_BITS}, got {n_bits}")
        self.n_bits, self.reveal_roots, self.task_seed = n_bits, reveal_roots, task_seed
        self.modulus = draw_modulus(n_bits, np.random.default_rng(task_seed))
        self.sizes = {"train": n_train, "val": n_held_out, "test": n_held_out}
        if min(n_train, n_held_out) < 1 or sum(self.sizes.values()) > self.modulus:
            raise ValueError(
                f"the modulus {self.modulus} cannot give n_train={n_train} inputs and twice "
                f"n_held_out={n_held_out} others; change them, or raise n_bits"
            )

    def load(self) -> dict[str, Tensors]:
        rng = np.random.default_rng([self.task_seed, self.modulus])
        start, sizes = int(rng.integers(self.modulus)), list(self.sizes.values())
        roots = torch.from_numpy(rng.choice(self.modulus, sum(sizes), replace=False))
        x = to_bits(roots if self.reveal_roots else power(roots, 3, self.modulus), self.n_bits)
        parts = zip(x.split(sizes), in_half(roots, start, self.modulus).split(sizes), strict=True)
        return dict(zip(self.sizes, parts, strict=True))

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"modulus": self.modulus, "n_outputs": 2}
