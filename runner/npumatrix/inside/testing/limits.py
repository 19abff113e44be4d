"""Telling a failure that a limit of the simulator caused from one that the test would have had anyway."""

from __future__ import annotations

from .. import wire
from ..device import simulator


class SimulatorLimits:
    """Follows the tests of one process. Off the simulator, it never finds a limit."""

    def __init__(self) -> None:
        # The first line of each error of a set-up that met a limit, and what it met.
        self._of_setups: dict[str, list[str]] = {}
        self.begin_test()

    def begin_test(self) -> None:
        self._met: list[str] = []
        # The test has gone on as if nothing had been refused, so all that it does from then on means nothing.
        self._is_misled = False
        self._body_failed_first = False

    def note_failure_of_body(self) -> None:
        """Call it as the test's own function raises. unittest runs `tearDown` before that failure is reported."""
        self._is_misled |= bool(self._take(""))
        self._body_failed_first = not self._met

    def note_passed_subtest(self) -> None:
        self._is_misled |= bool(self._take(""))

    def explain(self, failure: str, phase: wire.TestPhase) -> bool:
        """Return whether a limit may have caused a failure that has just been reported."""
        self._take("")
        named = self._take(failure)
        if phase == "setup":
            # pytest runs the set-up of a class or module once, and repeats its error for each later test.
            self._met += self._of_setups.setdefault(failure.partition("\n")[0], list(self._met))
        came_first, self._body_failed_first = self._body_failed_first and phase == "call", False
        return bool(named) if came_first else bool(self._met)

    def explain_subtest(self, failure: str, is_assertion: bool) -> bool:
        """Likewise for a subtest. A wrong value stands even after a refusal, if that only ended another subtest."""
        if self._take(failure):
            self._is_misled |= is_assertion
            return True
        return self._is_misled if is_assertion else bool(self._met)

    def reason(self, messages: str) -> wire.Reason | None:
        """Return what the running test, which has said this, has needed that the simulator cannot do."""
        self._take(messages)
        return _reason(self._met)

    def _take(self, failure: str) -> list[str]:
        limits = simulator.take_limits(failure)
        self._met += limits
        return limits


def simulator_limit(failure: str) -> wire.Reason | None:
    """Return what the simulator has been asked for outside any test, and could not do."""
    return _reason(simulator.take_limits(failure))


def _reason(limits: list[str]) -> wire.Reason | None:
    return wire.Reason("simulator-limit", {"limit": ", ".join(dict.fromkeys(limits))}) if limits else None
