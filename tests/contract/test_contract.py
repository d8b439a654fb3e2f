"""What every layer promises, on every back end and device."""

import copy
import importlib
import io
import os
import pickle
import random
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatch
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.func import functional_call
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from qtorch.sequence.scans import fused
from tests.backends import engine
from tests.contract.exemptions import EXEMPTIONS
from tests.contract.processes import real, step
from tests.devices import ON_SECOND, host_traffic, using, without_float64

MODULES = [
    importlib.import_module(f"tests.contract.{path.stem}")
    for path in sorted(Path(__file__).parent.glob(os.environ.get("CASES", "cases_*") + ".py"))
]
CASES = [case for module in MODULES for case in module.CASES]
CLOSE = {"atol": 2e-5, "rtol": 1e-4}


def exemption(case, device_name, check):
    """Why the case need not pass the check on that device, or None."""
    names = (case.name, f"{case.name} on {device_name}")
    for (pattern, exempt), reason in EXEMPTIONS.items():
        if exempt == check and any(fnmatch(name, pattern) for name in names):
            return reason
    return None


@pytest.fixture(scope="module", params=["cpu", ON_SECOND])
def device_name(request):
    return request.param


@pytest.fixture(params=CASES, ids=lambda case: case.name)
def case(request, device_name):
    check = request.node.originalname.removeprefix("test_")
    if reason := exemption(request.param, device_name, check):
        pytest.skip(reason)
    with request.param.context():
        yield request.param


@pytest.fixture
def device(case, device_name):
    with using(device_name) as device:
        yield device


@pytest.fixture
def layer(case, device):
    return case.build().to(device)


@pytest.fixture
def sample(case, device):
    """Draws inputs with a given batch shape."""

    def draw(*batch, dtype=torch.float32):
        return torch.randn(*batch, *case.input_shape, dtype=dtype).to(device)

    return draw


def gradients(module, x):
    """A training step's output and the gradients of the weights and of x."""
    x = x.detach().requires_grad_()
    return *step(module, x), x.grad


def call(layer, x, weights=None):
    torch.manual_seed(0)
    return real(layer(x) if weights is None else functional_call(layer, weights, (x,)))


def as_function(layer):
    """The layer as a function of x and its weights, and those weights."""
    weights = {name: p for name, p in layer.named_parameters() if p.requires_grad}
    leaves = [p.detach().clone().requires_grad_() for p in weights.values()]
    return lambda x, *values: call(layer, x, dict(zip(weights, values, strict=True))), leaves


def test_batch_shapes(layer, sample):
    x = sample(6)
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


def test_dtype_follows_module(layer, sample, device):
    x = sample(3)
    single = call(layer, x)
    with torch.autocast(device.type, dtype=torch.bfloat16):
        assert_close(call(layer, x), single)
    double = call(layer.double(), x.double())
    assert (single.dtype, double.dtype) == (torch.float32, torch.float64)
    assert_close(double.float(), single, **CLOSE)


def test_double_precision(layer, sample):
    """A step of 1e-9 moves the output as the gradient says, which float32 rounding would hide."""
    layer.double()
    x = sample(2, dtype=torch.float64).requires_grad_()
    nudge = 1e-9 * torch.randn_like(x)
    total = call(layer, x).sin().mean()
    predicted = (torch.autograd.grad(total, x)[0] * nudge).sum()
    assert_close(call(layer, x + nudge).sin().mean() - total, predicted, atol=1e-12, rtol=0)


@pytest.mark.parametrize("scale", [1, 0], ids=["random", "zeros"])
def test_gradcheck(layer, sample, scale):
    function, weights = as_function(layer.double())
    inputs = [(scale * t.detach()).requires_grad_() for t in (sample(2).double(), *weights)]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)


