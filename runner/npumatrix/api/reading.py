"""Concluding a run, and reading and comparing stored ones."""

import os
from collections.abc import Sequence
from contextlib import closing
from datetime import date
from functools import cached_property
from pathlib import Path

from npumatrix.base.errors import Exit, UsageError, require_known
from npumatrix.base.language import for_reader
from npumatrix.config.project import PathLike, Project, optional_path
from npumatrix.messages import choosing
from npumatrix.messages import results as messages
from npumatrix.report.opening import open_for_reading
from npumatrix.store import journal, stored_run
from npumatrix.store.events import Event, Notice, Result, Waived, WaiverRecord
from npumatrix.store.memory import gc_paused
from npumatrix.store.results import LATEST, PREVIOUS, Results, matrix_file_of
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells.stored import table_of
from npumatrix.verdict.cells.table import Cell, Table
from npumatrix.verdict.changes import baseline, reruns
from npumatrix.verdict.changes.diff import Diff, Pair, compare, pair_by_name
from npumatrix.verdict.changes.history import History
from npumatrix.verdict.waivers import review, waivers_file
from npumatrix.verdict.waivers.known import Known
from npumatrix.verdict.waivers.waivers_file import Waiver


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
        return list(self.stored.tests)

    @cached_property
    def table(self) -> Table:
        return table_of(self.stored)

    @cached_property
    def history(self) -> History:
        return History.before(self.stored)


def load_run(run: PathLike = LATEST, results: PathLike | None = None, *, config: PathLike | None = None) -> RunReport:
    """Read a stored run. `run` is its folder or, within `results`, its id, "latest" or "previous"."""
    return open_run(run, results_for(config, results))


def results_for(config: PathLike | None, results: PathLike | None, *runs: RunReport | PathLike | None) -> Results:
    """Return where to look up the names of runs. By default, a run that is at hand says which folder and matrix."""
    for run in runs:
        if isinstance(run, RunReport) and config is None and results is None and run.folder.name == run.id:
            return Results(run.folder.parent, matrix_file_of(run.stored.header, run.folder))
    return Results.of(Project.of(config, results))


@gc_paused()
def conclude(run: Run, waivers: Sequence[Waiver | WaiverRecord] = ()) -> RunReport:
    """Add a run's links and waivers to its journal, which must be closed, and write its reports."""
    # These are slow to import, and reading a run needs neither.
    from npumatrix.report import folder as reports
    from npumatrix.verdict.cells import links

    with closing(journal.Journal(run.folder)) as opened:
        # An import's only evidence is its tests' names, and storing a million links would double its cost.
        if run.header.origin != "import":
            for linked in links.to_record(run):
                opened.append([linked])
        closing_events: list[Event] = []
        if waivers:
            records = [waiver.record() if isinstance(waiver, Waiver) else waiver for waiver in waivers]
            run.waived = Waived(date.today(), records)
            closing_events.append(run.waived)
        if run.finished and (earlier := _rerun_from(run)):
            closing_events += reruns.not_shown_to_pass(run, earlier)
        opened.append(closing_events)
        opened.sync()
        run.apply_all(closing_events)
        report = RunReport(run)
        reports.write_all(report.table, report.history)
    return report


def _rerun_from(run: Run) -> Run | None:
    """Return the run whose failures this one ran again, if it is such a run and the other is still there."""
    earlier = run.header.selection.rerun_of
    if run.header.origin == "run" and earlier and Path(earlier).is_dir():
        return stored_run.open_run(Path(earlier))
    return None


