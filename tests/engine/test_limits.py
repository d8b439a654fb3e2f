"""The memory guard under the limits of containers and jobs, on imitations of their files."""

import psutil
import pytest
import torch

from qtorch import QuantumLayer, circuits
from qtorch.support import limits

MIB = 1 << 20
UNLIMITED = 9223372036854771712


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Write a process's cgroup and mountinfo, and the files of each group."""

    def write(membership, mount, groups):
        (tmp_path / "cgroup").write_text(membership)
        mounts = ["22 1 8:1 / / rw - ext4 /dev/sda1 rw", mount.format(tmp_path / "tree")]
        (tmp_path / "mountinfo").write_text("\n".join(mounts))
        for group, files in groups.items():
            (folder := tmp_path / "tree" / group).mkdir(parents=True, exist_ok=True)
            for name, value in files.items():
                (folder / f"memory.{name}").write_text(f"{value}\n")
        monkeypatch.setattr(limits, "PROCESS", tmp_path)

    return write


def test_version_2_takes_the_tightest_enclosing_group_and_counts_cache_as_free(system):
    cache = f"anon 5\nactive_file {10 * MIB}\ninactive_file {20 * MIB}"
    groups = {
        "slurm": {"max": 900 * MIB, "current": 600 * MIB, "stat": ""},
        "slurm/job": {"max": 400 * MIB, "current": 330 * MIB, "stat": cache},
        "slurm/job/step": {"max": "max", "current": 300 * MIB, "stat": ""},
    }
    system("0::/slurm/job/step\n", "30 22 0:26 / {} rw shared:4 - cgroup2 cgroup2 rw", groups)
    assert limits.free_bytes() == 100 * MIB
    with pytest.raises(MemoryError, match=r"26 wires.*0\.1 GiB free"):
        QuantumLayer(circuits.HardwareEfficient(26), 26, "probs")()


@pytest.mark.parametrize("limit", [200 * MIB, UNLIMITED], ids=["own", "inherited"])
def test_version_1_in_a_container_that_sees_only_its_own_group(system, limit):
    statistics = f"total_inactive_file {5 * MIB}\nhierarchical_memory_limit {200 * MIB}"
    files = {"limit_in_bytes": limit, "usage_in_bytes": 55 * MIB, "stat": statistics}
    mount = "30 22 0:26 /docker/abc {} ro - cgroup cgroup rw,memory"
    system("5:cpu:/\n4:memory:/docker/abc\n0::/\n", mount, {"": files})
    assert limits.free_bytes() == 150 * MIB


def test_a_system_without_control_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PROCESS", tmp_path)
    assert limits.free_bytes() == pytest.approx(psutil.virtual_memory().available, rel=0.5)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces the limit")
def test_a_limit_on_address_space():
    layer = QuantumLayer(circuits.AmplitudeEncoding(), 28)
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 500 * MIB, before[1]))
    try:
        with pytest.raises(MemoryError, match="28 wires"):
            layer(torch.ones(1, 4))
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
