"""Works out which APIs each test is about, and records how that is known.

Being about an API is more than touching it. A test is linked by the first of these that gives an answer:

1. The suite's `map`, and the test's markers.
2. The entry of op_db, module_db or optim_db from which it was generated.
3. What its function was inferred to be about, from the file's text: see `inference`.
4. Its name. A short list of APIs puts this before 3.
5. The one API of a short list that it called.

From 3 on, a test that was watched must really have called the API.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from npumatrix.inside.linking import IdNames, Names, contains, is_named_after, leaf, words
from npumatrix.store.events import Call, Result, Unit
from npumatrix.subjects import plumbing
from npumatrix.subjects.inference import documented_name
from npumatrix.subjects.uses import is_class

How = Literal["map", "marker", "entry", "name", "observed", "inferred", "file"]

# A list of up to this many APIs says what its tests are about. A longer one is a catalogue, and says nothing.
SHORT_LIST = 50


class Link(NamedTuple):
    api: str
    how: How


Links = tuple[Link, ...]


class ApiList:
    """The APIs that a suite lists."""

    def __init__(self, apis: Sequence[str], mapping: Mapping[str, Sequence[str]]) -> None:
        self.apis = frozenset(apis)
        self.names = Names(apis, mapping)
        self.is_short = len(apis) <= SHORT_LIST

    def named(self, test: str, calls: Mapping[str, Call] | None = None) -> list[str]:
        """Return the APIs that a test is named after, keeping to those that it called if that is known."""
        mentions = self.names.mentions(test)
        for reading in mentions.readings():
            apis: list[str] = []
            for group in reading:
                candidates = [api for api in group if self._is_meant(api, test, group == mentions.leading)]
                if calls is not None:
                    candidates = [api for api in candidates if self._is_borne_out(api, calls)]
                apis += _tell_apart(candidates, test)
            if apis:
                return apis
        return []

    def _is_meant(self, api: str, test: str, leads_the_name: bool) -> bool:
        """Return whether an API's words in an id are more than a coincidence."""
        if self.is_short:
            is_doubtful = plumbing.is_everyday(api) and not leads_the_name
        else:
            # In a catalogue, nearly every word is some API's name.
            is_doubtful = plumbing.is_common_word(api) or (not leads_the_name and len(words(leaf(api))) == 1)
        return not is_doubtful or is_named_after(api, test)

    def _is_borne_out(self, api: str, calls: Mapping[str, Call]) -> bool:
        """Return whether a test called an API in a way that can make it the subject."""
        if api not in calls:
            return False
        # A test may reach its subject through torch, but torch calls much else inside itself.
        return calls[api].direct or (self.is_short and not plumbing.is_everyday(api))

    def only_one_called(self, calls: Mapping[str, Call]) -> list[str]:
        """Return the API that a test's own code called, if it is the only likely subject that it called."""
        called = []
        for api, call in calls.items():
            if call.direct and api in self.apis and not plumbing.is_everyday(api):
                called.append(api)
        return called if self.is_short and len(called) == 1 else []


class Inferred:
    """What each test of a file was inferred to be about."""

    def __init__(self, unit: Unit, existing: Collection[str]) -> None:
        # Function -> class -> APIs.
        self._apis: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for written, apis in unit.subjects_by_test:
            owner, _, function = written.rpartition(".")
            self._apis[function][leaf(owner)] = list(filter(existing.__contains__, apis))

    def of(self, test: str) -> list[str]:
        if not self._apis:
            return []
        # torch appends the device to the name of a class, and the parameters to that of a function.
        parts = IdNames.of(test)
        function = parts.function
        while function and function not in self._apis:
            function = function.rpartition("_")[0]
        by_class = self._apis.get(function, {})
        if owners := list(filter(parts.classes.startswith, by_class)):
            return by_class[max(owners, key=len)]
        # The test is inherited, then. That tells its function only if no other has its name.
        return next(iter(by_class.values())) if len(by_class) == 1 else []


class FileLinker:
    """Links the tests of one file."""

    def __init__(self, listed: ApiList, inferred: Inferred, infers_apis: bool) -> None:
        self._listed = listed
        self._inferred = inferred
        self._infers_apis = infers_apis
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
        inferred = self._inferred.of(test.id)
        if self._infers_apis:
            return self._links(_confirmed(inferred, test), "inferred")
        if named := self._named(test, inferred):
            return self._links(named, "name")
        if inferred:
            return ()  # It is about something that the suite does not list, and only touches what it does.
        return self._links(self._listed.only_one_called(test.calls or {}), "observed")

    def _links(self, apis: Iterable[str], how: How) -> Links:
        links = tuple(Link(api, how) for api in apis)
        return self._shared.setdefault(links, links)

    def _of_entry(self, entry: Sequence[str], calls: Collection[str]) -> Sequence[str]:
        """Return the forms of an entry that the test called: the function, the method, the in-place one, aliases."""
        forms = list(filter(calls.__contains__, entry)) or entry[:1]
        if not self._listed.apis:
            return forms
        return list(filter(self._listed.apis.__contains__, forms))

    def _named(self, test: Result, inferred: Sequence[str]) -> Sequence[str]:
        """Return the listed APIs that a test is named after."""
        listed = self._listed
        if test.calls is None and not inferred:
            return listed.named(test.id)
        listed_subjects = [documented_name(api, listed.apis) for api in inferred]
        confirmed = _confirmed(list(filter(listed.apis.__contains__, listed_subjects)), test)
        # A word of the name means little in a catalogue, if the file's text says what the test is about.
        if inferred and not listed.is_short:
            return confirmed
        if test.calls and (named := listed.named(test.id, test.calls)):
            return named
        if not _was_watched(test) and (named := listed.named(test.id)):
            return named
        if confirmed:
            return confirmed
        # A test that failed before it called anything has only its name, so that must be beyond doubt.
        if test.failed and not test.calls and listed.is_short:
            return [api for api in listed.named(test.id) if is_named_after(api, test.id)]
        return []


def _was_watched(test: Result) -> bool:
    """Return whether every call that a test made is known."""
    return test.calls is not None and not test.blind_spot and test.outcome != "skipped"


def _confirmed(subjects: Sequence[str], test: Result) -> Sequence[str]:
    """Return those of a test's inferred subjects that its calls bear out."""
    if test.calls and (called := list(filter(test.calls.__contains__, subjects))):
        return _by_owner(called, test.id)
    if test.outcome == "passed" and _was_watched(test):
        return []
    # It was not watched, or it ended before it reached its subject.
    return _by_owner(subjects, test.id)


def _by_owner(apis: Sequence[str], test: str) -> list[str]:
    """Of members that share a name, keep those whose class the test's id names, if it names any."""
    parts = IdNames.of(test)
    spoken = words(f"{parts.classes}_{parts.function}")
    owned = [api for api in apis if contains(spoken, _owner(api)) and is_class(api.rpartition(".")[0])]
    settled = set(map(leaf, owned))
    return [api for api in apis if api in owned or leaf(api) not in settled]


def _tell_apart(group: Sequence[str], test: str) -> Sequence[str]:
    """Choose among APIs that share a spelling. Each step is skipped if it would leave none."""
    if len(group) <= 1:
        return group
    parts = IdNames.of(test)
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
