"""Telling a test's own output from pytest's, and what is to be shown at once from what is only logged.

Output and events travel in separate pipes, so neither says where in the other it belongs. The task therefore writes
marks into its output, and the supervisor takes them out again. A mark is too short for a pipe to split.
"""

from __future__ import annotations

import codecs
import re
import sys
from collections import deque
from contextlib import suppress
from enum import Enum

# Bound now, since a test may replace them.
from os import dup, getpid, write

_MOST_KEPT = 4000
_MARK = re.compile(rb"\0npumatrix:([a-z]+)\0")


class Mark(Enum):
    TEST = b"test"
    # Around what pytest says during a test.
    PAUSE = b"pause"
    RESUME = b"resume"
    # The test has failed, and its event follows.
    FAILED = b"failed"
    LIVE = b"live"
    QUIET = b"quiet"


class Marker:
    """The task's side."""

    def __init__(self) -> None:
        # A test may redirect its output.
        self._descriptor = dup(1)
        self._task = getpid()

    def write(self, mark: Mark) -> None:
        if getpid() != self._task:
            return
        with suppress(Exception):  # a test may have closed or replaced it
            sys.stdout.flush()
        write(self._descriptor, b"\0npumatrix:%s\0" % mark.value)


class Transcript:
    """The supervisor's side."""

    def __init__(self) -> None:
        self._of_test = b""
        self._is_recording = False
        self._of_failures: deque[bytes] = deque()
        self._is_live = False
        self._unshown = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def add(self, chunk: bytes) -> bytes:
        """Take in some output, and return it without its marks."""
        pieces = _MARK.split(chunk)
        for place, piece in enumerate(pieces):
            if place % 2:
                with suppress(ValueError):
                    self._follow(Mark(piece))
            elif piece:
                self._add_text(piece)
        return b"".join(pieces[::2])

    def take_of_failure(self) -> str:
        """Return the last lines that the next failed test printed."""
        return _last_lines(self._of_failures.popleft()).decode(errors="replace") if self._of_failures else ""

    def take_unshown(self) -> str:
        unshown, self._unshown = self._unshown, b""
        return self._decoder.decode(unshown)

    def _add_text(self, text: bytes) -> None:
        if self._is_live:
            self._unshown += text
        elif self._is_recording:
            self._of_test = (self._of_test + text)[-_MOST_KEPT - 1 :]

    def _follow(self, mark: Mark) -> None:
        if mark is Mark.FAILED:
            self._of_failures.append(self._of_test)
        elif mark is Mark.LIVE:
            self._unshown += _last_lines(self._of_test)
        if mark in (Mark.TEST, Mark.LIVE):
            self._of_test = b""
        if mark in (Mark.LIVE, Mark.QUIET):
            self._is_live = mark is Mark.LIVE
        else:
            self._is_recording = mark in (Mark.TEST, Mark.RESUME)


def _last_lines(output: bytes) -> bytes:
    """Drop a line that has lost its start, because the runner would not recognise half a secret."""
    return output if len(output) <= _MOST_KEPT else b"[...]\n" + output.partition(b"\n")[2]
