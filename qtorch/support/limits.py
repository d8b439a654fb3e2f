"""The memory that this process may still take: the machine's, a container's, a job's, its own."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

PROCESS = Path("/proc/self")


class _Files(NamedTuple):
    """Where one version of Linux's control groups keeps its numbers."""

    limit: str
    usage: str
    cache: tuple[str, str]  # the lines of memory.stat for file cache, which is given up on demand


_FILES = {
    "cgroup2": _Files("memory.max", "memory.current", ("active_file", "inactive_file")),
    "cgroup": _Files(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def free_bytes() -> int:
    """The room under the tightest limit."""
    rooms = [psutil.virtual_memory().available, *_rooms_in_process()]
    with suppress(OSError):  # there are control groups on Linux only
        for folder, files in _control_groups():
            with suppress(OSError):  # a group without the memory controller
                rooms += _rooms_in_group(folder, files)
    return max(0, min(rooms))


def _rooms_in_process() -> Iterator[int]:
    """Under `ulimit -v` and `ulimit -d`, which some job schedulers set."""
    if not psutil.LINUX:
        return
    process = psutil.Process()
    used = process.memory_info()
    for resource, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - size


def _control_groups() -> Iterator[tuple[Path, _Files]]:
    """The folders of this process's groups and of all the groups that they are nested in."""
    groups = {}
    for line in (PROCESS / "cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(group)
        elif "memory" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(group)
    for line in (PROCESS / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, source = line.partition(" - ")
        kind, *_, options = source.split()
        if kind not in groups or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        root, mount_point = mount.split()[3:5]
        # A container sees only its own part of the tree, mounted from `root`.
        is_inside = groups[kind].is_relative_to(root)
        own = groups[kind].relative_to(root) if is_inside else PurePosixPath()
        for part in (own, *own.parents):
            yield Path(mount_point, part), _FILES[kind]


def _rooms_in_group(folder: Path, files: _Files) -> list[int]:
    limit = (folder / files.limit).read_text().strip()
    if limit == "max":
        return []
    statistics: dict[str, int] = {}
    with suppress(FileNotFoundError):  # some sandboxes have none
        for line in (folder / "memory.stat").read_text().strip().splitlines():
            name, value = line.split()
            statistics[name] = int(value)
    used = int((folder / files.usage).read_text())
    used -= sum(statistics.get(name, 0) for name in files.cache)
    # Version 1 also tells of limits on enclosing groups that a container cannot see.
    inherited = statistics.get("hierarchical_memory_limit", int(limit))
    return [int(limit) - used, inherited - used]
