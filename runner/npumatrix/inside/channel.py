"""The pipes that carry events up: from a task to its supervisor, and from there to the runner."""

from __future__ import annotations

import fcntl
from collections.abc import Sequence

# Bound now, since a test may replace them.
from io import FileIO
from os import F_OK, _exit, access, environ, getpid, unlink, write
from time import sleep

from . import wire
from .hiding import Secrets

MESSAGE_LIMIT = 16_000
_SECONDS_BETWEEN_LOOKS = 0.005
# A test may remove a variable after it has read it.
_FIRST_VARIABLES = dict(environ)


class Channel:
    """A task's way to its supervisor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._owner = getpid()

    @property
    def in_forked_child(self) -> bool:
        """Whether the calling process is not the task, but a child that a test has forked."""
        return getpid() != self._owner

    def send(self, event: wire.Event) -> None:
        self.end_forked_child(status=0)
        _write_all(self._descriptor, wire.encode(event) + b"\n")

    def end_forked_child(self, status: int) -> None:
        """End a child that has returned from its test. It would otherwise go on to run the rest of the file."""
        if self.in_forked_child:
            _exit(status)


class RunnerChannel:
    """The way to the runner, which all the servers and supervisors of an environment share."""

    def __init__(self, descriptor: int, lock: int) -> None:
        self.descriptor = descriptor
        self._lock = lock

    def send(self, request: int, events: Sequence[bytes]) -> None:
        """Send encoded events of one request, as one line."""
        # It starts with a line break, so that a line which another writer left unfinished cannot swallow it.
        line = b"\n%s%d [%s]\n" % (wire.LINE_MARK, request, b",".join(events))
        # Long writes to a pipe interleave, so the writers take turns.
        fcntl.lockf(self._lock, fcntl.LOCK_EX)
        try:
            _write_all(self.descriptor, line)
        finally:
            fcntl.lockf(self._lock, fcntl.LOCK_UN)


def wait_for_answer(file: str) -> bytes:
    """Return what the runner writes to a file of the task's folder, which is its only way down to a running task."""
    folder = file.rpartition("/")[0]
    while not access(file, F_OK):
        if not access(folder, F_OK):  # the runner has given this task up
            _exit(1)
        sleep(_SECONDS_BETWEEN_LOOKS)
    with FileIO(file) as stream:
        unlink(file)
        return stream.readall()


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[write(descriptor, data) :]


def shorten(text: str, limit: int = MESSAGE_LIMIT) -> str:
    """Cut the middle out of a long text."""
    text = _safe_to_cut(text, limit)
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-limit // 2 :]}"


def beginning(text: str, limit: int) -> str:
    """Cut the end off a long text."""
    return _safe_to_cut(text, limit)[:limit]


def _safe_to_cut(text: str, limit: int) -> str:
    """Hide the secrets of a text that is too long, since the runner might not recognise a part of one."""
    return Secrets([_FIRST_VARIABLES, environ]).hide(text) if len(text) > limit else text
