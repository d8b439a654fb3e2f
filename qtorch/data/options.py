"""What a user can say about a table, and how to tell them to say it."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Names = str | Sequence[str] | None


@dataclass
class Options:
    """The arguments of `Table` and `Series` that govern reading."""

    target: str
    task: str
    drop: list[str]
    keep: list[str]
    categorical: list[str]
    missing: list[str]
    decimal: str | None
    keep_case: bool | None
    encoding: str
    header: bool | None
    separator: str | None = None  # set for new rows that have no header to show it
    for_new_rows: bool = False  # predict and evaluate take flags in place of Hydra's overrides
    time_format: str | None = None
    ragged: bool = False  # rows may end early, as sequences of unequal length do
    whole_lists: bool = False  # a Parquet list is written out with all its items and digits

    def __post_init__(self) -> None:
        if self.task not in ("auto", "classification", "regression"):
            raise ValueError(f"task must be auto, classification or regression, got {self.task!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")
        if self.time_format is not None and "%" not in str(self.time_format):
            raise ValueError(f"time_format must be like %d/%m/%Y, got {self.time_format!r}")
        if not isinstance(self.header, bool | None):
            raise ValueError(f"header must be true or false, got {self.header!r}")

    def setting(self, option: str, value: str) -> str:
        """What to type in a shell to set an option."""
        if self.for_new_rows:
            return shlex.quote(f"--{option.replace('_', '-')}={value}")
        return shlex.quote(f"data.{option}={_quoted_for_hydra(value)}")

    def adding(self, option: str, more: Iterable[str]) -> str:
        """What to type in a shell to add `more` to a list option."""
        if self.for_new_rows:
            return " ".join(self.setting(option, item) for item in dict.fromkeys(more))
        items = dict.fromkeys([*getattr(self, option), *more])
        return shlex.quote(f"data.{option}=[{','.join(map(_quoted_for_hydra, items))}]")


def as_list(names: Names) -> list[str]:
    """An option that may be absent, one name or several. Hydra turns some names into numbers."""
    if names is None:
        return []
    return [str(names)] if isinstance(names, str | int | float) else list(map(str, names))


def _quoted_for_hydra(text: str) -> str:
    """Hydra must not take the text for a number, a keyword, a list or an interpolation."""
    if re.fullmatch(r"(?i)(?!(true|false|null|inf|nan)$)[a-z_][a-z_0-9]*|\.", text):
        return text
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    text = re.sub(r'(\\*)("|$)', r"\1\1\2", text).replace('"', r"\"")
    return f'"{text}"'
