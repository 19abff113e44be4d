"""Puts a run's facts into its database. `stored_run` reads them back."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, count
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from npumatrix.store.database import Database, as_json
from npumatrix.store.events import Result
from npumatrix.store.run import FileState, Run
from npumatrix.store.sharing import Numbering
from npumatrix.store.stored_run import DETAILS, Details, RunOutline

# Returns all that `diff` compares of a result's message.
Identify = Callable[[Result], object]

_details_of = attrgetter(*DETAILS)
_FINGERPRINT_BYTES = 6


def write_run(database: Database, run: Run, identify: Identify) -> dict[int, int]:
    """Store a run whose results have been linked, and return the number of each troubled or flaky one, by its `id`.

    A result's number is its place in `run.tests`.
    """
    files = list(run.files.values())
    database.insert("files", 7, (_row_of_file(number, state) for number, state in enumerate(files)))
    _ResultWriter(database, run, identify).write()
    outline = RunOutline(
        prepared=run.prepared,
        missing=run.missing,
        notices=run.notices,
        finished=run.finished,
        ended_on_request=run.ended_on_request,
        counts={env: dict(counts) for env, counts in run.counts.items()},
        sources=run.plan.sources if run.plan else [],
        size=len(run.tests),
    )
    database.add_document("run", outline)
    database.add_document("files", [(_without_results(state), len(state.results)) for state in files])
    database.add_document("spans", [(key, span.start, span.stop) for key, span in run.spans.items()])
    for name, value in {"plan": run.plan, "waived": run.waived}.items():
        if value:
            database.add_document(name, value)
    numbers = _numbers_of(run, [*run.troubled, *run.flaky])
    for name, results in {"troubled": run.troubled, "stuck": run.stuck, "flaky": run.flaky}.items():
        database.add_document(name, [numbers[id(result)] for result in results])
    return numbers


def _numbers_of(run: Run, results: Sequence[Result]) -> dict[int, int]:
    wanted = set(map(id, results))
    places = compress(count(), map(wanted.__contains__, map(id, run.tests))) if wanted else ()
    return {id(run.tests[place]): place for place in places}


def numbers_in_column(run: Run, env: str) -> dict[int, int]:
    return dict(zip(map(id, run.tests_of(env)), chain.from_iterable(run.spans_of(env)), strict=True))


def _row_of_file(number: int, state: FileState) -> tuple[object, ...]:
    return number, *state.unit.key, state.seconds, state.chip_time.held, state.peak_memory


def _without_results(state: FileState) -> FileState:
    """Return a file's state without its results, and without the collected tests that have one."""
    collections = []
    for collection in state.collections:
        unfinished = [test for test in collection.tests if test not in state.results]
        marks = {test: collection.marks[test] for test in unfinished if test in collection.marks}
        collections.append(replace(collection, tests=unfinished, marks=marks, identities={}, disabled_entries={}))
    return dataclasses.replace(
        state, results={}, collections=collections, known_seconds_in_tests=state.seconds_in_tests
    )


class _ResultWriter:
    def __init__(self, database: Database, run: Run, identify: Identify) -> None:
        self._database, self._run, self._identify = database, run, identify
        self._encode = msgspec.json.Encoder().encode
        self._places = Numbering[tuple[int, Any]]()
        self._ids = Numbering[str]()
        self._kinds = Numbering[tuple[str, str]]()
        self._messages = Numbering[str]()
        self._calls = Numbering[tuple[Any, ...]]()
        self._links = Numbering[tuple[tuple[str, str], ...]]()
        self._details = Numbering[bytes]()
        self._endings: dict[tuple[object, ...], int] = {}
        self._rows_of_endings: list[tuple[object, ...]] = []

    def write(self) -> None:
        insert = self._database.insert
        insert("numbered_results", 5, self._rows())
        insert("places", 3, ((number, file, as_json(process)) for number, (file, process) in self._places.rows()))
        insert("endings", 7, self._rows_of_endings)
        insert("kinds", 3, ((number, *kind) for number, kind in self._kinds.rows()))
        insert("link_lists", 2, ((number, as_json(dict(links))) for number, links in self._links.rows()))
        insert("details", 2, ((number, _named(values)) for number, values in self._details.rows()))

        starts, lines, calls = Numbering[str](), Numbering[str](), Numbering[object]()
        insert("ids", 3, ((number, *_split(test, starts)) for number, test in self._ids.rows()))
        insert("id_starts", 2, starts.rows())
        insert("messages", 2, ((number, _listed(text.split("\n"), lines)) for number, text in self._messages.rows()))
        insert("lines", 2, lines.rows())
        insert("call_lists", 2, ((number, _listed(items, calls)) for number, items in self._calls.rows()))
        insert("call_facts", 2, ((number, as_json(call)) for number, call in calls.rows()))

    def _rows(self) -> Iterator[tuple[float, ...]]:
        places, ids, endings, encode = self._places, self._ids, self._endings, self._encode
        for file, span in enumerate(self._run.spans.values()):
            for number, test in enumerate(self._run.tests[span.start : span.stop], span.start):
                details = encode(_details_of(test))
                # Results share equal calls, so that their identity can stand for them.
                alike = test.outcome, test.dtype, test.message, id(test.calls), test.links, self._details[details]
                ending = endings.get(alike)
                if ending is None:
                    ending = endings[alike] = self._add_ending(test, details)
                yield number, places[file, test.process], ids[test.id], ending, round(test.seconds * 1e6) / 100

    def _add_ending(self, test: Result, details: bytes) -> int:
        compared = self._encode([test.outcome, test.dtype, self._identify(test), test.calls]) + details
        fingerprint = int.from_bytes(hashlib.blake2b(compared, digest_size=_FINGERPRINT_BYTES).digest(), signed=True)
        calls = None if test.calls is None else self._calls[tuple(test.calls.items())]
        parts = self._messages[test.message], calls, self._links[test.links], self._details[details]
        number = len(self._rows_of_endings)
        self._rows_of_endings.append((number, self._kinds[test.outcome, test.dtype], *parts, fingerprint))
        return number


def _named(values: bytes) -> str:
    """Turn the list of a result's details into an object, without those that have their defaults."""
    return as_json(msgspec.convert(dict(zip(DETAILS, msgspec.json.decode(values), strict=True)), Details))


def _split(test: str, starts: Numbering[str]) -> tuple[int, str]:
    middle = max(test.rfind("_"), test.rfind(":")) + 1
    return starts[test[:middle]], test[middle:]


def _listed(parts: Iterable[object], numbering: Numbering[Any]) -> str:
    return as_json(list(map(numbering.__getitem__, parts)))
