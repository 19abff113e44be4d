"""Which tests of a file an edit has added or changed.

A test counts if its own code differs, or that of something in the file that it depends on: a helper, a constant, a
fixture, or its class's `setUp`. Comments, layout and imports do not count. Where it cannot be told, every test counts.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from operator import attrgetter

from npumatrix.subjects import syntax

# What unittest and pytest run for every test of a class or a module, without being named by any.
_HOOK = re.compile(r"(set_?up|tear_?down)\w*|pytest\w+|__\w+__|load_tests", re.IGNORECASE)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _PartKind(Enum):
    TEST = auto()
    # A function, class or variable that matters to those who name it.
    HELPER = auto()
    # Matters to every test of its class or, outside a class, of the file.
    SHARED = auto()
    # A module's call or loop, such as `instantiate_device_type_tests(TestX, globals())`.
    STATEMENT = auto()


@dataclass(frozen=True, eq=False)
class _Part:
    """A piece of a file: a statement of the module or of a test class."""

    kind: _PartKind
    # The test class that holds it, if one does.
    owner: str
    # The names that it defines.
    names: tuple[str, ...]
    node: ast.AST
    text: bytes

    @cached_property
    def code(self) -> str:
        return ast.dump(self.node)

    @cached_property
    def uses(self) -> set[str]:
        """The names that it mentions. An attribute is given with its dot, as in ".helper"."""
        found = set()
        for node in ast.walk(self.node):
            if isinstance(node, ast.Name):
                found.add(node.id)
            elif isinstance(node, ast.arg):  # a fixture
                found.add(node.arg)
            elif isinstance(node, ast.Attribute):
                found.add(f".{node.attr}")
        return found


def edited_tests(before: bytes, after: bytes) -> list[str] | None:
    """Return the tests that an edit affects, as `test_x` or `Class.test_x`. None means all of them."""
    old_tree, new_tree = syntax.parse(before), syntax.parse(after)
    if old_tree is None or new_tree is None:
        return None
    if _transfers_to_npu(new_tree) != _transfers_to_npu(old_tree):
        return None
    old, new = _ParsedFile(old_tree, before), _ParsedFile(new_tree, after)
    changed = _changed_parts(old.parts, new.parts)
    classes_on_one_side = new.bases.keys() ^ old.bases.keys()
    tests: set[str] = set()
    for part in new.with_dependants(changed):
        if part.kind is _PartKind.TEST:
            tests.update(new.names_of(part))
        elif part.kind is _PartKind.SHARED and part.owner:
            tests.update(new.tests_of(part.owner))
        elif part.kind is _PartKind.SHARED:
            return None
        # The line that instantiates a new class does nothing to the others. Any other statement may.
        if part.kind is _PartKind.STATEMENT and part.uses.isdisjoint(classes_on_one_side):
            return None
    everything = new.all_tests()
    if everything and everything <= tests:
        return None
    return sorted(tests & everything)


def _transfers_to_npu(tree: ast.Module) -> bool:
    """Return whether a file imports transfer_to_npu, which turns every use of CUDA in it into one of the NPU."""
    for statement in tree.body:
        if not isinstance(statement, syntax.Definition):
            for node in ast.walk(statement):
                if isinstance(node, ast.alias) and node.name.endswith("transfer_to_npu"):
                    return True
    return False


def _changed_parts(old: list[_Part], new: list[_Part]) -> list[_Part]:
    """Return the parts that only one side has. Texts are compared first, since that is quick."""
    for identity in (attrgetter("owner", "text"), attrgetter("owner", "code")):
        shared = set(map(identity, old)) & set(map(identity, new))
        old = [part for part in old if identity(part) not in shared]
        new = [part for part in new if identity(part) not in shared]
    return old + new


class _ParsedFile:
    def __init__(self, tree: ast.Module, source: bytes) -> None:
        self._lines = source.splitlines()
        # Each test class, and the test classes of this file that it inherits from.
        self.bases: dict[str, set[str]] = {}
        self.parts = list(self._parts_of(tree.body, ""))

    def all_tests(self) -> set[str]:
        found = set()
        for part in self.parts:
            if part.kind is _PartKind.TEST:
                found.update(self.names_of(part))
        return found

    def names_of(self, test: _Part) -> list[str]:
        """Return a test's name in its own class, and in each that inherits it."""
        if not test.owner:
            return list(test.names)
        return [f"{owner}.{test.names[0]}" for owner in self._with_subclasses(test.owner)]

    def tests_of(self, owner: str) -> list[str]:
        prefixes = tuple(f"{name}." for name in self._with_subclasses(owner))
        return [test for test in self.all_tests() if test.startswith(prefixes)]

    def with_dependants(self, changed: list[_Part]) -> list[_Part]:
        """Return the changed parts, and all that name one of them, directly or through helpers."""
        found = list(changed)
        seen = set(changed)
        for helper in found:  # grows as it is read
            if helper.kind is not _PartKind.HELPER:
                continue
            for part in self.parts:
                if part not in seen and self._uses(part, helper):
                    seen.add(part)
                    found.append(part)
        return found

    def _uses(self, part: _Part, helper: _Part) -> bool:
        if not helper.owner:
            return not part.uses.isdisjoint(helper.names)
        family = {*self._with_subclasses(helper.owner), *self.bases.get(helper.owner, ())}
        return part.owner in family and any({name, f".{name}"} & part.uses for name in helper.names)

    def _with_subclasses(self, owner: str) -> list[str]:
        return [owner, *(name for name, bases in self.bases.items() if owner in bases)]

    def _parts_of(self, statements: Sequence[ast.AST], owner: str) -> Iterator[_Part]:
        for node in statements:
            if isinstance(node, ast.ClassDef) and self._holds_tests(node):
                yield from self._parts_of_class(node, owner)
            elif isinstance(node, ast.If):
                yield self._part(_PartKind.SHARED, owner, (), node.test)
                yield from self._parts_of([*node.body, *node.orelse], owner)
            elif isinstance(node, ast.Try):
                yield from self._parts_of([*node.body, *node.handlers, *node.orelse, *node.finalbody], owner)
            elif isinstance(node, ast.ExceptHandler):
                yield from self._parts_of(node.body, owner)
            elif isinstance(node, ast.stmt) and not _has_no_effect(node):
                names = _names_defined(node)
                yield self._part(_kind_of(node, names, owner), owner, names, node)

    def _holds_tests(self, node: ast.ClassDef) -> bool:
        if any(isinstance(base, ast.Name) and base.id in self.bases for base in node.bases):
            return True
        return any(isinstance(inner, _Function) and _is_test(inner) for _, inner in syntax.definitions(node))

    def _parts_of_class(self, node: ast.ClassDef, outer: str) -> Iterator[_Part]:
        name = f"{outer}.{node.name}" if outer else node.name
        inherited = set()
        for base in node.bases:
            if isinstance(base, ast.Name) and base.id in self.bases:
                inherited |= {base.id, *self.bases[base.id]}
        self.bases[name] = inherited
        header = ast.Tuple([*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)])
        yield _Part(_PartKind.SHARED, name, (), header, ast.dump(header).encode())
        yield from self._parts_of(node.body, name)

    def _part(self, kind: _PartKind, owner: str, names: tuple[str, ...], node: ast.stmt | ast.expr) -> _Part:
        lines = self._lines[syntax.first_line(node) - 1 : node.end_lineno]
        return _Part(kind, owner, names, node, b"\n".join(lines))


