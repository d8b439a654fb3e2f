"""What every layer promises, on every back end."""

import copy
import importlib
import io
import os
import pickle
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.func import functional_call
from torch.testing import assert_close
from torch.utils.data import DataLoader

from tests.contract.exemptions import EXEMPTIONS
from tests.contract.processes import real, step

MODULES = [
    importlib.import_module(f"tests.contract.{path.stem}")
    for path in sorted(Path(__file__).parent.glob(os.environ.get("CASES", "cases_*") + ".py"))
]
CASES = [case for module in MODULES for case in module.CASES]
CLOSE = {"atol": 2e-5, "rtol": 1e-4}


@pytest.fixture(params=CASES, ids=lambda case: case.name)
def case(request):
    check = request.node.originalname.removeprefix("test_")
    for (pattern, exempt), reason in EXEMPTIONS.items():
        if exempt == check and fnmatch(request.param.name, pattern):
            pytest.skip(reason)
    with request.param.context():
        yield request.param


@pytest.fixture
def layer(case):
    return case.build().to(case.device)


def sample(case, *batch, dtype=torch.float32):
    return torch.randn(*batch, *case.input_shape, dtype=dtype).to(case.device)


def call(layer, x, weights=None):
    torch.manual_seed(0)
    return real(layer(x) if weights is None else functional_call(layer, weights, (x,)))


def as_function(layer):
    """The layer as a function of x and its weights, and those weights."""
    weights = {name: p for name, p in layer.named_parameters() if p.requires_grad}
    leaves = [p.detach().clone().requires_grad_() for p in weights.values()]
    return lambda x, *values: call(layer, x, dict(zip(weights, values, strict=True))), leaves


def test_batch_shapes(case, layer):
    x = sample(case, 6)
    expected = call(layer, x)
    assert_close(call(layer, x.unflatten(0, (2, 3))), expected.unflatten(0, (2, 3)), **CLOSE)
    assert_close(call(layer, x[:1]), expected[:1], **CLOSE)
    assert_close(call(layer, x[4]), expected[4], **CLOSE)
    strided = torch.stack([x, x], -1)[..., 0]
    assert_close(call(layer, strided), expected, **CLOSE)
    empty = call(layer, x[:0].requires_grad_())
    assert empty.shape == (0, *expected.shape[1:])
    empty.sum().backward()
    assert not any(p.grad.any() for p in layer.parameters() if p.grad is not None)


def test_dtype_follows_module(case, layer):
    x = sample(case, 3)
    single = call(layer, x)
    with torch.autocast(case.device, dtype=torch.bfloat16):
        assert_close(call(layer, x), single)
    double = call(layer.double(), x.double())
    assert (single.dtype, double.dtype) == (torch.float32, torch.float64)
    assert_close(double.float(), single, **CLOSE)


def test_double_precision(case, layer):
    """A step of 1e-9 moves the output as the gradient says, which float32 rounding would hide."""
    layer.double()
    x = sample(case, 2, dtype=torch.float64).requires_grad_()
    nudge = 1e-9 * torch.randn_like(x)
    total = call(layer, x).sin().mean()
    predicted = (torch.autograd.grad(total, x)[0] * nudge).sum()
    assert_close(call(layer, x + nudge).sin().mean() - total, predicted, atol=1e-12, rtol=0)


@pytest.mark.parametrize("scale", [1, 0], ids=["random", "zeros"])
def test_gradcheck(case, layer, scale):
    function, weights = as_function(layer.double())
    inputs = [(scale * t.detach()).requires_grad_() for t in (sample(case, 2).double(), *weights)]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)


