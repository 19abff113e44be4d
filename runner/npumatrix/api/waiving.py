"""Turning a run's problems into known ones."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from npumatrix.base.errors import Exit, UsageError
from npumatrix.store.events import Notice, WaiverRecord
from npumatrix.store.memory import gc_paused
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.causes import listing
from npumatrix.verdict.cells.stored import table_of
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes import diff
from npumatrix.verdict.release.signoff import pairs_with_release
from npumatrix.verdict.waivers import drafting, review, shortfalls, waivers_file
from npumatrix.verdict.waivers.known import Known
from npumatrix.verdict.waivers.shortfalls import ShortCell


@dataclass(frozen=True)
class Written:
    """What `waive` did."""

    added: list[WaiverRecord]
    # How many results the new waivers cover, and how many were known already.
    newly_known: int
    known_before: int
    # How many results that failed or could not be run are still not covered.
    left: int
    # How many cells no longer block sign-off.
    cells_accepted: int
    # What would still keep such a run from exiting 0.
    problems: list[Notice]
    # The file's earlier waivers that should be removed or renewed.
    notes: list[Notice]

    @property
    def exit_status(self) -> Exit:
        return Exit.INCOMPLETE if self.problems else Exit.GOOD


@gc_paused()
def waive(
    run: Run,
    file: Path,
    owner: str,
    expires: date,
    reason: str = "",
    since: Table | None = None,
    origins: Collection[str] = (),
) -> Written:
    """Add waivers to `file` for the failures that it does not cover yet, and for whatever else blocks sign-off.

    `since` is the last release, which sign-off will compare the run with. With `origins`, only the failures of
    those origins are waived.
    """
    today = date.today()
    if expires < today:
        raise UsageError(
            "--expires: {expires} is in the past. Give the last day on which the waivers are valid.", expires=expires
        )
    if not owner.strip():
        raise UsageError("--owner is empty. Name the person who is responsible for these failures.")
    if origins and since:
        raise UsageError("--origin waives only failures, and --since much else. Run `waive` once with each.")
    existing = [waiver.record() for waiver in waivers_file.read(file)] if file.exists() else []
    table = table_of(run)
    before = after = Known(run, existing, today)

    causes = listing.cause_by_test(table)
    draft = drafting.Draft(owner.strip(), expires, reason.strip(), causes)

    # A waived test is set aside, and its cell may then fall short in another way. So go on until nothing is added.
    added: list[WaiverRecord] = []
    blocking = blocking_before = _blocking(table, before)
    while True:
        if origins:
            for result in status.news(run, after):
                if causes[id(result)].origin in origins:
                    draft.add_result(result, after)
        else:
            _draft_next(draft, table, blocking, after, since)
        if (drafted := draft.waivers()) == added:
            break
        added = drafted
        after = Known(run, existing + added, today)
        blocking = _blocking(table, after)
    drafting.append(file, added)

    problems = status.problems(run, after)
    if empty := status.emptiness(run):
        problems.append(Notice.of(empty, problem=True))
    notes = review.review(table, after, needed=added) if existing else []
    news_before, news_after = len(status.news(run, before)), len(status.news(run, after))
    return Written(
        added,
        newly_known=news_before - news_after,
        left=news_after,
        known_before=len(run.troubled) - news_before,
        cells_accepted=len(blocking_before) - len(blocking),
        problems=problems,
        notes=list(map(Notice.of, notes)),
    )


def _draft_next(
    draft: drafting.Draft, table: Table, blocking: list[ShortCell], known: Known, since: Table | None
) -> None:
    """Draft waivers for what `known` leaves. Tests come before cells, since a waiver for a test is the narrower."""
    size = len(draft)
    news = {id(result): result for result in status.news(table.run, known)}
    for result in news.values():
        draft.add_result(result, known)
    for short in blocking:
        for shortfall in short.left:
            for test in shortfall.tests:
                if id(test) not in news:
                    draft.add_result(test, known)
            if shortfall.kind:
                draft.add_shortfall(short.cell.api, short.cell.env, shortfall.kind)
    if since and len(draft) == size:
        _draft_regressions(draft, since, table, known)


def _blocking(table: Table, known: Known) -> list[ShortCell]:
    """A column that ran on the CPU is never signed off, so its cells are left alone."""
    envs = [env for env, device in table.devices.items() if device != "cpu"]
    return [short for short in shortfalls.short_cells(table, envs, known) if short.left]


def _draft_regressions(draft: drafting.Draft, release: Table, table: Table, known: Known) -> None:
    pairs = pairs_with_release(release, table, table.envs)
    changes = diff.compare(release, table, pairs, known, rehearsal=True).changes
    worse = {(change.env, change.subject) for kind in diff.BAD_KINDS for change in changes[kind]}

    size = len(draft)
    for test in table.run.with_ids({subject for _, subject in worse}):
        if (test.env, test.id) in worse:
            draft.add_result(test, known)
    is_gone = {(change.env, change.subject) for change in changes[diff.REMOVED]}
    for test in release.run.tests:
        if (test.env, test.id) in is_gone or (test.env, diff.EVERY_TEST) in is_gone:
            draft.add_removal(test.id, test.env)
    if len(draft) == size:
        for env, subject in sorted(worse):
            if subject in release.rows and not release.rows[subject][env].is_file:
                draft.add_shortfall(subject, env, "weaker")
