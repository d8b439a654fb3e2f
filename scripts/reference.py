"""Write docs/reference.md from the signatures and docstrings of the public names."""

import ast
import importlib
import inspect
import textwrap
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
PACKAGES = ["", "circuits", "born", "sequence", "kernels", "shadows", "boltzmann"]
PACKAGES += ["baselines", "data", "tasks", "runs"]


def _call(name: str, function: Any) -> str:
    """Read from the source, so that the page is the same under every version of Python."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(node, ast.FunctionDef)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    node.args.args = [a for a in node.args.args if a.arg not in ("self", "cls")]
    return f"{name}({ast.unparse(node.args)})"


def _is_ours(member: Any) -> bool:
    written = (
        inspect.isfunction(member) and Path(inspect.unwrap(member).__code__.co_filename).exists()
    )
    return written and member.__module__.startswith("qtorch")


def _entry(name: str, value: Any) -> str:
    function = value.__init__ if inspect.isclass(value) else value
    lines = [_call(name, function) if _is_ours(function) else name]
    lines = textwrap.wrap(lines[0], 96, subsequent_indent=" " * 4)
    lines += ["", inspect.cleandoc(value.__doc__ or "")]
    for method, member in vars(value).items() if inspect.isclass(value) else ():
        member = getattr(member, "__func__", member)
        target = member.fget if isinstance(member, property) else member
        if not method.startswith("_") and _is_ours(target) and target.__doc__:  # type: ignore[union-attr]
            title = method if isinstance(member, property) else _call(method, member)
            lines += ["", f".{title}", textwrap.indent(inspect.cleandoc(target.__doc__), " " * 4)]  # type: ignore[union-attr]
    return f"### {name}\n\n```text\n" + "\n".join(lines).rstrip() + "\n```\n"


def render() -> str:
    parts = ["# API reference\n\nGenerated from the docstrings by `python -m scripts.reference`.\n"]
    seen: list[Any] = []
    for package in PACKAGES:
        module = importlib.import_module(f"qtorch.{package}".rstrip("."))
        parts.append(f"## {module.__name__}\n")
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if (inspect.isclass(value) or inspect.isfunction(value)) and value not in seen:
                seen.append(value)
                parts.append(_entry(name, value))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
