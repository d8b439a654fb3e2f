"""What `import qtorch` itself must do. It imports nothing slow."""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

HOME_PROCESS = os.getpid()  # a process with another id has been forked since

_OPERATOR = "qtorch.support.portable"


def define_operator_with_torch() -> None:
    """Define qtorch's operator as soon as torch is there, so that exported files can be loaded."""
    if sys.modules.get("torch"):
        importlib.import_module(_OPERATOR)
    else:
        sys.meta_path.insert(0, _AfterTorch())


class _AfterTorch:
    """An import hook that lets Python find torch as usual, and leaves once torch has loaded."""

    _is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_define(module: ModuleType) -> None:
            loader.exec_module = execute
            execute(module)
            if module.__name__ == name and self in sys.meta_path:
                sys.meta_path.remove(self)
                importlib.import_module(_OPERATOR)

        loader.exec_module = execute_and_define
        return spec
