"""The kernels' working arrays. Making them costs more than a small circuit, so they are reused."""

from collections.abc import Hashable
from typing import NamedTuple

from qtorch.engine.simulators.statevector.cpu.rows import Job
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule

MAX_IDLE_BYTES = 1 << 27
MAX_IDLE_KINDS = 64


class Workspace(NamedTuple):
    schedule: Schedule
    job: Job
    n_bytes: int


class WorkspacePool:
    """Idle workspaces, by what they were made for. When the pool is full, it drops them all.

    Popping a list is atomic, so no two threads get the same workspace.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.idle: dict[Hashable, list[Workspace]] = {}
        self._n_bytes = 0

    def take(self, key: Hashable) -> Workspace | None:
        try:
            workspace = self.idle[key].pop()
        except LookupError:
            return None
        self._n_bytes -= workspace.n_bytes
        return workspace

    def put(self, key: Hashable, workspace: Workspace) -> None:
        if workspace.n_bytes > MAX_IDLE_BYTES // 2:
            return
        if self._n_bytes + workspace.n_bytes > MAX_IDLE_BYTES or len(self.idle) > MAX_IDLE_KINDS:
            self.clear()
        self.idle.setdefault(key, []).append(workspace)
        self._n_bytes += workspace.n_bytes


workspace_pool = WorkspacePool()
