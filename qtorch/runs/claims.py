"""Decide whether a run or a sweep may write into a folder, and hold the folder meanwhile.

It may if the folder is empty, or is qtorch's own and holds no results of other settings or inputs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from qtorch.runs import arguments, checkpoints, fingerprints
from qtorch.runs.building import Config
from qtorch.runs.fingerprints import RECORD, Fingerprints
from qtorch.runs.folders import INDEX, RunFolder
from qtorch.support.files import write_atomically

# Every config has these keys, and a run writes one of these names right after config.yaml.
_OWN_KEYS = {"objective", "checkpoint_seconds", "facts"}
_OWN_NAMES = {RECORD, INDEX, "checkpoints", "logs", "wandb", "findings.json", "failure.txt"}
_HARMLESS_KEYS = ("description", "logger", "checkpoint_seconds", "trainer.enable_progress_bar")


@contextmanager
def claim(
    folder: Path, config: Config, inputs: Fingerprints, overrides: Sequence[str]
) -> Iterator[bool]:
    """Hold the folder for this process. Yields whether it continues an earlier attempt."""
    _refuse_foreign(folder, inputs)  # before the lock, which is a file too
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ValueError(f"another run is using {folder}; choose another hydra.run.dir") from None
    try:
        continues = check(folder, config, inputs, overrides)
        if not RunFolder(folder).finished:
            _start(folder, config, inputs, continues)
        yield continues
    finally:
        lock.release()


def check(folder: Path, config: Config, inputs: Fingerprints, overrides: Sequence[str]) -> bool:
    """Raise if the folder cannot be claimed. Returns whether it holds these very settings."""
    _refuse_foreign(folder, inputs)
    if not (folder / "config.yaml").exists():
        return False
    run = RunFolder(folder)
    with_results = _with_results(folder)
    if with_results:
        fingerprints.refuse_changes([folder, *with_results])
    try:
        refuse_other_settings(run, config, overrides)
    except ValueError:
        # An attempt that came to nothing gives way to the corrected command. A comparison that
        # has not reached its report may still have jobs in a cluster's queue.
        is_same_kind = ("comparison" in config) == ("comparison" in run.config())
        has_ended = not (folder / INDEX).exists() or (folder / "results.csv").exists()
        if with_results or not is_same_kind or not has_ended:
            raise
        return False
    return True


def check_data_of_format_1(run: RunFolder, data: Any) -> None:
    """Such a run has no fingerprints, but a table knows whether it is the one in a checkpoint."""
    if run.last_checkpoint.exists() and not (run.path / RECORD).exists():
        state = checkpoints.read(run.last_checkpoint).get(type(data).__qualname__)
        if state:
            data.load_state_dict(state)


def earlier_encoding(folder: Path, data_config: Config) -> dict[str, Any] | None:
    """How this run, or any run of this sweep, encoded the same table.

    The rules for reading tables may have changed since, and the rest must be read alike.
    """
    for run in map(RunFolder, (folder, *jobs_in(folder))):
        if not (run.last_checkpoint.exists() and _is_own_config(run.path / "config.yaml")):
            continue
        differences = _differences(run.config()["data"], data_config)
        if all(key == "seed" or old is ... for key, old, _ in differences):
            with suppress(ValueError):  # a damaged checkpoint stops only the run that needs it
                name = data_config["_target_"].rpartition(".")[2]
                return checkpoints.read(run.last_checkpoint).get(name)
    return None


def _start(folder: Path, config: Config, inputs: Fingerprints, continues: bool) -> None:
    run = RunFolder(folder)
    is_format_1 = continues and not (folder / RECORD).exists()
    if is_format_1 and _with_results(folder):
        print(f"{folder} has no fingerprints of its inputs, so a change to them can go unnoticed")
    if not continues and run.wandb_id_file.exists():
        write_atomically(run.wandb_id_file, "")
    if is_format_1 or not continues:
        run.save_config(config)
    _forget_fruitless_attempts(folder)
    inputs.keep_in(folder)


def claim_grid(folder: Path) -> None:
    """Hydra's plain grid has a folder for each job, and only multirun.yaml of its own."""
    if _entries(folder) and not _is_own_config(folder / "multirun.yaml"):
        raise _foreign(folder)
    fingerprints.refuse_changes(_with_results(folder))
    _forget_fruitless_attempts(folder)


