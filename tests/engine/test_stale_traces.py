"""Ordinary programs whose result changes between calls. One RY(t) gives <Z> = cos t.

Each program returns a function that gives a gain, and a function that changes what it gives.
"""

import collections
import contextlib
import cProfile
import dataclasses
import datetime
import enum
import functools
import gc
import io
import itertools
import math
import operator
import os
import pstats
import random
import sys
import threading
import time
import tracemalloc
import types
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torchquantum as tq
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from qtorch.engine.record import driver

X = torch.tensor([[0.3, 0.9], [1.1, -0.4], [-0.7, 0.2]])
WATCHED = {}  # a trace is reused until the change
UNWATCHED = {}  # recorded on every call


def watched(program):
    WATCHED[program.__name__] = program


def unwatched(program):
    UNWATCHED[program.__name__] = program


class Turn(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def forward(self, qdev, x):
        qdev.ry(0, x[:, 0] * self.gain())


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def setting(owner, name="gain", value=2.0):
    return lambda: setattr(owner, name, value)


@watched
def constructor(patch):
    settings = {"gain": 1.0}

    class Schedule:
        def __init__(self):
            self.value = settings["gain"]

    return lambda: Schedule().value, lambda: settings.update(gain=2.0)


@watched
def dataclass_factory(patch):
    box = Box(gain=1.0)

    @dataclasses.dataclass
    class Options:
        gain: float = dataclasses.field(default_factory=lambda: box.gain)

    return lambda: Options().gain, setting(box)


@watched
def property_of_a_base_class(patch):
    class Base:
        @property
        def gain(self):
            return self.inner.value

    class Derived(Base):
        @property
        def gain(self):
            return super().gain + 1

    config = Derived()
    config.inner = Box(value=1.0)
    return lambda: config.gain, setting(config.inner, "value")


@watched
def special_method(patch):
    class Number:
        def __neg__(self):
            return -self.gain

    number = Number()
    number.gain = 1.0
    return lambda: -number, setting(number)


@watched
def special_method_that_appears(patch):
    class Flag:
        pass

    flag = Flag()
    return lambda: 1.0 if flag else 2.0, setting(Flag, "__len__", lambda self: 0)


@watched
def dynamic_attribute(patch):
    class Config:
        def __getattr__(self, name):
            return self.values[name]

    config = Config()
    config.values = {"gain": 1.0}
    return lambda: config.gain, lambda: config.values.update(gain=2.0)


@watched
def slots(patch):
    class Slotted:
        __slots__ = ("gain",)

    slotted = Slotted()
    return lambda: getattr(slotted, "gain", 1.0), setting(slotted)


@watched
def import_inside(patch):
    module = types.ModuleType("calibration")
    module.gain = 1.0
    patch.setitem(sys.modules, "calibration", module)

    def gain():
        from calibration import gain

        return gain

    return gain, setting(module)


@watched
def reloaded_module(patch):
    def install(value):
        patch.setitem(sys.modules, "calibration", types.ModuleType("calibration"))
        sys.modules["calibration"].gain = value

    def gain():
        import calibration

        return calibration.gain

    install(1.0)
    return gain, lambda: install(2.0)


@watched
def attribute_that_appears(patch):
    module = types.ModuleType("config")
    return lambda: getattr(module, "gain", 1.0), setting(module)


@watched
def attribute_that_takes_the_place_of_another(patch):
    boxes = [Box(other=0)]

    def change():
        del boxes[0].other
        boxes[0].gain = 2.0

    return lambda: 2.0 if hasattr(boxes[0], "gain") else 1.0, change


@watched
def attribute_of_a_tensor(patch):
    tensors = [torch.ones(())]
    return lambda: getattr(tensors[0], "gain", 1.0), setting(tensors[0])


@watched
def computed_name(patch):
    box, kind = Box(gain_0=1.0), 0
    return lambda: getattr(box, f"gain_{kind}"), setting(box, "gain_0")


@watched
def computed_name_of_a_computed_object(patch):
    boxes, kind = [Box(gain_0=1.0)], 0
    return lambda: getattr(boxes[0], f"gain_{kind}"), setting(boxes[0], "gain_0")


@watched
def either_object(patch):
    first, second = Box(gain=1.0), Box(gain=1.0)
    return lambda: (first if second else second).gain, setting(first)


@watched
def caught_attribute_error(patch):
    box = Box()

    def gain():
        try:
            return box.gain
        except AttributeError:
            return 1.0

    return gain, setting(box)


@watched
def error_caught_for_a_computed_object(patch):
    class Config:
        @property
        def gain(self):
            return boxes[0].level

    boxes, config = [Box()], Config()
    return lambda: getattr(config, "gain", 1.0), setting(boxes[0], "level")


@watched
def import_of_a_missing_name(patch):
    module = types.ModuleType("calibration")
    patch.setitem(sys.modules, "calibration", module)

    def gain():
        try:
            from calibration import level
        except ImportError:
            return 1.0
        return level

    return gain, setting(module, "level")


@watched
def property_added_to_the_class(patch):
    class Config(Box):
        pass

    config = Config(gain=1.0)
    return lambda: config.gain, setting(Config, "gain", property(lambda self: 2.0))


@watched
def caught_key_error(patch):
    settings = {}

    def gain():
        with contextlib.suppress(KeyError):
            return settings["gain"]
        return 1.0

    return gain, lambda: settings.update(gain=2.0)


@watched
def global_that_hides_a_builtin(patch):
    return lambda: abs(-1.0), lambda: patch.setitem(globals(), "abs", lambda v: 2.0)


@watched
def closure_of_a_closure(patch):
    value = 1.0

    def change():
        nonlocal value
        value = 2.0

    return lambda: sum(value for _ in range(2)), change


@watched
def default_argument(patch):
    def gain(value=1.0):
        return value

    return gain, setting(gain, "__defaults__", (2.0,))


@watched
def reloaded_code(patch):
    def gain():
        return 1.0

    return gain, setting(gain, "__code__", (lambda: 2.0).__code__)


@watched
def function_attribute(patch):
    def gain():
        return gain.value

    gain.value = 1.0
    return gain, setting(gain, "value")


@watched
def class_attribute(patch):
    class Base:
        gain = 1.0

    class Derived(Base):
        def read(self):
            return type(self).gain

    return Derived().read, setting(Derived)


@watched
def method_replaced_on_the_instance(patch):
    module = nn.Identity()
    return lambda: module(1.0), setting(module, "forward", lambda value: 2.0)


@watched
def changed_class(patch):
    first, second = (type("Kind", (), {"gain": gain}) for gain in (1.0, 2.0))
    instance = first()
    return lambda: instance.gain, setting(instance, "__class__", second)


@watched
def object_swapped_in_for_a_while(patch):
    holder, other = Box(config=Box(gain=1.0)), Box(gain=1.0)

    def read():
        return holder.config.gain

    def gain():
        first, kept = read(), holder.config
        holder.config = other
        second = read()
        holder.config = kept
        return first + second

    return gain, setting(other)


@watched
def loop_variable(patch):
    boxes = [Box(gain=1.0), Box(gain=1.0)]

    def gain():
        total = 0.0
        for box in boxes:
            total += box.gain
        return total

    return gain, setting(boxes[1])


@watched
def containers(patch):
    pair = collections.namedtuple("Pair", "left right")
    nested = pair(None, collections.OrderedDict(a=collections.deque([{1.0}])))
    return lambda: max(nested.right["a"][0]), lambda: nested.right["a"][0].add(2.0)


@watched
def bound_method_of_a_dictionary(patch):
    settings = {"gain": 1.0}
    return functools.partial(settings.get, "gain"), lambda: settings.update(gain=2.0)


@watched
def array_view(patch):
    array = np.ones(4)
    view = array[2:]
    return lambda: float(np.mean(view)), lambda: array.fill(2)


@watched
def array_as_a_tensor(patch):
    array = np.ones(1, dtype=np.float32)
    return lambda: torch.tensor(array), lambda: array.fill(2)


@watched
def enumeration(patch):
    level = enum.Enum("Level", {"LOW": 1.0, "HIGH": 2.0})
    box = Box(gain=level.LOW)
    return lambda: box.gain.value, setting(box, value=level.HIGH)


@watched
def environment(patch):
    return lambda: float(os.getenv("QTORCH_GAIN", "1")), lambda: patch.setenv("QTORCH_GAIN", "2")


@watched
def patched_library(patch):
    return lambda: math.tau, lambda: patch.setattr(math, "tau", 2.0)


@watched
def parameter_list(patch):
    weights = nn.ParameterList([torch.ones(())])
    return lambda: sum(weights), lambda: weights.append(torch.ones(()))


@watched
def parametrisation(patch):
    linear = nn.Linear(1, 1)
    change = functools.partial(parametrize.register_parametrization, linear, "bias", nn.Softplus())
    return lambda: linear.bias, change


@watched
def hook_added_later(patch):
    module = nn.Identity()
    return lambda: module(1.0), lambda: module.register_forward_hook(lambda *_: 2.0)


@watched
def hook_on_all_modules(patch):
    module, hooks = nn.Identity(), nn.modules.module._global_forward_hooks

    def double(called, _, output):
        return 2.0 if called is module else output

    return lambda: module(1.0), lambda: patch.setitem(hooks, -1, double)


@watched
def weight_set_to_none(patch):
    linear = nn.Linear(1, 1)
    return lambda: 2.0 if linear.bias is None else 1.0, setting(linear, "bias", None)


@watched
def label_of_a_new_weight(patch):
    linear = nn.Linear(1, 1)
    labelled = nn.Parameter(torch.ones(1))
    labelled.gain = 2.0
    return lambda: getattr(linear.bias, "gain", 1.0), setting(linear, "bias", labelled)


@watched
def weights_that_become_one(patch):
    first, second = nn.Linear(1, 1), nn.Linear(1, 1)
    return lambda: 2.0 if first.bias is second.bias else 1.0, setting(first, "bias", second.bias)


@watched
def gradient_that_is_cleared(patch):
    linear = nn.Linear(1, 1)
    linear.bias.grad = torch.ones(1)
    return lambda: 2.0 if linear.bias.grad is None else linear.bias.grad, linear.zero_grad


@watched
def operation_that_starts_to_fail(patch):
    matrix = torch.ones(1, 1)

    def gain():
        try:
            return torch.linalg.cholesky(matrix)[0]
        except RuntimeError:
            return 2.0

    return gain, matrix.neg_


@unwatched
def operation_that_stops_failing(patch):
    matrix = -torch.ones(1, 1)

    def gain():
        try:
            return torch.linalg.cholesky(matrix)[0]
        except RuntimeError:
            return 2.0

    return gain, matrix.neg_


def from_file(read):
    def program(patch):
        Path("gain.txt").write_text("1")
        return lambda: float(read("gain.txt")), lambda: Path("gain.txt").write_text("2.0")

    return program


UNWATCHED |= {
    "pathlib": from_file(lambda name: Path(name).read_text()),
    "loadtxt": from_file(np.loadtxt),
    "fromfile": from_file(lambda name: np.fromfile(name, sep=" ")[0]),
    "file size": from_file(os.path.getsize),
    "open through map": from_file(lambda name: next(map(io.FileIO, [name])).read()),
    "stat through partial": from_file(lambda name: functools.partial(os.stat, name)().st_size),
}


@unwatched
def missing_file(patch):
    def gain():
        try:
            return float(Path("gain.txt").read_text())
        except FileNotFoundError:
            return 1.0

    return gain, lambda: Path("gain.txt").write_text("2")


@unwatched
def cached_function(patch):
    box = Box(gain=1.0)
    cached = functools.lru_cache(lambda: box.gain)
    cached()

    def change():
        box.gain = 2.0
        cached.cache_clear()

    return cached, change


@unwatched
def attribute_getter(patch):
    box = Box(gain=1.0)
    return lambda: operator.attrgetter("gain")(box), setting(box)


@unwatched
def getattr_through_map(patch):
    box = Box(gain=1.0)
    return lambda: next(map(getattr, [box], ["gain"])), setting(box)


@unwatched
def format_field(patch):
    box = Box(gain=1.0)
    return lambda: float("{0.gain}".format(box)), setting(box)  # noqa: UP030, UP032


@unwatched
def all_attributes(patch):
    box = Box(gain=1.0)
    return lambda: vars(box)["gain"] + box.__dict__["gain"], setting(box)


@unwatched
def tensor_subclass(patch):
    class Scaled(torch.Tensor):
        gain = 1.0

    tensor = torch.ones(()).as_subclass(Scaled)
    return lambda: tensor.gain, setting(Scaled)


@unwatched
def weak_reference(patch):
    box = Box(gain=1.0)
    proxy = weakref.proxy(box)
    return lambda: proxy.gain, setting(box)


@unwatched
def thread_local(patch):
    local = threading.local()
    local.gain = 1.0
    return lambda: local.gain, setting(local)


@unwatched
def buffer_of_bytes(patch):
    data = bytearray([1])
    return lambda: data[0], lambda: data.insert(0, 2)


@unwatched
def large_array(patch):
    array = np.ones(1 << 20)
    return lambda: float(array[5]), lambda: array.fill(2)


@unwatched
def seeded_generator(patch):
    box = Box(seed=1)

    def gain():
        return torch.rand((), generator=torch.Generator().manual_seed(box.seed))

    return gain, setting(box, "seed", 2)


@unwatched
def reseeded_generator(patch):
    box, generator = Box(seed=1), torch.Generator()
    return lambda: torch.rand((), generator=generator.manual_seed(box.seed)), setting(
        box, "seed", 2
    )


@unwatched
def global_seed(patch):
    box = Box(seed=1)

    def gain():
        torch.manual_seed(box.seed)
        return torch.rand(())

    return gain, setting(box, "seed", 2)


@unwatched
def array_reused_within_a_call(patch):
    box = Box(gain=1.0)

    def gain():
        array = np.ones(1, dtype=np.float32)
        first = torch.tensor(array)
        array += box.gain
        return first + torch.tensor(array)

    return gain, setting(box)


@contextlib.contextmanager
def hook(kind):
    """Occupy the thread's trace or profile hook."""
    events, before = [], getattr(sys, f"get{kind}")()

    def note(frame, event, _):
        events.append((frame.f_code.co_qualname, event))
        return note

    getattr(sys, f"set{kind}")(note)
    try:
        yield events
        assert getattr(sys, f"get{kind}")() is note
    finally:
        getattr(sys, f"set{kind}")(before)


def count_recordings():
    return mock.patch.object(driver, "record", wraps=driver.record)


@pytest.mark.parametrize("in_debugger", [False, True])
@pytest.mark.parametrize("name", [*WATCHED, *UNWATCHED])
def test_layer_follows_the_program(name, in_debugger, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    gain, change = (WATCHED | UNWATCHED)[name](monkeypatch)
    layer = QuantumLayer(Turn(gain), 1, backend="torch")
    with count_recordings() as record, hook("trace") if in_debugger else contextlib.nullcontext():
        outputs = [layer(X) for _ in range(2)]
    before = (X[:, :1] * gain()).cos()
    assert_close(outputs, [before, before])
    if name in UNWATCHED:
        assert layer.untraced_because
    elif not in_debugger:
        assert (layer.untraced_because, record.call_count) == (None, 1)
    change()
    after = (X[:, :1] * gain()).cos()
    assert not after.allclose(before)
    assert_close([layer(X), layer(X)], [after, after])


def counting_generator():
    yield from itertools.count(1)


def counting_list():
    calls = []
    return lambda: calls.append(None) or len(calls)


def counting_buffer():
    module = nn.Module()
    module.register_buffer("calls", torch.zeros(()))

    def gain():
        module.calls = module.calls + 1
        return module.calls

    return gain


def counting_array():
    calls = np.zeros(1)
    return lambda: float(np.add(calls, 1, out=calls)[0])


def counting_closure():
    calls = 0

    def gain():
        nonlocal calls
        calls += 1
        return calls

    return gain


def counting_class():
    class Counted:
        calls = 0

        def __init__(self):
            Counted.calls += 1

    return lambda: Counted().calls


COUNTERS = {
    "iterator": lambda: functools.partial(next, itertools.count(1)),
    "bound method": lambda: iter(range(1, 9)).__next__,
    "generator": lambda: functools.partial(next, counting_generator()),
    "popped list": lambda: list(range(8, 0, -1)).pop,
    "growing list": counting_list,
    "buffer": counting_buffer,
    "array": counting_array,
    "closure": counting_closure,
    "class": counting_class,
}


@pytest.mark.parametrize("name", COUNTERS)
def test_program_that_counts_its_calls(name):
    layer = QuantumLayer(Turn(COUNTERS[name]()), 1, backend="torch")
    for call in range(1, 8):
        assert_close(layer(X), (call * X[:, :1]).cos())
        assert layer.untraced_because


@pytest.mark.parametrize(
    "source",
    [time.time, datetime.datetime.now, random.SystemRandom().random, np.random.rand, os.getpid],
)
def test_clocks_and_entropy_are_read_on_every_call(source):
    layer = QuantumLayer(Turn(lambda: 1.0 if source() else 2.0), 1)
    with count_recordings() as record:
        for _ in range(3):
            layer(X)
    assert record.call_count == 3


@pytest.mark.parametrize(
    "normalise",
    [
        lambda x, mean: nn.functional.batch_norm(x, mean, torch.ones(2), training=True),
        lambda x, mean: nn.functional.instance_norm(x.T[None], mean, torch.ones(2)),
    ],
)
def test_statistic_read_before_it_is_updated(normalise):
    mean = torch.zeros(2)

    def gain():
        before = mean[0] + 1
        normalise(X, mean)
        return before

    layer = QuantumLayer(Turn(gain), 1, backend="torch")
    for _ in range(3):
        expected = (X[:, :1] * (mean[0] + 1)).cos()
        assert_close(layer(X), expected)


def test_only_what_ran_and_was_read_counts():
    data = np.ones((1 << 20, 2))  # 16 MiB
    box = Box(verbose=False, log=sys.stdout, history=[])

    def gain():
        if box.verbose:
            print(time.time(), file=box.log)
        return data.shape[1]

    layer = QuantumLayer(Turn(gain), 1)
    QuantumLayer(Turn(lambda: 2), 1)(X)
    tracemalloc.start()
    with count_recordings() as record:
        for step in range(3):
            box.history.append(step)
            assert_close(layer(X), (2 * X[:, :1]).cos())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 4
    assert record.call_count == 1 or sys.gettrace()  # under coverage, lines are not told apart


def test_an_error_in_one_call_does_not_end_tracing():
    matrix = torch.ones(1, 1)
    layer = QuantumLayer(Turn(lambda: torch.linalg.cholesky(matrix)[0]), 1)
    layer(X)
    matrix.neg_()
    with pytest.raises(RuntimeError, match="positive-definite"):
        layer(X)
    matrix.fill_(4)
    assert_close(layer(X), (2 * X[:, :1]).cos())
    assert layer.untraced_because is None


def test_custom_torchquantum_gate():
    box = Box(gain=1.0)

    class Gate(tq.Operation):
        num_params, num_wires, op_name = 0, 1, "mine"

        @staticmethod
        def func(qdev, wires, **_):
            tq.functional.rx(qdev, wires=wires[0], params=torch.tensor([box.gain]))

    layer = QuantumLayer(circuits.Chain(Gate(wires=0)), 1)
    for box.gain in (1.0, 2.0):
        assert layer().item() == pytest.approx(math.cos(box.gain), abs=1e-6)
        assert layer.untraced_because is None


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.op_list[3].wires.reverse(),
        lambda layer: setattr(layer.op_list[1], "inverse", True),
        lambda layer: setattr(layer.op_list[1], "func", tq.functional.ry),
        lambda layer: layer.op_list.insert(0, tq.Hadamard(wires=1)),
        lambda layer: layer.op_list[1].params.data.add_(1),
    ],
)
def test_edited_torchquantum_layer(change):
    gates = tq.RandomLayer([0, 1], n_ops=1)
    gates.op_list = tq.QuantumModuleList(
        [
            tq.RY(has_params=True, init_params=0.4, wires=[0]),
            tq.RX(has_params=True, init_params=0.9, wires=[1]),
            tq.S(wires=[0]),
            tq.CNOT(wires=[0, 1]),
        ]
    )
    layer = QuantumLayer(gates, 2, "state")
    before = layer()
    change(gates)
    assert not layer().allclose(before)
    assert_close(layer(), QuantumLayer(gates, 2, "state", "torchquantum")())


