"""report.html: one file that works offline. Tests travel compressed, and are unpacked when a cell is opened."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from npumatrix import files
from npumatrix.errors import Exit
from npumatrix.report import wording
from npumatrix.store.events import Result
from npumatrix.store.run import Run
from npumatrix.text import one_line, printable
from npumatrix.verdict import causes
from npumatrix.verdict.history import History
from npumatrix.verdict.table import Cell, Table

_ROWS_PER_CHUNK = 50
_MOST_CAUSES, _MOST_LOGS, _LOG_TAIL = 50, 200, 8000
_SIGNS = {"pass": "✓", "fail": "✗", "error": "!", "skip": "○", "untested": "–", "n/a": ""}


def render(table: Table, history: History) -> Iterator[str]:
    run, rows = table.run, wording.shown_rows(table)
    modules: dict[str, list[tuple[int, str, list[Cell]]]] = defaultdict(list)
    for number, (api, row) in enumerate(rows.items()):
        cells = list(row.values())
        modules["Tests linked to no API" if cells[0].is_file else api.rpartition(".")[0] or api].append(
            (number, api, cells)
        )
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("assets"))
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return templates.get_template("page.html").generate(
        run=run,
        good=run.status == Exit.GOOD,
        table=table,
        wording=wording,
        one_line=one_line,
        modules=modules,
        history=history,
        signs=_SIGNS,
        causes=causes.group(run.troubled)[:_MOST_CAUSES],
        rows_per_chunk=_ROWS_PER_CHUNK,
        chunks=_chunks(run, [list(row.values()) for row in rows.values()], history),
        logs=_pack(_log_tails(run)),
    )


def _chunks(run: Run, rows: Sequence[Sequence[Cell]], history: History) -> Iterator[str]:
    for start in range(0, len(rows), _ROWS_PER_CHUNK):
        yield _pack([[_cell(run, cell, history) for cell in row] for row in rows[start : start + _ROWS_PER_CHUNK]])


def _cell(run: Run, cell: Cell, history: History) -> dict[str, Any]:
    """A test that passed with nothing more to tell is only its id."""
    imported = run.header.origin == "import"
    return {
        "reason": cell.reason,
        "proof": cell.proof,
        "since": history.failing_since(cell),
        "history": history.of(cell),
        "tests": [
            t.id if imported and t.outcome == "passed" and not t.flaky else _test(run, t, cell) for t in cell.tests
        ],
    }


def _test(run: Run, test: Result, cell: Cell) -> dict[str, Any]:
    call = test.calls.get(cell.api) if test.calls else None
    return {
        "id": test.id,
        "outcome": "flaky" if test.flaky else test.outcome,
        "message": test.message,
        "seen": call and (f"called on the {call.device.upper()}" if call.device else "called"),
        "log": test.process.log,
        "command": wording.reproduce(run, test),
    }


def _log_tails(run: Run) -> dict[str, str]:
    tails = {}
    for name in list(dict.fromkeys(filter(None, map(attrgetter("process.log"), run.troubled))))[:_MOST_LOGS]:
        path = (run.folder / name).resolve()
        with suppress(OSError):
            if path.is_relative_to(run.folder.resolve()):
                tails[name] = printable(files.tail(path, _LOG_TAIL))
    return tails


def _pack(value: object) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(value), 1)).decode()
