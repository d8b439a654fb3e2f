"""Networks of small dense matrices: the kernel and its plain twin, against einsum."""

import random

import pytest
import torch
from torch.testing import assert_close

from qtorch.engine.simulators.maps import execution, runner
from qtorch.engine.simulators.maps.network import Map, Network
from qtorch.support.numba import threads


def random_network(seed, dtype):
    """Singular matrices of all kinds, with any start and any part of the state as output."""
    draw = random.Random(seed)
    is_complex, from_zero = seed % 2 == 0, draw.random() < 0.5
    n_wires = draw.randint(1, 11 if is_complex else 6)
    batch = draw.choice([1, 2, 3, 7, 16, 19])
    leaves, maps = [], []
    for width in (1, 1, 2, 2, 3)[: 2 * n_wires]:
        size, kind = (2**width, dtype.to_complex()) if is_complex else (4**width, dtype)
        leaf = torch.randn(draw.choice([1, batch]), 2, size, size, dtype=kind) / size**0.5
        leaf[..., -1] = leaf[..., 0]
        leaves.append(leaf.requires_grad_(not leaves or draw.random() < 0.7))
        for _ in range(draw.randint(1, 2 if width == 3 else 6)):
            wires = tuple(draw.sample(range(n_wires), width))
            maps.append(Map(wires, len(leaves) - 1, draw.randrange(2)))
    draw.shuffle(maps)
    read = None if is_complex else [draw.choice([1, 2, 4, 4]) for _ in range(n_wires)]
    network = Network(n_wires, maps, is_complex, from_zero, read)
    initial = torch.randn(draw.choice([1, batch]), 1 << network.n_bits, dtype=dtype)
    return network, leaves, None if from_zero else initial.requires_grad_(draw.random() < 0.7)


def as_real(table):
    if not table.is_complex():
        return table
    one, i = table.real.new_tensor([[[1, 0], [0, 1]], [[0, -1], [1, 0]]])
    return torch.kron(table.real.contiguous(), one) + torch.kron(table.imag.contiguous(), i)


def by_einsum(network, tables, initial):
    if initial is None:
        initial = torch.eye(1, 1 << network.n_bits, dtype=tables[0].dtype)
    state = initial.unflatten(1, network.shape)
    axes = list(range(len(network.shape)))
    for wires, table, index in network.maps:
        own = [*wires, network.n_wires] if network.is_complex else list(wires)
        matrix = tables[table][:, index].reshape(-1, *network.shape[:1] * (2 * len(own)))
        result = [axis + 20 if axis in own else axis for axis in axes]
        labels = [axis + 20 for axis in own] + own
        state = torch.einsum(matrix, [..., *labels], state, [..., *axes], [..., *result])
    return state[(slice(None), *map(slice, network.read))].flatten(1)


def with_gradients(output, tensors):
    leaves = [own for own in tensors if own is not None and own.requires_grad]
    weights = torch.arange(output.numel(), dtype=output.dtype).view_as(output).cos()
    return output, torch.autograd.grad(output, leaves, weights, retain_graph=True)


@pytest.mark.parametrize("seed", range(48))
def test_random_networks(seed, monkeypatch):
    dtype = torch.float32 if seed % 3 == 0 else torch.float64
    if seed % 8 >= 4:  # many tiles, passes and recomputed states, shared among three workers
        monkeypatch.setattr(threads, "available", lambda: 3)
        for name, value in [("TILE_BITS", 6), ("STATE_BITS", 6), ("HISTORY_BITS", 8)]:
            monkeypatch.setattr(runner, name, value)
        monkeypatch.setattr(runner, "KEPT_BYTES", 0)
        monkeypatch.setattr(runner, "MIN_VECTORS_FOR_THREADS", 0)
    network, leaves, initial = random_network(seed, dtype)
    tables = list(map(as_real, leaves))
    expected = with_gradients(by_einsum(network, tables, initial), [initial, *leaves])
    scale = max(own.abs().max().item() for own in (expected[0], *expected[1]))
    tolerance = {"rtol": 0, "atol": scale * 100 * torch.finfo(dtype).eps}
    for fused in (True, False):
        output = execution.run(network, tables, initial, fused)
        assert_close(with_gradients(output, [initial, *leaves]), expected, **tolerance)
    with torch.no_grad():
        assert_close(execution.run(network, tables, initial, True), expected[0], **tolerance)
