"""Turning a run's failures into known ones."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from npumatrix.base.errors import Exit, UsageError
from npumatrix.store.events import Notice, WaiverRecord
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.waivers import drafting, review, waivers_file
from npumatrix.verdict.waivers.known import Known


@dataclass(frozen=True)
class Written:
    """What `waive` did."""

    added: list[WaiverRecord]
    # How many results the new waivers cover, and how many were known already.
    newly_known: int
    known_before: int
    # What would still keep such a run from exiting 0.
    problems: list[Notice]
    # The file's earlier waivers that should be removed or renewed.
    notes: list[Notice]

    @property
    def exit_status(self) -> Exit:
        return Exit.INCOMPLETE if self.problems else Exit.GOOD


def waive(run: Run, file: Path, owner: str, expires: date, reason: str = "") -> Written:
    """Add a waiver to `file` for each of a run's failures that the file does not cover yet."""
    today = date.today()
    if expires < today:
        raise UsageError(f"--expires: {expires} is in the past. Give the last day on which the waivers are valid.")
    if not owner.strip():
        raise UsageError("--owner is empty. Name the person who is responsible for these failures.")
    existing = [waiver.record() for waiver in waivers_file.read(file)] if file.exists() else []
    before = Known(run, existing, today)
    news = status.news(run, before)
    added = drafting.fold(news, owner.strip(), expires, reason.strip())
    drafting.append(file, added)

    after = Known(run, existing + added, today)
    problems = status.problems(run, after)
    if empty := status.emptiness(run):
        problems.append(Notice.of(empty, problem=True))
    notes = review.review(Table(run), after, needed=added) if existing else []
    return Written(
        added,
        newly_known=len(news) - len(status.news(run, after)),
        known_before=len(run.troubled) - len(news),
        problems=problems,
        notes=list(map(Notice.of, notes)),
    )
