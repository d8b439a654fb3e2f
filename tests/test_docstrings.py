"""The public names document their arguments, and the examples in docstrings run."""

import dataclasses
import doctest
import importlib
import inspect
from pathlib import Path

import griffe
import pytest

import qtorch
from tests.test_public_names import PUBLIC

SOURCE = Path(qtorch.__file__).parent
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


def is_ours(value):
    return str(getattr(value, "__module__", None)).startswith("qtorch.")


def is_named_tuple(value):
    return inspect.isclass(value) and issubclass(value, tuple)


def sections(value, kind):
    """The contents of the sections of one kind, as the manual's reference reads them."""
    parsed = griffe.Docstring(value.__doc__ or "").parse("google", warnings=False)
    return [item for section in parsed if section.kind.value == kind for item in section.value]


def arguments(value):
    if inspect.isclass(value) and not (is_ours(value.__init__) or is_named_tuple(value)):
        return []  # such as nn.Module's own (*args, **kwargs)
    return sorted(inspect.signature(value).parameters.keys() - {"self", "cls"})


def documented_arguments(value):
    items = sections(value, "parameters")
    if is_named_tuple(value) or dataclasses.is_dataclass(value):
        items += sections(value, "attributes")
    return sorted(item.name.lstrip("*") for item in items if item.description.strip())


def public_callables(package):
    """Its classes and functions, and those of a plain module in it, such as `presets`."""
    module = importlib.import_module(package)
    values = [getattr(module, name) for name in getattr(module, "__all__", [])]
    for plain in [v for v in values if inspect.ismodule(v) and v.__name__ not in PUBLIC]:
        members = inspect.getmembers(plain, inspect.isfunction)
        values += [f for name, f in members if f.__module__ == plain.__name__ and name[0] != "_"]
    return [value for value in values if callable(value)]


def methods_with_args(value):
    members = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []
    return [method for _, method in members if is_ours(method) and sections(method, "parameters")]


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    """Each starts from an empty namespace, as it does for a reader who copies it."""
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    results = doctest.testmod(module, globs={}, verbose=False, report=False)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("name", qtorch.__all__)
def test_a_top_level_name_has_args_and_an_example(name):
    value = getattr(qtorch, name)
    assert any(kind.value == "examples" for kind, _ in sections(value, "examples"))
    assert inspect.getmodule(value).__name__ in MODULES_WITH_EXAMPLES
    assert inspect.ismodule(value) or sections(value, "parameters")


@pytest.mark.parametrize("package", PUBLIC)
def test_the_documented_arguments_are_the_real_ones(package):
    """A method may leave out `Args:` if its summary says enough, but may not have a wrong one."""
    values = public_callables(package)
    assert [value for value in values if not value.__doc__] == []
    values += [method for value in values for method in methods_with_args(value)]
    documented = {value.__qualname__: documented_arguments(value) for value in values}
    assert documented == {value.__qualname__: arguments(value) for value in values}
