"""Watches one task from outside its process: relays its events, caps its output, and limits its time and memory."""

from __future__ import annotations

import json
import os
import select
import sys
import time
import traceback
from contextlib import suppress
from typing import NoReturn

from .. import wire
from ..channel import MESSAGE_LIMIT, RunnerChannel, shorten
from . import memory, tree
from .output import OutputBuffer, fatal_sign
from .transcript import Transcript

_BOOT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "boot.py")
_TICK = 0.5
_LONGEST_EXIT = 60
# A read of more than this suggests that the task would soon wait for a full pipe.
_BUSY_PIPE = 16384
# Each of these events gives the task its whole timeout again.
_SIGNS_OF_PROGRESS = {kind.__name__ for kind in (wire.TestsFound, wire.TestEnded, wire.RerunsEnded, wire.Answered)}


class Supervisor:
    def __init__(self, request: wire.Request, runner: RunnerChannel) -> None:
        self._request = request
        self._runner = runner
        self._output = OutputBuffer()
        self._transcript = Transcript()
        self._unread = b""
        self._stacks = b""
        self._unsent: list[bytes] = []
        self._deadline = time.monotonic() + request.timeout
        self._finished_at = float("inf")
        self._cause: wire.ExitCause = "exit"
        self._memory = memory.MemoryWatch(request.memory)

    def start(self, pristine: dict[str, str]) -> tuple[int, int]:
        """Fork the task, and supervise it. Returns only in the task, with where its events and stacks go."""
        tree.adopt_orphans()
        wake = tree.wake_on_child_exit()
        self._events_pipe, events = os.pipe()
        self._output_pipe, output = os.pipe()
        self._stacks_pipe, stacks = os.pipe()
        if task := os.fork():
            self._supervise(task, wake[0])

        tree.stop_waking(wake)
        tree.die_with_parent()
        memory.offer_to_oom_killer()
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        for descriptor in (output, self._events_pipe, self._output_pipe, self._stacks_pipe, self._runner.descriptor):
            os.close(descriptor)
        os.chdir(self._request.cwd)
        if not self._request.preload:
            os.set_inheritable(events, True)
            os.set_inheritable(stacks, True)
            command = [sys.executable, _BOOT, "task", wire.encode(self._request).decode(), str(events), str(stacks)]
            os.execve(sys.executable, command, {**pristine, **self._request.variables})
        os.environ.update(self._request.variables)
        return events, stacks

    def _supervise(self, task: int, wake: int) -> NoReturn:
        try:
            for descriptor in (self._events_pipe, self._output_pipe, self._stacks_pipe):
                os.set_blocking(descriptor, False)
            status = self._wait_for(task, wake)
            self._report_exit(status)
        except BaseException:
            traceback.print_exc()
            tree.end_descendants()
            os._exit(1)
        os._exit(0)

    def _wait_for(self, task: int, wake: int) -> int | None:
        """Relay what the task says until it exits or must be ended. Return its exit status, if it has one."""
        status = None
        output_due = 0.0
        while status is None and self._cause == "exit":
            self._wait([self._events_pipe, self._output_pipe, self._stacks_pipe, wake], _TICK)
            _read(wake)
            status = tree.reap().get(task)
            is_busy = self._read_pipes()
            now = time.monotonic()
            if now > output_due or self._output.is_overfull():
                self._add_output(self._output.take())
                output_due = now + _TICK
            if status is None and now > self._deadline:
                self._cause = "timeout"
                self._ask_for_stacks(task, patience=1)
            elif status is None and self._cause == "exit" and (excess := self._memory.check()):
                self._stop_for_memory(task, excess)
            elif now > self._finished_at + wire.GRACE_FOR_CHILDREN:
                # Python waits at exit for children that a test left behind.
                tree.kill([pid for pid in tree.descendants(os.getpid()) if pid != task])
            self._relay()
            if not is_busy and status is None:
                self._wait([wake], 0.02)  # let the events of quick tests gather
        return status

    def _wait(self, descriptors: list[int], seconds: float) -> None:
        """Wait for something to read, but not past the next look at the task's memory."""
        select.select(descriptors, [], [], max(0, min(seconds, self._memory.due - time.monotonic())))

    def _stop_for_memory(self, task: int, excess: memory.Excess) -> None:
        self._read_pipes()  # measuring takes time, in which another test may have begun
        if self._cause == "exit":
            self._cause = excess
        # The task goes on allocating meanwhile.
        self._ask_for_stacks(task, patience=0.05)
        tree.kill([task])

    def _report_exit(self, status: int | None) -> None:
        tree.end_descendants()
        self._read_pipes()
        self._add_output(self._output.take_rest())
        stacks = shorten(self._stacks.decode(errors="replace"))
        self._add(wire.Exited(status, self._cause, stacks, self._output.recent(), self._memory.use))
        self._relay()

    def _read_pipes(self) -> bool:
        """Take in what the task has written. Return whether that was a lot."""
        # Events are read first, so the output then holds all that was printed before them.
        events = _read(self._events_pipe)
        output = _read(self._output_pipe)
        self._output.add(self._transcript.add(output))
        if unshown := self._transcript.take_unshown():
            self._add(wire.Shown(unshown))
        self._stacks = (self._stacks + _read(self._stacks_pipe))[: 8 * MESSAGE_LIMIT]
        *lines, self._unread = (self._unread + events).split(b"\n")
        for line in lines:
            # Once the task is to be ended nothing more counts: those tests get a new process.
            if self._cause == "exit":
                self._on_line(line)
        return max(len(events), len(output)) > _BUSY_PIPE

    def _on_line(self, line: bytes) -> None:
        """Queue an event for the runner, and act on those that concern the supervisor."""
        try:
            event = json.loads(line)
            kind = str(event["kind"])
        except (ValueError, TypeError, KeyError):
            self._add(wire.Malformed(shorten(line.decode(errors="replace"), 200)))
            return
        has_failed = kind == wire.TestEnded.__name__ and event.get("outcome") in ("failed", "error")
        if has_failed and (printed := self._transcript.take_of_failure()):
            self._add(wire.PrintedByFailure(printed))
        self._unsent.append(line)
        now = time.monotonic()
        if kind == wire.TestBegan.__name__:
            self._deadline = now + (self._request.patience or self._request.timeout)
        elif kind == wire.RerunBegan.__name__:
            self._deadline = now + event["seconds"]
        elif kind in (wire.InputWanted.__name__, wire.ChipsWanted.__name__):
            self._deadline = float("inf")
        elif kind in _SIGNS_OF_PROGRESS:
            self._deadline = now + self._request.timeout
        if kind == wire.TaskFinished.__name__:
            self._finished_at = now
            self._deadline = now + min(self._request.timeout, _LONGEST_EXIT) + wire.GRACE_FOR_CHILDREN
        elif kind == wire.Poisoned.__name__:
            self._cause = "poisoned"
        elif kind == wire.TestEnded.__name__ and self._request.on_device:
            self._look_for_fatal_signs(str(event.get("details")))

    def _look_for_fatal_signs(self, message: str) -> None:
        """Give up the process if the device has reported a fatal error, even one that the test expected."""
        if sign := fatal_sign(message) or self._output.sign:
            self._add(wire.Poisoned(f'the device reported "{sign}"'))
            self._cause = "poisoned"

    def _ask_for_stacks(self, task: int, patience: float) -> None:
        with suppress(ProcessLookupError):
            os.kill(task, tree.DUMP_STACKS)
        if select.select([self._stacks_pipe], [], [], patience)[0]:
            time.sleep(patience / 10)

    def _add_output(self, text: str) -> None:
        if text:
            self._add(wire.Printed(text))

    def _add(self, event: wire.Event) -> None:
        self._unsent.append(wire.encode(event))

    def _relay(self) -> None:
        if self._unsent:
            self._runner.send(self._request.number, self._unsent)
            self._unsent = []


def _read(descriptor: int) -> bytes:
    """Return what a pipe holds, without waiting."""
    try:
        return os.read(descriptor, 1 << 20)
    except BlockingIOError:
        return b""
