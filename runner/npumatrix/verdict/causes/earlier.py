"""Since which of a folder's earlier runs a cause has been there."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from npumatrix.store.reports import CausesOfReport, read_causes
from npumatrix.store.results import Results, header_if_readable
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.causes import grouping
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.changes import baseline

# Each report says since when its own causes have been there, so as a rule only the last one is read.
_MOST_RUNS = 30


def first_runs(run: Run, causes: Iterable[Cause]) -> dict[str, str]:
    """Return the run in which each cause that is not new began, by the cause's id.

    A run that left out a cause's files, or ran them on another kind of device, says nothing about it.
    """
    devices = {env: column.device for env, column in run.header.columns.items()}
    open_causes = {cause.id: cause for cause in causes}
    since: dict[str, str] = {}
    for folder in _earlier_runs(run) if open_causes else ():
        header, report = header_if_readable(folder), read_causes(folder)
        if not (header and report and baseline.is_of_same_matrix(header, run.header)):
            continue
        if header.selection.disabled_only != run.header.selection.disabled_only:
            continue
        alike = {env for env, column in header.columns.items() if column.device in devices.values()}
        for name, began in _causes_in(folder, report, alike):
            if open_causes.pop(name, None):
                since[name] = began or folder.name
        if not status.is_narrower(header.selection, run.header.selection):
            ran = {(file.env, file.file) for file in report.files if file.env in alike}
            for cause in list(open_causes.values()):
                if any((test.env, test.file) in ran for test in cause.tests):
                    del open_causes[cause.id]
        if not open_causes:
            break
    return since


def _earlier_runs(run: Run) -> list[Path]:
    """Return the runs before this one, the latest first."""
    folders = [folder for folder in Results(run.folder.parent).runs() if folder.name < run.header.id]
    return folders[::-1][:_MOST_RUNS]


def _causes_in(folder: Path, report: CausesOfReport, envs: set[str]) -> Iterator[tuple[str, str]]:
    """Yield the id that each of a report's causes has from its text, and the run since which it had been there."""
    for entry in report.causes:
        if not entry.id:  # the first release gave none
            yield from ((cause.id, "") for cause in grouping.group(Run.load(folder).troubled) if envs & {*cause.envs})
            return
        if not envs.isdisjoint(entry.envs):
            yield from ((name.partition("-")[0], entry.since or "") for name in (entry.id, *entry.joined))
