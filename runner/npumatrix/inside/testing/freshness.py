"""Noticing that a file prepares the ground for imports which a forked process has already done."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

# It rewires torch.cuda, from which torch's test utilities compute their flags at import.
_REWIRING_MODULE = "torch_npu.contrib.transfer_to_npu"


class Tripwire:
    """Armed while a file and its conftest and helpers are imported."""

    def __init__(self, root: str, trip: Callable[[str], None]) -> None:
        self._root = root
        self._trip = trip
        self._putenv, self._unsetenv = os.putenv, os.unsetenv

    def arm(self) -> None:
        os.putenv, os.unsetenv = self._put, self._unset
        sys.meta_path.insert(0, self)

    def disarm(self) -> None:
        os.putenv, os.unsetenv = self._putenv, self._unsetenv
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == _REWIRING_MODULE:
            self._trip(f"it imports {name}")

    def _put(self, name: Any, value: Any, /) -> None:
        self._check(os.fsdecode(name), os.fsdecode(value))
        self._putenv(name, value)

    def _unset(self, name: Any, /) -> None:
        self._check(os.fsdecode(name), None)
        self._unsetenv(name)

    def _check(self, name: str, value: str | None) -> None:
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _GO_BETWEENS:
            frame = frame.f_back
        if frame and frame.f_code.co_filename.startswith(self._root) and os.environ.get(name) != value:
            self._trip(f"it sets {name} at import")


_GO_BETWEENS = ("os", "collections", "_collections_abc", "unittest", "contextlib")
