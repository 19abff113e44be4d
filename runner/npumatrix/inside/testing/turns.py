"""The plug-in that ends a process early, so that other files, or other chips, get their turn."""

from __future__ import annotations

import math
from collections.abc import Callable

import pytest

from .. import wire
from ..channel import Channel

# A few seconds of tests tell how long the rest will take.
_SECONDS_TO_JUDGE_PACE = 4.0
# Each part pays for starting and collecting again.
_LEAST_STARTS_WORTH_DIVIDING = 16


class TurnPlugin:
    def __init__(self, task: wire.RunTests, channel: Channel, clock: Callable[[], float]) -> None:
        self._task = task
        self._channel = channel
        self._clock = clock
        self._made_at = self._last_end = clock()
        self._start_up = 0.0
        self._done = 0
        self._seconds = 0.0
        self._slowest = 0.0

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = session.items
        self._last_end = self._clock()
        self._start_up = self._last_end - self._made_at

    def pytest_runtest_logfinish(self) -> None:
        now = self._clock()
        seconds, self._last_end = now - self._last_end, now
        self._done += 1
        self._seconds += seconds
        self._slowest = max(self._slowest, seconds)

        # pytest has kept the next test's fixtures, so that test must run. As the last, it tears them all down.
        kept = self._done + 1
        if kept < len(self._items) and (self._is_turn_over(kept) or self._is_worth_dividing(kept)):
            del self._items[kept:]
            self._channel.send(wire.HandedBack())

    def _is_turn_over(self, kept: int) -> bool:
        if self._task.turn is None or self._seconds + self._pace() < self._task.turn:
            return False
        is_nearly_done = self._done > 1 and self._seconds_after(kept) < self._start_up
        return not is_nearly_done

    def _is_worth_dividing(self, kept: int) -> bool:
        # Only a few places are allowed, so that a slightly slower host divides a file in the same way.
        step = max(wire.FEWEST_TESTS_IN_PART, math.ceil(len(self._items) / wire.MOST_PARTS))
        if self._task.divide_above is None or kept % step:
            return False
        if self._seconds - self._slowest < max(_SECONDS_TO_JUDGE_PACE, self._start_up):
            return False
        return self._seconds_after(kept) > max(self._task.divide_above, _LEAST_STARTS_WORTH_DIVIDING * self._start_up)

    def _seconds_after(self, kept: int) -> float:
        return self._pace() * (len(self._items) - kept)

    def _pace(self) -> float:
        """Return the seconds for a test. The slowest is left out, as it has usually paid for starting the device."""
        return (self._seconds - self._slowest) / max(1, self._done - 1)
