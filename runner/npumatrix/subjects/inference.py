"""Decides which of the APIs that a file uses are its subjects.

A subject is a name that the file both uses and advertises: in its docstring, or in the name of the file, of a class or
of a test. What a file only uses is its means, and what it only advertises may not exist.
"""

import ast
import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from npumatrix.inside.linking import IdNames, Names, contains, is_named_after, leaf, title, words
from npumatrix.subjects import plumbing, syntax
from npumatrix.subjects.docstrings import Docstring
from npumatrix.subjects.uses import MODULE, TENSOR, FileUses, Uses, is_class, members_of
from npumatrix.support_docs.pages.names import npu_name

_TORCH = ("torch", "torch_npu")


@dataclass(frozen=True)
class Subjects:
    apis: tuple[str, ...] = ()
    # Each test function, as `Class.function`, with those of the APIs that it is about.
    by_test: tuple[tuple[str, tuple[str, ...]], ...] = ()


def infer(source: bytes, path: str, functions: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the APIs that a test file is about, or those that some of its `functions` (`Class.test_x`) are about."""
    return read(source, path, functions).apis


def read(source: bytes, path: str, functions: Sequence[str] = (), documented: Collection[str] = ()) -> Subjects:
    """Return the subjects of a file and of each test, under the names that they have among the `documented` APIs."""
    found = _read(source, path, tuple(functions))
    names = {api: documented_name(api, documented) for api in found.apis}

    def renamed(apis: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(names.__getitem__, apis)))

    return Subjects(renamed(found.apis), tuple((test, renamed(apis)) for test, apis in found.by_test))


# Most files are the same on several branches.
@functools.lru_cache(maxsize=1024)
def _read(source: bytes, path: str, functions: tuple[str, ...]) -> Subjects:
    tree = syntax.parse(source)
    if tree is None:
        return Subjects()
    return Inference(tree, path).subjects(functions)


def documented_name(api: str, documented: Collection[str]) -> str:
    """Return the name under which the support docs list an API, or else the name as it is."""
    if api in documented:
        return api
    if (on_npu := npu_name(api, {})) in documented:
        return on_npu
    # A class is often imported from the module that defines it, and documented in a package above that.
    parts = api.split(".")
    for place, part in enumerate(parts):
        if is_class(part):
            for depth in range(place - 1, 1, -1):
                if (shorter := ".".join(parts[:depth] + parts[place:])) in documented:
                    return shorter
            break
    return api


class Inference:
    """The subjects of one file."""

    def __init__(self, tree: ast.Module, path: str) -> None:
        self._uses = FileUses(tree)
        self._everything = self._uses.everything()
        self._packages = self._packages_under_test()
        # Each test function, as `Class.function`, with its id.
        self._tests: dict[str, str] = {}
        for name, node in self._uses.definitions.items():
            if node.name.startswith("test") and not isinstance(node, ast.ClassDef):
                self._tests[name] = f"{path}::{name.replace('.', '::')}"
        docstring = Docstring(ast.get_docstring(tree) or "", self._everything, self._is_api)
        self.documented = _without_displaced(docstring.subjects(self._is_in_names_of_tests))
        self._documented_names = Names(self.documented, {})

    def subjects(self, functions: Collection[str] = ()) -> Subjects:
        """Return the subjects of the whole file or, if some `functions` are given, of those alone."""
        found = [] if functions else list(self.documented)
        of_tests = {}
        for test in self._tests:
            if not functions or test in functions:
                of_tests[test] = self._subjects_of(test)
                found.extend(of_tests[test])
        apis = dict.fromkeys(_without_displaced(found))
        by_test = []
        for test, own in of_tests.items():
            by_test.append((test, tuple(api for api in own if api in apis)))
        return Subjects(tuple(apis), tuple(by_test))

    def used(self) -> list[str]:
        """Return the APIs that the file uses by their full names."""
        return list(filter(self._is_api, self._everything.names))

    def _packages_under_test(self) -> Collection[str]:
        """Return torch and torch_npu or, for a file that imports neither, whatever it does import."""
        imported = {name.partition(".")[0] for name in self._uses.imports.values()}
        if imported.isdisjoint(_TORCH):
            return imported
        return _TORCH

    def _is_api(self, name: str) -> bool:
        package, _, rest = name.partition(".")
        return bool(rest) and package in self._packages and not plumbing.is_test_support(name)

    def _is_in_names_of_tests(self, api: str) -> bool:
        spelling = words(leaf(api))
        if not plumbing.is_everyday(api):
            return "".join(spelling) in self._phrases_in_names
        for test_id in self._tests.values():
            if is_named_after(api, test_id) or title(IdNames.of(test_id).function)[: len(spelling)] == spelling:
                return True
        return False

    @functools.cached_property
    def _phrases_in_names(self) -> set[str]:
        """Every run of neighbouring words in the ids of the tests, joined, so that all_gather is found in allgather."""
        names: set[str] = set()
        for test_id in self._tests.values():
            names.update(IdNames.of(test_id))
        phrases: set[str] = set()
        for spoken in map(words, names):
            for end in range(1, len(spoken) + 1):
                phrases.update("".join(spoken[start:end]) for start in range(end))
        return phrases

    def _subjects_of(self, test: str) -> Sequence[str]:
        test_id, uses = self._tests[test], self._uses.reached_from(test)
        subjects = []
        for api in self._advertised_by(test_id, uses):
            # A file that is about a class as a whole tests its members too, and stays about the class.
            if is_class(api) and not (api in self.documented and is_named_after(api, _container_of(test_id))):
                api = _member_named_after(api, test_id, uses) or api
            subjects.append(api)
        return subjects

    def _advertised_by(self, test_id: str, uses: Uses) -> Sequence[str]:
        touched = list(filter(uses.touches, self.documented))
        leading = self._documented_names.mentions(test_id).leading
        if leading and set(leading).isdisjoint(touched):
            return leading  # It reaches its subject through others.

        apis = list(dict.fromkeys(filter(self._is_api, self._used_apis(uses))))
        if touched and not _was_appended(test_id, touched, apis):
            return self._among_documented(touched, test_id)
        if members := _member_of_its_class(apis, test_id):
            return members
        if functions := _function_of_its_class(apis, test_id):
            return functions
        return _best_reading([api for api in apis if _would_advertise(test_id, api, uses)], test_id)

    def _among_documented(self, touched: list[str], test_id: str) -> list[str]:
        """Choose what a test is about among the documented APIs that it uses."""
        spoken = words(IdNames.of(test_id).function)
        # test_set_grad_enabled_clone is about the member, although it starts with the name of the class.
        for api in touched:
            owner, _, name = api.rpartition(".")
            if contains(spoken, words(leaf(owner)) + words(name)):
                return _best_reading([other for other in touched if other.startswith(f"{owner}.")], test_id) or [api]
        if named := _best_reading(touched, test_id):
            return named
        # In a file about many methods, each test may well call `to` on its way.
        if len(touched) == 1 and (len(self.documented) == 1 or not plumbing.is_common_word(touched[0])):
            return touched
        # In test_worker_signal_handlers, a part of the name is enough to tell _set_worker_signal_handlers.
        shared = {api: len(set(spoken).intersection(words(leaf(api)))) for api in touched}
        most = max(shared.values())
        return [api for api in touched if most and shared[api] == most]

    def _used_apis(self, uses: Uses) -> Iterator[str]:
        """Yield the names that some code uses. Inherited members go by the class that the support docs list."""
        # Tests define operators of their own below torch.ops.
        for name in uses.names:
            if not name.startswith("torch.ops."):
                yield name
        for member in uses.members:
            owner, _, name = member.rpartition(".")
            if not is_class(owner):
                continue
            if owner.startswith("torch.nn.") and name in members_of(MODULE):
                yield f"{MODULE}.{name}"
            elif owner.endswith(("Tensor", ".Parameter")) and name in members_of(TENSOR):
                yield f"{TENSOR}.{name}"
            elif name in uses.called and owner != MODULE:
                yield member
        for name in uses.untyped:
            if name in members_of(TENSOR):
                yield f"{TENSOR}.{name}"


def _container_of(test_id: str) -> str:
    """Return an id with only the names of a test's file and class."""
    return test_id.rpartition("::")[0] + "::test"


def _was_appended(test_id: str, documented: Sequence[str], used: Sequence[str]) -> bool:
    """Return whether a test's id names none of the documented APIs, and clearly starts with another."""
    if _best_reading(documented, test_id):
        return False
    leading = Names(used, {}).mentions(test_id).leading
    return any(len(words(leaf(api))) > 2 for api in leading)


def _member_named_after(owner: str, test_id: str, uses: Uses) -> str:
    """In test_shape_env_freeze, return ShapeEnv.freeze, if the test calls something of that name. Else return ""."""
    name = "_".join(words(IdNames.of(test_id).function)) + "_"
    for separator in ("_", ""):
        rest = name.partition(separator.join(words(leaf(owner))) + "_")[2]
        members = [member for member in uses.called if member in uses.attributes and rest.startswith(f"{member}_")]
        if members:
            return f"{owner}.{max(members, key=len)}"
    return ""


def _member_of_its_class(apis: Sequence[str], test_id: str) -> Sequence[str]:
    """In TestEvent.test_can_wait, return Event.wait."""
    classes: set[str] = set()
    for group in Names(apis, {}).mentions(test_id).in_class:
        classes.update(api for api in group if is_class(api) and not plumbing.is_everyday(api))
    members = [api for api in apis if api.rpartition(".")[0] in classes]
    named = Names(members, {}).mentions(test_id).in_function
    return named[0] if named else ()


def _function_of_its_class(apis: Sequence[str], test_id: str) -> Sequence[str]:
    """In TestGradcheck.test_sum, return gradcheck, of which sum is only an input."""
    class_name = words(IdNames.of(test_id).classes)
    functions = []
    for api in apis:
        spelling = words(leaf(api))
        is_in_class_name = len(spelling) > 1 and contains(class_name, spelling) and not plumbing.is_everyday(api)
        if not is_class(api) and (is_in_class_name or is_named_after(api, _container_of(test_id))):
            functions.append(api)
    return _best_reading(functions, test_id)


def _would_advertise(test_id: str, api: str, uses: Uses) -> bool:
    """Return whether it would mean something to find an API's words in the id of a test."""
    spelling, parts = words(leaf(api)), IdNames.of(test_id)
    spoken = title(parts.function)
    leads_the_name = spoken[: len(spelling)] == spelling or spoken[:1] == ("".join(spelling),)
    # A base class that a helper checks for is no subject, even of a class of tests that is named after it.
    if is_class(api) and leaf(api) not in uses.called and not leads_the_name:
        return False
    if is_named_after(api, test_id):
        return True
    if plumbing.is_everyday(api) or plumbing.is_common_word(api):
        return False
    if leads_the_name:
        return True
    # Further in, a single word or a name that is only read is too often a coincidence.
    if leaf(api) not in uses.called:
        return False
    return len(spelling) > 1 or spoken[1:] == spelling or title(parts.classes)[-1:] == spelling


def _best_reading(apis: Sequence[str], test_id: str) -> list[str]:
    """Return those of some APIs that a test's id most likely speaks of."""
    readings = Names(apis, {}).mentions(test_id).readings()
    if not readings:
        return []
    return list(chain.from_iterable(readings[0]))


def _without_displaced(apis: Sequence[str]) -> list[str]:
    """Leave out a class that has a member among the APIs, and plumbing that only shares the name of a subject."""
    owners = {api.rpartition(".")[0] for api in apis}
    leaves = {leaf(api) for api in apis if not plumbing.is_everyday(api)}
    kept = []
    for api in apis:
        only_shares_a_name = plumbing.is_everyday(api) and leaf(api) in leaves
        is_displaced_class = is_class(api) and api in owners
        if not is_displaced_class and not only_shares_a_name:
            kept.append(api)
    return kept
