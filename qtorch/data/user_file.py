"""What the data modules that read a user's file have in common."""

from pathlib import Path
from typing import Any

from qtorch.data.splits import Splits


class UserFile(Splits):
    """Splits of the file `path`, or of an example if that is None."""

    path: Path | None

    def __init__(self, batch_size: int, seed: int) -> None:
        super().__init__(batch_size, seed)
        self._notes: dict[str, dict[str, str]] = {}

    def input_files(self) -> list[Path]:
        return [] if self.path is None else [self.path]

    def column_notes(self) -> list[dict[str, str]]:
        """What became of each column of the file read last, as "column", "used as" and "note"."""
        return [{"column": name} | entry for name, entry in self._notes.items()]


def check_unchanged(path: Path | None, stored: dict[str, Any], digest: str) -> None:
    """Refuse a training file whose digest is not the `stored` one, if there is one yet."""
    if stored.get("digest", digest) != digest:
        raise ValueError(
            f"{path} has changed since training, so its split is void; "
            "restore it, start a new run, or evaluate with --table"
        )
