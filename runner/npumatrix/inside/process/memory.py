"""Measuring a task's memory from outside, and deciding when the task must be stopped.

The kernel's own limits do not serve: a cgroup needs root, and RLIMIT_AS counts the addresses that CANN only reserves.
So the supervisor looks, the more often the nearer the limit is. Files that are mapped, such as torch's libraries, do
not count, since the kernel can drop them. A page that several processes share is divided among them.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Literal

from .. import wire
from . import tree
from .capacity import GB, Capacity, HostMemory, sizes_in

# Bytes per second that a test is assumed to be able to fill.
_FASTEST_GROWTH = 20 * GB
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1
# An exact measure walks every page, so far from the limit it is taken only after growth by this factor.
_NOTABLE_GROWTH = 1.1

Excess = Literal["memory", "host-memory"]


def offer_to_oom_killer() -> None:
    """Should the host run out all the same, have the kernel end this process, and not the runner or a stranger's."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def excess(used: int, limit: int, host: HostMemory) -> Excess | None:
    """Return why a task that uses this much must be stopped, if it must."""
    if used > limit:
        return "memory"
    # The reserve grows with the task, so that as the host fills, the largest task is the first to go.
    if host.available < min(used / 2, host.total / 10):
        return "host-memory"
    return None


class MemoryWatch:
    """Watches all that runs below this process. Make it before the task is forked."""

    def __init__(self, limit: int) -> None:
        self._capacity = Capacity()
        self._family = tree.Family()
        self._least_since_measure = 0
        self.use = wire.MemoryUse(limit, peak=0, least_available=self._capacity.memory().available)
        # When `check` next has something to do.
        self.due = 0.0

    def check(self) -> Excess | None:
        started = time.monotonic()
        if started < self.due:
            return None
        host, limit = self._capacity.memory(), self.use.limit
        used = self._measure(host)
        self.use.least_available = min(self.use.least_available, host.available)

        room = min(limit - used, host.available - host.total / 10)
        pause = min(max(room / _FASTEST_GROWTH, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        now = time.monotonic()
        self.due = now + max(pause, min(now - started, _LONGEST_PAUSE))
        return excess(used, limit, host)

    def _measure(self, host: HostMemory) -> int:
        """Return the memory in use. It is exact where that matters, and otherwise may be too high."""
        resident = {pid: _resident(pid) for pid in self._family.members()}
        at_most = sum(resident.values())
        self._least_since_measure = min(self._least_since_measure, at_most)
        may_be_peak = at_most > max(self.use.peak, self._least_since_measure * _NOTABLE_GROWTH)
        if not may_be_peak and not excess(at_most, self.use.limit, host):
            return at_most
        used = sum(_own_share(pid, size) for pid, size in resident.items())
        self._least_since_measure = at_most
        self.use.peak = max(self.use.peak, used)
        return used


def _resident(pid: int) -> int:
    """Return a process's memory with its shared pages counted in full, which is quick to find out."""
    try:
        sizes = sizes_in(f"/proc/{pid}/status")
    except OSError:
        return 0
    if "RssAnon" not in sizes:  # before Linux 4.5
        return sizes.get("VmRSS", 0) + sizes.get("VmSwap", 0)
    return sizes["RssAnon"] + sizes["RssShmem"] + sizes.get("VmSwap", 0)


def _own_share(pid: int, resident: int) -> int:
    """Return a process's memory with each shared page divided among those that share it."""
    table = "smaps_rollup" if os.path.exists("/proc/self/smaps_rollup") else "smaps"
    try:
        sizes = sizes_in(f"/proc/{pid}/{table}")
    except PermissionError:
        return resident
    except OSError:
        return 0
    # Before Linux 5.3, the share of mapped files is not given apart.
    return min(resident, sizes.get("Pss", 0) - sizes.get("Pss_File", 0) + sizes.get("SwapPss", 0))
