"""A run that is read from its database, a part at a time, as it is needed."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, filterfalse
from operator import itemgetter
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from npumatrix.store import journal
from npumatrix.store.database import Database, as_json
from npumatrix.store.derived import extended, fields_of_result
from npumatrix.store.events import (
    TROUBLES,
    Call,
    Finished,
    Key,
    Links,
    Notice,
    Planned,
    Prepared,
    Process,
    Result,
    SourceRecord,
    Waived,
)
from npumatrix.store.run import FileState, Run

V = TypeVar("V")

_AT_ONCE = 2000
_MOST_KEPT = 20_000
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_ID = "id_starts.text || ids.end"
_ENDINGS = "endings JOIN kinds ON kinds.number = kind"
_IDS = "ids JOIN id_starts ON id_starts.number = ids.start"


class _NoDetails(Struct, omit_defaults=True):
    pass


# The fields of a result that have no column of their own.
DETAILS = fields_of_result(
    without=("env", "suite", "file", "id", "outcome", "message", "seconds", "dtype", "process", "calls", "links")
)
Details = extended(_NoDetails, "Details", DETAILS)


class RunOutline(Struct):
    """What nearly every command needs of a run."""

    prepared: dict[str, list[Prepared]]
    missing: dict[str, dict[str, str]]
    notices: list[Notice]
    finished: Finished | None
    ended_on_request: bool
    counts: dict[str, dict[str, int]]
    sources: list[SourceRecord]
    # How many results it has.
    size: int


def open_run(folder: Path) -> Run:
    """Return a run from its database or, if that is not current, from its journal."""
    database = Database.open_if_current(folder)
    return StoredRun(folder, database) if database else Run.load(folder)


class StoredRun(Run):
    """It cannot be added to, and its `collections` list only the tests that have no result.

    Only a troubled result is the same object each time that it is read. The others are not kept.
    """

    def __init__(self, folder: Path, database: Database) -> None:
        self.folder, self.header, self.database = folder, journal.read_header(folder), database
        outline = database.required("run", RunOutline)
        self.prepared = defaultdict(list, outline.prepared)
        self.missing = defaultdict(dict, outline.missing)
        self.notices, self.finished = outline.notices, outline.finished
        self.ended_on_request, self.is_linked = outline.ended_on_request, True
        self.counts = {env: Counter(counts) for env, counts in outline.counts.items()}
        self._sources = outline.sources
        self._reader = _ResultReader(database)
        self.tests = self.numbered(range(outline.size))

    def numbered(self, numbers: Sequence[int]) -> "StoredResults":
        return StoredResults(self._reader, numbers)

    @cached_property
    def plan(self) -> Planned | None:  # type: ignore[override]
        return self.database.document("plan", Planned)

    @cached_property
    def waived(self) -> Waived | None:  # type: ignore[override]
        return self.database.document("waived", Waived)

    @cached_property
    def files(self) -> dict[Key, FileState]:  # type: ignore[override]
        files = {}
        for state, recorded in self.database.required("files", list[tuple[FileState, int]]):
            # The results that stand for the tests that never ended come after those that were recorded.
            state.results = _ResultsById(self.numbered(self.spans[state.unit.key][:recorded]))  # type: ignore[assignment]
            files[state.unit.key] = state
        return files

    @cached_property
    def spans(self) -> dict[Key, range]:
        return {
            key: range(first, end) for key, first, end in self.database.required("spans", list[tuple[Key, int, int]])
        }

    @cached_property
    def troubled(self) -> Sequence[Result]:
        return self.numbered(self.database.required("troubled", list[int]))

    @cached_property
    def stuck(self) -> Sequence[Result]:
        return self.numbered(self.database.required("stuck", list[int]))

    @cached_property
    def skips(self) -> Sequence[tuple[Result, int]]:
        query = f"""SELECT min(r.number), count(*) FROM {_ENDINGS} JOIN numbered_results AS r ON endings.number = ending
            WHERE outcome IN ('skipped', 'xfailed') GROUP BY outcome, message, details ORDER BY 1"""
        counts = dict(self.database.rows(query))
        return list(zip(self.numbered(list(counts)), counts.values(), strict=True))

    def _where(self, condition: str, *parameters: object) -> "StoredResults":
        rows = self.database.rows(f"SELECT number FROM numbered_results WHERE {condition} ORDER BY number", *parameters)
        return self.numbered([number for (number,) in rows])

    @cached_property
    def flaky(self) -> Sequence[Result]:
        return self.numbered(self.database.required("flaky", list[int]))

    def sources_of(self, env: str) -> list[SourceRecord]:
        return [source for source in self._sources if source.env == env]

    def ids(self) -> Iterator[str]:
        query = f"SELECT {_ID} FROM {_IDS} WHERE ids.number BETWEEN ? AND ?"
        for first in range(0, self.database.rows("SELECT count(*) FROM ids")[0][0], _MOST_KEPT):
            yield from chain.from_iterable(self.database.rows(query, first, first + _MOST_KEPT - 1))

    def with_ids(self, ids: Collection[str], env: str | None = None) -> Sequence[Result]:
        rows = self.database.rows(f"SELECT ids.number FROM {_IDS} WHERE {_ID} {_IN_LIST}", as_json(list(ids)))
        tests = as_json(list(chain.from_iterable(rows)))
        numbers: list[int] = []
        for first, end in self._stretches(env) if ids else ():
            numbers += self._where(f"number >= ? AND number < ? AND test {_IN_LIST}", first, end, tests).numbers
        return self.numbered(numbers)

    def passes_that_call(self, api: str, env: str) -> Sequence[Result]:
        calls = "SELECT number FROM call_facts WHERE json_extract(call_facts.json, '$[0]') = ?"
        lists = f"SELECT call_lists.number FROM call_lists, json_each(parts) WHERE value IN ({calls})"
        endings = f"SELECT endings.number FROM {_ENDINGS} WHERE outcome = 'passed' AND calls IN ({lists})"
        places = "SELECT places.number FROM places JOIN files ON files.number = places.file WHERE env = ?"
        return self._where(f"ending IN ({endings}) AND place IN ({places})", api, env)

    def _stretches(self, env: str | None) -> list[tuple[int, int]]:
        """Return where the numbers of an environment's results begin and end, with neighbouring files joined."""
        stretches: list[tuple[int, int]] = []
        for span in self.spans_of(env) if env else [range(len(self.tests))]:
            first = stretches.pop()[0] if stretches and stretches[-1][1] == span.start else span.start
            stretches.append((first, span.stop))
        return stretches

    def ids_that_differ(self, env: str, other: "StoredRun", other_env: str) -> set[str]:
        """Return the tests that one of two columns lacks, or that ended otherwise in it."""
        return {test for test, _ in self._fingerprints(env) ^ other._fingerprints(other_env)}

    def _fingerprints(self, env: str) -> set[tuple[str, int]]:
        query = f"""SELECT {_ID}, fingerprint FROM numbered_results AS r
            JOIN endings ON endings.number = ending JOIN {_IDS} AND ids.number = test
            WHERE r.number >= ? AND r.number < ?"""
        found: set[tuple[str, int]] = set()
        for stretch in self._stretches(env):
            found.update(self.database.rows(query, *stretch))
        return found


