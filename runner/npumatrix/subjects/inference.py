"""Decides which of the APIs that a file uses are its subjects.

A subject is a name that the file both uses and advertises: in its docstring, or in the name of the file, of a class or
of a test. What a file only uses is its means, and what it only advertises may not exist.
"""

import ast
import functools
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from npumatrix.inside.linking import Names, TestId, contains, leaf, title, words
from npumatrix.subjects import plumbing, syntax
from npumatrix.subjects.uses import MODULE, TENSOR, FileUses, Uses, is_class, members_of

_TORCH = ("torch", "torch_npu")
_DOTTED_NAME = re.compile(r"(?<![\w./])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*", re.ASCII)


@dataclass(frozen=True)
class Subject:
    api: str
    # The test, as `Class.function`, whose name advertises it. Empty if the docstring does.
    test: str = ""


@functools.lru_cache(maxsize=1024)
def _infer(source: bytes, path: str, functions: tuple[str, ...]) -> tuple[str, ...]:
    tree = syntax.parse(source)
    if tree is None:
        return ()
    return tuple(subject.api for subject in Inference(tree, path).subjects(functions))


def infer(source: bytes, path: str, functions: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the APIs that a test file is about, or those that some of its `functions` (`Class.test_x`) are about."""
    return _infer(source, path, tuple(functions))


class Inference:
    def __init__(self, tree: ast.Module, path: str) -> None:
        self._path = path
        self._uses = FileUses(tree)
        self._everything = self._uses.everything()
        self._packages = self._packages_under_test()
        self._tests = {}
        for name, node in self._uses.definitions.items():
            if node.name.startswith("test") and not isinstance(node, ast.ClassDef):
                self._tests[name] = node
        self._names_of_tests = [words(PurePosixPath(path).stem), *map(words, self._tests)]
        self._documented = self._read_docstring(ast.get_docstring(tree) or "")

    def subjects(self, functions: Collection[str] = ()) -> list[Subject]:
        found: dict[str, Subject] = {}
        if not functions:
            found = {api: Subject(api) for api in self._documented}
        for test in self._tests:
            if not functions or test in functions:
                for api in self._subjects_of(test):
                    found.setdefault(api, Subject(api, test))
        return [found[api] for api in _without_owners(found)]

    def others(self) -> list[str]:
        """Return the APIs that the file uses although they are not its subjects."""
        subjects = {subject.api for subject in self.subjects()}
        return [api for api in self._everything.names if self._is_api(api) and api not in subjects]

    def _packages_under_test(self) -> Collection[str]:
        imported = {name.partition(".")[0] for name in self._uses.imports.values()}
        if imported.isdisjoint(_TORCH):
            return imported
        return _TORCH

    def _is_api(self, name: str) -> bool:
        package, _, rest = name.partition(".")
        return bool(rest) and package in self._packages and not plumbing.is_test_support(name)

    def _read_docstring(self, docstring: str) -> list[str]:
        """Return the APIs that the docstring names and the file uses."""
        in_full: list[str] = []
        in_short: list[str] = []
        owner = ""
        for name in _DOTTED_NAME.findall(docstring):
            if self._is_api(name):
                if self._is_used(name):
                    in_full.append(name)
                if is_class(name):
                    owner = name
            elif api := self._complete(name, owner):
                in_short.append(api)

        # A docstring also says how its tests work. Where the names of tests bear some APIs out, the rest are means.
        borne_out = list(filter(self._is_in_names_of_tests, in_full + in_short))
        if borne_out:
            return list(dict.fromkeys(borne_out))
        return list(dict.fromkeys(api for api in in_full if not plumbing.is_everyday(api)))

    def _is_used(self, api: str) -> bool:
        """Return whether the file uses an API, perhaps under another of its names."""
        owner, _, name = api.rpartition(".")
        if owner == TENSOR and not name.startswith("_") and name not in members_of(TENSOR):
            return f"{TENSOR}.{name}" in self._everything.names
        if is_class(owner) and (name in self._everything.attributes or _is_special(name)):
            return True
        if any(leaf(used) == name and self._is_api(used) for used in self._everything.names):
            return True
        # An object such as a dict is used through its methods. A module is only where the subjects live.
        return any(
            used.rpartition(".")[0] == api and leaf(used) in _CONTAINER_METHODS for used in self._everything.names
        )

    def _complete(self, name: str, owner: str) -> str:
        """Return the API that a short name in the docstring stands for, or ""."""
        if name.startswith("Tensor.") and self._is_used(f"torch.{name}"):
            return f"torch.{name}"
        if owner and name.partition(".")[0] == leaf(owner) and name.count(".") == 1:
            name = leaf(name)
        elif owner and "." not in name and not self._leads_a_test(name):
            owner = ""
        if owner and name in self._everything.attributes:
            return f"{owner}.{name}"
        if name.isalpha() and name[1:].islower():
            return ""  # an ordinary word
        for used in (*self._everything.names, *self._everything.members):
            if used.endswith(f".{name}") and self._is_api(used) and not plumbing.is_everyday(used):
                return used
        return ""

    def _leads_a_test(self, name: str) -> bool:
        spelling = words(name)
        return any(title(leaf(test))[: len(spelling)] == spelling for test in self._tests)

    def _is_in_names_of_tests(self, api: str) -> bool:
        if plumbing.is_everyday(api):
            return self._leads_a_test(leaf(api)) or contains(self._names_of_tests[0], words(leaf(api)))
        spelling = "".join(words(leaf(api)))
        return any(spelling in _runs_of(name) for name in self._names_of_tests)

    def _subjects_of(self, test: str) -> Sequence[str]:
        uses = self._uses.reached_from(test)
        test_id = f"{self._path}::{test.replace('.', '::')}"
        documented = [api for api in self._documented if _touches(uses, api)]
        candidates = self._candidates(uses, test_id)
        names = Names(documented + [api for api in candidates if leaf(api) not in map(leaf, documented)], {})
        mentions = names.mentions(test_id)

        for group in (*mentions.in_function, *mentions.in_class):
            if named := [api for api in group if api in documented]:
                return named
        if documented:
            return documented

        # In `TestGradcheck.test_sum`, sum is only an input. In `TestGraph.test_placeholder`, it is Graph's member.
        containers = [api for group in mentions.in_class for api in group]
        for api in mentions.leading:
            if api.rpartition(".")[0] in containers:
                return [api]
        if whole := [api for api in containers if _is_whole_name(api, test_id) and not is_class(api)]:
            return whole
        for reading in mentions.readings():
            return [api for group in reading for api in group]
        return ()

    def _candidates(self, uses: Uses, test_id: str) -> list[str]:
        """Return the APIs that a test uses, and that its name would advertise if it held their words."""
        apis = list(uses.names)
        for member in uses.members:
            owner, _, name = member.rpartition(".")
            if owner.startswith("torch.nn.") and name in members_of(MODULE):
                apis.append(f"{MODULE}.{name}")
            elif owner.endswith(("Tensor", ".Parameter")) and name in members_of(TENSOR):
                apis.append(f"{TENSOR}.{name}")
            elif name in uses.called and owner != MODULE:
                apis.append(member)
        if "torch" in self._packages:
            apis += [f"{TENSOR}.{name}" for name in uses.untyped if name in members_of(TENSOR)]

        def would_advertise(api: str) -> bool:
            if not self._is_api(api):
                return False
            if plumbing.is_everyday(api) or plumbing.is_common_word(api):
                return _is_whole_name(api, test_id)
            return True

        return list(filter(would_advertise, dict.fromkeys(apis)))


_CONTAINER_METHODS = ("get", "items", "keys", "values", "pop", "copy", "update", "clear", "add")


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _runs_of(spoken: Sequence[str]) -> set[str]:
    """Return every run of neighbouring words, joined, so that "warnalways" is found in warn_always."""
    return {"".join(spoken[start:end]) for end in range(len(spoken) + 1) for start in range(end)}


def _touches(uses: Uses, api: str) -> bool:
    name = leaf(api)
    if name in uses.attributes or _is_special(name):
        return True
    return any(name in used.split(".") for used in uses.names)


def _is_whole_name(api: str, test_id: str) -> bool:
    return any(title(part) == words(leaf(api)) for part in TestId.of(test_id))


def _without_owners(apis: Iterable[str]) -> list[str]:
    """Leave out each class that has a member among the APIs."""
    owners = {api.rpartition(".")[0] for api in apis}
    return [api for api in apis if api not in owners]
