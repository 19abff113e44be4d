"""Deleting old runs, and nothing that we did not write."""

import os
from contextlib import suppress
from pathlib import Path

from npumatrix.base import files
from npumatrix.base.locks import is_held
from npumatrix.store import database, findings, journal
from npumatrix.store.results import LATEST, SIGNED, Results, header_if_readable

# All that we write in a run's folder. The journal goes last, so that a run that is left half removed is found again.
_OURS = (
    *("report.json", "report.md", "report.csv", "report.html", "tests.jsonl", "junit", "logs", "disabled"),
    *(
        "debug.log",
        "next-run.json",
        "docs-check.json",
        "pull-requests.json",
        "pull-requests",
        findings.NAME,
        database.NAME,
        f"rehearsal-{'[0-9a-f]' * 8}*",
        ".*.draft",
        journal.PACKED,
        journal.NAME,
    ),
)


def prunable(results: Results, keep: int) -> list[Path]:
    """Return the runs beyond the newest `keep`, but no matrix's latest, nor one that is signed off or still going."""
    ours = []
    latest_by_matrix = {}
    for run in results.runs():
        header = header_if_readable(run)
        if header and header.id == run.name and not run.is_symlink():
            ours.append(run)
            latest_by_matrix[Path(header.config).name] = run.resolve()
    latest = {*latest_by_matrix.values(), (results.root / LATEST).resolve()}
    found = []
    for run in list(filter(results.is_of_matrix, ours))[:-keep]:
        if run.resolve() not in latest and not (run / SIGNED).exists() and not is_held(run / journal.NAME):
            found.append(run)
    return found


def prune(results: Results, keep: int) -> tuple[list[Path], list[Path]]:
    """Remove the runs that are `prunable`. Return those that are gone, and those that could not be removed."""
    old = prunable(results, keep)
    removed = list(filter(_remove, old))
    if removed:
        results.note_pruned(removed[-1].name)
    return removed, [run for run in old if run not in removed]


def _remove(run: Path) -> bool:
    """Remove what we wrote in a run's folder, and return whether all of that is gone."""
    for pattern in _OURS:
        for path in list(run.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                files.remove(path)
            else:
                with suppress(OSError):
                    path.unlink()
            if os.path.lexists(path):
                return False
    with suppress(OSError):  # the user has put something of their own there
        run.rmdir()
    return True
