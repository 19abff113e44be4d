"""Watches one task from outside its process: relays its events, caps its output and enforces its deadlines."""

from __future__ import annotations

import json
import os
import select
import sys
import time
import traceback
from contextlib import suppress
from typing import Any

from ..channel import MESSAGE_LIMIT, Channel, shorten
from . import tree
from .output import Output, fatal_sign
from .teardown import SPARED

_TICK = 0.5
_GRACE_FOR_CHILDREN = 1
_LONGEST_EXIT = 60


class Supervisor:
    def __init__(self, request: dict[str, Any], runner: Channel) -> None:
        self._request = request
        self._runner = runner
        self._output = Output()
        self._unread = b""
        self._stacks = b""
        self._batch: list[dict[str, Any]] = []
        self._deadline = time.monotonic() + request["timeout"]
        self._finished_at = float("inf")
        self._cause = "exit"

    def start(self, pristine: dict[str, str]) -> tuple[str, int, int]:
        """Returns only in the task's process: its request's path, and where its events and stacks go."""
        tree.die_with_parent()
        tree.adopt_orphans()
        wake = tree.wake_on_child_exit()
        (self._events_pipe, events), (self._output_pipe, output), (self._stacks_pipe, stacks) = (
            os.pipe() for _ in range(3)
        )
        if task := os.fork():
            try:
                for descriptor in (self._events_pipe, self._output_pipe, self._stacks_pipe):
                    os.set_blocking(descriptor, False)
                self._watch(task, wake[0])
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                tree.end_descendants()
                os._exit(1)

        tree.stop_waking(wake)
        tree.die_with_parent()
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        for descriptor in (output, self._events_pipe, self._output_pipe, self._stacks_pipe, self._runner.descriptor):
            os.close(descriptor)
        os.chdir(self._request["cwd"])
        if not self._request["fork"]:
            os.set_inheritable(events, True)
            os.set_inheritable(stacks, True)
            boot = os.path.join(os.path.dirname(os.path.dirname(__file__)), "boot.py")
            command = [sys.executable, boot, "task", self._request["path"], str(events), str(stacks)]
            os.execve(sys.executable, command, {**pristine, **self._request["vars"]})
        os.environ.update(self._request["vars"])
        return self._request["path"], events, stacks

    def _watch(self, task: int, wake: int) -> None:
        status = None
        log_due = 0.0
        while status is None and self._cause == "exit":
            select.select([self._events_pipe, self._output_pipe, self._stacks_pipe, wake], [], [], _TICK)
            _read(wake)
            status = tree.reap().get(task)
            flowing = self._drain()
            now = time.monotonic()
            if now > log_due or self._output.is_overfull():
                self._log(self._output.take())
                log_due = now + _TICK
            if status is None and now > self._deadline:
                self._cause = "timeout"
                self._ask_for_stacks(task)
            elif now > self._finished_at + _GRACE_FOR_CHILDREN:
                # Python waits at exit for children that a test left behind.
                tree.kill([pid for pid in tree.descendants() if pid != task])
            self._relay()
            if not flowing and status is None:
                select.select([wake], [], [], 0.02)  # let the events of quick tests gather
        tree.end_descendants()
        self._drain()
        self._log(self._output.take_rest())
        self._relay()
        status = 0 if status == -SPARED else status
        stacks = shorten(self._stacks.decode(errors="replace"))
        self._send("ended", status=status, cause=self._cause, stacks=stacks, output=self._output.recent())

    def _drain(self) -> bool:
        """Take in what the task has written. True if it writes enough to fill a pipe."""
        # Events are read first, so the output then holds all that was printed before them.
        events, output = _read(self._events_pipe), _read(self._output_pipe)
        self._output.add(output)
        self._stacks = (self._stacks + _read(self._stacks_pipe))[: 8 * MESSAGE_LIMIT]
        *lines, self._unread = (self._unread + events).split(b"\n")
        for line in lines:
            # After a timeout or poisoning nothing more counts: those tests get a new process.
            if self._cause == "exit":
                self._handle(json.loads(line))
        return max(len(events), len(output)) > 16384

    def _handle(self, event: dict[str, Any]) -> None:
        self._batch.append(event)
        now, timeout = time.monotonic(), self._request["timeout"]
        if event["kind"] in ("collected", "began", "result"):
            self._deadline = now + timeout
        elif event["kind"] == "finished":
            self._finished_at = now
            self._deadline = now + min(timeout, _LONGEST_EXIT) + 2 * _GRACE_FOR_CHILDREN
        elif event["kind"] == "poisoned":
            self._cause = "poisoned"
        failed = event["kind"] == "result" and event["outcome"] in ("failed", "error", "xfailed")
        if failed and self._request["on_npu"] and (sign := fatal_sign(event["message"]) or self._output.sign):
            self._handle({"kind": "poisoned", "reason": f'the device reported "{sign}"'})

    def _ask_for_stacks(self, task: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(task, tree.DUMP_STACKS)
        if select.select([self._stacks_pipe], [], [], 1)[0]:
            time.sleep(0.1)

    def _log(self, text: str) -> None:
        if text:
            self._batch.append({"kind": "log", "text": text})

    def _relay(self) -> None:
        if self._batch:
            self._send("batch", events=self._batch)
            self._batch = []

    def _send(self, kind: str, **fields: Any) -> None:
        self._runner.send(kind, request=self._request["number"], **fields)


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 1 << 20)
    except BlockingIOError:
        return b""
