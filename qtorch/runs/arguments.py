"""Write and mend Hydra overrides, whose grammar gives `=`, `,` and brackets a meaning."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException

# Keys whose value is one name: data.path, hydra.run.dir, circuit.qasm_file, data.target.
_NAMING_KEY = re.compile(r"(^|[._])(path|dir|file|target)$")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def merge(*groups: Sequence[str]) -> list[str]:
    """Later overrides of a key replace earlier ones."""
    return list({key_of(override): override for group in groups for override in group}.values())


def setting(key: str, value: Any) -> str:
    if isinstance(value, str):
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return f"{key}={json.dumps(value)}"


def literal(text: str) -> str:
    """Escape `${`, which OmegaConf would read as a reference to another key."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quote_paths(argument: str) -> str:
    """Put quotes around a path that Hydra would refuse, or read as a list or a number."""
    key, _, value = argument.partition("=")
    if not value or key.startswith("-") or value[0] in "'\"":
        return argument
    exists = os.path.exists(value)  # noqa: PTH110 (Path.exists raises for a very long value)
    is_name = bool(_NAMING_KEY.search(key))
    if not (exists or is_name):
        return argument
    quoted = setting(key, literal(value) if exists else value)
    try:
        (parsed,) = OverridesParser.create().parse_overrides([argument])
    except OverrideParseException:
        return quoted
    is_path = is_name and not key.endswith("target") and (exists or key == "hydra.run.dir")
    is_read_as_typed = not parsed.is_sweep_override() and parsed.value() == literal(value)
    return quoted if is_path and not is_read_as_typed else argument


def for_shell(key: str, text: str) -> str:
    """The override that sets `key` to `text`, as one types it."""
    is_plain = re.fullmatch(r"[\w./-]+", text, re.ASCII)
    return shlex.quote(f"{key}={text}" if is_plain else f"{key}={_in_double_quotes(text)}")


def _in_double_quotes(text: str) -> str:
    return QuotedString(literal(text), Quote.double).with_quotes()


def quoting_hint(override: str) -> str:
    """What to do about an override that Hydra cannot parse."""
    key, has_value, value = override.partition("=")
    if not has_value or not re.fullmatch(r"[+~]*[\w./@-]+", key):
        return (
            f"{override!r} is not KEY=VALUE; if it is the rest of a value with spaces, put quotes "
            f"around all of it, as in {for_shell('data.path', 'my table.csv')}"
        )
    if value.startswith(("[", "{")):
        return (
            f"cannot read {override}; close each bracket, and put quotes around text that holds "
            f"""special characters, as in '{key}=["a (b)","c=d"]'"""
        )
    return f"cannot read {override}; if the value is text, quote it: {for_shell(key, value)}"
