"""The fused kernels against their plain twins."""

import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

from qtorch.sequence.scans import chains, fused, workers


def results(scan, table, state):
    weights, final = scan()
    total = weights.log().sum() + final.sin().sum()
    return weights, final, torch.autograd.grad(total, [table, state])


@pytest.mark.parametrize("kernels", ["chain_cpu", "chain_gpu"])
@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize("size", [3, 70])
def test_chain_kernels(kernels, squared, size):
    """Without a GPU, Triton's interpreter runs its kernels on the CPU."""
    if kernels == "chain_gpu":
        pytest.importorskip("triton")
    device = "cuda" if kernels == "chain_gpu" and torch.cuda.is_available() else "cpu"
    table, state = (
        torch.rand(3, size, size).double().to(device),
        torch.rand(2, size).double().to(device),
    )
    table[2] = 0  # an impossible outcome
    chain = chains.Vectors(table.requires_grad_(), None if squared else state[0].clone())
    keys = torch.tensor([[0, 1, 2, 0, 1], [1, 0, 1, -1, -1]], device=device)
    state.requires_grad_()
    expected = results(lambda: chains.Chain.scan(chain, keys, state), table, state)
    with mock.patch.dict(fused.SCANS["chain"].kernels, cpu=kernels):
        with mock.patch.object(workers, "MIN_WORK", 1):
            assert_close(results(lambda: chain.scan(keys, state), table, state), expected)
        with torch.no_grad():
            assert_close(chain.scan(keys, state), expected[:2])
        with pytest.raises(ValueError, match="do not match"):
            chain.scan(keys + 1, state)


def test_many_sequences_share_each_product():
    """More than a worker takes at once, with groups of every size."""
    table = torch.rand(30, 20, 20, dtype=torch.float64)
    table[2] = 0
    chain, keys = chains.Vectors(table.requires_grad_()), torch.randint(-1, 30, (300, 4))
    state = torch.rand(300, 20, dtype=torch.float64, requires_grad=True)
    expected = results(lambda: chains.Chain.scan(chain, keys, state), table, state)
    assert_close(results(lambda: chain.scan(keys, state), table, state), expected)


def test_chain_kernels_compile_for_sm_90():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.sequence.compile_for_hopper"]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert set(done.stdout.split()) == {"_forward", "_backward"}, done.stderr[-4000:]
    assert done.returncode == 0, done.stderr[-4000:]
