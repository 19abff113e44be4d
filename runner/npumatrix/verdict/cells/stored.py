"""A table and its causes in the run's database, so that no later command has to judge a million results again."""

import dataclasses
from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from operator import attrgetter, sub
from typing import Any

import msgspec
from msgspec import Struct

from npumatrix.messages import Message
from npumatrix.store.database import Database, as_json
from npumatrix.store.database_writer import numbers_in_column
from npumatrix.store.events import Result
from npumatrix.store.findings import Culprit, Onset
from npumatrix.store.run import Run
from npumatrix.store.sharing import Numbering
from npumatrix.store.stored_run import StoredResults, StoredRun
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.cells import words
from npumatrix.verdict.cells.cell import Cell, Circumstances
from npumatrix.verdict.cells.table import Table

# The number under which each result is stored, by its `id`.
Numbers = Mapping[int, int]

_RESULT_LISTS = ("tests", "troubled", "failures", "failures_on_cpu", "doubted_by")
_STORED_APART = ("api", "env", "device", "proof", "grade", "word", "why", "circumstances", "counts", *_RESULT_LISTS)
_PLAIN_FIELDS = [field for field in dataclasses.fields(Cell) if field.name not in _STORED_APART]
_FLAGS = [field.name for field in dataclasses.fields(Circumstances) if field.name != "watching"]
_WORDS = {word.name: word for word in vars(words).values() if isinstance(word, words.Word)}
_plain_values = attrgetter(*(field.name for field in _PLAIN_FIELDS))
_flags = attrgetter(*_FLAGS)


class _RestOfCell(Struct, array_like=True, gc=False):
    word: str
    # Those of its `why`.
    code: str
    values: dict[str, str] | None
    counts: dict[str, int]
    circumstances: tuple[bool, ...]
    plain: tuple[*(field.type for field in _PLAIN_FIELDS)]  # type: ignore[valid-type]


class _RestOfCause(Struct, omit_defaults=True):
    tests: list[int]
    culprit: Culprit
    onset: Onset
    apis: tuple[str, ...]
    since: str
    waived: int
    joined: tuple[str, ...]


def write_cells(database: Database, table: Table) -> None:
    encode = msgspec.msgpack.Encoder().encode
    # The cells of one API are often judged alike.
    judgements = Numbering[tuple[object, ...]]()

    def row(cell: Cell, numbers: Numbers) -> tuple[object, ...]:
        tests = encode([_steps(getattr(cell, name), numbers) for name in _RESULT_LISTS])
        judged = cell.word.name, cell.why.code, cell.why.values, dict(cell.counts)
        rest = encode(_RestOfCell(*judged, _flags(cell.circumstances), _plain_values(cell)))
        return None, cell.api, cell.env, tests, judgements[cell.status, cell.proof, cell.grade, cell.reason, rest]

    for env in table.envs:
        numbers = numbers_in_column(table.run, env)
        database.insert("numbered_cells", 5, (row(cells[env], numbers) for cells in table.rows.values()))
        database.add_document(f"planned {env}", [api for api, where in table.planned if where == env])
    database.insert("judgements", 6, ((number, *judgement) for number, judgement in judgements.rows()))


def _steps(results: Sequence[Result], numbers: Numbers) -> list[int]:
    """Return the steps from one result's number to the next, most of which are 1."""
    own = list(map(numbers.__getitem__, map(id, results)))
    return list(map(sub, own, [0, *own]))


def write_causes(database: Database, causes: Sequence[Cause], numbers: Numbers) -> None:
    for number, cause in enumerate(causes):
        tests = [numbers[id(test)] for test in cause.tests]
        rest = _RestOfCause(tests, *(getattr(cause, name) for name in _RestOfCause.__struct_fields__[1:]))
        database.insert("causes", 6, [(number, cause.id, cause.origin, cause.summary, len(tests), as_json(rest))])
        database.insert("failures", 2, ((test, number) for test in tests))


class StoredTable(Table):
    run: StoredRun

    def __init__(self, run: StoredRun) -> None:
        self._begin(run)
        self._watching = {name for name, suite in run.header.suites.items() if suite.observe}
        self._circumstances: dict[tuple[bool, ...], Circumstances] = {}

    @cached_property
    def rows(self) -> dict[str, dict[str, Cell]]:  # type: ignore[override]
        return self._rows("")

    def row(self, api: str) -> dict[str, Cell]:
        return self._rows("WHERE api = ?", api).get(api, {})

    @cached_property
    def planned(self) -> set[tuple[str, str]]:  # type: ignore[override]
        return {(api, env) for env in self.envs for api in self.run.database.required(f"planned {env}", list[str])}

    def _rows(self, condition: str, *parameters: object) -> dict[str, dict[str, Cell]]:
        rows: dict[str, dict[str, Cell]] = {}
        query = f"""SELECT api, env, proof, grade, reason, tests, rest FROM numbered_cells AS c
            JOIN judgements ON judgements.number = judgement {condition} ORDER BY c.number"""
        for api, env, *judged in self.run.database.rows(query, *parameters):
            rows.setdefault(api, {})[env] = self._cell(api, env, *judged)
        return rows

    def _cell(self, api: str, env: str, proof: Any, grade: Any, reason: str, tests: bytes, packed: bytes) -> Cell:
        rest = msgspec.msgpack.decode(packed, type=_RestOfCell)
        cell = Cell(api, env, self.devices[env], proof=proof, grade=grade, word=_WORDS[rest.word])
        cell.why = Message(reason, rest.code, rest.values)
        dict.update(cell.counts, rest.counts)
        if rest.circumstances not in self._circumstances:
            self._circumstances[rest.circumstances] = Circumstances(self._watching, *rest.circumstances)
        cell.circumstances = self._circumstances[rest.circumstances]
        for name, steps in zip(_RESULT_LISTS, msgspec.msgpack.decode(tests), strict=True):
            if steps:
                setattr(cell, name, self.run.numbered(array("I", accumulate(steps))))
        for field, value in zip(_PLAIN_FIELDS, rest.plain, strict=True):
            setattr(cell, field.name, value)
        return cell

    @cached_property
    def causes(self) -> list[Cause]:
        return list(self._causes(""))

    def causes_of_results(self, lists: Sequence[Sequence[Result]]) -> list[Cause]:
        """Return the causes of the results in some of a cell's lists."""
        numbers = [number for results in lists if isinstance(results, StoredResults) for number in results.numbers]
        having_them = "SELECT cause FROM failures WHERE result IN (SELECT value FROM json_each(?))"
        return list(self._causes(f"WHERE number IN ({having_them})", as_json(numbers)))

    def causes_that_mention(self, name: str) -> list[Cause]:
        return list(self._causes("WHERE id = ?1 OR instr(rest, ?2)", name, as_json(name)))

    def _causes(self, condition: str, *parameters: object) -> Iterator[Cause]:
        query = f"SELECT id, summary, origin, rest FROM causes {condition} ORDER BY number"
        for name, summary, origin, text in self.run.database.rows(query, *parameters):
            rest = msgspec.structs.asdict(msgspec.json.decode(text, type=_RestOfCause))
            yield Cause(name, summary, self.run.numbered(rest.pop("tests")), origin, **rest)


def table_of(run: Run) -> Table:
    return StoredTable(run) if isinstance(run, StoredRun) else Table(run)
