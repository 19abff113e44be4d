"""report.json, tests.jsonl and report.csv: the formats that scripts read."""

import csv
import io
from collections.abc import Iterator, Mapping
from operator import attrgetter

import msgspec

from npumatrix.base.text import one_line
from npumatrix.report import details, wording
from npumatrix.report.contents import Contents
from npumatrix.store.events import FAILURES, Call, Comparison, Result
from npumatrix.store.run import FileState, Run
from npumatrix.verdict import status
from npumatrix.verdict.causes import grouping
from npumatrix.verdict.causes.suspects import suspects
from npumatrix.verdict.cells import totals
from npumatrix.verdict.cells.cell import Cell, message_of
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.cells.totals import GRADES, STATUSES, Totals

SCHEMA = 1
_LINES_PER_CHUNK = 10_000
# A spreadsheet runs a field that starts with one of these as a formula.
_FORMULA_SIGNS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_CELL_FIELDS = (
    *("api", "env", "status", "proof", "reason", "flaky", "missing", "is_file", "counts", "grade", "proven"),
    *("dtypes", "gradient_dtypes", "fallbacks", "downcast", "unsupported", "only_raises"),
    *("xfailed", "disabled", "deselected", "recovered_crashes", "claim"),
)
_BUILD_FIELDS = (
    *("python", "cann", "torch_build", "image", "packages"),
    *("torch_npu_commit", "torch_npu_sha256", "repairs", "variables", "inherited"),
)
_SUSPECT_FIELDS = ("env", "operator", "dtypes", "forward", "gradient")
# Scripts may count columns, so new ones go at the end.
_CSV_COLUMNS = (
    *("api", "env", "device", "status", "proof", "passed", "failed", "skipped", "flaky", "label", "reason", "evidence"),
    *("grade", "dtypes", "gradient_dtypes", "fallbacks", "xfailed", "disabled", "deselected", "docs"),
    *("wheel_commit", "tests_commit"),
)


class _TestLine(msgspec.Struct, omit_defaults=True, gc=False):
    env: str
    suite: str
    id: str
    outcome: str
    message: str
    device: str
    seconds: float
    # API -> how it was linked.
    apis: dict[str, str]
    phase: str = "call"
    attempts: int = 1
    flaky: bool = False
    calls: dict[str, Call] | None = None
    blind_spot: str = ""
    code: str = ""
    earlier: tuple[str, ...] = ()
    dtype: str = ""
    used_device: bool | None = None
    fallbacks: tuple[str, ...] = ()
    downcast: bool = False
    comparison: Comparison | None = None
    host: str = ""
    chips: tuple[int, ...] = ()
    start: str = ""
    log: str = ""


# The optional fields of a line, read from a result in one call, because a run can have a million.
_optional_fields = attrgetter(
    *("phase", "attempt", "flaky", "calls", "blind_spot", "code", "earlier", "dtype", "used_device", "fallbacks"),
    *("downcast", "comparison", "process.host", "process.chips", "process.start", "process.log"),
)


def tests_jsonl(table: Table) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    apis_of = {links: dict[str, str](links) for links in set(table.links)}
    lines = []
    for test, links in zip(table.run.tests, table.links, strict=True):
        required = (test.env, test.suite, test.id, test.outcome, message_of(test), table.devices[test.env])
        lines.append(_TestLine(*required, test.seconds, apis_of[links], *_optional_fields(test)))
        if len(lines) == _LINES_PER_CHUNK:
            yield encoder.encode_lines(lines)
            lines = []
    yield encoder.encode_lines(lines)


def report_json(table: Table) -> str:
    run, header, contents = table.run, table.run.header, Contents(table)
    report = {
        "schema": SCHEMA,
        "run": header.id,
        "origin": header.origin,
        "started": header.time,
        "finished": run.finished.time if run.finished else None,
        "command": header.command,
        "evidence": wording.banner(run),
        "verdict": wording.verdict(run),
        "exit_status": int(status.exit_status(run)),
        "complete": not contents.problems,
        "filtered": bool(status.filters_of(run)),
        "selection": header.selection,
        "problems": contents.problems,
        "warnings": contents.warnings,
        "waivers": contents.waiver_notices,
        "summary": _summary(table),
        "envs": {env: _environment(table, env) for env in table.envs},
        "cells": [_cell(cell, contents) for cell in table.cells],
        "causes": list(map(_cause, grouping.group(run.troubled))),
        "suspects": [_fields_of(suspect, _SUSPECT_FIELDS) for suspect in suspects(run.troubled)],
        "flaky": list(map(_flaky_test, filter(attrgetter("flaky"), run.tests))),
        "sources": run.plan.sources if run.plan else [],
        "patches": run.plan.patches if run.plan else [],
        "files": list(map(_file, filter(attrgetter("complete"), run.files.values()))),
    }
    return msgspec.json.format(msgspec.json.encode(report), indent=1).decode() + "\n"


def _summary(table: Table) -> dict[str, object]:
    by_module = totals.by_module(table)
    summary: dict[str, object] = {}
    for env, counts in totals.by_env(table).items():
        modules = {module: _totals(by_env[env]) for module, by_env in by_module.items()}
        summary[env] = _totals(counts) | {"modules": modules}
    return summary


def _totals(counts: Totals) -> dict[str, object]:
    return {
        "grades": {grade: counts.grades[grade] for grade in GRADES},
        "statuses": {name: counts.statuses[name] for name in STATUSES},
        "proven": counts.proven,
    }


def _environment(table: Table, env: str) -> dict[str, object]:
    run = table.run
    builds = run.prepared[env]
    facts: dict[str, object] = msgspec.structs.asdict(run.header.columns[env])
    facts["device"] = table.devices[env]
    facts["counts"] = run.counts[env]
    if builds:
        facts |= _fields_of(builds[0], _BUILD_FIELDS)
    facts["imported"] = run.header.origin == "import"
    facts["hosts"] = list(dict.fromkeys(build.host for build in builds))
    facts["tested"] = wording.what_was_tested(run, env)
    return facts


def _fields_of(thing: object, names: tuple[str, ...]) -> dict[str, object]:
    return dict(zip(names, attrgetter(*names)(thing), strict=True))


def _cell(cell: Cell, contents: Contents) -> dict[str, object]:
    return _fields_of(cell, _CELL_FIELDS) | {"known": contents.is_known(cell), "label": contents.label(cell)}


def _cause(cause: grouping.Cause) -> dict[str, object]:
    return {"summary": cause.summary, "count": len(cause.tests), "envs": cause.envs}


def _flaky_test(test: Result) -> dict[str, object]:
    return {"env": test.env, "id": test.id, "earlier": test.earlier}


def _file(state: FileState) -> dict[str, object]:
    return {
        "env": state.unit.env,
        "suite": state.unit.suite,
        "file": state.unit.file,
        "seconds": round(state.seconds, 3),
        "test_seconds": round(sum(map(attrgetter("seconds"), state.results.values()), 0.0), 3),
        "tests": len(state.results),
        "subjects": state.unit.subjects,
    }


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
        writer.writerow([*place, *judged, *worded, *measured, *left_out, details.claim(cell.claim), *commits[cell.env]])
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
