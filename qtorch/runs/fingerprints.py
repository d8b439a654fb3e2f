"""SHA-256 digests of all that a run reads, so that no result mixes two versions of an input.

`inputs.json` in a run's or a sweep's folder holds:

- "files": by path, what the config names, what the data module lists in `input_files()`, and what
  the data module or the model was seen to read;
- "code": by name, the user's modules;
- "configs": by path, the YAML files from which a running comparison composes its jobs;
- "outputs": those of "files" that the run itself writes, and which may therefore change.
"""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from qtorch.runs import folders, sources
from qtorch.runs.building import Config
from qtorch.runs.migration import FORMAT

RECORD = "inputs.json"
SAVED_AT_ONCE = 20  # files; any further ones are saved before and after the training
MAX_FILES_SEEN = 1000  # beyond these, a loader is going through a folder of samples
MAX_FOLDER_BYTES = 1 << 30  # a larger folder is judged by its files' names and sizes
_FOLDER_KEY = re.compile(r"(^|_)(path|dir|directory|folder|root)s?$")


class Fingerprints:
    """What one run, or one comparison, has read so far."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self.code: dict[str, str] = {}
        self.configs: dict[str, str] = {}
        self._written: set[Path] = set()
        self._folder: Path | None = None

    def on_open(self, path: Path, for_writing: bool) -> None:
        """The listener for `reads.listening`."""
        if self._folder and path.resolve().is_relative_to(self._folder.resolve()):
            return
        if for_writing:
            is_new = path.resolve() not in self._written
            self._written.add(path.resolve())
            if is_new and str(path) in self.files:
                self.save()  # at once, or a job beside this one would find a changed input
        elif len(self.files) < MAX_FILES_SEEN:
            known = len(self.files)
            self.add_files([path])
            if known < len(self.files) <= SAVED_AT_ONCE:
                self.save()  # the run may be killed before it next saves

    def add_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if str(path) not in self.files and (found := digest(path)):
                self.files[str(path)] = found

    def add_data(self, data: Any, config: Config, results: Path) -> None:
        self.add_files(map(Path, data.input_files()) if hasattr(data, "input_files") else ())
        self.add_config(config, ["data"], results)

    def add_config(self, config: Config, parts: Iterable[str], results: Path) -> None:
        """Add the files and the code that these parts of the config name.

        `results` is the folder that is being written, which no folder of inputs can hold.
        """
        targets = []
        for part in parts:
            for key, text in _texts(config[part], part):
                if key == "_target_":
                    targets.append(text)
                elif _names_an_input(key, text, results):
                    self.add_files([Path(text).expanduser()])
        for module, file in sources.users_modules(targets).items():
            self.code.setdefault(module, digest(file) or "")

    def keep_in(self, folder: Path) -> None:
        """From now on `save` writes to this folder, and keeps what an earlier attempt stored."""
        if (folder / RECORD).exists():
            stored = folders.read_versioned(folder / RECORD)
            self.files |= stored["files"]
            self.code |= stored["code"]
            self._written |= {Path(name).resolve() for name in stored["outputs"]}
        self._folder = folder
        self.save()

    def save(self) -> None:
        if self._folder is not None:
            self.overwrite(self._folder)

    def overwrite(self, folder: Path) -> None:
        record = {
            "format": FORMAT,
            "files": self.files,
            "code": self.code,
            "configs": self.configs,
            "outputs": [name for name in self.files if Path(name).resolve() in self._written],
        }
        folders.write_json(folder / RECORD, record)


def refuse_changes(runs: Iterable[Path], kinds: Sequence[str] = ("files", "code")) -> None:
    """Raise if something that these folders were computed from is different now.

    An input that is gone is no change: a run that needs it fails by itself.
    """
    digest_once = functools.cache(digest)
    locate_once = functools.cache(sources.source_file)
    for run, kind, name, stored in _stored_digests(runs, kinds):
        path = locate_once(name) if kind == "code" else Path(name)
        if path and digest_once(path) not in (stored, None):
            raise ValueError(
                f"{path} has changed since {run} was started, and results of the two versions "
                "must not be mixed; restore it, or choose another hydra.run.dir"
            )


def refuse_mixture(runs: Iterable[Path]) -> None:
    """Raise if two of these runs read different versions of one input."""
    first_seen: dict[tuple[str, str], tuple[Path, str]] = {}
    for run, kind, name, stored in _stored_digests(runs, ("files", "code")):
        first_run, expected = first_seen.setdefault((kind, name), (run, stored))
        if stored != expected:
            raise ValueError(
                f"{name} changed between {first_run} and {run}, so they cannot be compared; "
                "delete the runs of the version that you do not want, and repeat the command"
            )


def _stored_digests(
    runs: Iterable[Path], kinds: Sequence[str]
) -> Iterator[tuple[Path, str, str, str]]:
    """Each run, kind of input, name and digest. Folders of format 1 have none."""
    records = {run: folders.read_versioned(run / RECORD) for run in runs if (run / RECORD).exists()}
    outputs = {name for record in records.values() for name in record["outputs"]}
    for run, record in records.items():
        for kind in kinds:
            for name, stored in record[kind].items():
                if name not in outputs:
                    yield run, kind, name, stored


def digest(path: Path) -> str | None:
    """Of a file or a whole folder. None for anything else, such as a pipe."""
    try:
        if path.is_dir():
            return _folder_digest(path)
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # text that is no path, or a file that the run cannot read either
        return None


def _folder_digest(folder: Path) -> str:
    sizes = {
        file.relative_to(folder): file.stat().st_size
        for file in sorted(folder.rglob("*"))
        if file.is_file()
    }
    is_small = sum(sizes.values()) <= MAX_FOLDER_BYTES
    listing = [
        (name.as_posix(), digest(folder / name) if is_small else size)
        for name, size in sizes.items()
        if not any(part.startswith((".", "__pycache__")) for part in name.parts)
    ]
    return hashlib.sha256(repr(listing).encode()).hexdigest()


def _names_an_input(key: str, text: str, results: Path) -> bool:
    """Any existing file does. A folder needs a fitting key, as a column may share its name."""
    name = os.path.expanduser(text)  # noqa: PTH111 (pathlib raises for text that is no path)
    if os.path.isdir(name):  # noqa: PTH112
        holds_results = results.resolve().is_relative_to(Path(name).resolve())
        return bool(_FOLDER_KEY.search(key)) and not holds_results
    return os.path.isfile(name)  # noqa: PTH113


def _texts(node: Any, key: str) -> Iterator[tuple[str, str]]:
    """Each string in a config, with its key."""
    if isinstance(node, str):
        yield key, node
    elif isinstance(node, dict):
        for name, child in node.items():
            yield from _texts(child, str(name))
    elif isinstance(node, list):
        for child in node:
            yield from _texts(child, key)
