"""Which of a run's problems are known, because a waiver covers them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Self

from npumatrix.store.events import Result, WaiverRecord
from npumatrix.store.run import Run
from npumatrix.verdict.causes import identity, masking
from npumatrix.verdict.causes.identity import Failure
from npumatrix.verdict.waivers import first_lines, records
from npumatrix.verdict.waivers.lookup import PatternLookup

if TYPE_CHECKING:
    from npumatrix.verdict.waivers.waivers_file import Waiver

# What goes wrong in these phases is the night's trouble and not a test's, so a waiver has to spell it out.
PHASES_OF_THE_RUN = frozenset({"environment", "source", "interrupted"})


class WaiverIndex:
    """Finds the waivers that name a test or an API in an environment."""

    def __init__(self, waivers: Iterable[WaiverRecord]) -> None:
        self._by_id: dict[str, list[WaiverRecord]] = defaultdict(list)
        self._by_name: dict[str, list[WaiverRecord]] = defaultdict(list)
        test_globs, api_globs = [], []
        for waiver in waivers:
            if waiver.api:
                api_globs.append((waiver.api, waiver))
            elif waiver.test:
                test_globs.append((waiver.test, waiver))
            for test in waiver.tests:
                self._by_id[test].append(waiver)
            for api in waiver.apis:
                self._by_name[api].append(waiver)
        self._by_test = PatternLookup(test_globs)
        self._has_globs = bool(test_globs)
        self._by_api = PatternLookup(api_globs)
        self.names_tests = bool(test_globs or self._by_id)
        self.names_apis = bool(api_globs or self._by_name)

    def for_test(self, test: str, env: str) -> list[WaiverRecord]:
        return _on(env, self.for_id(test))

    def for_id(self, test: str) -> list[WaiverRecord]:
        """Return the waivers that name a test, in whichever environment."""
        return [*self._by_id.get(test, ()), *self._by_test.find(test)]

    def named_among(self, tests: Iterable[str]) -> set[str]:
        """Return the ids that a waiver names."""
        return set(filter(self.for_id if self._has_globs else self._by_id.__contains__, tests))

    def for_api(self, api: str, env: str) -> list[WaiverRecord]:
        return _on(env, [*self._by_name.get(api, ()), *self._by_api.find(api)])


def _on(env: str, found: list[WaiverRecord]) -> list[WaiverRecord]:
    return [waiver for waiver in found if records.holds_on(waiver, env)]


def fits(waiver: WaiverRecord, result: Result) -> bool:
    """Whether a waiver describes how a result ended, or one of its failures."""
    if waiver.shortfall or (waiver.outcome and waiver.outcome not in (result.outcome, *_hidden_by_a_retry(result))):
        return False
    if waiver.error:
        return any(_names(waiver, failure) for failure in identity.failures_of(result))
    if waiver.message:
        return first_lines.describe_all(waiver.message, result)
    return result.phase not in PHASES_OF_THE_RUN or result.outcome == "skipped"


def _names(waiver: WaiverRecord, failure: Failure) -> bool:
    if failure.subtest not in (waiver.subtests or ("",)) or waiver.statement not in ("", failure.statement):
        return False
    # `waive` writes the error masked, and a person pastes it as it is.
    return failure.error == waiver.error or failure.error == masking.of_error(waiver.error)


def _hidden_by_a_retry(result: Result) -> tuple[str, ...]:
    return result.earlier if result.flaky else ()


def unnamed_failures(result: Result, waivers: Iterable[WaiverRecord]) -> list[Failure]:
    """Return those of a result's failures that none of some waivers names."""
    naming = [waiver for waiver in waivers if waiver.error and fits(waiver, result)]
    return [failure for failure in identity.failures_of(result) if not any(_names(one, failure) for one in naming)]


def _that_cover(result: Result, waivers: list[WaiverRecord]) -> list[WaiverRecord]:
    """Return the waivers that fit a result, if together they leave none of its failures out."""
    fitting = [waiver for waiver in waivers if fits(waiver, result)]
    if fitting and all(waiver.error for waiver in fitting) and unnamed_failures(result, fitting):
        return []
    return fitting


