"""Servers: processes that have imported slow modules, and fork a supervisor for each request.

A file must find torch as it would have left it itself, and the order of its imports matters: `transfer_to_npu` and
torch's test utilities each change what the other sees. So the servers of an environment form a tree. The root has
imported nothing, and each other server is a fork of its parent that has taken one more of the `steps`. A request
travels down along its file's opening steps, and is served where they end. Files that open alike share the way.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import sys
import tempfile
import time
from dataclasses import dataclass, field
from typing import NoReturn

from .. import wire
from ..channel import RunnerChannel
from . import preloading, steps, tasks, tree
from .capacity import Capacity
from .supervisor import Supervisor

# An import is given up after this many seconds, or sooner if it has stood still for its file's timeout.
_LONGEST_IMPORT = 300
# Each server holds memory of its own, so one that no file has needed for this long is let go, or
# sooner if the host's memory is tight.
_LONGEST_IDLE = 180


def serve() -> None:
    """Serve the requests on standard input. Returns only in a task's process, which then exits like any script."""
    tree.adopt_orphans()
    if server := os.fork():
        _guard(server)
    tree.die_with_parent()

    lock, lock_path = tempfile.mkstemp(dir=".")
    os.unlink(lock_path)
    requests, runner = os.dup(0), RunnerChannel(os.dup(1), lock)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    pristine = dict(os.environ)

    role: _Server | wire.Request = _Server(requests, runner, [])
    while isinstance(role, _Server):
        role = role.serve()
    events, stacks = Supervisor(role, runner).start(pristine)
    tasks.perform(role, events, stacks)


def _guard(server: int) -> NoReturn:
    """End every process below this one when the runner hangs up. Stays idle, so that it can act whatever hangs."""
    wake = tree.wake_on_child_exit()
    poll = select.poll()
    poll.register(0, select.POLLRDHUP)
    poll.register(wake[0], select.POLLIN)
    while server not in tree.reap():
        if any(descriptor == 0 for descriptor, _ in poll.poll()):
            break
        os.read(wake[0], 4096)
    tree.end_descendants()
    os._exit(0)


class _Watchdog:
    """Tells a process that hangs from one that is only slow, as an import of torch is on a busy host."""

    def __init__(self, pid: int, patience: float) -> None:
        self._pid = pid
        self._patience = patience
        self._started = self._last_progress = time.monotonic()
        self._cpu_ticks = 0

    def has_expired(self) -> bool:
        now, cpu_ticks = time.monotonic(), tree.cpu_ticks(self._pid)
        if cpu_ticks != self._cpu_ticks:
            self._cpu_ticks, self._last_progress = cpu_ticks, now
        return now > self._last_progress + self._patience or now > self._started + _LONGEST_IMPORT


@dataclass
class _Branch:
    """A server's child that takes one more step."""

    step: str
    pid: int
    # Where its requests are written, and the file in which it reports on its import.
    requests: int
    report: int
    # Tells whether its import hangs.
    watchdog: _Watchdog
    # When to let it go for being idle.
    deadline: float = 0.0
    # None while it imports.
    imported: preloading.Report | None = None
    # The requests that wait for the import, and the numbers of those that were passed on.
    waiting: list[wire.Request] = field(default_factory=list)
    passed_on: list[int] = field(default_factory=list)


class _Forked(Exception):  # noqa: N818 - it is no error
    """Raised in a new child, to leave the loop of the server that it was forked from."""

    def __init__(self, role: _Server | wire.Request) -> None:
        self.role = role


