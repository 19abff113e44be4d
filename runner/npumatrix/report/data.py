"""report.json, tests.jsonl and report.csv: the formats that scripts read."""

import csv
import functools
import io
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import TypeVar

import msgspec

from npumatrix.base.identity import code_digest
from npumatrix.base.text import one_line
from npumatrix.report import details, tasks, wording
from npumatrix.report.contents import Contents
from npumatrix.store import reports
from npumatrix.store.events import FAILURES
from npumatrix.store.reports import (
    CauseEntry,
    CellEntry,
    ChipTimeEntry,
    EnvEntry,
    FileEntry,
    FlakyEntry,
    LeftOutEntry,
    ReportJson,
    ResultLine,
    SummaryEntry,
    SuspectEntry,
    TotalsEntry,
)
from npumatrix.store.run import FileState, Run
from npumatrix.verdict import status
from npumatrix.verdict.causes import listing
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.causes.suspects import suspects
from npumatrix.verdict.cells import totals
from npumatrix.verdict.cells.cell import Cell, message_of
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.cells.totals import GRADES, STATUSES, Totals

S = TypeVar("S", bound=msgspec.Struct)

_LINES_PER_CHUNK = 10_000
# A spreadsheet runs a field that starts with one of these as a formula.
_FORMULA_SIGNS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
# Scripts may count columns, so new ones go at the end.
_CSV_COLUMNS = (
    *("api", "env", "device", "status", "proof", "passed", "failed", "skipped", "flaky", "label", "reason", "evidence"),
    *("grade", "dtypes", "gradient_dtypes", "fallbacks", "xfailed", "disabled", "deselected", "docs"),
    *("wheel_commit", "tests_commit", "inputs", "gradient_inputs"),
)
# The optional fields of a line, read from a result in one call, because a run can have a million.
_optional_fields = attrgetter(
    "attempt", "process.host", "process.chips", "process.start", "process.log", *reports.COPIED_TO_LINE
)


def tests_jsonl(table: Table) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    apis_of = functools.cache(dict[str, str])
    cause_ids = {test: cause.id for test, cause in listing.cause_by_test(table).items()}
    lines = []
    for test in table.run.tests:
        required = (test.env, test.suite, test.id, test.outcome, message_of(test), table.devices[test.env])
        judged = apis_of(test.links), cause_ids.get(id(test), "")
        lines.append(ResultLine(*required, test.seconds, *judged, *_optional_fields(test)))
        if len(lines) == _LINES_PER_CHUNK:
            yield encoder.encode_lines(lines)
            lines = []
    yield encoder.encode_lines(lines)


def report_json(table: Table, checksums: dict[str, int] | None = None) -> str:
    run, header, contents = table.run, table.run.header, Contents(table)
    report = ReportJson(
        schema=reports.SCHEMA,
        code_digest=code_digest(),
        run=header.id,
        origin=header.origin,
        started=header.time,
        finished=run.finished.time if run.finished else None,
        command=header.command,
        evidence=wording.banner(run),
        verdict=wording.verdict(run),
        exit_status=int(status.exit_status(run)),
        complete=not contents.problems,
        filtered=bool(status.filters_of(run)),
        selection=header.selection,
        problems=contents.problems,
        warnings=contents.warnings,
        waivers=contents.waiver_notices,
        summary=_summary(table),
        envs={env: _environment(table, env) for env in table.envs},
        cells=[_cell(cell, contents) for cell in table.cells],
        causes=[_cause(run, cause) for cause in listing.causes_of(table)],
        suspects=[_copy(suspect, SuspectEntry) for suspect in suspects(run.troubled)],
        flaky=[_copy(test, FlakyEntry) for test in run.flaky],
        sources=run.plan.sources if run.plan else [],
        patches=run.plan.patches if run.plan else [],
        files=list(map(_file, filter(attrgetter("complete"), run.files.values()))),
        left_out=list(map(_left_out, run.left_out)),
        chip_time=_copy(run.chip_time, ChipTimeEntry),
        checksums=checksums or {},
    )
    return _one_item_a_line(report)


def _one_item_a_line(report: msgspec.Struct) -> str:
    """Return JSON with a line for each field, and for each item of a list. Indenting all would add a third to it."""
    fields = []
    for name, value in msgspec.structs.asdict(report).items():
        if isinstance(value, list) and value:
            items = (msgspec.json.format(msgspec.json.encode(item), indent=0) for item in value)
            text = b"[\n  " + b",\n  ".join(items) + b"\n ]"
        else:
            text = msgspec.json.format(msgspec.json.encode(value), indent=1).replace(b"\n", b"\n ")
        fields.append(f' "{name}": {text.decode()}')
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _copy(source: object, kind: type[S], /, **given: object) -> S:
    """Return an entry whose other fields are the attributes of `source` with the same names."""
    return kind(**{name: given[name] if name in given else getattr(source, name) for name in kind.__struct_fields__})


