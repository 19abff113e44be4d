"""Checking a run's journal against the reports that were written from it.

Sign-off goes by the journal, while people read the reports. If the two differ, one was edited after the run.
"""

from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

import msgspec

from npumatrix.base import files
from npumatrix.base.identity import code_digest
from npumatrix.messages import Message
from npumatrix.messages import signoff as messages
from npumatrix.store import database, journal
from npumatrix.store.reports import REPORT, TESTS, CellOutline, EnvEntry, ResultLine, read_report
from npumatrix.store.run import Run
from npumatrix.store.stored_run import StoredRun
from npumatrix.verdict.cells import proof
from npumatrix.verdict.cells.table import Table

_DAMAGED = "that file is damaged"
_observed = attrgetter("calls", "used_device", "fallbacks")


def checksums(folder: Path) -> dict[str, int]:
    """Return the CRC-32 of each file that holds a run's results, for its report.json."""
    names = journal.NAME, journal.PACKED, database.NAME, *exports_in(folder)
    return {name: files.checksum(folder / name) for name in names if (folder / name).exists()}


def exports_in(folder: Path) -> list[str]:
    """Name the files that list every test."""
    return [TESTS, *sorted(f"junit/{file.name}" for file in folder.glob("junit/*.xml"))]


def is_as_written(folder: Path) -> bool:
    """Whether the files that hold a run's results are the very ones that its report.json was written with."""
    report = read_report(folder)
    return report is not None and report.checksums == checksums(folder)


def disagreements(table: Table) -> Iterator[Message]:
    """Yield the first difference of each report from the journal. A run that was killed has no reports to differ."""
    folder = table.run.folder
    comparisons = {REPORT: _in_report, TESTS: _in_tests}
    # Sign-off takes a run from its database only if `is_as_written`, which vouches for the tests.
    if isinstance(table.run, StoredRun):
        del comparisons[TESTS]
    for name, differences in comparisons.items():
        if (folder / name).exists() and (difference := next(differences(table, folder / name), "")):
            yield messages.REPORTS_DISAGREE(file=name, difference=difference)


def _in_report(table: Table, file: Path) -> Iterator[str]:
    run, report = table.run, read_report(file.parent)
    if report is None:
        yield _DAMAGED
        return
    if (report.run, report.selection) != (run.header.id, run.header.selection):
        yield "they differ in the run's id or options"
    if report.sources != (run.plan.sources if run.plan else []):
        yield "they differ in the sources"
    if report.envs.keys() != run.header.columns.keys():
        yield "they differ in the environments"
        return
    for env, reported in report.envs.items():
        yield from _in_column(run, env, reported)
    # Other code may judge the same facts otherwise. The facts themselves are compared in tests.jsonl.
    if report.code_digest == code_digest():
        yield from _in_cells(table, report.cells)


def _in_column(run: Run, env: str, reported: EnvEntry) -> Iterator[str]:
    builds = run.prepared[env]
    device = run.header.columns[env].device
    if reported.device not in (device, proof.device_of(run, env)):
        yield f"{env} ran on {device} in the journal, and on {reported.device} in the report"
    if set(reported.hosts) != {build.host for build in builds}:
        yield f"they differ in the hosts of {env}"
    if builds and reported.torch_npu_commit not in (None, builds[0].torch_npu_commit):
        yield f"they differ in the commit of the wheel of {env}"
    for name in sorted(reported.counts.keys() | run.counts[env].keys()):
        recorded, shown = run.counts[env][name], reported.counts.get(name, 0)
        if recorded != shown:
            yield f"{env} has {recorded} {name} in the journal, and {shown} in the report"


def _in_cells(table: Table, cells: list[CellOutline]) -> Iterator[str]:
    recorded = {(cell.api, cell.env): (cell.status, cell.proof) for cell in table.cells}
    shown = {(cell.api, cell.env): (cell.status, cell.proof) for cell in cells}
    for api, env in recorded | shown:
        if recorded.get((api, env)) != shown.get((api, env)):
            yield f"they differ in the status or proof of {api} on {env}"


def _in_tests(table: Table, file: Path) -> Iterator[str]:
    recorded = {(test.env, test.suite, test.id): test for test in table.run.tests}
    decode = msgspec.json.Decoder(ResultLine).decode
    with file.open("rb") as lines:
        for line in lines:
            try:
                test = decode(line)
            except (ValueError, msgspec.DecodeError):
                yield _DAMAGED
                return
            result = recorded.pop((test.env, test.suite, test.id), None)
            outcome = result.outcome if result else "absent"
            if outcome != test.outcome:
                yield f"{test.id} on {test.env} is {outcome} in the journal, and {test.outcome} in the report"
            elif _observed(result) != _observed(test):
                yield f"they differ in what {test.id} on {test.env} was seen to do"
    for env, _, test_id in recorded:
        yield f"{test_id} on {env} is only in the journal"
