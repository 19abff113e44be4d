"""Works out which APIs each test is about, and records how that is known.

Being about an API is more than touching it. A test is linked by the first of these that gives an answer:

1. The suite's `map`, and the test's markers.
2. The entry of op_db, module_db or optim_db from which it was generated.
3. Its name, if it really called the API that the name speaks of.
4. The one API that it called, among the few that its file is known to be about.
"""

import fnmatch
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, cast

from npumatrix.inside.linking import Group, Names, TestId, contains, leaf, title, words
from npumatrix.messages.results import NO_TESTS
from npumatrix.store.events import Call, Key, Linked, Result, SuitePlan
from npumatrix.store.run import Run
from npumatrix.subjects import plumbing

How = Literal["map", "marker", "entry", "name", "observed", "inferred", "file"]

# A list of up to this many APIs says what its tests are about. A longer one is a catalogue, and says nothing.
_SHORT_LIST = 50
# An interrupted nightly leaves thousands of files, each of which could be about any of thousands of APIs.
_MOST_FILE_LINKS = 100_000


class Link(NamedTuple):
    api: str
    how: How


Links = tuple[Link, ...]


def link_all(run: Run) -> list[Links]:
    """Return the links of each of `run.tests`: those stored with the run if it has them, or else fresh ones."""
    if not run.links or run.files.keys() - run.links.keys():
        return _link_afresh(run)
    shared: dict[tuple[tuple[str, str], ...], Links] = {}
    links = []
    for test in run.tests:
        of_file = run.links.get((test.env, test.suite, test.file), {})
        stored = tuple(of_file.get(test.id, {}).items())
        if stored not in shared:
            shared[stored] = tuple(Link(api, cast(How, how)) for api, how in stored)
        links.append(shared[stored])
    return links


def to_record(run: Run) -> list[Linked]:
    """Link a run's tests afresh, and return the journal's line for each file."""
    lines = {key: Linked(*key, {}) for key in run.files}
    for test, links in zip(run.tests, _link_afresh(run), strict=True):
        if links:
            lines[test.env, test.suite, test.file].links[test.id] = dict(links)
    return list(lines.values())


def existing_subjects(run: Run) -> dict[Key, tuple[str, ...]]:
    """Return the inferred subjects of each file, without the names that turned out to exist nowhere."""
    existing: set[str] = set()
    for state in run.files.values():
        existing.update(set(state.unit.subjects).difference(run.missing[state.unit.env]))
    return {key: tuple(filter(existing.__contains__, state.unit.subjects)) for key, state in run.files.items()}


def _link_afresh(run: Run) -> list[Links]:
    subjects = existing_subjects(run)
    lists = {name: _ApiList(suite.apis, suite.map) for name, suite in run.header.suites.items()}
    # Environments that have the same file share a linker, and so its memory.
    by_subjects: dict[tuple[str, tuple[str, ...]], _FileLinker] = {}
    linkers: dict[Key, _FileLinker] = {}
    for key, of_file in subjects.items():
        suite = key[1]
        if (suite, of_file) not in by_subjects:
            by_subjects[suite, of_file] = _FileLinker(run.header.suites[suite], lists[suite], of_file)
        linkers[key] = by_subjects[suite, of_file]

    links = [linkers[test.env, test.suite, test.file].link(test) for test in run.tests]
    if any(suite.observe for suite in run.header.suites.values()):
        _borrow_from_passes(run.tests, links)
    _link_files(run, subjects, links)
    return links


class _ApiList:
    """Some APIs that tests may be about."""

    def __init__(self, apis: Sequence[str], mapping: Mapping[str, Sequence[str]]) -> None:
        self.apis = frozenset(apis)
        self.names = Names(apis, mapping)
        self.is_short = len(apis) <= _SHORT_LIST

    def named(self, test: str, called: Collection[str] | None = None) -> list[str]:
        """Return the APIs that a test is named after, keeping to those that it called if that is known."""
        mentions = self.names.mentions(test)
        for reading in mentions.readings():
            apis: list[str] = []
            for group in reading:
                if called is not None:
                    group = tuple(filter(called.__contains__, group))
                apis += self._choose(group, test, group_leads=not set(group).isdisjoint(mentions.leading))
            if apis:
                return apis
        return []

    def _choose(self, group: Group, test: str, *, group_leads: bool) -> Sequence[str]:
        if not group:
            return ()
        if self.is_short:
            return _tell_apart(group, test)
        # In a catalogue nearly every word is some API's name, so the id must say more.
        if plumbing.is_common_word(group[0]) and not _is_whole_name(group[0], test):
            return ()
        if not group_leads and not _is_whole_name(group[0], test) and len(words(leaf(group[0]))) == 1:
            return ()
        return _tell_apart(group, test)


