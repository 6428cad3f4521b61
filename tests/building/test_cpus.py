"""CPU quotas, on folder trees laid out as in cgroups(7) and proc_pid_mountinfo(5)."""

import os

import pytest

from tests.support import put
from tokenloom.core import cpus

DISK = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"
V2 = "30 22 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "35 30 0:31 {} /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "36 30 0:32 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset"
UNIFIED = "31 30 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"


def v1(folder, quota, period=100_000):
    return {
        f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{folder}/cpu.cfs_period_us": period,
    }


MACHINES = {
    "Docker on version 1": (
        ["5:cpuset:/", "4:cpu,cpuacct:/docker/ab12", "1:name=systemd:/docker/ab12"],
        [CPUSET, V1.format("/docker/ab12")],
        v1(".", 250_000),
        3,
    ),
    "Kubernetes on version 1, with a limit on the pod": (
        ["4:cpu,cpuacct:/kubepods/burstable/pod1/c1"],
        [V1.format("/")],
        v1(".", -1) | v1("kubepods/burstable/pod1", 200_000) | v1("kubepods/burstable/pod1/c1", -1),
        2,
    ),
    "Kubernetes on version 2, without a namespace": (
        ["0::/kubepods.slice/pod1.slice/cri-containerd:c1"],
        [V2.format("/")],
        {
            "kubepods.slice/pod1.slice/cpu.max": "800000 100000",
            "kubepods.slice/pod1.slice/cri-containerd:c1/cpu.max": "50000 100000",
        },
        1,
    ),
    "Slurm on both versions at once, beside a smaller job": (
        ["4:cpu,cpuacct:/slurm/uid_7/job_9/step_0", "3:cpuset:/slurm/uid_7/job_8", "0::/"],
        [UNIFIED, CPUSET, V1.format("/")],
        v1("slurm/uid_7/job_9", 300_000, 50_000) | v1("slurm/uid_7/job_8", 100_000),
        6,
    ),
    "a systemd slice that is tighter than its service": (
        ["0::/work.slice/work-a.slice/build.service"],
        [V2.format("/")],
        {
            "work.slice/cpu.max": "400000 100000",
            "work.slice/work-a.slice/cpu.max": "max 100000",
            "work.slice/work-a.slice/build.service/cpu.max": "1600000 100000",
        },
        4,
    ),
    "a cgroup namespace": (["0::/"], [V2.format("/")], {"cpu.max": "150000 100000"}, 2),
    "a cgroup inside a namespace": (["0::/init"], [V2.format("/")], {"cpu.max": "500 100"}, 5),
    "a process moved out of its namespace": (
        ["0::/../other"],
        [V2.format("/")],
        {"cpu.max": "100000 100000"},
        None,
    ),
    "a name that the mount table escapes": (
        [r"4:cpu,cpuacct:/machine.slice/a\x2db c"],
        [V1.format(r"/machine.slice/a\134x2db\040c")],
        v1(".", 700_000),
        7,
    ),
    "a mount of another cgroup": (["4:cpu,cpuacct:/ab"], [V1.format("/a")], v1(".", 1000), None),
    "no quota": (["0::/a"], [V2.format("/")], {"a/cpu.max": "max 100000"}, None),
    "a damaged table": (["nonsense"], ["nonsense"], {}, None),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_the_quota_is_the_smallest_of_the_cgroup_and_its_ancestors(tmp_path, machine):
    cgroups, mounts, files, cores = MACHINES[machine]
    put(tmp_path / "proc/self/cgroup", "\n".join(cgroups) + "\n")
    put(tmp_path / "proc/self/mountinfo", "\n".join([DISK, *mounts]) + "\n")
    for name, value in files.items():
        put(tmp_path / "sys/fs/cgroup" / name, f"{value}\n")
    assert cpus.cpu_quota(tmp_path) == cores


def test_a_system_without_cgroups_has_no_quota(tmp_path):
    assert cpus.cpu_quota(tmp_path) is None


@pytest.mark.parametrize(("quota", "cores"), [(None, 8), (3, 3), (20, 8)])
def test_the_usable_cores_are_within_both_affinity_and_quota(monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(cpus, "cpu_quota", lambda: quota)
    assert cpus.usable_cores() == cores
