"""What a user can say about a table, and how to tell them to say it."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass
class Options:
    """The arguments of `Table` that govern reading."""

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

    def __post_init__(self) -> None:
        if self.task not in ("auto", "classification", "regression"):
            raise ValueError(f"task must be auto, classification or regression, got {self.task!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")
        if not isinstance(self.header, bool | None):
            raise ValueError(f"header must be true or false, got {self.header!r}")

    def override(self, option: str, more: Iterable[str]) -> str:
        """What to type to add `more` to a list option, quoted for both Hydra and the shell."""
        items = [
            item if item.isascii() and item.isidentifier() else json.dumps(item, ensure_ascii=False)
            for item in dict.fromkeys([*getattr(self, option), *more])
        ]
        return shlex.quote(f"data.{option}=[{','.join(items)}]")
