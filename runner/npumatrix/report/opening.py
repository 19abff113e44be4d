"""Opening a stored run in order to report on it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from npumatrix.base.locks import try_lock
from npumatrix.store import journal, reports
from npumatrix.store.memory import gc_paused
from npumatrix.store.run import Run
from npumatrix.store.stored_run import StoredRun, open_run


def open_for_reading(folder: Path, *, with_reports: bool = False) -> Run:
    """Return a run, and supply what it lacks, unless it is read-only or still going.

    A large run whose database is missing or outdated gets a new one, so that only one command has to wait. A run that
    was killed before it had written its reports gets them `with_reports`.
    """
    has_reports, stamp = (folder / reports.REPORT).exists(), journal.stamp(folder)
    if has_reports:
        run = open_run(folder)
        if isinstance(run, StoredRun) or not journal.is_large(folder):
            return run
    else:
        run = Run.load(folder)
        if not with_reports:
            return run
    with suppress(OSError), _right_to_write(run) as may_write:
        # The run may have gone on while it was being read.
        if may_write and journal.stamp(folder) == stamp:
            _supply(run, has_reports)
            return open_run(folder)
    return run


@contextmanager
def _right_to_write(run: Run) -> Iterator[bool]:
    # A journal may have been copied into a folder of the user's own, whose files are not ours to replace.
    lock = try_lock(run.folder / journal.NAME) if run.folder.name == run.header.id else None
    with lock or nullcontext():
        yield lock is not None


def _supply(run: Run, has_reports: bool) -> None:
    # These are slow to import, and seldom needed.
    from npumatrix.report import folder
    from npumatrix.verdict.cells.table import Table
    from npumatrix.verdict.changes.history import History

    with gc_paused():
        if has_reports:
            folder.write_database(Table(run))
        else:
            folder.write_all(Table(run), History.before(run))