def jobs_in(sweep: Path) -> list[Path]:
    """The folders of a grid's or a comparison's jobs that have started."""
    return sorted(
        file.parent for depth in ("*", "*/*") for file in sweep.glob(f"{depth}/config.yaml")
    )


def _with_results(folder: Path) -> list[Path]:
    return [path for path in (folder, *jobs_in(folder)) if RunFolder(path).has_results]


def _forget_fruitless_attempts(folder: Path) -> None:
    """What a run read binds nobody if it left no results, so its code may be mended."""
    with_results = _with_results(folder)
    for path in jobs_in(folder) if with_results else [folder, *jobs_in(folder)]:
        if path not in with_results and (path / RECORD).exists():
            Fingerprints().overwrite(path)


def _refuse_foreign(folder: Path, inputs: Fingerprints) -> None:
    for name in inputs.files:
        if Path(name).resolve().is_relative_to(folder.resolve()):
            raise ValueError(
                f"the input {name} lies in {folder}, where the run would write; choose another "
                "hydra.run.dir"
            )
    entries = _entries(folder)
    looks_own = entries == {"config.yaml"} or entries & _OWN_NAMES
    if entries and not (looks_own and _is_own_config(folder / "config.yaml")):
        raise _foreign(folder)


def _foreign(folder: Path) -> ValueError:
    return ValueError(
        f"{folder} holds other files, such as {min(_entries(folder))}; set hydra.run.dir to a new "
        "or an empty folder"
    )


def _entries(folder: Path) -> set[str]:
    """Hidden files do not count, nor does the empty log that format 1 left after any mistake."""
    if not folder.is_dir():
        return set()
    return {
        entry.name
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and (entry.name != "train.log" or entry.stat().st_size)
    }


def _is_own_config(path: Path) -> bool:
    try:
        content = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError):
        return False
    return isinstance(content, dict) and set(content) >= _OWN_KEYS


def refuse_other_settings(run: RunFolder, config: Config, overrides: Sequence[str]) -> None:
    """A folder of format 1 lacks the keys that came later. They may have their default values."""
    is_format_1 = not (run.path / RECORD).exists()
    given = [f"{arguments.key_of(override)}." for override in overrides]
    for key, old, new in _differences(run.config(), config):
        is_default = not any(name.startswith(f"{key}.") for name in given)
        if is_format_1 and old is ... and is_default:
            continue
        if key.startswith("facts."):
            raise ValueError(
                f"the data has changed since {run.path} was started ({key} was {old}, and is "
                f"{new}); restore it, or choose another hydra.run.dir"
            )
        was = "" if old is ... or isinstance(old, dict) else f" ({old!r})"
        raise ValueError(
            f"{run.path} holds a run with another {key}{was}; repeat its settings to resume it, "
            "or choose another hydra.run.dir"
        )


def _differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each setting that can change a result, and its two values; `...` for an absent old one."""
    if key == "trainer.callbacks" and isinstance(old, list) and isinstance(new, list):
        old = _without_capture(old)
        new = _without_capture(new)
    if key == "comparison.pairs" and old and isinstance(old, list) and isinstance(new, list):
        new = new[: len(old)]  # further pairs add verdicts, and change no result
    if key in _HARMLESS_KEYS or old == new or (old is ... and new is None):
        return
    if not (isinstance(old, dict) and isinstance(new, dict)):
        yield key, old, new
        return
    # Facts follow from the data's settings, which name the cause better.
    for name in sorted({**old, **new}, key=lambda name: (name != "data", name != "facts")):
        yield from _differences(old.get(name, ...), new.get(name), f"{key}.{name}".lstrip("."))


def _without_capture(callbacks: list[Config]) -> list[Config]:
    """CUDA graphs change no result, and `trainer=gpu` did not have them in format 1."""
    return [one for one in callbacks if not one["_target_"].endswith(".CaptureSteps")]
