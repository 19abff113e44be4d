"""The plug-in that asks for a fresh process if a file changes what a preloaded module has already read."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from collections.abc import Generator
from types import FrameType
from typing import Any

import pytest

from .. import wire
from ..channel import Channel
from ..private.of_torch_testing import TEST_UTILITIES

# It rewires torch.cuda, from which torch's test utilities compute their flags at import.
_REWIRING_MODULE = "torch_npu.contrib.transfer_to_npu"
# These only pass a change of the environment on.
_GO_BETWEENS = ("os", "collections", "_collections_abc", "unittest", "contextlib")


class FreshnessPlugin:
    """Watches from the loading of conftest.py and the plug-ins until the file has been collected."""

    def __init__(self, root: str, channel: Channel) -> None:
        self._root = root + os.sep
        self._channel = channel
        self._putenv, self._unsetenv = os.putenv, os.unsetenv
        self._has_preloaded_utilities = TEST_UTILITIES in sys.modules
        self._has_preloaded_torch = "torch" in sys.modules
        self._is_collecting = False

    def start_watching(self) -> None:
        os.putenv, os.unsetenv = self._put, self._unset
        sys.meta_path.insert(0, self)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        self._is_collecting = True
        try:
            return (yield)
        finally:
            self._stop_watching()

    def pytest_collection_finish(self) -> None:
        """Stop watching here too, since a script's tests run before `pytest_collection` returns."""
        self._stop_watching()

    def _stop_watching(self) -> None:
        if self in sys.meta_path:
            os.putenv, os.unsetenv = self._putenv, self._unsetenv
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == _REWIRING_MODULE and self._has_preloaded_utilities and not self._is_collecting:
            self._start_again(f"its conftest.py imports {name}")

    def _put(self, name: Any, value: Any, /) -> None:
        self._check(os.fsdecode(name), os.fsdecode(value))
        self._putenv(name, value)

    def _unset(self, name: Any, /) -> None:
        self._check(os.fsdecode(name), None)
        self._unsetenv(name)

    def _check(self, name: str, value: str | None) -> None:
        if os.environ.get(name) != value and self._could_precede_torch(_setter()):
            self._start_again(f"it sets {name} at import")

    def _could_precede_torch(self, setter: FrameType | None) -> bool:
        """Whether, in a fresh process, this code might have run before torch read the variable."""
        if setter is None:
            return False
        if setter.f_code.co_filename.startswith(self._root):
            return True
        if self._is_collecting and not self._has_preloaded_torch:
            return False  # a library, such as numpy, that sets a variable for itself
        # What torch's own modules import loads after torch in any process, and pytest sets only variables of its own.
        packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_stack(setter)]
        return packages[0] != "_pytest" and {"torch", "torch_npu"}.isdisjoint(packages)

    def _start_again(self, why: str) -> None:
        self._channel.send(wire.NeedsFreshProcess(why))
        os.kill(os.getpid(), signal.SIGKILL)


def _setter() -> FrameType | None:
    """Return the frame of the code that is changing the environment."""
    frame: FrameType | None = sys._getframe(3)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _GO_BETWEENS:
        frame = frame.f_back
    return frame
