"""Finding the waivers that should be removed or renewed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from operator import attrgetter

from msgspec.structs import replace

from npumatrix.messages import Template
from npumatrix.messages import results as messages
from npumatrix.store.events import Notice, Result, WaiverRecord
from npumatrix.store.run import Run
from npumatrix.verdict import globs, status, waivers
from npumatrix.verdict.known import Known, WaiverIndex, fits
from npumatrix.verdict.table import Table


class _Use(IntEnum):
    """What a waiver was found to name. Over all that it names, the highest counts."""

    NOTHING = 0
    A_PASS = 1
    ANOTHER_FAILURE = 2
    A_PROBLEM = 3


_TEMPLATES = {
    _Use.NOTHING: messages.WAIVER_MATCHES_NOTHING,
    _Use.A_PASS: messages.WAIVER_PASSES,
    _Use.ANOTHER_FAILURE: messages.WAIVER_FAILS_DIFFERENTLY,
}


def review(table: Table, known: Known | None = None, needed: Iterable[WaiverRecord] = ()) -> list[Notice]:
    """Return a notice for each waiver that has expired, covers everything, now passes or matches nothing.

    Each test of a `tests` list is reviewed on its own. The waivers that are `needed` for a diff are left alone.
    """
    run = table.run
    known = known or status.known(run)
    notices = [
        *_notices(run, messages.WAIVER_EXPIRED, known.expired),
        *_notices(run, messages.WAIVER_FOR_EVERYTHING, known.for_everything),
    ]
    if not known.valid:
        return notices

    saw_everything = run.finished and not status.filters_of(run)
    by_use: dict[_Use, list[WaiverRecord]] = defaultdict(list)
    for waiver, use in _uses(table, known, needed).items():
        # A run that left tests out can speak only for waivers of single tests that it ran.
        names_one_test = not waiver.api and not globs.has_wildcards(waiver.test)
        if saw_everything or (names_one_test and use != _Use.NOTHING):
            by_use[use].append(waiver)
    for use in sorted(_TEMPLATES, reverse=True):
        notices += _notices(run, _TEMPLATES[use], by_use[use])
    return notices


def _notices(run: Run, template: Template, found: list[WaiverRecord]) -> Iterator[Notice]:
    for waiver in found:
        if any(waivers.holds_on(waiver, env) for env in run.header.columns):
            yield Notice.of(template(waiver=waivers.describe(waiver)))


def _uses(table: Table, known: Known, needed: Iterable[WaiverRecord]) -> dict[WaiverRecord, _Use]:
    needed_ids = set(map(id, needed))
    uses: dict[WaiverRecord, _Use] = {}
    for waiver in known.valid:
        if id(waiver) in needed_ids:
            continue
        for test in waiver.tests:
            uses[replace(waiver, tests=(test,))] = _Use.NOTHING
        if not waiver.tests:
            uses[waiver] = _Use.NOTHING

    index = WaiverIndex(uses)
    named = index.named_among(set(map(attrgetter("id"), table.run.tests)))
    # Each id is looked up once, for all the environments.
    waivers_of = {test: index.for_id(test) for test in named}
    for result in table.run.tests:
        for waiver in waivers_of.get(result.id, ()):
            if waivers.holds_on(waiver, result.env):
                uses[waiver] = max(uses[waiver], _use_for(waiver, result, known))
    for cell in table.cells:
        if cell.status == "n/a":
            continue
        for waiver in index.for_api(cell.api, cell.env):
            is_green = cell.status == "pass" and (cell.proven or cell.is_file)
            use = _Use.A_PASS if is_green else _Use.A_PROBLEM
            uses[waiver] = max(uses[waiver], use, *(_use_for(waiver, result, known) for result in cell.tests))
    return uses


def _use_for(waiver: WaiverRecord, result: Result, known: Known) -> _Use:
    if result.outcome == "passed" and not result.flaky and not result.fallbacks:
        return _Use.A_PASS
    if fits(waiver, result):
        return _Use.A_PROBLEM
    if result.outcome == "passed":
        return _Use.A_PASS
    if result.troubled and not known.covers(result):
        return _Use.ANOTHER_FAILURE
    return _Use.NOTHING