def test_second_derivatives(case, layer):
    function, weights = as_function(layer.double())
    x = sample(case, 2, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradgradcheck(function, (x, *weights), fast_mode=True, nondet_tol=1e-12)


def test_function_transforms(case, layer):
    x = sample(case, 2)

    def loss(x):
        return call(layer, x).sin().sum()

    (expected,) = torch.autograd.grad(loss(x.requires_grad_()), x)
    x = x.detach()
    assert_close(torch.func.grad(loss)(x), expected, **CLOSE)
    assert_close(torch.vmap(torch.func.grad(loss), randomness="same")(x), expected, **CLOSE)
    assert_close(torch.func.jvp(loss, (x,), (x,))[1], (expected * x).sum(), **CLOSE)
    assert_close(torch.autograd.functional.jacobian(loss, x, vectorize=True), expected, **CLOSE)


def test_backward_twice(case, layer):
    x = sample(case, 3).requires_grad_()
    total = call(layer, x).sin().sum()
    first = torch.autograd.grad(total, x, retain_graph=True)
    assert first[0].any()
    assert_close(torch.autograd.grad(total, x), first)


def test_copies(case, layer):
    x, keys = sample(case, 3), list(layer.state_dict())
    expected = step(layer, x.clone().requires_grad_())[0]
    assert list(layer.state_dict()) == keys
    torch.save(layer.state_dict(), file := io.BytesIO())
    loaded = case.build().to(case.device)
    call(loaded, x)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    copies = [loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    for weight in layer.parameters():
        torch.nn.init.zeros_(weight)
    for other in copies:
        assert_close(call(other, x), expected)


def test_compile(case, layer):
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for batch in (3, 5):
        x = sample(case, batch).requires_grad_()
        actual = step(compiled, x), x.grad.clone()
        x.grad = None
        assert_close(actual, (step(layer, x), x.grad), **CLOSE)


def test_threads(case, layer):
    inputs = list(sample(case, 4, 3))
    expected = [call(layer, x) for x in inputs]
    fresh = copy.deepcopy(layer)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda x: real(fresh(x)), inputs)), expected)


def test_data_loader_workers(case, layer):
    if case.device != "cpu":
        pytest.skip("forked workers cannot use CUDA")
    x = sample(case, 4)
    expected = call(layer, x)
    loader = DataLoader(
        x, 4, num_workers=1, collate_fn=lambda rows: call(layer, torch.stack(rows)).detach()
    )
    assert_close(list(loader), [expected], **CLOSE)


def test_deterministic_mode(case, layer):
    x = sample(case, 3).requires_grad_()
    expected = step(layer, x)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = step(layer, x), step(layer, x)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(first, second, atol=0, rtol=0)
    assert_close(first, expected, **CLOSE)


def test_no_global_setting_changes(case, layer):
    def settings():
        return (
            random.getstate(),
            np.random.get_state()[1].tobytes(),
            torch.get_num_threads(),
            torch.get_default_dtype(),
            torch.is_grad_enabled(),
            torch.get_float32_matmul_precision(),
            threading.active_count(),
        )

    before = settings()
    step(layer, sample(case, 3).requires_grad_())
    assert settings() == before


def test_wrong_width(case, layer):
    x = sample(case, 2)[..., 1:]
    with pytest.raises(ValueError, match=rf"\b{x.shape[-1]}\b"):
        layer(x)


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Two gloo processes unpickle every case, run it alone, then share its batch."""
    folder = tmp_path_factory.mktemp("processes")
    jobs = {c.name: (c.build().to(c.device), sample(c, 4).requires_grad_()) for c in CASES}
    expected = {name: step(*job) for name, job in jobs.items()}
    (folder / "jobs.pickle").write_bytes(pickle.dumps(jobs))
    command = [sys.executable, "-m", "tests.contract.processes", str(folder)]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return expected, torch.load(folder / "rank0.pt")


def test_another_process(case, elsewhere):
    expected, found = elsewhere
    assert_close(found[case.name]["alone"], expected[case.name][0], **CLOSE)


def test_ddp(case, elsewhere):
    expected, found = elsewhere
    assert_close(found[case.name].get("ddp", []), expected[case.name][1], **CLOSE)
