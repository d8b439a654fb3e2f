"""Find the user's own Python modules that a config runs, without importing them."""

import ast
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from qtorch.runs import origins

# An upgrade of these must not keep a run from resuming.
_LIBRARIES = {"qtorch", "torch", "torchvision", "torchquantum", "lightning", "sklearn"}


def users_modules(targets: Iterable[str]) -> dict[str, Path]:
    """The modules of the `_target_` names, and the user's modules that those import, by name.

    An installed package counts as the user's if a target names it and it is not in `_LIBRARIES`.
    """
    waiting = [target.rpartition(".")[0] for target in targets]
    named_packages = {module.partition(".")[0] for module in waiting}
    seen = set()
    found = {}
    while waiting:
        module = waiting.pop()
        package = module.partition(".")[0]
        if not module or module in seen or package in _LIBRARIES | sys.stdlib_module_names:
            continue
        seen.add(module)
        waiting.append(module.rpartition(".")[0])  # importing a module runs its packages too
        file = source_file(module)
        if file and (package in named_packages or not origins.is_installed(file)):
            found[module] = file
            waiting += _imports(module, file)
    return found


def source_file(module: str) -> Path | None:
    package, *parts = module.split(".")
    spec: ModuleSpec | None
    try:
        spec = find_spec(package)
    except ValueError:  # a module that was made by hand, or the main script
        return None
    for part in parts:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(folders)) if folders else None
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def _imports(module: str, file: Path) -> Iterator[str]:
    """All that the file may import, inside its functions too. Some of these are not modules."""
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # compiled code, or a fault that importing it will report
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                parent = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:  # a relative import that the file guards itself
                continue
            yield from (f"{parent}.{alias.name}" for alias in node.names)
