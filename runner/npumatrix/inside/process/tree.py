"""Linux process trees: owning them, listing them and ending them."""

from __future__ import annotations

import ctypes
import os
import signal
import time
from contextlib import suppress

DUMP_STACKS = signal.SIGRTMIN + 7
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends."""
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def adopt_orphans() -> None:
    """Keep daemons, and children of the dead, below this process."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def wake_on_child_exit() -> tuple[int, int]:
    """Return a pipe whose first end becomes readable when a child ends."""
    pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(pipe[1], warn_on_full_buffer=False)
    return pipe


def stop_waking(pipe: tuple[int, int]) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for descriptor in pipe:
        os.close(descriptor)


def reap() -> dict[int, int]:
    """Return the exit code, or minus the signal, of each child that has ended."""
    ended = {}
    with suppress(ChildProcessError):
        while (waited := os.waitpid(-1, os.WNOHANG))[0]:
            ended[waited[0]] = os.waitstatus_to_exitcode(waited[1])
    return ended


def descendants(ancestor: int) -> list[int]:
    """Return the pids of a process's children, of their children, and so on."""
    children: dict[int, list[int]] = {}
    for pid, parent in _parents_of(_all_pids()).items():
        children.setdefault(parent, []).append(pid)
    found = list(children.get(ancestor, []))
    for pid in found:
        found.extend(children.get(pid, []))
    return found


class Family:
    """Follows the descendants that this process gets from now on. Unlike `descendants`, it is cheap to ask often."""

    def __init__(self) -> None:
        self._known = _all_pids()
        self._members: set[int] = set()

    def members(self) -> set[int]:
        living = _all_pids()
        parents = _parents_of(living - self._known)
        self._known = living
        # A member that has just ended may still be named as a parent.
        family = self._members | {os.getpid()}
        while born := {pid for pid, parent in parents.items() if parent in family} - family:
            family |= born
        self._members = (family & living) - {os.getpid()}
        return self._members


def _all_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _parents_of(pids: set[int]) -> dict[int, int]:
    parents = {}
    for pid in pids:
        with suppress(OSError, ValueError):
            _state, parent, *_ = _status_fields(pid)
            parents[pid] = int(parent)
    return parents


def cpu_ticks(pid: int) -> int:
    """Return the CPU time that a child, living or not yet reaped, has used."""
    user, system = _status_fields(pid)[11:13]
    return int(user) + int(system)


def _status_fields(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat that follow the program's name."""
    with open(f"/proc/{pid}/stat", "rb") as stat:
        return stat.read().rpartition(b")")[2].split()


def kill(pids: list[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def end_descendants() -> None:
    # A process stuck in a driver cannot be killed, and must not hold up the run.
    deadline = time.monotonic() + 3
    while has_children() and time.monotonic() < deadline:
        kill(descendants(os.getpid()))
        time.sleep(0.005)
        reap()


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