def _summary(table: Table) -> dict[str, SummaryEntry]:
    by_module = totals.by_module(table)
    summary = {}
    for env, counts in totals.by_env(table).items():
        modules = {module: _totals(by_env[env]) for module, by_env in by_module.items()}
        summary[env] = _copy(_totals(counts), SummaryEntry, modules=modules)
    return summary


def _totals(counts: Totals) -> TotalsEntry:
    return TotalsEntry(
        grades={grade: counts.grades[grade] for grade in GRADES},
        statuses={name: counts.statuses[name] for name in STATUSES},
        proven=counts.proven,
    )


def _environment(table: Table, env: str) -> EnvEntry:
    run = table.run
    builds = run.prepared[env]
    facts = msgspec.structs.asdict(run.header.columns[env])
    facts["device"] = table.devices[env]
    facts["counts"] = run.counts[env]
    facts["imported"] = run.header.origin == "import"
    facts["hosts"] = list(dict.fromkeys(build.host for build in builds))
    facts["tested"] = wording.what_was_tested(run, env)
    if not builds:
        return EnvEntry(**facts)
    # A suite may add its source's requirements, and the builds end in any order.
    fullest = max(builds, key=lambda build: (len(build.packages), build.packages))
    return _copy(fullest, EnvEntry, **facts)


def _cell(cell: Cell, contents: Contents) -> CellEntry:
    return _copy(cell, CellEntry, known=contents.is_known(cell), label=contents.label(cell))


def _cause(run: Run, cause: Cause) -> CauseEntry:
    where_known = msgspec.structs.asdict(cause.culprit) | msgspec.structs.asdict(cause.onset)
    where_known |= {"since": cause.since, "command": tasks.command(run, cause)}
    or_null = {name: value or None for name, value in where_known.items()}
    return _copy(cause, CauseEntry, count=len(cause.tests), new=cause.is_new, **or_null)


def _file(state: FileState) -> FileEntry:
    return _copy(
        state.unit,
        FileEntry,
        seconds=round(state.seconds, 3),
        test_seconds=round(state.seconds_in_tests, 3),
        tests=len(state.results),
        parts=max(1, len(state.starts)),
        peak_memory=state.peak_memory,
        chip_seconds=state.chip_time.held,
    )


def _left_out(state: FileState) -> LeftOutEntry:
    return LeftOutEntry(*state.unit.key, tests=len(state.unfinished()) if state.collections else None)


def report_csv(table: Table) -> str:
    contents, stream = Contents(table), io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(_CSV_COLUMNS)
    evidence = {env: _inert(wording.banner(table.run, env)) for env in table.envs}
    commits = {env: _commits(table.run, env) for env in table.envs}
    for cell in table.cells:
        place = [_inert(cell.api), _inert(cell.env), cell.device]
        failed = sum(cell.counts[outcome] for outcome in FAILURES)
        judged = [cell.status, cell.proof, cell.counts["passed"], failed, cell.skips, cell.flaky]
        worded = [contents.label(cell), _inert(cell.reason), evidence[cell.env]]
        measured = [cell.grade, _pairs(cell.dtypes), _pairs(cell.gradient_dtypes), _inert(" ".join(cell.fallbacks))]
        left_out = [cell.xfailed, cell.disabled, cell.deselected]
        sources = [details.claim(cell.claim), *commits[cell.env]]
        by_input = [_pairs(cell.inputs), _pairs(cell.gradient_inputs)]
        writer.writerow([*place, *judged, *worded, *measured, *left_out, *sources, *by_input])
    return stream.getvalue()


def _commits(run: Run, env: str) -> tuple[str, str]:
    """Return the fields for the wheel's commit and for those of the tests."""
    of_tests = [f"{source.name}@{source.commit}" for source in run.sources_of(env) if source.commit]
    return _inert(" ".join(wording.wheel_commits(run, env))), _inert(" ".join(of_tests))


def _pairs(verdicts: Mapping[str, str]) -> str:
    return _inert(" ".join(f"{dtype}:{verdict}" for dtype, verdict in verdicts.items()))


def _inert(text: str) -> str:
    """Return a field that a spreadsheet shows as it is."""
    line = one_line(text)
    return f"'{line}" if line.lstrip().startswith(_FORMULA_SIGNS) else line
