"""Writing a run's reports."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from npumatrix.base import files, language
from npumatrix.base.locks import is_held
from npumatrix.junit.writer import write_junit
from npumatrix.report import data, markdown, page, wording
from npumatrix.store import journal, reports
from npumatrix.store.run import Run
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes.history import History
from npumatrix.verdict.release.signoff import Decision


def write_all(table: Table, history: History, folder: Path, decision: Decision | None = None) -> None:
    """Write every report. `decision` is given where the folder is a bundle."""
    run = table.run
    _stream(folder / reports.TESTS, data.tests_jsonl(table))
    for env in table.envs:
        with files.replacing(folder / "junit" / f"{env}.xml") as stream:
            write_junit(stream, run, env, wording.banner(run, env), wording.what_was_tested(run, env))
    files.write(folder / "report.csv", data.report_csv(table))
    with language.of_reader():
        files.write(folder / "report.md", markdown.render(table))
        _stream(folder / "report.html", map(str.encode, page.render(table, history, decision)))
    # Last, so that its presence says that the others are there.
    files.write(folder / reports.REPORT, data.report_json(table))


def refresh(run: Run) -> None:
    """Write the reports of a run that was killed before it could. A run that is read-only or still going is left."""
    folder = run.folder
    # A journal may have been copied into a folder of the user's own, whose files are not ours to replace.
    if folder.name != run.header.id:
        return
    with suppress(OSError):
        if not (folder / reports.REPORT).exists() and not is_held(folder / journal.NAME):
            write_all(Table(run), History.before(run), folder)


def _stream(path: Path, chunks: Iterable[bytes]) -> None:
    with files.replacing(path) as stream:
        stream.writelines(chunks)
