"""The fused kernels against their plain twins."""

import copy
import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

from qtorch import ContextualRNN, QuantumRNN, circuits
from qtorch.sequence.scans import chains, exponential, fused, workers
from tests.sequence.kernels import triton_kernels

KERNELS = {
    "numba": partial(nullcontext, "cpu"),
    "triton": pytest.param(triton_kernels, marks=pytest.mark.device),
}


def results(scan, table, state):
    weights, final = scan()
    total = weights.abs().log().sum() + final.sin().sum()
    return weights.sign(), weights.abs().log(), final, torch.autograd.grad(total, [table, state])


@pytest.mark.parametrize("kernels", KERNELS.values(), ids=KERNELS)
@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize("size", [3, 70])
def test_chain_kernels(kernels, squared, size):
    with kernels() as device, mock.patch.object(workers, "MIN_WORK", 1):
        table = torch.rand(4, size, size, dtype=torch.float64).to(device)
        state = torch.rand(2, size, dtype=torch.float64).to(device).requires_grad_()
        table[1] *= 1e-100  # a rare outcome
        table[2] = 0  # an impossible one
        own = state[1].detach() / state[1].detach().norm()
        table[3] -= own[:, None] * (own @ table[3])  # one that cancels on this state
        trace = None if squared else torch.ones_like(table[0, 0])
        chain = chains.Vectors(table.requires_grad_(), trace)
        keys = torch.tensor([[0, 1, 2, 0, 1], [3, 1, 1, -1, -1]], device=device)
        expected = results(lambda: chains.Chain.signed_scan(chain, keys, state), table, state)
        assert (expected[0] < 0).sum() == 2
        assert_close(results(lambda: chain.signed_scan(keys, state), table, state), expected)
        with torch.no_grad():
            assert_close(chain.scan(keys, state), expected[1:3])


def test_numba_refuses_keys_past_the_table():
    with pytest.raises(ValueError, match="do not match"):
        chains.Vectors(torch.rand(2, 3, 3)).scan(torch.tensor([[0, 2]]), torch.rand(1, 3))


@pytest.mark.device
def test_triton_gives_nan_for_keys_past_the_table():
    with triton_kernels() as device:
        chain = chains.Vectors(torch.rand(2, 3, 3, device=device))
        keys = torch.tensor([[0, 2**40], [1, 1]], device=device)
        log_weights, _ = chain.scan(keys, torch.rand(2, 3, device=device))
    assert log_weights.isnan().tolist() == [[False, True], [False, False]]


@pytest.mark.parametrize("kernels", KERNELS.values(), ids=KERNELS)
def test_many_steps_share_each_key(kernels):
    """More than the kernels take at once, in groups of every size."""
    batch, n_keys = (300, 30) if kernels is KERNELS["numba"] else (20, 2)
    with kernels() as device:
        table = torch.rand(n_keys, 20, 20, dtype=torch.float64, device=device)
        chain = chains.Vectors(table.requires_grad_())
        keys = torch.randint(-1, n_keys, (batch, 6), device=device)
        state = torch.rand(batch, 20, dtype=torch.float64, device=device, requires_grad=True)
        expected = results(lambda: chains.Chain.signed_scan(chain, keys, state), table, state)
        assert_close(results(lambda: chain.signed_scan(keys, state), table, state), expected)


@pytest.mark.device
@pytest.mark.parametrize("path", ["kernel", "plain"])
@pytest.mark.parametrize("unitary", [True, False])
@pytest.mark.parametrize(
    ("size", "dtype", "tolerance"), [(3, torch.float64, 1e-12), (20, torch.float32, 5e-5)]
)
def test_exponential(path, unitary, size, dtype, tolerance):
    scales = torch.tensor([0, 0.1, 3], dtype=torch.float64)[:, None, None]
    weights = (scales * torch.randn(3, size, size)).requires_grad_()
    exact = torch.complex(weights - weights.mT, unitary * (weights + weights.mT)).matrix_exp()
    cotangents = torch.randn(2, 3, size, size, dtype=torch.float64)
    parts = torch.stack([exact.real, exact.imag])
    expected = parts, *torch.autograd.grad(parts, weights, cotangents)
    with triton_kernels() as device:
        own = weights.detach().to(device, dtype).requires_grad_()
        run = partial(fused.run, "exponential") if path == "kernel" else exponential._plain
        parts = torch.stack(run([own], float(unitary)))
        found = parts, *torch.autograd.grad(parts, own, cotangents.to(own))
        assert run([own[1:2] * 1e30], float(unitary))[0].isnan().all()
    assert_close([t.cpu().double() for t in found], expected, atol=tolerance, rtol=tolerance)


