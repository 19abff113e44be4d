"""What earlier runs said: since when a cell has failed, and which tests are flaky."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, get_args

from npumatrix.messages.translation import tr
from npumatrix.store.events import FAILURES, Column, Selection, Started
from npumatrix.store.reports import CellOutline, ReportJson, read_report
from npumatrix.store.results import Results, header_if_readable
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells.table import Cell
from npumatrix.verdict.cells.words import Status
from npumatrix.verdict.changes import baseline

# How many earlier runs a report looks at. Each costs the reading of its report.json.
WINDOW = 30
_WITHOUT_FAILURE = ("pass", "unproven", "unsupported")


class EarlierStatus(NamedTuple):
    run: str
    status: str


class Score(NamedTuple):
    """How one column of a run ended."""

    device: str
    proven_apis: int
    failed_tests: int

    @classmethod
    def of(cls, device: str, proven_apis: int, counts: Mapping[str, int]) -> Self:
        return cls(device, proven_apis, sum(counts.get(outcome, 0) for outcome in FAILURES))


class Night(NamedTuple):
    """A run that was meant to test the same things as this one."""

    run: str
    started: str
    complete: bool
    scores: dict[str, Score]


class History:
    """The earlier statuses of each cell. A run on another kind of device says nothing about it."""

    def __init__(
        self,
        runs: Sequence[Path],
        selection: Selection,
        columns: Mapping[str, Column] | None = None,
        *,
        has_older: bool = False,
        comparable: Container[Path] = (),
    ) -> None:
        """Read `runs`, which come oldest first.

        `selection` and `columns` are those of the run whose history this is. `has_older` says that there were runs
        before these. Those that are `comparable` become its `nights`.
        """
        self._selection = selection
        self._columns = columns or {}
        self._has_older = has_older
        # (Environment, test) -> in how many runs it passed only on a retry.
        self.flaky: Counter[tuple[str, str]] = Counter()
        self._cells: dict[tuple[str, str, str], list[EarlierStatus]] = defaultdict(list)
        self.nights: list[Night] = []
        for folder in runs:
            if report := read_report(folder):
                self._add(folder.name, report)
                if folder in comparable and not status.is_narrower(selection, report.selection):
                    self.nights.append(_night(folder.name, report))

    @classmethod
    def before(cls, run: Run, window: int = WINDOW) -> Self:
        """Read the last `window` runs of the same matrix that came before `run` in its folder."""
        results = Results(run.folder.parent)
        last_pruned = results.last_pruned()
        has_older = bool(last_pruned)
        chosen: dict[Path, Started] = {}
        for folder in reversed(results.before(run.folder)):
            # A run that pruning spared has a gap after it, in which anything may have happened.
            if folder.name < last_pruned:
                break
            header = header_if_readable(folder)
            if not header or not baseline.is_of_same_matrix(header, run.header):
                continue
            if len(chosen) == window:
                has_older = True
                break
            chosen[folder] = header
        comparable = {folder for folder, header in chosen.items() if baseline.is_comparable(header, run.header)}
        return cls(sorted(chosen), run.header.selection, run.header.columns, has_older=has_older, comparable=comparable)

    def _add(self, run: str, report: ReportJson[CellOutline]) -> None:
        if report.selection.disabled_only != self._selection.disabled_only:
            return  # the two runs have no test in common
        for test in report.flaky:
            if test.env not in self._columns or self._columns[test.env].device == report.envs[test.env].device:
                self.flaky[test.env, test.id] += 1
        # One entry for all the cells that have a status, as there may be millions of them.
        entries = {name: EarlierStatus(run, name) for name in get_args(Status)}
        # A run of fewer tests can show that a cell fails, but not that it has recovered.
        can_show_recovery = not status.is_narrower(report.selection, self._selection)
        for cell in report.cells:
            if cell.status == "fail" or (can_show_recovery and cell.status != "n/a"):
                device = report.envs[cell.env].device
                if entry := entries.get(_status_today(cell, device)):
                    self._cells[cell.api, cell.env, device].append(entry)

    def of(self, cell: Cell) -> list[EarlierStatus]:
        """Return a cell's earlier statuses, oldest first."""
        return self._cells.get((cell.api, cell.env, cell.device), [])

    def statuses_in(self, night: Night) -> dict[tuple[str, str], str]:
        """Return the status that each API had in each environment, unless it was "n/a"."""
        statuses = {}
        for (api, env, _), earlier in self._cells.items():
            for past in reversed(earlier):
                if past.run == night.run:
                    statuses[api, env] = past.status
                    break
        return statuses

    def has_changed(self, cell: Cell) -> bool:
        past = self.of(cell)
        return bool(past) and past[-1].status != cell.status

    def failing_since(self, cell: Cell) -> str:
        """Return the earlier run in which a failing cell first failed, since its tests last passed. "" if none.

        A run in which its tests could not run is never named. Where the failures may go back further than this
        history does, the answer is "at least RUN".
        """
        if cell.status != "fail":
            return ""
        since = ""
        for past in reversed(self.of(cell)):
            if past.status in _WITHOUT_FAILURE:
                return since
            if past.status == "fail":
                since = past.run
        if since and self._has_older:
            return tr("at least {run}", run=since)
        return since


def _status_today(cell: CellOutline, device: str) -> str:
    """Return a stored cell's status. Earlier releases wrote "pass" wherever the tests had passed."""
    if cell.status != "pass" or (cell.proof in ("called", device) and not cell.is_file):
        return cell.status
    return "unsupported" if cell.unsupported else "unproven"


def _night(run: str, report: ReportJson[CellOutline]) -> Night:
    scores = {}
    for env, summary in report.summary.items():
        column = report.envs[env]
        scores[env] = Score.of(column.device, summary.proven, column.counts)
    return Night(run, report.started, report.complete, scores)
