"""Writing a run's reports, and its database."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from npumatrix.base import files, language
from npumatrix.junit.writer import write_junit
from npumatrix.messages.translation import LANGUAGES, speaking
from npumatrix.report import data, markdown, page, wording
from npumatrix.report.terminal.outlining import outline_of
from npumatrix.store import database, journal, reports
from npumatrix.store.database_writer import write_run
from npumatrix.store.stored_run import StoredRun
from npumatrix.verdict.causes.listing import causes_of
from npumatrix.verdict.cells import stored
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes import diff, nights
from npumatrix.verdict.changes.history import History
from npumatrix.verdict.release import consistency
from npumatrix.verdict.release.signoff import Decision

# With fewer results and cells than this, an outline is made in no time.
_WORTH_AN_OUTLINE = 2000


def write_all(table: Table, history: History) -> None:
    """Write every report in a run's own folder, and make the run compact. The caller holds the run's lock."""
    folder = table.run.folder
    _write_exports(table, folder)
    _write_tables(table, history, folder)
    with journal.packing(folder):
        write_database(table)
        # Last, so that its presence says that the others are there.
        files.write(folder / reports.REPORT, data.report_json(table, consistency.checksums(folder)))


def write_bundle(table: Table, history: History, folder: Path, decision: Decision) -> None:
    # Sign-off takes a run from its database only if its exports are as they were written.
    if isinstance(table.run, StoredRun):
        (folder / "junit").mkdir(parents=True)
        for name in consistency.exports_in(table.run.folder):
            shutil.copyfile(table.run.folder / name, folder / name)
    else:
        _write_exports(table, folder)
    _write_tables(table, history, folder, decision)
    files.write(folder / reports.REPORT, data.report_json(table))


def _write_exports(table: Table, folder: Path) -> None:
    run = table.run
    _stream(folder / reports.TESTS, data.tests_jsonl(table))
    for env in table.envs:
        with files.replacing(folder / "junit" / f"{env}.xml") as stream:
            write_junit(stream, run, env, wording.banner(run, env), wording.what_was_tested(run, env))


def _write_tables(table: Table, history: History, folder: Path, decision: Decision | None = None) -> None:
    files.write(folder / "report.csv", data.report_csv(table))
    with language.of_reader():
        files.write(folder / "report.md", markdown.render(table))
        _stream(folder / "report.html", map(str.encode, page.render(table, history, decision)))


def write_database(table: Table) -> None:
    run = table.run
    with database.writing(run.folder) as written:
        numbers = write_run(written, run, diff.compared_of_message)
        stored.write_cells(written, table)
        stored.write_causes(written, causes_of(table), numbers)
        nights.store(written, table)
        for name in LANGUAGES if len(run.tests) + len(table.cells) > _WORTH_AN_OUTLINE else ():
            with speaking(name):
                outline_of(table).store(written, name)


def _stream(path: Path, chunks: Iterable[bytes]) -> None:
    with files.replacing(path) as stream:
        stream.writelines(chunks)
