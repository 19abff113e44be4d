"""How much memory and how many cores this process may count on: the host's, or less where a cgroup says so."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

GB = 10**9
# With more than this free, idle servers are in nobody's way, however large the host is.
_PLENTY = 16 * GB


class HostMemory(NamedTuple):
    total: int
    # What can be had without swapping. That includes the cache of files.
    available: int

    @property
    def is_tight(self) -> bool:
        """Whether memory that is held only to save time should be given back."""
        return self.available < min(self.total / 3, _PLENTY)


class _MemoryFiles(NamedTuple):
    """What one version of cgroups calls things."""

    limit: str
    usage: str
    cache: tuple[str, ...]


_CGROUP_MEMORY = (
    _MemoryFiles("memory.max", "memory.current", ("active_file", "inactive_file")),
    _MemoryFiles("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


class Capacity:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._memory_limits: list[tuple[Path, _MemoryFiles, int]] = []
        of_host = sizes_in(root / "proc/meminfo")["MemTotal"]
        for folder in self._cgroups("memory"):
            for files in _CGROUP_MEMORY:
                with suppress(OSError, ValueError):  # it is of the other version, or its limit is "max"
                    if (limit := int((folder / files.limit).read_text())) < of_host:
                        self._memory_limits.append((folder, files, limit))

    def memory(self) -> HostMemory:
        host = sizes_in(self._root / "proc/meminfo")
        total, available = host["MemTotal"], host["MemAvailable"]
        for folder, files, limit in self._memory_limits:
            total = min(total, limit)
            with suppress(OSError):
                statistics = sizes_in(folder / "memory.stat")
                used = int((folder / files.usage).read_text()) - sum(statistics.get(name, 0) for name in files.cache)
                available = min(available, limit - used)
        return HostMemory(total, available)

    def cores(self) -> int:
        cores = len(os.sched_getaffinity(0))
        for folder in self._cgroups("cpu"):
            for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
                with suppress(OSError, ValueError):
                    quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                    if quota > 0:
                        cores = min(cores, math.ceil(quota / period))
        return cores

    def _cgroups(self, controller: str) -> list[Path]:
        """Return the folders of this process's cgroup and of those above it. A container sees only some of them."""
        folders = []
        with suppress(FileNotFoundError):
            for line in (self._root / "proc/self/cgroup").read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                if not controllers or controller in controllers.split(","):
                    mount, own = self._root / "sys/fs/cgroup" / controllers, Path(path.lstrip("/"))
                    folders += [mount / group for group in (own, *own.parents)]
        return folders


def sizes_in(path: Path | str) -> dict[str, int]:
    """Return the numbers in one of the kernel's tables of memory, in bytes. Those of one name are added up."""
    sizes: dict[str, int] = {}
    with open(path, encoding="latin-1") as table:
        for line in table:
            name, *value = line.split() or [""]
            if value and value[0].isdecimal():
                name, unit = name.rstrip(":"), 1024 if value[-1] == "kB" else 1
                sizes[name] = sizes.get(name, 0) + int(value[0]) * unit
    return sizes
