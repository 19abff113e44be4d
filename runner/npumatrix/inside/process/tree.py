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
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError):
            _state, parent, *_ = _status_fields(int(name))
            children.setdefault(int(parent), []).append(int(name))
    found = list(children.get(ancestor, []))
    for pid in found:
        found.extend(children.get(pid, []))
    return found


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
