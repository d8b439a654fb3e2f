"""Checkpoints that are written atomically and can be loaded without trusting them.

Beside Lightning's entries, the key "qtorch" holds the format's version and the resolved config.
Since format 2, the comment of torch's zip archive is a SHA-256 digest of all bytes before it.
"""

import hashlib
import io
import pickle
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn

from qtorch.circuits import from_qasm
from qtorch.runs import migration
from qtorch.runs.building import Config, build_data, build_task, locate
from qtorch.runs.migration import FORMAT
from qtorch.runs.origins import is_within
from qtorch.support.files import write_atomically

TRUSTED = ("qtorch", "torch.nn", "torchquantum")
_DIGEST_BYTES = 64
# A zip archive ends with this mark, 16 bytes of counts, its comment's length, and the comment.
_END_MARK = b"PK\x05\x06"
_END_BYTES = 22
_FOLDER_FLAG = 0x10  # torch leaves a tensor uninitialised if its entry claims to be a folder


def save(path: Path, content: dict[str, Any], config: Config) -> None:
    stored = content.get("hyper_parameters", {})  # live modules would not load, and need not
    content = content | {"hyper_parameters": {k: v for k, v in stored.items() if _is_plain(v)}}
    file = io.BytesIO()
    torch.save(content | {"qtorch": {"format": FORMAT, "config": config}}, file)
    archive = file.getvalue()[:-2] + _DIGEST_BYTES.to_bytes(2, "little")
    write_atomically(path, archive + _digest(archive))


def _digest(archive: bytes) -> bytes:
    return hashlib.sha256(archive).hexdigest().encode()


def _is_intact(content: bytes) -> bool:
    """Without a digest, as in format 1, each entry's CRC is checked, which torch omits."""
    has_comment = not (content[-_END_BYTES:].startswith(_END_MARK) and content.endswith(b"\0\0"))
    if has_comment:
        return _digest(content[:-_DIGEST_BYTES]) == content[-_DIGEST_BYTES:]
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            has_folders = any(entry.external_attr & _FOLDER_FLAG for entry in archive.infolist())
            return not has_folders and archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, OverflowError):
        return False


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return type(value) in (bool, int, float, str, type(None))


def read(path: str | Path) -> dict[str, Any]:
    """The checkpoint's content, with its config in today's names. Nothing is built or imported."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no checkpoint {path}")
    stored = Path(path).read_bytes()
    if not _is_intact(stored):
        raise ValueError(
            f"{path} is damaged, cut short or not a checkpoint; restore it from a copy, or delete "
            "its run's folder and train again"
        )
    try:
        content = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged, or holds more than tensors and plain data") from error
    if not isinstance(content, dict) or "qtorch" not in content:
        raise ValueError(f"{path} was not written by qtorch-train")
    version = content["qtorch"]["format"]
    migration.refuse_newer(path, version)
    config = migration.upgrade_config(content["qtorch"]["config"], version)
    return content | {"qtorch": {"format": FORMAT, "config": config}}


class CheckpointIO(TorchCheckpointIO):
    """Lightning's own save is atomic only if the temporary folder shares the file system."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        save(Path(path), checkpoint, self.config)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read(path)


def load(path: str | Path, trust: Sequence[str] = ()) -> tuple[Any, Any]:
    """Rebuild a trained model and its data module from a checkpoint of `train.py`.

    The checkpoint may name only modules and data modules of qtorch, torch.nn and TorchQuantum,
    unless you trust more.

    Args:
        path: the checkpoint file.
        trust: the names of further packages, from which the checkpoint may build anything.

    Returns:
        The trained model, in eval mode, and its data module, which has read no file yet.
    """
    content = read(path)
    config = content["qtorch"]["config"]
    _check_targets([config["model"], config["data"]], trust)
    with isolate_rng():
        task = build_task(config)
    task.load_state_dict(content["state_dict"])
    data = build_data(config["data"])
    if data is not None and (state := content.get(type(data).__qualname__)):
        data.load_state_dict(state)
    return task.eval(), data


def _check_targets(node: Any, trusted: Sequence[str]) -> None:
    if isinstance(node, dict) and "_target_" in node:
        name = str(node["_target_"])
        if not is_within(name, (*TRUSTED, *trusted)):
            raise ValueError(
                f"the checkpoint asks to build {name!r}; if that code is yours, allow it with "
                f"--trust {name.partition('.')[0]}"
            )
        target = locate(name)
        home = str(getattr(target, "__module__", None))
        is_module = isinstance(target, type) and issubclass(target, nn.Module | LightningDataModule)
        if not (
            is_within(home, trusted)
            or target is from_qasm
            or (is_module and is_within(home, TRUSTED))
        ):
            raise ValueError(f"the checkpoint asks to call {name!r}, which is not a module class")
    if isinstance(node, dict | list | tuple):
        for child in node.values() if isinstance(node, dict) else node:
            _check_targets(child, trusted)
