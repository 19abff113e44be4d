"""report.json, tests.jsonl and report.csv: the formats that scripts read."""

import csv
import io
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import msgspec

from npumatrix.report import wording
from npumatrix.store.events import FAILURES, Call
from npumatrix.store.run import Run
from npumatrix.text import one_line
from npumatrix.verdict import causes
from npumatrix.verdict.signoff import filters_of
from npumatrix.verdict.table import Cell, Table

SCHEMA = 1
_LINES_PER_CHUNK = 10_000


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
    host: str = ""
    chips: tuple[int, ...] = ()
    start: str = ""
    log: str = ""


def tests_jsonl(table: Table) -> Iterator[bytes]:
    tests, encoder = table.run.tests, msgspec.json.Encoder()
    devices = {env: column.device for env, column in table.run.header.columns.items()}
    apis = {links: dict[str, str](links) for links in set(table.links)}
    details = attrgetter("phase", "attempt", "flaky", "calls", "blind_spot")
    for start in range(0, len(tests), _LINES_PER_CHUNK):
        chunk = slice(start, start + _LINES_PER_CHUNK)
        yield encoder.encode_lines(
            _TestLine(
                t.env, t.suite, t.id, t.outcome, t.message, devices[t.env], t.seconds, apis[links],
                *details(t), *msgspec.structs.astuple(t.process),
            )
            for t, links in zip(tests[chunk], table.links[chunk], strict=True)
        )  # fmt: skip


def report_json(table: Table) -> str:
    run, header = table.run, table.run.header
    report = {
        "schema": SCHEMA,
        "run": header.id,
        "origin": header.origin,
        "started": header.time,
        "finished": run.finished.time if run.finished else None,
        "command": header.command,
        "evidence": wording.banner(run),
        "verdict": wording.verdict(run),
        "exit_status": int(run.status),
        "complete": not run.problems,
        "filtered": bool(filters_of(run)),
        "selection": header.selection,
        "problems": [wording.sentence(problem) for problem in run.problems],
        "warnings": [wording.sentence(warning) for warning in table.warnings],
        "envs": {env: _environment(run, env) for env in table.envs},
        "cells": [_cell(cell) for cell in table.cells],
        "causes": [{"summary": c.summary, "count": len(c.tests), "envs": c.envs} for c in causes.group(run.troubled)],
        "flaky": [{"env": test.env, "id": test.id} for test in filter(attrgetter("flaky"), run.tests)],
        "sources": run.plan.sources if run.plan else [],
        "patches": run.plan.patches if run.plan else [],
        "files": [
            {
                "env": state.unit.env,
                "suite": state.unit.suite,
                "file": state.unit.file,
                "seconds": round(state.seconds, 3),
                "test_seconds": round(sum(map(attrgetter("seconds"), state.results.values()), 0.0), 3),
                "tests": len(state.results),
            }
            for state in run.files.values()
            if state.complete
        ],
    }
    return msgspec.json.format(msgspec.json.encode(report), indent=1).decode() + "\n"


def _environment(run: Run, env: str) -> dict[str, Any]:
    builds = run.prepared[env]
    facts = msgspec.structs.asdict(run.header.columns[env]) | {"counts": dict(run.counts[env])}
    if builds:
        facts |= {name: getattr(builds[0], name) for name in ("python", "cann", "torch_build", "image", "packages")}
    return facts | {"imported": run.header.origin == "import", "hosts": list(dict.fromkeys(b.host for b in builds))}


def _cell(cell: Cell) -> dict[str, Any]:
    fields = ("api", "env", "status", "proof", "reason", "flaky", "missing", "is_file")
    return {name: getattr(cell, name) for name in fields} | {"counts": dict(cell.counts)}


def report_csv(table: Table) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(
        [
            "api",
            "env",
            "device",
            "status",
            "proof",
            "passed",
            "failed",
            "skipped",
            "flaky",
            "label",
            "reason",
            "evidence",
        ]
    )
    evidence = {env: wording.banner(table.run, env) for env in table.envs}
    for cell in table.cells:
        names = map(_inert, (cell.api, cell.env, cell.device, cell.status, cell.proof or ""))
        counts = (cell.counts["passed"], sum(cell.counts[outcome] for outcome in FAILURES), cell.skips, cell.flaky)
        writer.writerow([*names, *counts, wording.label(cell), _inert(cell.reason), evidence[cell.env]])
    return stream.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would run these as formulas."""
    line = one_line(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@", "＝", "＋", "－", "＠")) else line