def test_second_derivatives(layer, sample):
    function, weights = as_function(layer.double())
    x = sample(2, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradgradcheck(function, (x, *weights), fast_mode=True, nondet_tol=1e-12)


def test_function_transforms(layer, sample):
    x = sample(2)

    def loss(x):
        return call(layer, x).sin().sum()

    (expected,) = torch.autograd.grad(loss(x.requires_grad_()), x)
    x = x.detach()
    assert_close(torch.func.grad(loss)(x), expected, **CLOSE)
    assert_close(torch.vmap(torch.func.grad(loss), randomness="same")(x), expected, **CLOSE)
    assert_close(torch.func.jvp(loss, (x,), (x,))[1], (expected * x).sum(), **CLOSE)
    assert_close(torch.autograd.functional.jacobian(loss, x, vectorize=True), expected, **CLOSE)


def test_backward_twice(layer, sample):
    x = sample(3).requires_grad_()
    total = call(layer, x).sin().sum()
    first = torch.autograd.grad(total, x, retain_graph=True)
    assert first[0].any()
    assert_close(torch.autograd.grad(total, x), first)


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode], ids=["no_grad", "inference"]
)
def test_no_grad(layer, sample, mode):
    """Calls without gradients, the very first among them, leave training as it was."""
    x = sample(3)
    expected = gradients(copy.deepcopy(layer), x)
    for _ in range(2):
        with mode():
            output = call(layer, x.clone().requires_grad_())
        assert not output.requires_grad
        assert_close(output, expected[0], **CLOSE)
        assert_close(gradients(layer, x), expected, **CLOSE)


class Checkpointed(torch.nn.Module):
    def __init__(self, layer, reentrant):
        super().__init__()
        self.layer = layer
        self.reentrant = reentrant

    def forward(self, x):
        return checkpoint(self.layer, x, use_reentrant=self.reentrant)


@pytest.mark.parametrize("reentrant", [False, True], ids=["hooks", "reentrant"])
def test_checkpoint(layer, sample, reentrant):
    """A first call, a warm one, and a short last batch."""
    checkpointed = Checkpointed(copy.deepcopy(layer), reentrant)
    for batch in (3, 3, 2):
        x = sample(batch)
        assert_close(gradients(checkpointed, x), gradients(layer, x), **CLOSE)


def test_copies(case, layer, sample, device):
    x, keys = sample(3), list(layer.state_dict())
    expected = step(layer, x.clone().requires_grad_())[0]
    assert list(layer.state_dict()) == keys
    torch.save(layer.state_dict(), file := io.BytesIO())
    loaded = case.build().to(device)
    call(loaded, x)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    copies = [loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    for weight in layer.parameters():
        torch.nn.init.zeros_(weight)
    for other in copies:
        assert_close(call(other, x), expected)


def test_compile(layer, sample):
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for batch in (3, 5):
        x = sample(batch).requires_grad_()
        actual = step(compiled, x), x.grad.clone()
        x.grad = None
        assert_close(actual, (step(layer, x), x.grad), **CLOSE)


def test_threads(layer, sample):
    inputs = list(sample(4, 3))
    expected = [call(layer, x) for x in inputs]
    fresh = copy.deepcopy(layer)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda x: real(fresh(x)), inputs)), expected)


def test_data_loader_workers(layer, sample):
    x = sample(4)
    expected = call(layer, x)
    loader = DataLoader(
        x, 4, num_workers=1, collate_fn=lambda rows: call(layer, torch.stack(rows)).detach()
    )
    assert_close(list(loader), [expected], **CLOSE)


def test_deterministic_mode(layer, sample):
    x = sample(3).requires_grad_()
    expected = step(layer, x)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = step(layer, x), step(layer, x)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(first, second, atol=0, rtol=0)
    assert_close(first, expected, **CLOSE)


def test_no_global_setting_changes(layer, sample):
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
    step(layer, sample(3).requires_grad_())
    assert settings() == before


off_the_cpu = pytest.mark.parametrize("device_name", [ON_SECOND], indirect=True)


@off_the_cpu
def test_agrees_with_cpu(case, sample, device):
    """The layer has run on the CPU before it moves, so nothing that it kept may stay behind."""
    layer, x = case.build(), sample(3)
    expected = copy.deepcopy(gradients(layer, x.cpu()))
    layer.zero_grad()
    actual = gradients(layer.to(device), x)
    assert actual[0].device == device
    assert_close(actual, expected, check_device=False, **CLOSE)