@pytest.mark.parametrize("kinds", [["trace"], ["profile"], ["trace", "profile"]])
def test_hooks_of_other_tools_keep_working(kinds):
    layer = QuantumLayer(circuits.Chain(circuits.AngleEncoding(2), tq.Op2QAllLayer(tq.CNOT, 2)), 2)
    with contextlib.ExitStack() as stack:
        seen = [stack.enter_context(hook(kind)) for kind in kinds]
        output = layer(X)
    assert_close(output, X.cos().cumprod(1))
    assert all(("AngleEncoding.forward", "call") in events for events in seen)
    assert (layer.untraced_because is None) == (len(kinds) == 1) or sys.gettrace()


def test_profiler_sees_the_circuit():
    with cProfile.Profile() as profile:
        QuantumLayer(circuits.Reuploading(2), 2)(X)
    assert "entangle" in pstats.Stats(profile).get_stats_profile().func_profiles


def test_garbage_collection_is_not_taken_for_the_circuit(monkeypatch):
    collections_seen = []
    layer, thresholds = QuantumLayer(circuits.Reuploading(2, 20), 2), gc.get_threshold()
    gc.callbacks.append(lambda phase, _: collections_seen.append(time.time()))
    gc.set_threshold(50, 10_000, 10_000)
    try:
        layer(X)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert collections_seen
    assert layer.untraced_because is None


def test_other_threads_are_not_watched():
    seen = []

    def gain():
        thread = threading.Thread(target=lambda: seen.append((sys.gettrace(), sys.getprofile())))
        thread.start()
        thread.join()
        return 1.0

    gain()
    QuantumLayer(Turn(gain), 1)(X)
    assert type(seen[0][0]) is type(seen[1][0])
    assert seen[0][1] is seen[1][1]
