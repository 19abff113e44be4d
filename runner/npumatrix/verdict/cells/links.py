"""Links all the tests of a run to their APIs. `subjects.linker` has the rules for one test."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse

from npumatrix.inside import patterns
from npumatrix.inside.node_ids import TestId
from npumatrix.messages.results import NO_TESTS
from npumatrix.store.events import Key, Linked, Result, SuitePlan
from npumatrix.store.run import Run
from npumatrix.subjects import plumbing
from npumatrix.subjects.linker import SHORT_LIST, ApiList, FileLinker, Inferred, Link, Links

# An interrupted nightly leaves thousands of files, and each may mention hundreds of APIs.
_MOST_FILE_LINKS = 100_000


def complete(run: Run) -> None:
    """Give each result its links, unless the run has them in its journal."""
    if not run.is_linked:
        _link(run)


def to_record(run: Run) -> list[Linked]:
    """Link a run's tests afresh, and return the journal's line for each file."""
    _link(run)
    lines = {key: Linked(*key, {}) for key in run.files}
    as_dict = functools.cache(dict[str, str])
    for test in run.tests:
        if test.links:
            lines[test.env, test.suite, test.file].links[test.id] = as_dict(test.links)
    return list(lines.values())


def _link(run: Run) -> None:
    for test, links in zip(run.tests, _link_afresh(run), strict=True):
        test.links = links
    run.keep_links()


def existing_subjects(run: Run) -> dict[Key, tuple[str, ...]]:
    """Return the inferred subjects of each file, without the names that turned out to exist nowhere."""
    existing: set[str] = set()
    for state in run.files.values():
        existing.update(set(state.unit.subjects).difference(run.missing[state.unit.env]))
    return {key: tuple(filter(existing.__contains__, state.unit.subjects)) for key, state in run.files.items()}


def _link_afresh(run: Run) -> list[Links]:
    subjects = existing_subjects(run)
    lists = {name: ApiList(suite.apis, suite.map) for name, suite in run.header.suites.items()}
    # Environments that have the same file share a linker, and so its memory.
    by_content: dict[object, FileLinker] = {}
    linkers: dict[Key, FileLinker] = {}
    for key, state in run.files.items():
        unit = state.unit
        content = unit.suite, subjects[key], unit.subjects_by_test
        if content not in by_content:
            inferred = Inferred(unit, subjects[key])
            by_content[content] = FileLinker(lists[unit.suite], inferred, run.header.suites[unit.suite].infers_apis)
        linkers[key] = by_content[content]

    links = [linkers[test.env, test.suite, test.file].link(test) for test in run.tests]
    if any(suite.observe for suite in run.header.suites.values()):
        _borrow_from_passes(run.tests, links)
    _link_files(run, subjects, links)
    return links


def _borrow_from_passes(tests: Sequence[Result], links: list[Links]) -> None:
    """Give a test that was skipped or cut short the links that it has where it ran to its end."""
    of_passes: dict[tuple[str, str], Links] = {}
    for test, own in zip(tests, links, strict=True):
        if test.outcome == "passed" and test.calls is not None:
            of_passes[test.suite, test.id] = of_passes.get((test.suite, test.id)) or own
    for place, test in enumerate(tests):
        if test.outcome != "passed" and not links[place]:
            links[place] = of_passes.get((test.suite, test.id), ())


def _link_files(run: Run, subjects: Mapping[Key, Sequence[str]], links: list[Links]) -> None:
    """Make a file that did not run stand for every API that it might have tested."""
    places = [place for place, test in enumerate(run.tests) if test.id == test.file and test.code != NO_TESTS.code]
    if not places:
        return
    in_file: dict[tuple[str, str], set[str]] = defaultdict(set)
    in_env: dict[tuple[str, str], set[str]] = defaultdict(set)
    for test, own in zip(run.tests, links, strict=True):
        for api, _ in own:
            in_file[test.suite, test.file].add(api)
            in_env[test.suite, test.env].add(api)

    links_made = 0
    for place in places:
        result = run.tests[place]
        apis = set(in_file[result.suite, result.file])
        # A crash at exit comes after the tests, which have shown what the file is about.
        is_unknown = result.phase != "exit" or not apis
        if is_unknown and links_made < _MOST_FILE_LINKS:
            of_file = subjects[result.env, result.suite, result.file]
            apis |= _might_have_tested(
                result, run.header.suites[result.suite], of_file, in_env[result.suite, result.env]
            )
        links[place] = tuple(Link(api, "file") for api in sorted(apis))
        links_made += len(apis)


def _might_have_tested(file: Result, suite: SuitePlan, subjects: Sequence[str], have_tests: set[str]) -> set[str]:
    """Return the APIs that a file's tests may be about. `have_tests` are those that other files did test."""
    mapped = set(_mapped_into(suite, file.file))
    if suite.infers_apis:
        return mapped.union(subjects)
    if len(suite.apis) <= SHORT_LIST:
        return mapped.union(file.marks, set(suite.apis) - have_tests)
    if subjects:
        return mapped.union(set(subjects).intersection(suite.apis))
    # A file whose text could not be read is marked with the whole catalogue, which says nothing.
    if file.marks == suite.apis:
        return mapped
    return mapped.union(filterfalse(plumbing.is_common_word, file.marks))


def _mapped_into(suite: SuitePlan, file: str) -> Iterable[str]:
    """Yield the APIs whose globs in the suite's `map` name this file."""
    for api, globs in suite.map.items():
        for glob in globs:
            path = TestId.parse(glob).file
            if path.strip("*") and patterns.matches(path, file):
                yield api
