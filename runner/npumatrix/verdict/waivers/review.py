"""Finding the waivers that should be removed or renewed."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum

from msgspec.structs import replace

from npumatrix.inside import patterns
from npumatrix.messages import Message, Template
from npumatrix.messages import results as messages
from npumatrix.store.events import Result, WaiverRecord
from npumatrix.verdict import status
from npumatrix.verdict.cells.table import Cell, Table
from npumatrix.verdict.waivers import records, shortfalls
from npumatrix.verdict.waivers.known import Known, fits


class _Use(IntEnum):
    """What a waiver was found to name. Over all that it names, the highest counts."""

    NOTHING = 0
    A_PASS = 1
    ANOTHER_FAILURE = 2
    A_PROBLEM = 3


_TEMPLATES = {
    _Use.ANOTHER_FAILURE: messages.WAIVER_FAILS_DIFFERENTLY,
    _Use.A_PASS: messages.WAIVER_PASSES,
    _Use.NOTHING: messages.WAIVER_MATCHES_NOTHING,
}


# A waiver's identity and, if it has a list of names, one of them. Hashing the waiver itself would walk that list.
_Entry = tuple[int, str]


def review(table: Table, known: Known | None = None, needed: Iterable[WaiverRecord] = ()) -> list[Message]:
    """Return a message for each waiver that has expired, covers everything, now passes or matches nothing.

    Each name of a list is reviewed on its own. The waivers that a diff has `needed` are left alone.
    """
    run = table.run
    known = known or status.known(run)
    needed_ids = set(map(id, needed))
    envs_here = {*run.header.columns, records.EVERY_ENV}
    found = {messages.WAIVER_EXPIRED: known.expired, messages.WAIVER_FOR_EVERYTHING: known.for_everything}
    found |= _unneeded(table, known, needed_ids)

    notices = []
    for template, listed in found.items():
        for waiver in listed:
            if not envs_here.isdisjoint(waiver.envs):
                notices.append(template(waiver=records.describe(waiver)))
    return notices


def _unneeded(table: Table, known: Known, needed_ids: set[int]) -> dict[Template, list[WaiverRecord]]:
    if not known.valid:
        return {}
    uses = _uses(table, known)
    saw_everything = table.run.finished and not status.filters_of(table.run)
    found: dict[Template, list[WaiverRecord]] = {template: [] for template in _TEMPLATES.values()}
    for waiver in known.valid:
        # A run that left tests out can speak only for waivers of single tests, and only for those that it ran.
        if id(waiver) in needed_ids or (
            not saw_everything and (waiver.api or waiver.apis or patterns.has_wildcards(waiver.test))
        ):
            continue
        for name in waiver.tests or waiver.apis or [""]:
            use = uses[id(waiver), name]
            may_be_needed = not saw_everything or records.is_about_a_change(waiver)
            if use != _Use.A_PROBLEM and not (use == _Use.NOTHING and may_be_needed):
                found[_TEMPLATES[use]].append(_only_for(name, waiver))
    return found


def _only_for(name: str, waiver: WaiverRecord) -> WaiverRecord:
    if waiver.tests:
        return replace(waiver, tests=(name,))
    return replace(waiver, apis=(name,)) if waiver.apis else waiver


def _uses(table: Table, known: Known) -> dict[_Entry, _Use]:
    uses: dict[_Entry, _Use] = defaultdict(lambda: _Use.NOTHING)
    # Each id is looked up once, for all the environments.
    waivers_of = functools.cache(known.index.for_id)
    for result in known.named_in(table.run):
        for waiver in waivers_of(result.id):
            if records.holds_on(waiver, result.env):
                entry = id(waiver), result.id if waiver.tests else ""
                uses[entry] = max(uses[entry], _use_for(waiver, result, known))

    for cell in table.cells if known.index.names_apis else ():
        for waiver in known.index.for_api(cell.api, cell.env):
            entry = id(waiver), cell.api if waiver.apis else ""
            uses[entry] = max(uses[entry], _use_for_cell(waiver, cell, known))

    # Sign-off needs some waivers for what no single result shows, such as a pass without proof.
    if any(use != _Use.A_PROBLEM for use in uses.values()):
        for short in shortfalls.short_cells(table, table.envs, known):
            for waiver in short.waivers:
                for name in _names_in(short, waiver):
                    uses[id(waiver), name] = _Use.A_PROBLEM
    return uses


def _names_in(short: shortfalls.ShortCell, waiver: WaiverRecord) -> list[str]:
    if waiver.tests:
        return [test.id for test in short.waived_tests if fits(waiver, test)]
    return [short.cell.api if waiver.apis else ""]


def _use_for_cell(waiver: WaiverRecord, cell: Cell, known: Known) -> _Use:
    if cell.status == "n/a" or waiver.shortfall == "weaker":
        return _Use.NOTHING
    # While a cell has no pass, nothing shows whether it would still fall short.
    if not cell.tests or (waiver.shortfall and not cell.word.tests_passed):
        return _Use.A_PROBLEM
    if waiver.shortfall:
        return _Use.A_PASS
    return max(_use_for(waiver, result, known) for result in cell.tests)


def _use_for(waiver: WaiverRecord, result: Result, known: Known) -> _Use:
    if result.outcome == "passed" and not result.flaky and not result.fallbacks and waiver.outcome != "passed":
        return _Use.A_PASS
    if fits(waiver, result):
        return _Use.A_PROBLEM
    if result.outcome == "passed":
        return _Use.A_PASS
    if result.troubled and not known.covers(result):
        return _Use.ANOTHER_FAILURE
    return _Use.NOTHING
