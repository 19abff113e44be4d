"""What a run takes over from earlier runs: how long each file takes, where it was divided, what failed or was left out.

Each run stores this for the next, updated with its own results. So nothing is forgotten in a night on which a file
could not run, or when old runs are pruned. A run that stored none, because it was killed, is read from its journal.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath

import msgspec
from msgspec.structs import replace

from npumatrix.base import files
from npumatrix.base.errors import UsageError
from npumatrix.store import journal
from npumatrix.store.events import FAILURES, Key, Selection, Started, Unit
from npumatrix.store.run import FileState, Run

_FILE_NAME = "next-run.json"
# A journal may hold a million results.
_MOST_JOURNALS_READ = 3
# One for the nightly's choice of tests, and some for other commands in between.
_MOST_DIVISIONS_KEPT = 4
_SECONDS_WORTH_DIVIDING_ANEW = 600


class FilePast(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is known of one file of one suite in one environment."""

    # As in `Unit`, when the file last had a turn, and the id of that run.
    content: str = ""
    functions: tuple[str, ...] = ()
    last_run: str = ""
    # None until it has run to its end.
    seconds: float | None = None
    tests: int = 0
    # The tests that have failed, and have not passed since.
    failing: tuple[str, ...] = ()
    # For each `choice_of_tests`, the first test of each part into which the file was divided.
    divisions: dict[str, list[str]] = {}
    # Its last run ended before it did. The next goes on at one of these tests: each shard has its own.
    is_unfinished: bool = False
    next_tests: tuple[str, ...] = ()


class Past(dict[Key, FilePast]):
    def __missing__(self, key: Key) -> FilePast:
        return FilePast()


def choice_of_tests(unit: Unit, selection: Selection) -> str:
    """Name all that decides which tests of a file run."""
    of_command = [selection.keyword, selection.apis, selection.disabled_only]
    return files.digest([unit.content, unit.selectors, unit.functions, of_command])[:16]


def for_run(header: Started, earlier_runs: Sequence[Path], named_runs: Sequence[Path]) -> Past:
    """Return a run's past, from the runs that `--durations` names, or else from those before it, oldest first."""
    # Shards must all plan alike, so they know only what they are told.
    if named_runs or header.selection.shard:
        return _left_by(named_runs)
    return _left_by_series(header, earlier_runs)


def _left_by_series(header: Started, earlier_runs: Sequence[Path]) -> Past:
    past = Past()
    unread: list[Path] = []
    for folder in _of_same_series(header, reversed(earlier_runs)):
        if (stored := _read(folder)) is not None:
            past = stored
            break
        if len(unread) < _MOST_JOURNALS_READ:
            unread.append(folder)
    for folder in reversed(unread):
        past = after(Run.load(folder), past)
    return past


def _left_by(runs: Iterable[Path]) -> Past:
    past = Past()
    for folder in runs:
        past |= _read(folder) or after(Run.load(folder), Past())
    return past


def store(run: Run, past: Past) -> None:
    files.write(run.folder / _FILE_NAME, msgspec.json.encode(list(after(run, past).items())).decode())


def after(run: Run, past: Past) -> Past:
    """Return the past, updated with a run."""
    updated = Past(past)
    for key, state in run.files.items():
        if state.collections or not state.blocked:
            updated[key] = _updated(past[key], state, run.header)
    return updated


def _updated(old: FilePast, state: FileState, header: Started) -> FilePast:
    unit, selection = state.unit, header.selection
    is_whole = not (selection.keyword or selection.apis or selection.disabled_only or selection.rerun_of)
    is_whole &= not selection.targets and selection.changed is None
    is_finished = state.complete and not state.left_out
    new = replace(old, failing=_still_failing(old, state, has_all_tests=is_whole and is_finished, header=header))

    choice = choice_of_tests(unit, selection)
    if is_finished and unit.file not in state.results and choice not in old.divisions:
        divisions = [*old.divisions.items(), (choice, state.starts)]
        new = replace(new, divisions=dict(divisions[-_MOST_DIVISIONS_KEPT:]))
    elif state.seconds > max(_SECONDS_WORTH_DIVIDING_ANEW, 4 * (old.seconds or math.inf)):
        # It was quick only because its tests skipped or failed at once, as they do with a broken wheel.
        new = replace(new, divisions={})
    if not is_whole:
        return new
    if not (state.collections or state.results):
        # It had no turn, so an edit to it is still news.
        return replace(new, content=old.content or unit.content, functions=unit.functions, is_unfinished=True)
    new = replace(new, content=unit.content, functions=unit.functions, last_run=header.id)
    if is_finished:
        return replace(new, seconds=state.seconds, tests=len(state.results), is_unfinished=False, next_tests=())
    return replace(new, is_unfinished=True, next_tests=tuple(_next_tests(state, old)))


def _still_failing(old: FilePast, state: FileState, *, has_all_tests: bool, header: Started) -> tuple[str, ...]:
    failing = [test for test, result in state.results.items() if result.outcome in FAILURES]
    # A file that could not be read says nothing about which tests it has, and a shard sees only some.
    is_gone_if_absent = has_all_tests and state.unit.file not in state.results and not header.selection.shard
    for test in old.failing:
        if result := state.results.get(test):
            if result.outcome in ("skipped", "not-run"):
                failing.append(test)
        elif not is_gone_if_absent:
            failing.append(test)
    return tuple(failing)


def _next_tests(state: FileState, old: FilePast) -> Iterator[str]:
    """Yield the first test that did not begin, counting from where this run began, so that all come round in time."""
    for collection in state.collections:
        tests = starting_at(collection.tests, old.next_tests)
        not_begun = [test for test in tests if test not in state.results and test not in state.running]
        yield from not_begun[:1]


def starting_at(tests: list[str], starts: Sequence[str]) -> list[str]:
    """Return the tests from the first of `starts` that is among them, followed by those before it."""
    index = next((tests.index(start) for start in starts if start in tests), 0)
    return tests[index:] + tests[:index]


def _of_same_series(header: Started, folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        try:
            if series_of(journal.read_header(folder)) == series_of(header):
                yield folder
        except UsageError:
            continue  # it was killed as it started


def series_of(header: Started) -> object:
    """Tell the nights of one matrix from trials of someone's branch or of the simulator, whose passes fix nothing."""
    chosen = header.selection
    return PurePath(header.config).name, chosen.device, dict(chosen.refs).keys(), chosen.overlay


def _read(folder: Path) -> Past | None:
    try:
        return Past(msgspec.json.decode((folder / _FILE_NAME).read_bytes(), type=list[tuple[Key, FilePast]]))
    except (OSError, msgspec.DecodeError):
        return None
