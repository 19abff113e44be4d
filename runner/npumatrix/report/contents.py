"""Decides what a report says about a table, and how much of it. The renderers only lay it out."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from weakref import WeakKeyDictionary

from npumatrix.messages import Message, parts
from npumatrix.messages.translation import tr
from npumatrix.report import tasks, wording
from npumatrix.verdict import status
from npumatrix.verdict.causes import grouping
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.causes.listing import by_origin, causes_of
from npumatrix.verdict.causes.suspects import Suspect, suspects
from npumatrix.verdict.cells import totals
from npumatrix.verdict.cells.table import Cell, Table
from npumatrix.verdict.cells.totals import GRADES, STATUSES, Totals
from npumatrix.verdict.waivers import review

Row = dict[str, Cell]

# A table of up to this many rows is shown whole.
_SMALL_TABLE = 60
# On the scale of `Word.urgency`.
_URGENCY_OF_KNOWN, _URGENCY_OF_FLAKY = 1, 4


@dataclass(frozen=True)
class Limits:
    """The most that a report shows of each kind."""

    rows: int
    modules: int
    notes: int
    problems: int
    causes: int


_OF_SMALL_TABLE = Limits(_SMALL_TABLE, modules=8, notes=6, problems=10, causes=20)
_OF_LARGE_TABLE = Limits(rows=25, modules=7, notes=3, problems=3, causes=20)
_OF_EVERYTHING = Limits(sys.maxsize, sys.maxsize, sys.maxsize, sys.maxsize, sys.maxsize)

# Each of a run's reports asks, and going through thousands of waivers once is enough.
_waiver_notices: WeakKeyDictionary[Table, list[Message]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Grid:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


class Contents:
    """The parts of a report. A large table is cut down to what needs attention, unless `everything` is asked for."""

    def __init__(self, table: Table, *, everything: bool = False) -> None:
        self.table = table
        self.run = table.run
        self.all_rows = wording.shown_rows(table)
        self.is_large = len(self.all_rows) > _SMALL_TABLE
        self._known = status.known(self.run)
        self.limits = _OF_SMALL_TABLE
        if everything:
            self.limits = _OF_EVERYTHING
        elif self.is_large:
            self.limits = _OF_LARGE_TABLE

    def is_known(self, cell: Cell) -> bool:
        """Return whether a cell is red only for reasons that waivers cover."""
        return cell.word.is_red and self._known.covers_all(cell.troubled)

    @property
    def is_of_one_file(self) -> bool:
        return bool(self.run.header.selection.targets) and len({file for _, _, file in self.run.files}) == 1

    def word(self, cell: Cell) -> str:
        return wording.word(cell, known=self.is_known(cell))

    def label(self, cell: Cell) -> str:
        return wording.label(cell, known=self.is_known(cell))

    @cached_property
    def headings(self) -> list[str]:
        return [wording.heading(self.run, env) for env in self.table.envs]

    @property
    def grades_heading(self) -> str:
        """The order of the counts that `in_brief` gives."""
        return "/".join(map(tr, GRADES))

    @cached_property
    def problems(self) -> list[str]:
        return list(map(wording.sentence, status.problems(self.run)))

    @cached_property
    def warnings(self) -> list[str]:
        return list(map(wording.sentence, self.table.warnings))

    @cached_property
    def waiver_notices(self) -> list[str]:
        if self.table not in _waiver_notices:
            _waiver_notices[self.table] = review.review(self.table)
        return list(map(str, _waiver_notices[self.table]))

    @cached_property
    def notes(self) -> list[str]:
        """Why cells are not proven, have a caveat, or were skipped."""
        return _as_notes(wording.reasons(self.table))

    @cached_property
    def open_causes(self) -> list[Cause]:
        """The causes that make the run red, the new ones first. The origins take turns, each with its largest."""
        turns: Counter[tuple[bool, str]] = Counter()
        ranked = []
        for cause in causes_of(self.table):
            # That the run was cut short is no task, and is said elsewhere.
            if not cause.is_known and cause.tests[0].phase != "interrupted":
                turns[cause.is_new, cause.origin] += 1
                ranked.append(((not cause.is_new, turns[cause.is_new, cause.origin]), cause))
        return [cause for _, cause in sorted(ranked, key=itemgetter(0))]

    def under_headings(self, causes: Sequence[Cause]) -> Iterator[tuple[str, list[Cause]]]:
        """Group some open causes by whether they are new, and by origin. A heading that would tell nothing is empty."""
        has_older = not all(cause.is_new for cause in self.open_causes)
        has_origins = any(cause.origin != "unknown" for cause in self.open_causes)
        for is_new, age in ((True, tr("New")), (False, tr("Not new"))):
            for origin, members in by_origin(cause for cause in causes if cause.is_new == is_new).items():
                heading = parts.titled(origin, tasks.meaning(origin)) if has_origins else ""
                yield " · ".join(filter(None, [age if has_older else "", heading])), members

    @cached_property
    def caveats(self) -> list[str]:
        """The notes on the cells whose tests passed."""
        return _as_notes(wording.caveats(self.table))

    @cached_property
    def wheels(self) -> list[str]:
        """For each column, which code was tested."""
        lines = []
        for env in self.table.envs:
            if said := f"{wording.what_was_tested(self.run, env)} {wording.repairs(self.run, env)}".strip():
                lines.append(parts.titled(env, said))
        return lines

    @cached_property
    def suspects(self) -> list[Suspect]:
        """The operators that are most likely at fault for the new failures of the conformance suite."""
        return suspects(status.news(self.run))

    @cached_property
    def new_causes(self) -> list[Cause]:
        """The other new failures, by cause."""
        explained: set[int] = set()
        for suspect in self.suspects:
            explained.update(map(id, suspect.tests))
        return grouping.group(test for test in status.news(self.run) if id(test) not in explained)

    @cached_property
    def known_causes(self) -> list[Cause]:
        return grouping.group(filter(self._known.covers, self.run.troubled))

    @cached_property
    def rows(self) -> dict[str, Row]:
        """All rows if they fit, or else those that have tests if they do, or else the most urgent."""
        if len(self.all_rows) <= self.limits.rows:
            return self.all_rows
        if len(self._rows_with_tests) <= _SMALL_TABLE:
            return self._rows_with_tests
        urgencies = {api: max(map(self._urgency, row.values())) for api, row in self.all_rows.items()}
        urgent = sorted(filter(urgencies.__getitem__, urgencies), key=urgencies.__getitem__, reverse=True)
        return {api: self.all_rows[api] for api in urgent[: self.limits.rows]}

    @property
    def shows_every_test(self) -> bool:
        """Whether every row that has a test is among `rows`."""
        return len(self.rows) == len(self.all_rows) or self.rows is self._rows_with_tests

    @property
    def rows_left_out(self) -> str:
        """Say how to see the rows that are not shown. Empty if all are."""
        if len(self.rows) == len(self.all_rows):
            return ""
        which = tr("those that need attention most")
        if len(self.rows) == len(self._rows_with_tests):
            which = tr("those that have a test")
        return tr(
            "These are {count} of {rows}: {which}. report.html and `npumatrix report --all` have them all.",
            count=len(self.rows),
            rows=parts.ROWS.of(len(self.all_rows)),
            which=which,
        )

    @cached_property
    def _rows_with_tests(self) -> dict[str, Row]:
        return {api: row for api, row in self.all_rows.items() if wording.has_tests(row)}

    def _urgency(self, cell: Cell) -> int:
        if self.is_known(cell):
            return _URGENCY_OF_KNOWN
        return _URGENCY_OF_FLAKY if cell.flaky and cell.word.tests_passed else cell.word.urgency

    @cached_property
    def legend(self) -> list[str]:
        labels: set[str] = set()
        for row in self.rows.values():
            labels.update(map(self.label, row.values()))
        return wording.legend(" ".join(labels))

    @cached_property
    def counts(self) -> Grid | None:
        """A large table's APIs by status: in each version or, if there is only one, in each module."""
        by_env = totals.by_env(self.table) if self.is_large else {}
        statuses = [name for name in STATUSES if any(counts.statuses[name] for counts in by_env.values())]
        if not statuses:
            return None
        lines = {heading: counts.statuses for heading, counts in zip(self.headings, by_env.values(), strict=True)}
        if len(by_env) == 1:
            modules = [
                (f"  {module}", counts.statuses) for module, of in self.modules.items() for counts in of.values()
            ]
            lines |= modules[: self.limits.modules]
            if rest := modules[self.limits.modules :]:
                lines["  " + tr("and {count} more", count=len(rest))] = sum((of for _, of in rest), Counter[str]())
        rows = [[name, *(str(counts[status] or "-") for status in statuses)] for name, counts in lines.items()]
        return Grid([tr("APIs"), *map(tr, statuses)], rows)

    @cached_property
    def totals_by_env(self) -> Grid | None:
        """The counts of APIs by grade and by status. None if the table has only the rows of files."""
        by_env = totals.by_env(self.table)
        if not any(counts.grades for counts in by_env.values()):
            return None
        rows = []
        for heading, counts in zip(self.headings, by_env.values(), strict=True):
            by_grade = [counts.grades[grade] for grade in GRADES]
            by_status = [counts.statuses[name] for name in STATUSES]
            rows.append([heading, *map(str, [*by_grade, *by_status])])
        return Grid([tr("APIs"), *map(tr, GRADES), tr("proven"), *map(tr, STATUSES[1:])], rows)

    @cached_property
    def modules(self) -> dict[str, dict[str, Totals]]:
        """Each module's counts in each environment. Those with the most red cells come first, then the largest."""

        def weight(item: tuple[str, dict[str, Totals]]) -> tuple[int, int]:
            by_env = item[1].values()
            return sum(counts.red for counts in by_env), sum(counts.grades.total() for counts in by_env)

        return dict(sorted(totals.by_module(self.table).items(), key=weight, reverse=True))


def _as_notes(by_reason: dict[str, list[Cell]]) -> list[str]:
    return [parts.titled(wording.naming(cells), reason) for reason, cells in by_reason.items()]


def in_brief(counts: Totals) -> str:
    """Return counts as in "3/12/4/200, 11 proven, 2 fail": by grade, then by status."""
    if not counts.grades:
        return ""
    phrases = ["/".join(str(counts.grades[grade]) for grade in GRADES)]
    if counts.proven:
        phrases.append(wording.how_many(counts.proven, "proven"))
    for name in ("unproven", "fail", "error", "skip"):
        if counts.statuses[name]:
            phrases.append(wording.how_many(counts.statuses[name], name))
    return parts.with_commas(phrases)


def at_most(items: Sequence[str], most: int) -> list[str]:
    """Return the first items, and a last one that counts the rest."""
    if len(items) <= most:
        return list(items)
    return [*items[:most], tr("... and {count} more", count=len(items) - most)]