def expects_removal(waiver: WaiverRecord) -> bool:
    """Whether a waiver accepts that its tests are gone. One that describes a failure does not."""
    return waiver.outcome in ("", records.REMOVED) and not (waiver.message or waiver.error or waiver.shortfall)


class Known:
    """A run's waivers, sorted into those that apply and those that do not, and the failures that they cover."""

    def __init__(self, run: Run, waivers: Sequence[WaiverRecord], day: date) -> None:
        self.valid: list[WaiverRecord] = []
        self.expired: list[WaiverRecord] = []
        self.for_everything: list[WaiverRecord] = []
        for waiver in waivers:
            if waiver.expires < day:
                self.expired.append(waiver)
            elif records.is_for_everything(waiver):
                self.for_everything.append(waiver)
            else:
                self.valid.append(waiver)
        self.index = WaiverIndex(self.valid)
        self._named: list[Result] | None = None
        self._covering: dict[tuple[str, str, str], list[WaiverRecord]] = {}
        if self.index.names_apis and not run.is_linked:
            from npumatrix.verdict.cells import links  # slow to import

            links.complete(run)

    @classmethod
    def today(cls, run: Run, accepted: Iterable["Waiver"]) -> Self:
        """Apply the waivers of a file as they stand today."""
        return cls(run, [waiver.record() for waiver in accepted], date.today())

    def covers(self, result: Result) -> bool:
        """Whether one of the run's troubled results is known."""
        return bool(self.valid and self.covering(result))

    def covers_all(self, troubled: Sequence[Result]) -> bool:
        """Whether there are any troubled results, and all of them are known."""
        return bool(troubled) and all(map(self.covers, troubled))

    def covering(self, result: Result) -> list[WaiverRecord]:
        """Return the waivers by which one of the run's troubled results is known."""
        if not result.troubled:
            return []
        key = result.env, result.suite, result.id
        if key not in self._covering:
            self._covering[key] = self.waivers_for(result, [api for api, _ in result.links] or [result.file])
        return self._covering[key]

    def waivers_for(self, result: Result, rows: Sequence[str]) -> list[WaiverRecord]:
        """Return the waivers that cover any result, given the rows of the table that it is in."""
        return self._find(result.id, result.env, rows, partial(_that_cover, result))

    def named_in(self, run: Run) -> list[Result]:
        """Return the results whose ids a waiver names, in whichever environment. `run` is always the same."""
        if self._named is None:
            self._named = list(run.with_ids(self.index.named_among(run.ids()))) if self.index.names_tests else []
        return self._named

    def waivers_for_removal(self, test: str, env: str, rows: Sequence[str]) -> list[WaiverRecord]:
        """Return the waivers that accept that a test is gone, given the rows that it was in."""
        return self._find(test, env, rows, lambda waivers: list(filter(expects_removal, waivers)))

    def waivers_for_row(self, row: str, env: str) -> list[WaiverRecord]:
        """Return the waivers that accept a cell, whatever is wrong with it."""
        return [waiver for waiver in self.index.for_api(row, env) if not records.is_narrowed(waiver)]

    def waivers_for_shortfall(self, row: str, env: str, kind: records.ShortfallKind) -> list[WaiverRecord]:
        """Return the waivers that accept that a cell falls short in one way."""
        return [waiver for waiver in self.index.for_api(row, env) if waiver.shortfall == kind]

    def _find(
        self, test: str, env: str, rows: Sequence[str], choose: Callable[[list[WaiverRecord]], list[WaiverRecord]]
    ) -> list[WaiverRecord]:
        if own := choose(self.index.for_test(test, env)):
            return own
        # A waiver for one API must not excuse a test that also turns another API's cell red.
        found: list[WaiverRecord] = []
        for row in rows:
            for_row = choose(self.index.for_api(row, env))
            if not for_row:
                return []
            found += for_row
        return found
