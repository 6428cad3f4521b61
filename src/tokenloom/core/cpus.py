"""How many cores this process may use, by its affinity and the CPU quotas of its cgroups."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """Count the cores that this process may run on, within the quota of its container or job."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, [cores or 1, cpu_quota()]))


def cpu_quota(root: Path = Path("/")) -> int | None:
    """Return the smallest quota of this process's cgroup and its ancestors, in cores, rounded up.

    Return None if none has a quota. `root` is the folder that holds `proc` and `sys`.
    """
    try:
        quotas = [_quota_of(folder) for folder in _cgroup_folders(root)]
    except (OSError, ValueError):  # not Linux, or a sandbox that imitates /proc in part
        return None
    return min(filter(None, quotas), default=None)


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """Yield the folders of this process's CPU cgroup, and of those ancestors that are mounted."""
    own = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            own["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            own["cgroup"] = PurePosixPath(path)
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind not in own or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        top, mount_point = map(_unescape, mount.split(" ")[3:5])
        # A container mounts only its own part of the tree, which begins at the cgroup `top`.
        if (
            own[kind].is_relative_to(top)
            and ".." not in (below := own[kind].relative_to(top)).parts
        ):
            yield from (root / mount_point.lstrip("/") / each for each in (below, *below.parents))


def _quota_of(folder: Path) -> int | None:
    """Read one cgroup's quota. Without one, version 2 says "max" and version 1 says -1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0 and period > 0:
            return -(-quota // period)
    return None


def _lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().splitlines()]


def _unescape(path: str) -> str:
    """Undo the octal escapes that the mount table has for spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