@contextmanager
def gpu_kernels(device):
    """The imitation then takes the paths that CUDA takes, with its kernels in the interpreter."""
    with ExitStack() as stack:
        stack.enter_context(engine("triton"))
        if device.type != "cuda":
            stack.enter_context(mock.patch.object(fused, "_has_kernels", return_value=True))
            for scan in fused.SCANS.values():
                as_on_cuda = {device.type: scan.kernels["cuda"]}
                stack.enter_context(mock.patch.dict(scan.kernels, as_on_cuda))
        yield


@off_the_cpu
def test_no_host_traffic(layer, sample, device):
    """A warm step on the GPU's kernels never waits for the device, so it can be captured."""
    x = sample(2)
    with gpu_kernels(device):
        for _ in range(2):
            gradients(layer, x)
        with host_traffic(device) as traffic:
            gradients(layer, x)
    assert not traffic.reads + traffic.uploads, "\n".join(
        sorted({*traffic.reads, *traffic.uploads})
    )


@off_the_cpu
def test_no_float64(case, sample, device):
    """Apple's GPUs have none."""
    with without_float64(device):
        output, *_ = gradients(case.build().to(device), sample(3))
    assert output.dtype == torch.float32


def test_wrong_width(layer, sample):
    x = sample(2)[..., 1:]
    with pytest.raises(ValueError, match=rf"\b{x.shape[-1]}\b"):
        layer(x)


def jobs_for(check, device_name):
    """Each case's layer and a batch, by name, leaving out those exempt from the check."""
    return {
        case.name: (
            case.build().to(device_name),
            torch.randn(4, *case.input_shape).to(device_name),
        )
        for case in CASES
        if not exemption(case, device_name, check)
    }


def run_processes(*commands):
    """Run `processes.py` with each list of arguments, all at once."""
    program = [sys.executable, "-m", "tests.contract.processes"]
    processes = [subprocess.Popen([*program, *map(str, command)]) for command in commands]
    try:
        assert [process.wait(600) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def elsewhere(device_name, tmp_path_factory):
    """Two gloo processes unpickle every case, run it alone, then share its batch."""
    jobs = jobs_for("another_process", device_name)
    if not jobs:
        return None
    folder = tmp_path_factory.mktemp("processes")
    expected = {name: step(layer, x.requires_grad_()) for name, (layer, x) in jobs.items()}
    (folder / "jobs.pickle").write_bytes(pickle.dumps(jobs))
    run_processes(["share", folder, 0], ["share", folder, 1])
    return expected, torch.load(folder / "rank0.pt")


def test_another_process(case, elsewhere):
    expected, found = elsewhere
    output, _ = expected[case.name]
    assert_close(found[case.name]["alone"], output, **CLOSE)


def test_ddp(case, elsewhere):
    expected, found = elsewhere
    _, weight_gradients = expected[case.name]
    assert_close(found[case.name].get("ddp", []), weight_gradients, **CLOSE)


@pytest.fixture(scope="module")
def exported(device_name, tmp_path_factory):
    """Every case is exported before its first call, and one new process runs the saved files.

    Gives each case's own output for a new batch, and the file's output or else a traceback.
    """
    jobs = jobs_for("export", device_name)
    if not jobs:
        return None
    folder = tmp_path_factory.mktemp("exported")
    expected, failures, inputs = {}, {}, {}
    for name, (layer, x) in jobs.items():
        try:
            torch.export.save(torch.export.export(layer, (x,)), folder / f"{name}.pt2")
            inputs[name] = torch.randn_like(x)
            expected[name] = call(layer, inputs[name]).detach()
        except Exception:
            failures[name] = traceback.format_exc()
    torch.save(inputs, folder / "inputs.pt")
    run_processes(["load", folder])
    return expected, torch.load(folder / "outputs.pt") | failures


def test_export(case, exported):
    expected, found = exported
    if isinstance(found[case.name], str):
        pytest.fail(found[case.name], pytrace=False)
    assert_close(found[case.name], expected[case.name], **CLOSE)
