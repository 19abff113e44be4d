"""Following a change through a tree of tests: from each changed file to the tests that use what has changed in it."""

import ast
from collections import defaultdict
from collections.abc import Mapping

from npumatrix.plan.changes.edited_tests import WHOLE_FILE, Effect, changed_parts, effect_of, widened
from npumatrix.plan.changes.file_parts import Kind, ParsedFile, Part
from npumatrix.plan.changes.references import Import, References, SourceTree
from npumatrix.plan.choosing.entries import IsTest

# The test functions to run of a file. Empty means all of them.
Functions = tuple[str, ...]


class AffectedTests:
    """`before` has each changed file's old content, or None if the file is new or that content is not known."""

    def __init__(self, tree: SourceTree, before: Mapping[str, bytes | None], is_test: IsTest) -> None:
        self._tree = tree
        self._before = before
        self._is_test = is_test
        self._parsed: dict[str, ParsedFile | None] = {}
        self._edits = {path: edit for path in before if (edit := self._edit_of(path))}
        self._effects: dict[str, Effect] = {}
        self._references: dict[str, References] = {}
        # Each affected file, and those that refer to it.
        self._users: dict[str, set[str]] = defaultdict(set)
        self._spread()

    def touched(self) -> dict[str, Functions]:
        found: dict[str, Functions] = {}
        for path, effect in self._effects.items():
            if self._is_test_file(path) and (effect.is_whole or effect.tests):
                found[path] = tuple(effect.functions(self._parse(path)) or ())
        return found

    def by_file(self) -> dict[str, Functions]:
        """Return what to run. An edit that no test uses can still break its file's import, and one test shows that."""
        found = self.touched()
        for path in self._edits:
            loaders = self._test_files_that_load(path)
            if loaders and found.keys().isdisjoint(loaders[:1] if self._is_test_file(path) else loaders):
                found[loaders[0]] = self._one_test_of(loaders[0])
        return dict(sorted(found.items()))

    def unused(self) -> list[str]:
        """Return the changed files that no test file was found to use."""
        return [path for path in self._edits if path in self._tree.files and not self._test_files_that_load(path)]

    def _is_test_file(self, path: str) -> bool:
        return path in self._tree.files and self._is_test(path)

    def _test_files_that_load(self, path: str) -> list[str]:
        found = [path]
        for file in found:  # grows as it is read
            found += sorted(self._users[file].difference(found))
        return list(filter(self._is_test_file, found))

    def _one_test_of(self, path: str) -> Functions:
        file = self._parse(path)
        # It may be that of a mixin, so its class is left open.
        return (file.tests[0].rpartition(".")[2],) if file and file.tests else ()

    def _edit_of(self, path: str) -> list[Part]:
        content, new = self._before[path], self._parse(path)
        if path in self._tree.files and content == self._tree.read(path):
            return []
        old = ParsedFile.of(content) if new and content is not None else None
        return changed_parts(old, new) if old and new else [WHOLE_FILE]

    def _spread(self) -> None:
        """Work out the effect on a file again whenever that on a file that it may refer to has grown."""
        sources: dict[str, set[str]] = defaultdict(set)
        pending = list(self._edits)
        while pending:
            path = pending.pop(0)
            effect = self._effect_on(path, sorted(sources[path]))
            if effect == self._effects.get(path, None if path in self._edits else Effect()):
                continue
            self._effects[path] = effect
            self._references[path] = References(self._tree, path, self._before.get(path))
            for other in self._references[path].candidates():
                sources[other].add(path)
                if other not in pending:
                    pending.append(other)

    def _effect_on(self, path: str, sources: list[str]) -> Effect:
        file = self._parse(path)
        if file is None:
            return Effect(is_whole=True, is_on_import=True) if path in self._edits else Effect()
        user = _User(path, file)
        for source in sources:
            if user.follow(self._references[source], self._effects[source]):
                self._users[source].add(path)
        return user.effect(self._edits.get(path, []))

    def _parse(self, path: str) -> ParsedFile | None:
        if path not in self._parsed:
            is_python = path.endswith(".py") and path in self._tree.files
            self._parsed[path] = ParsedFile.of(self._tree.read(path)) if is_python else None
        return self._parsed[path]


class _User:
    """A file, as the changes in the files that it refers to reach it."""

    def __init__(self, path: str, file: ParsedFile) -> None:
        self._path = path
        self._file = file
        self._reached: list[Part] = []
        # What it takes over without any code of its own: imported tests, test classes and modules.
        self._imported = Effect()

    def follow(self, references: References, effect: Effect) -> bool:
        """Take in the effect on another file. Return whether this one refers to it at all."""
        refers = references.is_loaded_for(self._path)
        if refers:
            self._take(effect, Import("*", "*"), WHOLE_FILE)
        for part in self._file.parts:
            if references.is_named_in(part):
                refers = True
                self._reach(part)
            for statement in references.imports_in(part, self._path):
                refers = True
                self._take(effect, statement, WHOLE_FILE if part.kind is Kind.IMPORT else part)
        return refers

    def effect(self, own_edit: list[Part]) -> Effect:
        effect = effect_of([*own_edit, *self._reached], self._file)
        effect.tests |= self._imported.tests
        effect.names |= self._imported.names
        for owner, members in self._imported.members.items():
            effect.members[owner] |= members
        return effect

    def _take(self, effect: Effect, statement: Import, scope: Part) -> None:
        """Follow one import. `scope` is the function that holds it, or the whole file."""
        bound, taken = statement
        if effect.is_on_import or (scope is not WHOLE_FILE and _mentions(scope, taken, effect)):
            self._reach(scope)
        elif scope is not WHOLE_FILE or taken is None:
            return
        elif taken == "":
            self._take_module(effect, bound)
        else:
            for name in sorted({*effect.names, *effect.members}) if taken == "*" else [taken]:
                self._take_name(effect, name, name if taken == "*" else bound)

    def _take_name(self, effect: Effect, name: str, bound: str) -> None:
        if name in effect.names:
            self._reached.append(Part(Kind.HELPER, "", (bound,), ast.Pass()))
            if name in effect.tests:
                self._imported.tests.add(bound)
        if name in effect.members:
            self._take_members(effect.members[name], bound)

    def _take_module(self, effect: Effect, bound: str) -> None:
        if effect.names:
            self._imported.names.add(bound)
        for part in self._file.parts:
            if bound not in part.uses:
                continue
            if any(f".{name}" in part.uses for name in effect.names) or (effect.names and _hands_on(part, bound)):
                self._reach(part)
            for name, members in effect.members.items():
                if f".{name}" in part.uses:
                    self._take_members(members, f"{bound}.{name}")

    def _take_members(self, members: set[str], owner: str) -> None:
        # A file may run an imported class's tests under any other class's name.
        self._imported.tests.update(member for member in members if member.startswith("test"))
        for name in self._file.with_subclasses(owner):
            self._imported.members[name] |= members
        for part in self._file.parts:
            if any(f".{member}" in part.uses for member in members):
                self._reach(part)

    def _reach(self, part: Part) -> None:
        self._reached.append(widened(part, self._file, self._file))


def _mentions(part: Part, taken: str | None, effect: Effect) -> bool:
    changed = {*effect.names, *effect.members}
    return taken in changed or (taken == "" and any(f".{name}" in part.uses for name in changed))


def _hands_on(part: Part, module: str) -> bool:
    """Return whether a module is used as a whole, as in `getattr(module, name)`, and not only for its attributes."""
    owners = [node.value for node in part.nodes if isinstance(node, ast.Attribute)]
    return any(isinstance(node, ast.Name) and node.id == module and node not in owners for node in part.nodes)
