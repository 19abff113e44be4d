"""Which APIs each test is about, and how that is known."""

import fnmatch
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from npumatrix.inside.linking import Mentions, Names, words
from npumatrix.store.events import Call, Result, SuitePlan
from npumatrix.store.run import NO_TESTS, Run

How = Literal["map", "marker", "name", "observed", "file"]
Group = tuple[str, ...]
# An interrupted nightly leaves thousands of files, each of which could be about any of thousands of APIs.
_MOST_FILE_LINKS = 100_000


class Link(NamedTuple):
    api: str
    how: How


Links = tuple[Link, ...]


def link_all(run: Run) -> list[Links]:
    """The links of each of `run.tests`."""
    linkers = {name: _Linker(suite) for name, suite in run.header.suites.items()}
    links = [() if test.id == test.file else linkers[test.suite].link(test) for test in run.tests]
    if any(suite.observe for suite in run.header.suites.values()):
        _borrow_observed(run.tests, links)
    _link_files(run, links)
    return links


class _Linker:
    def __init__(self, suite: SuitePlan) -> None:
        self._names = Names(suite.apis, suite.map)
        self._has_apis = bool(suite.apis)
        self._by_id: dict[str, Links] = {}
        self._shared: dict[Links, Links] = {}

    def link(self, test: Result) -> Links:
        if test.calls or test.marks:
            return self._link(test.id, test.marks, test.calls or {})
        links = self._by_id.get(test.id) if self._has_apis else ()
        if links is None:
            links = self._by_id[test.id] = self._link(test.id, (), {})
        return links

    def _link(self, test: str, marks: Sequence[str], calls: Mapping[str, Call]) -> Links:
        """Only the strongest kind of evidence counts, so what a test calls on its way never links it."""
        mapped = self._names.mapped(test)
        if mapped or marks:
            return (*(Link(api, "map") for api in mapped), *(Link(api, "marker") for api in marks if api not in mapped))
        direct = [api for api, call in calls.items() if call.direct]
        groups = _subjects(self._names.mentions(test), direct)
        named = tuple(Link(api, "name") for group in groups for api in _settle(group, test, calls))
        links = named or tuple(Link(api, "observed") for api in direct)
        return self._shared.setdefault(links, links)


def _subjects(found: Mentions, direct: Sequence[str]) -> Sequence[Group]:
    """Of the names in a test's id, those that it is about."""
    in_both = [group for group in found.in_function if group in found.in_class]
    if found.subject:
        return [found.subject, *(group for group in in_both if group != found.subject)]
    if in_both:
        return in_both

    def called(groups: Sequence[Group]) -> list[Group]:
        return [group for group in groups if any(api in direct for api in group)]

    # Deep in a name, a word such as "to" is often just a word: there, calls to other APIs outweigh it.
    deep = () if direct else found.in_function[:1]
    return called(found.in_class) or called(found.in_function)[:1] or found.in_class or deep


def _settle(group: Group, test: str, calls: Mapping[str, Call]) -> Sequence[str]:
    """Choose among APIs of one spelling: by their class in the test's id, then by calls, then by exact spelling."""
    if len(group) == 1:
        return group
    names = test.partition("[")[0].split("::")
    left = list(group)
    for spoken in (f" {' '.join(words(part))} " for part in ("_".join(names[1:]), names[0].rpartition("/")[2])):
        left = [api for api in left if f" {' '.join(words(api.rsplit('.', 2)[-2:][0]))} " in spoken] or left
    left = [api for api in left if api in calls and calls[api].direct] or [a for a in left if a in calls] or left
    in_place = names[-1].endswith("_") or "__" in names[-1] or "inplace" in names[-1]
    left = [api for api in left if api.endswith("_") == in_place] or left
    return [api for api in left if api.rpartition(".")[2] in names[-1]] or left


def _borrow_observed(tests: Sequence[Result], links: list[Links]) -> None:
    """A test that was skipped or cut short keeps the links that were observed in other environments."""
    observed: dict[tuple[str, str], dict[Link, None]] = defaultdict(dict)
    for test, own in zip(tests, links, strict=True):
        if own and own[0].how == "observed":
            observed[test.suite, test.id] |= dict.fromkeys(own)
    for place, test in enumerate(tests):
        if test.outcome != "passed" and not links[place]:
            links[place] = tuple(observed.get((test.suite, test.id), ()))


def _link_files(run: Run, links: list[Links]) -> None:
    """A file that did not run stands for every API that it might have tested."""
    places = [place for place, test in enumerate(run.tests) if test.id == test.file and test.message != NO_TESTS]
    if not places:
        return
    in_file: dict[tuple[str, str], set[str]] = defaultdict(set)
    in_env: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name, file, env, own in {(t.suite, t.file, t.env, own) for t, own in zip(run.tests, links, strict=True)}:
        in_file[name, file].update(link.api for link in own)
        in_env[name, env].update(link.api for link in own)
    made: dict[tuple[str, str], int] = defaultdict(int)
    for place in places:
        test = run.tests[place]
        suite = run.header.suites[test.suite]
        if made[test.suite, test.env] > _MOST_FILE_LINKS and test.marks == suite.apis:
            continue
        apis = {*in_file[test.suite, test.file]}
        if test.phase != "exit" or not apis:
            apis.update(test.marks, set(suite.apis) - in_env[test.suite, test.env], _mapped_into(suite, test.file))
        links[place] = tuple(Link(api, "file") for api in sorted(apis))
        made[test.suite, test.env] += len(apis)


def _mapped_into(suite: SuitePlan, file: str) -> Iterable[str]:
    paths = ((api, glob.partition("::")[0]) for api, globs in suite.map.items() for glob in globs)
    return (api for api, path in paths if path.strip("*") and fnmatch.fnmatchcase(file, path))