class _Server:
    def __init__(self, requests: int, runner: RunnerChannel, taken: list[str]) -> None:
        # None once the parent has let this server go.
        self._requests: int | None = requests
        self._runner = runner
        self._taken = taken
        self._unread = b""
        self._branches: dict[str, _Branch] = {}
        self._last_used = ""
        self._capacity = Capacity()
        # Steps that cannot be taken before a fork, and why.
        self._obstacles: dict[str, str] = {}
        # Each child's pid, and the requests that are lost if it dies.
        self._children: dict[int, list[int]] = {}

    def serve(self) -> _Server | wire.Request:
        """Serve until let go. Returns only in a child: the server that it is to be, or the request to supervise."""
        self._wake = tree.wake_on_child_exit()
        try:
            while self._requests is not None or self._children:
                self._take_turn()
        except _Forked as forked:
            return forked.role
        os._exit(0)

    def _take_turn(self) -> None:
        listened = [self._wake[0]]
        if self._requests is not None:
            listened.append(self._requests)
        importing = [branch for branch in self._branches.values() if branch.imported is None]
        # A branch signals the end of its import as if it had exited, so there is only the one pipe to wait on.
        readable = select.select(listened, [], [], 1 if self._branches else None)[0]
        if self._wake[0] in readable:
            os.read(self._wake[0], 4096)
        ended = tree.reap()
        for branch in importing:
            self._check_import(branch, has_died=branch.pid in ended)
        for pid, status in ended.items():
            self._on_child_exit(pid, status)
        if self._requests in readable:
            self._read_requests()
        self._release_idle_branches()

    def _read_requests(self) -> None:
        assert self._requests is not None
        chunk = os.read(self._requests, 65536)
        if not chunk:
            os.close(self._requests)
            self._requests = None
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for line in lines:
            self._route(wire.decode_request(line))

    def _route(self, request: wire.Request) -> None:
        """Serve a request here, or pass it to the branch for its file's next step."""
        following = steps.next_step(request.preload)
        if following is None:
            self._supervise(request)
            return
        step = following.step
        if step in self._obstacles:
            self._supervise(request, self._obstacles[step])
            return
        branch = self._branches.get(step) or self._start_branch(step, request.timeout)
        if branch.imported is None:
            branch.waiting.append(request)
        elif stale := following.bound_names.intersection(branch.imported.rebound):
            self._supervise(request, f"the file takes {min(stale)} before {step} replaces it")
        else:
            branch.passed_on.append(request.number)
            branch.deadline = time.monotonic() + _LONGEST_IDLE
            self._last_used = branch.step
            with contextlib.suppress(BrokenPipeError):  # its death is about to be noticed
                os.write(branch.requests, wire.encode(request) + b"\n")

    def _supervise(self, request: wire.Request, obstacle: str = "") -> None:
        if request.preload:
            self._runner.send(request.number, [wire.encode(wire.Preloaded(self._taken, obstacle))])
        pid = self._fork()
        if not pid:
            raise _Forked(request)
        self._children[pid] = [request.number]

    def _start_branch(self, step: str, timeout: float) -> _Branch:
        its_requests, requests = os.pipe()
        report, report_path = tempfile.mkstemp(dir=".")
        os.unlink(report_path)
        pid = self._fork()
        if not pid:
            os.close(requests)
            _import_and_report(step, report)
            raise _Forked(_Server(its_requests, self._runner, [*self._taken, step]))
        os.close(its_requests)
        branch = self._branches[step] = _Branch(step, pid, requests, report, _Watchdog(pid, timeout))
        self._children[pid] = branch.passed_on
        return branch

    def _fork(self) -> int:
        """Fork, and leave the child none of this server's pipes."""
        pid = os.fork()
        if not pid:
            tree.die_with_parent()
            tree.stop_waking(self._wake)
            if self._requests is not None:
                os.close(self._requests)
            for branch in list(self._branches.values()):
                self._forget(branch)
        return pid

    def _check_import(self, branch: _Branch, has_died: bool) -> None:
        """If a branch's import has ended, for good or ill, route the requests that waited for it."""
        written = os.pread(branch.report, os.fstat(branch.report).st_size, 0)
        if written.endswith(b"\n"):
            branch.imported = preloading.Report(**json.loads(written))
        elif has_died:
            branch.imported = preloading.Report(f"{branch.step} ended the process")
        elif branch.watchdog.has_expired():
            branch.imported = preloading.Report(f"{branch.step} did not end")
        else:
            return
        branch.deadline = time.monotonic() + _LONGEST_IDLE
        if branch.imported.obstacle:
            self._obstacles[branch.step] = branch.imported.obstacle
            self._forget(branch)
            if not has_died:
                tree.kill([*tree.descendants(branch.pid), branch.pid])
        while branch.waiting:
            self._route(branch.waiting.pop(0))

    def _on_child_exit(self, pid: int, status: int) -> None:
        for branch in list(self._branches.values()):
            if branch.pid == pid:
                self._forget(branch)
        requests = self._children.pop(pid, [])
        if status != 0:
            # The runner passes over those that have already ended.
            for number in requests:
                self._runner.send(number, [wire.encode(wire.Exited(status))])

    def _release_idle_branches(self) -> None:
        """Close the pipes of branches that are no longer needed. Each exits when its own work is done."""
        is_tight = len(self._branches) > 1 and self._capacity.memory().is_tight
        for branch in list(self._branches.values()):
            if branch.imported is None:
                continue
            # The last one used stays, or a single slow file would cost the import of torch.
            is_idle = (is_tight or time.monotonic() > branch.deadline) and branch.step != self._last_used
            if is_idle or self._requests is None:
                self._forget(branch)

    def _forget(self, branch: _Branch) -> None:
        del self._branches[branch.step]
        os.close(branch.requests)
        os.close(branch.report)


def _import_and_report(step: str, report: int) -> None:
    imported = preloading.load(step)
    sys.stdout.flush()
    with open(report, "w", encoding="utf-8") as stream:
        print(json.dumps(vars(imported)), file=stream)
    os.kill(os.getppid(), signal.SIGCHLD)
    if imported.obstacle:
        signal.pause()  # until the parent ends this process, and whatever the import has started
