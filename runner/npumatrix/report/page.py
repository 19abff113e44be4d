"""report.html: one file that works offline. The details of cells travel compressed, and are unpacked on demand."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import jinja2
import msgspec

from npumatrix.base import files
from npumatrix.base.errors import Exit
from npumatrix.base.text import one_line, printable
from npumatrix.messages import parts, translation
from npumatrix.messages.translation import tr, tr_later
from npumatrix.report import details, wording
from npumatrix.report.contents import Contents, in_brief
from npumatrix.store.events import Outcome, Result
from npumatrix.store.run import Run, counted_as
from npumatrix.verdict import status
from npumatrix.verdict.cells.cell import Cell, message_of
from npumatrix.verdict.cells.dtypes import DtypeVerdict
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.cells.totals import GRADES, module_of
from npumatrix.verdict.changes.history import History

_ROWS_PER_CHUNK = 50
_MOST_LOGS = 200
_LOG_TAIL = 8000
_RUNS_IN_A_CELL = 8
_SIGNS = {
    "pass": "✓",
    "unproven": "△",
    "unsupported": "⊘",
    "fail": "✗",
    "error": "!",
    "skip": "○",
    "untested": "–",
    "n/a": "",
}
_FILES_HEADING = tr_later("Tests about no known API")
# What page.js says, or gets as data, and has to translate.
_SCRIPT_WORDS = (
    *(tr_later("{shown} of {all} rows"), tr_later("Show more ({count} left)"), tr_later("{subject} on {env}")),
    *(tr_later("Full log"), tr_later("End of the log"), tr_later("gradient"), tr_later("docs")),
    *("no entry", "not read", "supported", "not supported", "no dtypes given", "not listed", "not measured"),
    *("flaky", "disabled", "deselected", *get_args(Outcome), *get_args(DtypeVerdict), *details.DTYPE_HEADERS),
)


@dataclass(slots=True)
class _Button:
    """A cell as the table shows it."""

    text: str
    # Its status, grade and proof, by which it is coloured and filtered.
    classes: str
    earlier_runs: str


@dataclass(slots=True)
class _Row:
    number: int
    api: str
    module: str
    buttons: list[_Button]


class _Test(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    outcome: str
    message: str = ""
    seen: str = ""
    log: str = ""
    command: str = ""


class _Details(msgspec.Struct, gc=False):
    """A cell as its dialog shows it."""

    facts: list[str]
    dtypes: list[tuple[str, str, str, str]]
    # What the docs say of a dtype that has no line in `dtypes`.
    other_dtypes: str
    # A test that passed, with nothing more to tell, is only its id.
    tests: list[_Test | str]


def render(table: Table, history: History) -> Iterator[str]:
    contents = Contents(table, everything=True)
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("assets"))
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return templates.get_template("page.html").generate(
        run=table.run,
        good=status.exit_status(table.run) == Exit.GOOD,
        contents=contents,
        wording=wording,
        language=translation.current(),
        tr=tr,
        sentences=parts.sentences,
        script_words={words: tr(words) for words in _SCRIPT_WORDS},
        one_line=one_line,
        in_brief=in_brief,
        suspicions=list(map(wording.suspicion, contents.suspects)),
        grades=GRADES,
        proofs=sorted({cell.proof for cell in table.cells if cell.proof}),
        sections=_sections(contents, history),
        rows_per_chunk=_ROWS_PER_CHUNK,
        chunks=_chunks(contents, history),
        logs=_pack(_log_tails(table.run)),
    )


def _sections(contents: Contents, history: History) -> dict[str, list[_Row]]:
    """Group the rows under the module or class that holds each API."""
    sections: dict[str, list[_Row]] = defaultdict(list)
    files_heading = tr(_FILES_HEADING)
    for number, (api, row) in enumerate(contents.rows.items()):
        buttons = [_button(cell, contents, history) for cell in row.values()]
        if any(cell.is_file for cell in row.values()):
            sections[files_heading].append(_Row(number, one_line(api), "", buttons))
        else:
            owner = one_line(api.rpartition(".")[0] or api)
            sections[owner].append(_Row(number, one_line(api), module_of(api), buttons))
    if contents.is_large:
        return dict(sorted(sections.items(), key=lambda section: (section[0] == files_heading, section[0])))
    return sections


def _button(cell: Cell, contents: Contents, history: History) -> _Button:
    # A file's row can prove nothing, so it is not among the cells that need a better test.
    kind = "file" if cell.is_file and cell.word.tests_passed else cell.status
    classes = [kind, f"grade-{cell.grade}"] if cell.status != "n/a" else []
    if cell.proof:
        classes.append(f"proof-{cell.proof}")
    if cell.word.is_red:
        classes.append("failing")
    if history.has_changed(cell):
        classes.append("changed")
    earlier_runs = "".join(_SIGNS[past.status] for past in history.of(cell)[-_RUNS_IN_A_CELL:])
    return _Button(f"{_SIGNS[cell.status]} {contents.label(cell)}", " ".join(classes), earlier_runs)


def _chunks(contents: Contents, history: History) -> Iterator[str]:
    chunk = []
    for row in contents.rows.values():
        chunk.append([_details(contents.run, cell, history) for cell in row.values()])
        if len(chunk) == _ROWS_PER_CHUNK:
            yield _pack(chunk)
            chunk = []
    yield _pack(chunk)


def _details(run: Run, cell: Cell, history: History) -> _Details:
    is_imported = run.header.origin == "import"
    tests: list[_Test | str] = []
    for test in (*cell.tests, *cell.doubted_by):
        if is_imported and test.outcome == "passed" and not test.flaky:
            tests.append(test.id)
        else:
            tests.append(_test(run, test, cell))
    return _Details(list(_facts(cell, history)), details.dtype_rows(cell), details.claim_of_dtype(cell, ""), tests)


def _facts(cell: Cell, history: History) -> Iterator[str]:
    if cell.reason:
        yield str(cell.why)
    yield from details.remedies(cell)
    yield tr("Grade: {grade}. Proof: {proof}.", grade=tr(cell.grade), proof=wording.proof_of(cell))
    if cell.claim is not None:
        yield tr("The support docs say: {claim}.", claim=details.claim(cell.claim))
    if since := history.failing_since(cell):
        yield tr("Failing since {run}", run=since)
    if earlier := history.of(cell)[-_RUNS_IN_A_CELL:]:
        yield parts.titled(tr("Earlier"), parts.with_commas(f"{tr(past.status)} ({past.run})" for past in earlier))


def _test(run: Run, test: Result, cell: Cell) -> _Test:
    command = wording.reproduce(run, test)
    return _Test(test.id, counted_as(test), message_of(test), details.seen(test, cell), test.process.log, command)


def _log_tails(run: Run) -> dict[str, str]:
    """Return the end of each log in which something went wrong, by its path in the run's folder."""
    names = dict.fromkeys(test.process.log for test in run.troubled if test.process.log)
    tails = {}
    for name in list(names)[:_MOST_LOGS]:
        path = (run.folder / name).resolve()
        with suppress(OSError):
            if path.is_relative_to(run.folder.resolve()):
                tails[name] = printable(files.tail(path, _LOG_TAIL))
    return tails


def _pack(value: object) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(value), 1)).decode()
