"""Concluding a run, and reading, comparing and signing off stored ones."""

import os
from collections.abc import Sequence
from contextlib import closing
from datetime import date
from functools import cached_property
from pathlib import Path

from npumatrix.errors import Exit
from npumatrix.report import folder as reports
from npumatrix.store.events import Event, Result, Waived
from npumatrix.store.journal import Journal
from npumatrix.store.results import LATEST, Results
from npumatrix.store.run import Run
from npumatrix.verdict import reruns, status
from npumatrix.verdict.history import History
from npumatrix.verdict.table import Cell, Table
from npumatrix.verdict.waivers import Waiver

PathLike = str | os.PathLike[str]
DEFAULT_RESULTS = "results"


class RunReport:
    """A run and its table. `npumatrix.run` and `npumatrix.load_run` return one."""

    def __init__(self, stored: Run) -> None:
        self.stored = stored

    def __repr__(self) -> str:
        return f"<RunReport {self.id}: exit status {self.exit_status:d}>"

    @property
    def id(self) -> str:
        return self.stored.header.id

    @property
    def folder(self) -> Path:
        """Where its journal, reports and logs are."""
        return self.stored.folder

    @cached_property
    def exit_status(self) -> Exit:
        """What `npumatrix run` exits with, as an int."""
        return status.exit_status(self.stored)

    @property
    def cells(self) -> list[Cell]:
        """The table's cells, row by row. Each has `api`, `env`, `status` and `proof`."""
        return self.table.cells

    @property
    def tests(self) -> list[Result]:
        """One result for each test, suite and environment. Each has `id`, `env`, `outcome` and `message`."""
        return self.stored.tests

    @cached_property
    def table(self) -> Table:
        return Table(self.stored)

    @cached_property
    def history(self) -> History:
        return reports.history_of(self.stored)


def load_run(run: PathLike = LATEST, results: PathLike = DEFAULT_RESULTS) -> RunReport:
    """Read a stored run. `run` is its folder or, within `results`, its id, "latest" or "previous"."""
    return RunReport(Run.load(Results(Path(results)).find(os.fspath(run))))


def conclude(run: Run, waivers: Sequence[Waiver] = ()) -> RunReport:
    """Add a run's links and waivers to its journal, which must be closed, and write its reports."""
    closing_events: list[Event] = []
    if waivers:
        closing_events.append(Waived(date.today(), [waiver.record() for waiver in waivers]))
    if run.finished and (earlier := _rerun_from(run)):
        closing_events += reruns.not_shown_to_pass(run, earlier)
    with closing(Journal(run.folder)) as journal:
        journal.append(closing_events)
        journal.sync()
        for event in closing_events:
            run.apply(event)
        report = RunReport(run)
        reports.write_all(report.table, report.history, run.folder)
    return report


def _rerun_from(run: Run) -> Run | None:
    """Return the run whose failures this one ran again, if it is such a run and the other is still there."""
    earlier = run.header.selection.rerun_of
    if run.header.origin == "run" and earlier and Path(earlier).is_dir():
        return Run.load(Path(earlier))
    return None
