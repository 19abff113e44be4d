"""Keeps a process off its chips until the runner has leased them, so that no chip waits for an import."""

from __future__ import annotations

import functools
import multiprocessing.process
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

# Bound now, since a fixture may replace it in `time`.
from time import monotonic
from typing import Any

from .. import wire
from ..channel import Channel, wait_for_answer
from ..private import of_torch

# Another process may use the chips too.
_STARTS_OF_PROCESSES = (
    (subprocess.Popen, "__init__"),
    (multiprocessing.process.BaseProcess, "start"),
    *((os, name) for name in ("system", "fork", "posix_spawn", "posix_spawnp")),
)


class Gate:
    """It opens when told to, or sooner if the process is about to start the device or another process."""

    def __init__(self, request: wire.Request, channel: Channel) -> None:
        self._channel = channel
        self._answer = os.path.join(os.path.dirname(request.task_file), wire.CHIPS_FILE)
        self._is_open = not request.must_ask_for_chips
        self._opening = threading.Lock()
        self._seconds_waited = 0.0
        self._watching = ExitStack()
        if self._is_open:
            return
        if starts := of_torch.starts_of_device():
            self._watching.enter_context(_calling_first(self.open, starts))
            self._watching.enter_context(_calling_first(self._open_for_child, _STARTS_OF_PROCESSES))
        else:
            self.open()

    def open(self) -> None:
        """Return once the chips are this process's to use."""
        with self._opening:
            if self._is_open:
                return
            asked_at = monotonic()
            self._channel.send(wire.ChipsWanted())
            wait_for_answer(self._answer)
            self._channel.send(wire.Answered())
            self._is_open, self._seconds_waited = True, monotonic() - asked_at
            self._watching.close()

    def _open_for_child(self) -> None:
        """While they are imported, installed packages only look for compilers and the like."""
        stack = (frame.f_code for frame, _ in traceback.walk_stack(None))
        importing = next((code.co_filename for code in stack if code.co_name == "<module>"), "")
        if not importing.startswith(sys.prefix):
            self.open()

    def clock(self) -> float:
        """Return the time in seconds, on a clock that stands still while the process waits here."""
        return monotonic() - self._seconds_waited


@contextmanager
def refusing_to_start() -> Iterator[list[Exception]]:
    """Make each attempt to start the device fail, and list them, since the caller may catch the error."""
    refusals: list[Exception] = []

    def refuse() -> None:
        refusals.append(RuntimeError("a server holds no chip"))
        raise refusals[-1]

    with _calling_first(refuse, of_torch.starts_of_device()):
        yield refusals


@contextmanager
def _calling_first(first: Callable[[], None], places: Sequence[tuple[object, str]]) -> Iterator[None]:
    """Call `first` before each call of some functions, which are given by their owners and names."""
    is_active = True

    def preceded(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_active:  # a module may have kept this function
                first()
            return original(*args, **kwargs)

        return call

    originals = {place: getattr(*place) for place in places}
    replacements = {place: preceded(original) for place, original in originals.items()}
    for place, replacement in replacements.items():
        setattr(*place, replacement)
    try:
        yield
    finally:
        is_active = False
        for place, replacement in replacements.items():
            if getattr(*place, None) is replacement:
                setattr(*place, originals[place])
