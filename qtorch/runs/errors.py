"""Show a user's mistake as one line with the way out. A bug keeps its traceback."""

import dis
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from hydra.errors import CompactHydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from qtorch.runs import arguments, origins

# Mistakes if qtorch raises them on purpose.
_REFUSALS = (
    ValueError,
    TypeError,
    OSError,
    MemoryError,
    ImportError,
    FloatingPointError,
    NotImplementedError,
)
# Also mistakes if qtorch runs into them: they concern the user's files or machine.
_CIRCUMSTANCES = (OSError, UnicodeDecodeError, MemoryError, ModuleNotFoundError)
# The user's own value of HYDRA_FULL_ERROR, for this process and those that it starts.
_FULL_ERROR = "QTORCH_USERS_HYDRA_FULL_ERROR"


class JobError(RuntimeError):
    """A job of a sweep has failed. The message is one line, and survives the way to the sweep."""


def is_mistake(error: BaseException) -> bool:
    if isinstance(error, CompactHydraException | OmegaConfBaseException | JobError):
        return True
    entries = _entries(error)
    known = [e for e in entries if origins.is_ours(e.tb_frame) or origins.is_users(e.tb_frame)]
    if not known or not origins.is_ours(known[-1].tb_frame):
        return False
    if isinstance(error, _CIRCUMSTANCES):
        return True
    on_purpose = known[-1] is entries[-1] and _is_raise_statement(entries[-1])
    return on_purpose and isinstance(error, _REFUSALS) and bool(str(error))


def passed_through_users_code(error: BaseException) -> bool:
    return any(origins.is_users(entry.tb_frame) for entry in _entries(error))


def _entries(error: BaseException) -> list[TracebackType]:
    """The traceback, from where the error was caught to where it arose."""
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _is_raise_statement(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_code[entry.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def explain(error: BaseException) -> str:
    """The error's message. Those of Hydra and OmegaConf are cut down to one line."""
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no value; add {error.full_key}=... to the command"
    if isinstance(error, OverrideParseException):
        return arguments.quoting_hint(error.override)
    if isinstance(error, MissingConfigException) and error.options:
        return (
            f"there is no config {error.missing_cfg_file}; choose one of "
            f"{', '.join(error.options)}, or add your own with --config-dir FOLDER"
        )
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key or 'the config'}: {str(error).splitlines()[0]}"
    if isinstance(error, CompactHydraException):
        message = one_line(str(error).partition("Config search path:")[0])
        has_cause = isinstance(error.__cause__, OmegaConfBaseException)
        return f"{message} ({str(error.__cause__).splitlines()[0]})" if has_cause else message
    if isinstance(error, OSError) and error.errno and _in_output_folder(error):
        return f"{error}; set hydra.run.dir to a folder that you can write to"
    message = str(error) or type(error).__name__
    if not is_mistake(error):
        return f"{message} ({type(error).__name__})"
    for entry in reversed(_entries(error)):
        if origins.is_users(entry.tb_frame):
            return f"{message} (from {entry.tb_frame.f_code.co_filename}, line {entry.tb_lineno})"
    return message


def _in_output_folder(error: OSError) -> bool:
    """Whether it arose as Hydra made the run's folder, or as qtorch wrote there."""
    modules = {origins.module_of(entry.tb_frame) for entry in _entries(error)}
    functions = {entry.tb_frame.f_code.co_name for entry in _entries(error)}
    if f"{__package__}.commands" in modules:  # these are given their folder, and have no config
        return False
    is_hydras = "run_job" in functions and f"{__package__}.job" not in modules
    return is_hydras or not modules.isdisjoint({"qtorch.support.files", f"{__package__}.claims"})


def one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.splitlines() if line.strip())


def _keeps_traceback(error: BaseException) -> bool:
    wish = os.environ.get(_FULL_ERROR, os.environ.get("HYDRA_FULL_ERROR"))
    return wish == "1" or not is_mistake(error)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with a mistake's message. HYDRA_FULL_ERROR=1 keeps every traceback."""
    try:
        yield
    except Exception as error:
        if _keeps_traceback(error):
            raise
        sys.exit(f"error: {explain(error)}")


@contextmanager
def job_errors() -> Iterator[None]:
    """In a sweep's job: print a bug's traceback here, and hand the sweep one line."""
    try:
        yield
    except Exception as error:
        if _keeps_traceback(error):
            traceback.print_exc()
        raise JobError(one_line(explain(error))) from None


@contextmanager
def errors_from_hydra() -> Iterator[None]:
    """Make Hydra raise its errors, which it would otherwise print in its own way."""
    before = {name: os.environ.get(name) for name in (_FULL_ERROR, "HYDRA_FULL_ERROR")}
    os.environ.setdefault(_FULL_ERROR, before["HYDRA_FULL_ERROR"] or "0")
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
