"""Keeps a process off its chips until the runner has leased them, so that no chip waits for an import."""

from __future__ import annotations

import functools
import multiprocessing.process
import os
import re
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

# Bound now, since a fixture may replace it in `time`.
from time import monotonic
from types import CodeType
from typing import Any

from .. import wire
from ..channel import Channel, wait_for_answer
from ..observing.shielded import IgnoringErrors
from ..private import of_torch

# Another process may use the chips too, unless it is a build.
_STARTS_OF_PROCESSES = (
    (subprocess.Popen, "__init__"),
    (multiprocessing.process.BaseProcess, "start"),
    *((os, name) for name in ("system", "fork", "posix_spawn", "posix_spawnp")),
)
_BUILD = re.compile(r"\b(setup\.py|ninja|cmake)\b")

Place = tuple[object, str]
# It is given the function that it stands for, and then that function's arguments.
StandIn = Callable[..., Any]


class Gate:
    """It opens for the first test, or sooner if the process is about to start the device or another process."""

    def __init__(self, request: wire.Request, channel: Channel) -> None:
        self._channel = channel
        self._answer = os.path.join(os.path.dirname(request.task_file), wire.CHIPS_FILE)
        self._is_open = not request.must_ask_for_chips
        self._opening = threading.Lock()
        self._seconds_waited = 0.0
        self._watching = ExitStack()
        self._put_off: Callable[[], object] | None = None
        if self._is_open:
            return
        if starts := of_torch.starts_of_device():
            self._watching.enter_context(_standing_in(self._start_device, starts))
            self._watching.enter_context(_standing_in(self._start_process, _STARTS_OF_PROCESSES))
            self._watching.enter_context(_standing_in(self._current_device, _current_device_functions()))
        else:
            self.open()

    def open_for_tests(self) -> None:
        self.open()
        if self._put_off:
            with IgnoringErrors():  # the tests are about to meet the same error
                self._put_off()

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

    def _start_device(self, start: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.open()
        return start(*args, **kwargs)

    def _start_process(self, start: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # While they are imported, installed packages only look for compilers and the like.
        importing = next((code.co_filename for code in _callers() if code.co_name == "<module>"), "")
        command = " ".join(str(each) for each in (*args, kwargs.get("args")) if isinstance(each, (str, list, tuple)))
        if not importing.startswith(sys.prefix) and not _BUILD.search(command):
            self.open()
        return start(*args, **kwargs)

    def _current_device(self, current_device: Callable[[], int]) -> int:
        """torch asks before it generates a file's tests, which can take a minute. Nothing has chosen a device yet."""
        if not any(code.co_name == of_torch.ASKS_FOR_DEVICE for code in _callers()):
            return current_device()
        self._put_off = current_device
        return 0

    def clock(self) -> float:
        """Return the time in seconds, on a clock that stands still while the process waits here."""
        return monotonic() - self._seconds_waited


def _callers() -> Iterator[CodeType]:
    return (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))


def _current_device_functions() -> list[Place]:
    npu = sys.modules.get("torch_npu.npu")
    return [(npu, "current_device")] if hasattr(npu, "current_device") else []


@contextmanager
def refusing_to_start() -> Iterator[list[Exception]]:
    """Make each attempt to start the device fail, and list them, since the caller may catch the error."""
    refusals: list[Exception] = []

    def refuse(*_: object) -> None:
        refusals.append(RuntimeError("a server holds no chip"))
        raise refusals[-1]

    with _standing_in(refuse, of_torch.starts_of_device()):
        yield refusals


@contextmanager
def _standing_in(stand_in: StandIn, places: Sequence[Place]) -> Iterator[None]:
    """Have the calls of some functions, which are given by their owners and names, go through another."""
    is_active = True

    def replacement_for(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            # A module may have kept this function.
            return stand_in(original, *args, **kwargs) if is_active else original(*args, **kwargs)

        return call

    originals = {place: getattr(*place) for place in places}
    replacements = {place: replacement_for(original) for place, original in originals.items()}
    for place, replacement in replacements.items():
        setattr(*place, replacement)
    try:
        yield
    finally:
        is_active = False
        for place, replacement in replacements.items():
            if getattr(*place, None) is replacement:
                setattr(*place, originals[place])