@gc_paused()
def diff(
    old: RunReport | PathLike = PREVIOUS,
    new: RunReport | PathLike = LATEST,
    *,
    results: PathLike | None = None,
    config: PathLike | None = None,
    waivers: PathLike | None = None,
) -> Diff:
    """Compare two runs, or two environments, as `npumatrix diff` does.

    Each side is a run, its folder or name, "RUN:ENV", or an environment of the latest run. As `old`, "previous" is the
    last complete run that is comparable with `new`. `waivers` is a file; without one, the new run's own apply.
    """
    runs = results_for(config, results, new, old)
    file = optional_path("waivers", waivers)
    accepted = waivers_file.read(file) if file else []
    new_name, new_env = _split_side(new, runs)
    old_name, old_env = _split_side(old, runs)
    after = open_run(new_name, runs)
    before, notes = open_earlier(old_name, after, runs, accepted)
    # An import does not know which environments its matrix has.
    if file and after.stored.header.origin != "import":
        waivers_file.require_envs(accepted, every_env_of(before) + every_env_of(after), file)

    known = Known.today(after.stored, accepted) if file else status.known(after.stored)
    pairs = _pairs(before, old_env, after, new_env)
    found = compare(before.table, after.table, pairs, known)
    about_waivers = review.review(after.table, known, needed=found.waivers)
    found.notes = [*notes, *map(Notice.of, about_waivers)]
    if before.id > after.id and not (old_env and new_env and old_env != new_env):
        _tell_of_reverse_order(found, before, after, pairs)
    return found


def _tell_of_reverse_order(found: Diff, later: RunReport, earlier: RunReport, pairs: list[Pair]) -> None:
    """Say that the later run was named first. If the same command made both, a regression must not pass for a fix."""
    one, other = later.stored.header, earlier.stored.header
    same_command = one.origin != "import" and (one.config, one.selection) == (other.config, other.selection)
    in_order = compare(earlier.table, later.table, [(new, old) for old, new in pairs], status.known(later.stored))
    if same_command and in_order.regressed and not found.regressed:
        found.problems.append(Notice.of(choosing.REVERSED_FIXES(new=earlier.id), problem=True))
    else:
        found.notes.insert(0, Notice.of(choosing.REVERSED_ORDER(old=later.id, new=earlier.id)))


def every_env_of(report: RunReport) -> list[str]:
    """Return the environments of a run's matrix, whether they ran or not."""
    header = report.stored.header
    return list(dict.fromkeys([*header.matrix, *header.columns]))


def open_run(run: RunReport | PathLike, results: Results) -> RunReport:
    return run if isinstance(run, RunReport) else RunReport(open_for_reading(results.find(os.fspath(run))))


def open_earlier(
    run: RunReport | PathLike, later: RunReport, results: Results, waivers: Sequence[Waiver]
) -> tuple[RunReport, list[Notice]]:
    """Open the run that `later` is compared with, and say so if "previous" had to be a poor match."""
    if run != PREVIOUS:
        if not isinstance(run, RunReport) and results.find(os.fspath(run)) == later.folder:
            return later, []
        return open_run(run, results), []
    earlier, is_good_match = baseline.previous(later.stored, Results(later.folder.parent), waivers)
    if is_good_match:
        return RunReport(earlier), []
    return RunReport(earlier), [Notice.of(messages.NO_COMPARABLE_RUN(old=earlier.header.id, new=later.id))]


def _split_side(side: RunReport | PathLike, results: Results) -> tuple[RunReport | PathLike, str]:
    """Split one side of a diff into a run and, if it names one, an environment."""
    if not isinstance(side, str) or side == PREVIOUS:
        return side, ""
    try:
        return results.find(side), ""
    except UsageError:
        run, colon, env = side.rpartition(":")
        if colon and not (run and env):
            raise UsageError(
                '"{side}" lacks a run or an environment. Write RUN:ENV, as in latest:2.7.1.', side=side
            ) from None
        if colon:
            return run, env
        if env and results.runs() and env in journal.read_header(results.find(LATEST)).columns:
            return LATEST, env
        raise


def _pairs(old: RunReport, old_env: str, new: RunReport, new_env: str) -> list[Pair]:
    if old_env or new_env:
        pair = old_env or new_env, new_env or old_env
        require_known("environment", [pair[0]], old.table.envs, f"run {old.id}")
        require_known("environment", [pair[1]], new.table.envs, f"run {new.id}")
        return [pair]
    require_shared_env(old, new, for_reader("Name two, as in RUN:ENV."))
    return pair_by_name(old.table, new.table)


def require_shared_env(old: RunReport, new: RunReport, remedy: str) -> None:
    if set(old.table.envs).isdisjoint(new.table.envs):
        raise UsageError("runs {old} and {new} share no environment. {remedy}", old=old.id, new=new.id, remedy=remedy)
