"""Gathers what is seen during one test."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import cast

from . import blind_spots
from .facts import CallFacts, Observation, Place
from .places import NOWHERE, UNKNOWN
from .shielded import IgnoringErrors, shield

shield(globals())


def _in_order(places: set[str]) -> tuple[Place, ...]:
    return cast("tuple[Place, ...]", tuple(sorted(places)))


@dataclass
class Evidence:
    """What one test has done with one API so far."""

    direct: bool = False
    returned_on: set[str] = field(default_factory=set)
    raised_on: set[str] = field(default_factory=set)
    # Where it returned an object that does the work later. See `Role.BUILDS`.
    built_on: set[str] = field(default_factory=set)
    # Its work has raised, and not only its constructor.
    work_raised: bool = False
    # Some of its calls may have ended unseen.
    may_have_returned: bool = False
    fallbacks: set[str] = field(default_factory=set)
    backward_fallbacks: set[str] = field(default_factory=set)
    downcast: bool = False
    # How many of its calls have had their arguments inspected.
    inspections: int = 0

    def facts(self) -> CallFacts:
        return CallFacts(
            direct=self.direct,
            returned_on=_in_order(self._places_of_returns()),
            raised_on=_in_order(self.raised_on),
            fallbacks=tuple(sorted(self.fallbacks)),
            backward_fallbacks=tuple(sorted(self.backward_fallbacks)),
            downcast=self.downcast,
            only_built=self._was_only_built(),
        )

    def _was_only_built(self) -> bool:
        has_worked = self.returned_on or self.raised_on or self.may_have_returned or UNKNOWN in self.built_on
        return bool(self.built_on) and not has_worked

    def _places_of_returns(self) -> set[str]:
        """Return where the API's work returned or, failing that, where it was built."""
        if not self.returned_on:
            if self.built_on and not self.raised_on:
                return self.built_on
            may_have_worked = self.may_have_returned or (self.built_on and not self.work_raised)
            return {UNKNOWN} if may_have_worked else set()
        # torch.autocast("cpu") is told its place when it is built, and entering it shows none.
        known = self.built_on - {UNKNOWN}
        if self.returned_on == {NOWHERE} and known:
            return known
        return self.returned_on


class TestRecord:
    """The facts of one test, which `report` sends on whenever a crash would otherwise lose something."""

    def __init__(self, entry: tuple[str, ...], dtype: str, report_progress: Callable[[Observation], None]) -> None:
        self.entry = entry
        self.dtype = dtype
        self.calls: dict[str, Evidence] = {}
        self.body_was_watched = False
        self.blind_spot = ""
        self.fallbacks: set[str] = set()
        self.downcast = False
        self._report_progress = report_progress

    def evidence(self, api: str) -> Evidence:
        if api not in self.calls:
            self.calls[api] = Evidence()
        return self.calls[api]

    def add_blind_spot(self, reason: str) -> None:
        """Keep the first reason, which the later ones usually follow from."""
        if not self.blind_spot:
            self.blind_spot = reason

    def catching_faults(self) -> IgnoringErrors:
        """Return a context in which an error of the observer's becomes a blind spot, and does not reach the test."""
        return IgnoringErrors(lambda kind: self.add_blind_spot(blind_spots.FAULT.format(error=kind.__name__)))

    def add_downcast(self, apis: Iterable[str]) -> None:
        self.downcast = True
        for api in apis:
            self.evidence(api).downcast = True

    def add_fallback(self, operator: str, apis: Iterable[str], *, backward: bool) -> None:
        is_news = operator not in self.fallbacks
        self.fallbacks.add(operator)
        for api in apis:
            evidence = self.evidence(api)
            if backward:
                evidence.backward_fallbacks.add(operator)
            else:
                evidence.fallbacks.add(operator)
        if is_news:
            self.report()

    def report(self) -> None:
        self._report_progress(self.observation())

    def observation(self) -> Observation:
        calls = None
        if self.body_was_watched:
            # Another thread may be adding to it, so it is copied in one step.
            calls = {api: evidence.facts() for api, evidence in self.calls.copy().items()}
        return Observation(
            calls=calls,
            blind_spot=self.blind_spot,
            entry=self.entry,
            dtype=self.dtype,
            fallbacks=tuple(sorted(self.fallbacks)),
            downcast=self.downcast,
        )
