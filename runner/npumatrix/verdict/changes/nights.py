"""The little that later runs need to know of a run. Its database has it ready, and its report.json has it too."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from msgspec import Struct

from npumatrix.base.errors import UsageError
from npumatrix.store.database import Database
from npumatrix.store.events import FAILURES, Selection
from npumatrix.store.reports import REPORT, CellOutline, ReportJson, read_report
from npumatrix.verdict import status
from npumatrix.verdict.cells import totals
from npumatrix.verdict.cells.table import Table

_DOCUMENT = "night"


class Score(NamedTuple):
    """How one column of a run ended."""

    device: str
    proven_apis: int
    failed_tests: int

    @classmethod
    def of(cls, device: str, proven_apis: int, counts: Mapping[str, int]) -> Self:
        return cls(device, proven_apis, sum(counts.get(outcome, 0) for outcome in FAILURES))


class Night(Struct):
    """Later releases read this, so add fields with defaults, and change nothing else."""

    run: str
    started: str
    complete: bool
    selection: Selection
    devices: dict[str, str]
    scores: dict[str, Score]
    # Each test that passed only on a retry, after its environment.
    flaky: list[tuple[str, str]]
    # Environment -> status -> APIs.
    statuses: dict[str, dict[str, list[str]]]


def store(database: Database, table: Table) -> None:
    run, header = table.run, table.run.header
    scores = {env: Score.of(table.devices[env], of.proven, run.counts[env]) for env, of in totals.by_env(table).items()}
    flaky = [(test.env, test.id) for test in run.flaky]
    statuses = _by_status((cell.env, cell.status, cell.api) for cell in table.cells)
    facts = header.id, header.time, not status.problems(run), header.selection, dict[str, str](table.devices)
    database.add_document(_DOCUMENT, Night(*facts, scores, flaky, statuses))


def read(folder: Path) -> Night | None:
    """Return None for a run that has no reports."""
    database = Database.open(folder) if (folder / REPORT).exists() else None
    with suppress(UsageError):
        if night := database and database.document(_DOCUMENT, Night):
            night.run = folder.name
            return night
    report = read_report(folder)
    return _of_report(folder.name, report) if report else None


def _of_report(run: str, report: ReportJson[CellOutline]) -> Night:
    devices = {env: column.device for env, column in report.envs.items()}
    scores = {env: Score.of(devices[env], of.proven, report.envs[env].counts) for env, of in report.summary.items()}
    flaky = [(test.env, test.id) for test in report.flaky]
    statuses = _by_status((cell.env, _status_today(cell, devices[cell.env]), cell.api) for cell in report.cells)
    return Night(run, report.started, report.complete, report.selection, devices, scores, flaky, statuses)


def _status_today(cell: CellOutline, device: str) -> str:
    """Return a stored cell's status. Earlier releases wrote "pass" wherever the tests had passed."""
    if cell.status != "pass" or (cell.proof in ("called", device) and not cell.is_file):
        return cell.status
    return "unsupported" if cell.unsupported else "unproven"


def _by_status(cells: Iterable[tuple[str, str, str]]) -> dict[str, dict[str, list[str]]]:
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for env, name, api in cells:
        if name != "n/a":
            found[env][name].append(api)
    return found