class _FileLinker:
    """Links the tests of one file."""

    def __init__(self, suite: SuitePlan, listed: _ApiList, subjects: Sequence[str]) -> None:
        self._infers = suite.infers_apis
        self._listed = listed
        if not self._infers:
            subjects = list(filter(listed.apis.__contains__, subjects))
        self._subjects = _ApiList(subjects, {})
        # Where to look for the names in a test's id. In a catalogue, the file's own subjects come first.
        self._lists = [listed]
        if self._infers:
            self._lists = [self._subjects]
        elif subjects and not listed.is_short:
            self._lists = [self._subjects, listed]
        self._unwatched: dict[str, Links] = {}
        self._shared: dict[Links, Links] = {}

    def link(self, test: Result) -> Links:
        if test.id == test.file:
            return ()
        if test.calls is not None or test.marks or test.entry:
            return self._link(test)
        # Imported runs have a million such results, and each id once per environment.
        if test.id not in self._unwatched:
            self._unwatched[test.id] = self._link(test)
        return self._unwatched[test.id]

    def _link(self, test: Result) -> Links:
        mapped = self._listed.names.mapped(test.id)
        if mapped or test.marks:
            marked = [api for api in test.marks if api not in mapped]
            return self._links(mapped, "map") + self._links(marked, "marker")
        if test.entry:
            return self._links(self._of_entry(test.entry, test.calls or {}), "entry")
        if named := self._named(test):
            return self._links(named, "inferred" if self._infers else "name")
        return self._links(self._only_one_called(test.calls or {}), "inferred" if self._infers else "observed")

    def _links(self, apis: Iterable[str], how: How) -> Links:
        links = tuple(Link(api, how) for api in apis)
        return self._shared.setdefault(links, links)

    def _of_entry(self, entry: Sequence[str], calls: Collection[str]) -> Sequence[str]:
        """Return the forms of an entry that the test called: the function, the method, the in-place one, aliases."""
        forms = list(filter(calls.__contains__, entry)) or entry[:1]
        if self._infers:
            return forms
        return list(filter(self._listed.apis.__contains__, forms))

    def _named(self, test: Result) -> list[str]:
        if test.calls:
            for apis in self._lists:
                if named := apis.named(test.id, _called(test.calls, apis)):
                    return named

        # It was not seen to call what it is named after. That settles it only if all of it ran, and was watched.
        if test.calls is None or test.blind_spot or test.outcome == "skipped":
            return self._lists[0].named(test.id)
        if test.outcome == "passed":
            return []
        # It ended early, perhaps before it reached its subject. The file's text must then bear its name out.
        if named := self._subjects.named(test.id):
            return named
        if not test.calls and self._listed.is_short:
            return [api for api in self._listed.named(test.id) if _is_whole_name(api, test.id)]
        return []

    def _only_one_called(self, calls: Mapping[str, Call]) -> list[str]:
        """Return the API that a test's own code called, if it is the only likely subject that it called."""
        for apis in (self._subjects, self._listed):
            if not apis.is_short:
                continue
            called = []
            for api, call in calls.items():
                if call.direct and api in apis.apis and (apis is self._subjects or not plumbing.is_everyday(api)):
                    called.append(api)
            if len(called) == 1:
                return called
        return []


def _called(calls: Mapping[str, Call], apis: _ApiList) -> Collection[str]:
    """Return the calls that can bear a name out. In a catalogue, what torch calls inside itself does not."""
    if apis.is_short:
        return calls
    return {api for api, call in calls.items() if call.direct}


def _is_whole_name(api: str, test: str) -> bool:
    """Return whether a test's function, class or file is named after an API and nothing else."""
    spelling = words(leaf(api))
    return any(title(part) == spelling for part in TestId.of(test))


def _tell_apart(group: Group, test: str) -> Sequence[str]:
    """Choose among APIs that share a spelling. Each step is skipped if it would leave none."""
    if len(group) == 1:
        return group
    parts = TestId.of(test)
    in_place = parts.function.endswith("_") or "__" in parts.function or "inplace" in parts.function

    def owner_in_names(api: str) -> bool:
        return contains(words(f"{parts.classes}_{parts.function}"), _owner(api))

    def owner_in_file_name(api: str) -> bool:
        return contains(words(parts.stem), _owner(api))

    def agrees_on_in_place(api: str) -> bool:
        return api.endswith("_") == in_place

    def spelt_exactly(api: str) -> bool:
        return leaf(api) in parts.function

    left: Sequence[str] = group
    for step in (owner_in_names, owner_in_file_name, agrees_on_in_place, spelt_exactly):
        left = list(filter(step, left)) or left
    return left


def _owner(api: str) -> tuple[str, ...]:
    """Return the words of the class or module that holds an API."""
    return words(leaf(api.rpartition(".")[0]))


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
        suite = run.header.suites[result.suite]
        apis = set(in_file[result.suite, result.file])
        # A crash at exit comes after the tests, which have shown what the file is about.
        if result.phase != "exit" or not apis:
            apis.update(_mapped_into(suite, result.file))
            of_file = subjects[result.env, result.suite, result.file]
            if suite.infers_apis:
                apis.update(of_file)
            elif len(suite.apis) <= _SHORT_LIST:
                apis.update(result.marks, set(suite.apis) - in_env[result.suite, result.env])
            elif of_file:
                apis.update(set(of_file).intersection(suite.apis))
            elif links_made < _MOST_FILE_LINKS and result.marks != suite.apis:
                apis.update(api for api in result.marks if not plumbing.is_common_word(api))
        links[place] = tuple(Link(api, "file") for api in sorted(apis))
        links_made += len(apis)


def _mapped_into(suite: SuitePlan, file: str) -> Iterable[str]:
    """Yield the APIs whose globs in the suite's `map` name this file."""
    for api, globs in suite.map.items():
        for glob in globs:
            path = glob.partition("::")[0]
            if path.strip("*") and fnmatch.fnmatchcase(file, path):
                yield api
