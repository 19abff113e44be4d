"""The table as the page lays it out: modules, their rows, and the filters that apply to them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from npumatrix.messages.translation import tr
from npumatrix.report import notes, wording
from npumatrix.report.contents import Contents
from npumatrix.report.page.news import CellChanges
from npumatrix.verdict.cells import totals
from npumatrix.verdict.cells.table import Cell, Table
from npumatrix.verdict.cells.totals import GRADES, STATUSES, Totals

# What the first screen is built around: a few rows and little else, the whole table, or the heat map of its modules.
Layout = Literal["few-rows", "table", "heat-map"]

# The module of the rows that are files. No package has this name.
FILES = "-"
_FEW_ROWS = 6
_MOST_REASONS_FOR_SKIPS = 8


@dataclass(slots=True)
class Square:
    """A cell as the table shows it."""

    cell: Cell
    word: str
    # It is coloured by the first of these, and filtered by any.
    tags: tuple[str, ...]
    # Its status on the last night, if that was another.
    was: str
    # What its star stands for and, in a table that is small enough, why it does not pass.
    tooltip: str


@dataclass(slots=True)
class Row:
    # Its place among the packed rows.
    number: int
    api: str
    squares: list[Square]


@dataclass
class Module:
    name: str
    rows: list[Row]
    totals: dict[str, Totals]

    @property
    def is_of_files(self) -> bool:
        return self.name == FILES

    @property
    def title(self) -> str:
        return tr("Tests about no known API") if self.is_of_files else self.name


def address(view: str, **parameters: str) -> str:
    """Return the link to a view, which `scripts/views.js` reads."""
    return f"#{view}?" + "&".join(f"{name}={quote(value, errors='replace')}" for name, value in parameters.items())


def is_of_npu(table: Table) -> bool:
    """Return whether every column ran on a real chip. Only then does the page use green."""
    if table.run.header.origin == "import" or set(table.devices.values()) != {"npu"}:
        return False
    return any(test.process.chips for test in table.run.tests)


def layout(contents: Contents, modules: Sequence[Module]) -> Layout:
    if len(contents.all_rows) <= _FEW_ROWS:
        return "few-rows"
    has_apis = not all(module.is_of_files for module in modules)
    return "heat-map" if contents.is_large and has_apis else "table"


def modules(contents: Contents, changes: CellChanges) -> list[Module]:
    """Group the rows by module. In a large table, whatever needs attention most comes first."""
    by_module: dict[str, list[list[Cell]]] = defaultdict(list)
    for api, by_env in contents.all_rows.items():
        cells = list(by_env.values())
        by_module[FILES if cells[0].is_file else totals.module_of(api)].append(cells)
    if contents.is_large:
        by_module = {name: sorted(rows, key=_urgent_row_first) for name, rows in by_module.items()}
        by_module = dict(sorted(by_module.items(), key=lambda item: _urgent_module_first(*item)))

    found, number = [], 0
    for name, rows in by_module.items():
        module = Module(name, [], {env: Totals() for env in contents.table.envs})
        for cells in rows:
            module.rows.append(Row(number, cells[0].api, [_square(cell, contents, changes) for cell in cells]))
            number += 1
            for cell in cells:
                if cell.status != "n/a":
                    module.totals[cell.env].add(cell)
        found.append(module)
    return found


def _urgent_row_first(cells: Sequence[Cell]) -> tuple[int, int, bool, str]:
    urgency = max(cell.word.urgency for cell in cells)
    troubled = sum(len(cell.troubled) for cell in cells)
    return -urgency, -troubled, not any(cell.tests for cell in cells), cells[0].api


def _urgent_module_first(name: str, rows: Sequence[Sequence[Cell]]) -> tuple[bool, int, int]:
    failing = sum(cell.status == "fail" for cells in rows for cell in cells)
    return name == FILES, -failing, -len(rows)


def _square(cell: Cell, contents: Contents, changes: CellChanges) -> Square:
    change = changes.by_cell.get((cell.api, cell.env))
    tags = (*_tags(cell), change.direction) if change else tuple(_tags(cell))
    remarks = list(wording.caveats_of(cell))
    if cell.reason and not contents.is_large:
        remarks.append(str(cell.why))
    return Square(cell, contents.word(cell), tags, change.before if change else "", "\n".join(remarks))


def _tags(cell: Cell) -> Iterator[str]:
    if cell.status == "n/a":
        yield "absent"
    elif cell.is_file:
        # A file's row can prove nothing, so it is not among the cells that need a better test.
        yield "ran" if cell.word.tests_passed and not cell.word.blocks_signoff else cell.status
    else:
        yield cell.status
        yield f"grade-{cell.grade}"
        if cell.status == "unproven":
            yield f"why-{cell.word.name}"
    if cell.flaky:
        yield "flaky"


def filters(rows: Sequence[Row]) -> dict[str, dict[str, str]]:
    """Return the tags that some cell has, with their names, in groups for a menu."""
    squares = [square for row in rows for square in row.squares]
    words = {square.cell.word for square in squares}
    groups = {
        tr("Result"): {name: tr(name) for name in (*STATUSES, "ran", "flaky")},
        tr("Why it is unproven"): {f"why-{word.name}": tr(word.text) for word in sorted(words, key=str)},
        tr("Since the last run"): {"worse": tr("worse"), "better": tr("better"), "changed": tr("changed otherwise")},
        tr("Grade"): {f"grade-{grade}": tr(grade) for grade in GRADES},
    }
    present = set[str]().union(*{square.tags for square in squares})
    return {title: {tag: names[tag] for tag in names if tag in present} for title, names in groups.items()}


def footnotes(contents: Contents, rows: Sequence[Row]) -> list[str]:
    """Return the reasons behind a small table's cells, or the meaning of a large one's words."""
    if not contents.is_large:
        return [*notes.on_cells(contents), *notes.on_skips(contents.run, _MOST_REASONS_FOR_SKIPS)]
    words = " ".join({square.word for row in rows for square in row.squares})
    star = [f"{wording.STAR} {tr('There is a caveat, which the cell gives.')}"] if wording.STAR in words else []
    return [*wording.legend(words), *star]