def _has_no_effect(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Import | ast.ImportFrom | ast.Pass)


def _is_test(function: _Function) -> bool:
    return function.name.startswith("test")


def _names_defined(node: ast.stmt) -> tuple[str, ...]:
    if isinstance(node, syntax.Definition):
        return (node.name,)
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign | ast.AugAssign):
        targets = [node.target]
    else:
        return ()
    return tuple(target.id for target in targets if isinstance(target, ast.Name))


def _kind_of(node: ast.stmt, names: tuple[str, ...], owner: str) -> _PartKind:
    if isinstance(node, _Function):
        if _is_test(node):
            return _PartKind.TEST
        if any("autouse" in ast.dump(decorator) for decorator in node.decorator_list):
            return _PartKind.SHARED
    if isinstance(node, ast.ClassDef) and any(map(_may_hold_tests, node.bases)):
        return _PartKind.SHARED  # which tests it inherits from another file is not known here
    if not names:
        return _PartKind.SHARED if owner else _PartKind.STATEMENT
    if any(map(_HOOK.fullmatch, names)):
        return _PartKind.SHARED
    # `test_x = make_test(...)`
    if owner and not isinstance(node, ast.ClassDef) and names[0].startswith("test_") and _is_call(node):
        return _PartKind.TEST
    return _PartKind.HELPER


def _may_hold_tests(base: ast.expr) -> bool:
    name = ast.unparse(base).rpartition(".")[2]
    return "Test" in name and not name.endswith("TestCase")


def _is_call(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
