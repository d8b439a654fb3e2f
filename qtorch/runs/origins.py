"""Tell whose code a file or a stack frame is: qtorch's, a library's or the user's."""

import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import FrameType


def is_installed(path: Path) -> bool:
    """Whether the file came with Python or with an installed package."""
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_within(name: str, packages: Iterable[str]) -> bool:
    """Whether the dotted name is one of the packages, or lies inside one."""
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def is_ours(frame: FrameType) -> bool:
    return is_within(module_of(frame), ("qtorch", "hydra_plugins.qtorch_comparison"))


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    has_no_file = file.startswith("<")  # frozen or generated code
    return not (is_ours(frame) or has_no_file or is_installed(Path(file)))