LAYERS = {
    "phases-1": lambda: QuantumRNN(2, 1),
    "phases-3": lambda: QuantumRNN(2, 3),
    "circuit": lambda: QuantumRNN(2, 2, circuit=circuits.Reuploading(2, 2)),
    "mixed": lambda: QuantumRNN(2, 2, cell="mixed"),
    "contextual-1": lambda: ContextualRNN(2, 1),
    "contextual-17": lambda: ContextualRNN(2, 17, epsilon=0.3),
    "gaussian": lambda: ContextualRNN(2, 3, contextual=False),
}


def training_step(rnn, x, state):
    x = x.clone().requires_grad_()
    state = state.clone().requires_grad_()
    output, final = rnn(x, state, lengths=[3, 1])
    total = (output + 1).sin().sum() + (final + 1).sin().sum()
    return output, final, torch.autograd.grad(total, [x, state, *rnn.parameters()])


@pytest.mark.parametrize("uses_output", [True, False])
@pytest.mark.parametrize("x_needs_gradient", [True, False])
@pytest.mark.parametrize("name", ["phases-1", "phases-3", "contextual-17", "gaussian"])
def test_numba_layers_match_their_plain_twins(name, x_needs_gradient, uses_output):
    """Several groups of uneven sequences, longer than a chunk and than the history's interval."""
    rnn = LAYERS[name]().double()
    x = (3 * torch.randn(27, 17, 2, dtype=torch.float64)).requires_grad_(x_needs_gradient)
    state = (1.5 * rnn(x)[1]).detach().requires_grad_()
    lengths = [27, 1, 24, 25, 26, *torch.randint(1, 28, (12,)).tolist()]
    leaves = [state, *rnn.parameters(), *[x] * x_needs_gradient]

    def step():
        output, final = rnn(x, state, lengths=lengths)
        total = final.sin().sum() + uses_output * (output + 1).sin().sum()
        return output, final, torch.autograd.grad(total, leaves)

    with mock.patch.object(fused, "is_fused", return_value=False):
        expected = step()
    with mock.patch.object(workers, "MIN_WORK", 1):
        assert_close(step(), expected, atol=1e-10, rtol=1e-10)
        with torch.no_grad():
            assert_close(rnn(x, state, lengths=lengths), expected[:2], atol=1e-10, rtol=1e-10)


@pytest.mark.device
def test_triton_lattice_skips_an_unwanted_gradient():
    rnn = LAYERS["contextual-1"]().double()
    x = torch.randn(3, 2, 2, dtype=torch.float64)
    expected = torch.autograd.grad(rnn(x)[0].sin().sum(), list(rnn.parameters()))
    with triton_kernels() as device:
        output, _ = rnn.to(device)(x.to(device))
        found = torch.autograd.grad(output.sin().sum(), list(rnn.parameters()))
    assert_close(found, expected, check_device=False)


@pytest.mark.device
@pytest.mark.parametrize("name", LAYERS)
def test_triton_layers_match_the_cpu(name):
    rnn = LAYERS[name]().double()
    x = torch.randn(3, 2, 2, dtype=torch.float64)
    state = 1.5 * rnn(x)[1].detach()
    expected = training_step(rnn, x, state)
    with triton_kernels() as device:
        from qtorch.sequence.scans import tiles_gpu

        moved = copy.deepcopy(rnn).to(device), x.to(device), state.to(device)
        with mock.patch.object(tiles_gpu, "launch", wraps=tiles_gpu.launch) as launch:
            found = training_step(*moved)
        with torch.no_grad():
            inferred = moved[0](*moved[1:], lengths=[3, 1])
    names = [call.args[0].fn.__name__ for call in launch.call_args_list]
    assert [name for name in names if name != "_exponential"] == ["_forward", "_backward"]
    close = {"atol": 1e-11, "rtol": 1e-11, "check_device": False}
    assert_close(found, expected, **close)
    assert_close(inferred, expected[:2], **close)
    with mock.patch.object(fused, "_fits", return_value=False), triton_kernels():
        assert_close(training_step(*moved), expected, **close)  # the plain twin


def test_kernels_compile_for_sm_90():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.sequence.compile_for_hopper", "90"]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    modules = {line.partition(".")[0] for line in done.stdout.splitlines()}
    assert modules == {scan.kernels["cuda"] for scan in fused.SCANS.values()}