class _Stored(dict[int, V], Generic[V]):
    """The values of one table, by their numbers. Each is read once."""

    def __init__(self, database: Database, query: str, build: Callable[..., V]) -> None:
        """`query` selects a number, and the arguments of `build`."""
        self._database, self._query, self._build = database, query, build

    def __missing__(self, number: int) -> V:
        ((_, *row),) = self._database.rows(f"{self._query} = ?", number)
        value = self[number] = self._build(*row)
        return value

    def read(self, numbers: Iterable[int]) -> None:
        """Read many values with one query."""
        unread = sorted(filterfalse(self.__contains__, set(numbers)))
        for start in range(0, len(unread), _AT_ONCE):
            wanted = as_json(unread[start : start + _AT_ONCE])
            for number, *row in self._database.rows(f"{self._query} {_IN_LIST}", wanted):
                self[number] = self._build(*row)


class _ResultReader:
    def __init__(self, database: Database) -> None:
        def stored(table: str, columns: str, build: Callable[..., V]) -> _Stored[V]:
            return _Stored(database, f"SELECT number, {columns} FROM {table} WHERE number", build)

        def decoded(table: str, kind: Any, then: Callable[[Any], V]) -> _Stored[V]:
            decode = msgspec.json.Decoder(kind).decode
            return stored(table, "json", lambda text: then(decode(text)))

        def parts(listed: str, table: _Stored[V]) -> Iterator[V]:
            return map(table.__getitem__, msgspec.json.decode(listed))

        self._database = database
        self._troubled: dict[int, Result] = {}
        lines, calls = stored("lines", "text", str), decoded("call_facts", tuple[str, Call], tuple)
        files = stored("files", "env, suite, file", lambda *key: key)
        self._messages = stored("messages", "parts", lambda listed: "\n".join(parts(listed, lines)))
        self._calls = stored("call_lists", "parts", lambda listed: dict(parts(listed, calls)))
        self._links: _Stored[Links] = decoded("link_lists", dict[str, str], lambda links: tuple(links.items()))
        self._details = decoded("details", Details, lambda details: Result("", "", "", "", "passed", **asdict(details)))
        self._kinds = stored("kinds", "outcome, dtype", lambda *kind: tuple(map(sys.intern, kind)))
        self._endings = stored("endings", "kind, message, calls, links, details", self._ending)
        self._places: _Stored[tuple[Any, ...]] = stored(
            "places", "file, process", lambda file, process: (*files[file], msgspec.json.decode(process, type=Process))
        )
        self._ids = _Stored(database, f"SELECT ids.number, {_ID} FROM {_IDS} WHERE ids.number", str)

    def _ending(self, kind: int, message: int, calls: int | None, links: int, details: int) -> Result:
        """Return a result that lacks only its test, its place and its duration."""
        outcome, dtype = self._kinds[kind]
        return replace(
            self._details[details],
            outcome=outcome,
            dtype=dtype,
            message=self._messages[message],
            calls=None if calls is None else self._calls[calls],
            links=self._links[links],
        )

    def get(self, numbers: Sequence[int]) -> list[Result]:
        kept = self._troubled
        unread = list(filterfalse(kept.__contains__, numbers))
        read = dict(self._read(unread)) if unread else {}
        return [read[number] if number in read else kept[number] for number in numbers]

    def _read(self, numbers: Sequence[int]) -> Iterator[tuple[int, Result]]:
        rows = self._database.rows(f"SELECT * FROM numbered_results WHERE number {_IN_LIST}", as_json(numbers))
        ids, endings = self._ids, self._endings
        # Neighbouring results share them, and all of them would take most of the memory.
        for table, column in ((ids, 2), (endings, 3)):
            if len(table) > _MOST_KEPT:
                table.clear()
            table.read(map(itemgetter(column), rows))
        for number, place, test, ending, ticks in rows:
            result = replace(endings[ending])
            result.env, result.suite, result.file, result.process = self._places[place]
            result.id, result.seconds = ids[test], round(ticks * 100) / 1e6
            if result.outcome in TROUBLES:
                self._troubled[number] = result
            yield number, result


class StoredResults(Sequence[Result]):
    """Stands for a list of results. They are read when they are first looked at."""

    __slots__ = ("_reader", "numbers")

    def __init__(self, reader: _ResultReader, numbers: Sequence[int]) -> None:
        self._reader, self.numbers = reader, numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Result]:
        for start in range(0, len(self.numbers), _AT_ONCE):
            yield from self._reader.get(self.numbers[start : start + _AT_ONCE])

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        if isinstance(index, slice):
            return list(StoredResults(self._reader, self.numbers[index]))
        return self._reader.get([self.numbers[index]])[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | StoredResults) and list(self) == list(other)

    def __add__(self, other: Iterable[Result]) -> list[Result]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Result]) -> list[Result]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(list(self))


class _ResultsById(Mapping[str, Result]):
    def __init__(self, results: StoredResults) -> None:
        self._results = results

    @cached_property
    def _by_id(self) -> dict[str, Result]:
        return {result.id: result for result in self._results}

    def __len__(self) -> int:
        return len(self._results)

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_id)

    def __getitem__(self, test: str) -> Result:
        return self._by_id[test]

    def values(self) -> StoredResults:  # type: ignore[override]
        return self._results
