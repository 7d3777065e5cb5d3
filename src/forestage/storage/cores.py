"""How many cores this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def available_cores(
    memberships: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_cgroup_limits(memberships, root)])


def _cgroup_limits(memberships: Path, root: Path) -> Iterator[int]:
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            top, names = root, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, names = root / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # Any ancestor may set the limit, and in a container the own group may be mounted as the top.
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):
                quota, period = map(
                    int, " ".join((top / folder / name).read_text() for name in names).split()
                )
                if quota > 0:
                    yield math.ceil(quota / period)
