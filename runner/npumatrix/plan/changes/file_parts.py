"""A Python file as the parts that can change on their own: its tests, helpers, imports and other statements."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from npumatrix.subjects import syntax

# What unittest and pytest run for every test of a class or a module, without being named by any.
_HOOK = re.compile(r"(set_?up|tear_?down)\w*|pytest\w+|__(?!all__)\w+__|load_tests", re.IGNORECASE)
# These make tests of the class that they are given, and do nothing to any other.
_INSTANTIATES = re.compile(r"instantiate_(device_type|parametrized)_tests")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Kind(Enum):
    TEST = auto()
    # A function, class or variable that matters to those who name it.
    HELPER = auto()
    # One name of an import statement.
    IMPORT = auto()
    # Matters to every test of its class or, outside a class, of the file.
    SHARED = auto()
    # A module's call or loop, which may do anything.
    STATEMENT = auto()


@dataclass(frozen=True, eq=False)
class Part:
    """A statement of the module or of a test class."""

    kind: Kind
    # The test class that it belongs to, if any.
    owner: str
    # The names that it defines.
    names: tuple[str, ...]
    node: ast.AST
    # The conditions of the `if` statements around it.
    guards: tuple[ast.expr, ...] = ()
    # Equal texts are quicker to find than equal code.
    text: bytes = b""

    @cached_property
    def condition(self) -> str:
        return " and ".join(map(ast.unparse, self.guards))

    @cached_property
    def code(self) -> str:
        return ast.dump(self.node)

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return [inner for node in (self.node, *self.guards) for inner in ast.walk(node)]

    @cached_property
    def strings(self) -> set[str]:
        return {node.value for node in self.nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}

    @cached_property
    def uses(self) -> set[str]:
        """The names that it mentions. An attribute is given with its dot, as in ".helper"."""
        # `getattr` and `usefixtures` take names as strings.
        found = {dot + text for text in self.strings if text.isidentifier() for dot in ("", ".")}
        for node in self.nodes:
            if isinstance(node, ast.Name):
                found.add(node.id)
            elif isinstance(node, ast.arg):  # a fixture
                found.add(node.arg)
            elif isinstance(node, ast.Attribute):
                found.add(f".{node.attr}")
        return found


class ParsedFile:
    def __init__(self, tree: ast.Module, source: bytes) -> None:
        self._lines = source.splitlines()
        # Each test class, and the names of all its base classes that can be seen here.
        self.bases: dict[str, set[str]] = {}
        self.parts = list(self._parts_of(tree.body, "", ()))

    @classmethod
    def of(cls, source: bytes) -> "ParsedFile | None":
        """Return None if it is not valid Python."""
        tree = syntax.parse(source)
        return cls(tree, source) if tree else None

    @cached_property
    def tests(self) -> list[str]:
        """Its tests in their order, as `test_x` or `Class.test_x`."""
        found = [name for part in self.parts if part.kind is Kind.TEST for name in self.names_of(part)]
        return list(dict.fromkeys(found))

    def names_of(self, test: Part) -> list[str]:
        """Return a test's name in its own class, and in each that inherits it."""
        if not test.owner:
            return list(test.names)
        return [f"{owner}.{test.names[0]}" for owner in self.with_subclasses(test.owner)]

    def tests_of(self, owner: str) -> list[str]:
        """Return the tests of a class and its subclasses. `Class.*` stands for those that are written elsewhere."""
        classes = [name for name in self.with_subclasses(owner) if name in self.bases]
        prefixes = tuple(f"{name}." for name in classes)
        unseen = [f"{name}.*" for name in classes if self._may_have_unseen_tests(name)]
        return [test for test in self.tests if test.startswith(prefixes)] + unseen

    def with_subclasses(self, owner: str) -> list[str]:
        return [owner, *(name for name, bases in self.bases.items() if owner in bases)]

    def foreign_bases(self, owner: str) -> set[str]:
        """Return the base classes whose tests and helpers are not among this file's parts."""
        return self.bases.get(owner, set()) - self.bases.keys() - {"object"}

    def may_inherit_tests(self, owner: str) -> bool:
        """Return whether a class may get tests from a class that is not among this file's parts."""
        plain = {name for part in self.parts if part.kind is Kind.HELPER for name in part.names}
        return any("TestCase" not in base for base in self.foreign_bases(owner) - plain)

    def _may_have_unseen_tests(self, owner: str) -> bool:
        # As in `setattr(TestX, name, test)`.
        is_added_to = any(owner in part.uses for part in self.parts if not part.owner and part.kind is not Kind.TEST)
        return is_added_to or self.may_inherit_tests(owner)

    def users_of(self, used: Part) -> list[Part]:
        """Return the other parts that name a part."""
        if not used.names:
            return []
        if used.names == ("*",):
            return [part for part in self.parts if part is not used]
        names = {*used.names, *(f".{name}" for name in used.names if used.owner)}
        naming = [part for part in self.parts if part is not used and not names.isdisjoint(part.uses)]
        if not used.owner:
            return naming
        # Another class may have a helper of the same name.
        subclasses = self.with_subclasses(used.owner)
        family = {"", *subclasses}.union(*(self.bases.get(name, ()) for name in subclasses))
        return [part for part in naming if part.owner in family or not part.uses.isdisjoint(subclasses)]

    def _parts_of(self, statements: Sequence[ast.AST], owner: str, guards: tuple[ast.expr, ...]) -> Iterator[Part]:
        for node in statements:
            if isinstance(node, ast.ClassDef) and self._holds_tests(node):
                yield from self._parts_of_class(node, owner, guards)
            elif isinstance(node, ast.If):
                yield from self._parts_of(node.body, owner, (*guards, node.test))
                yield from self._parts_of(node.orelse, owner, (*guards, ast.UnaryOp(ast.Not(), node.test)))
            elif isinstance(node, ast.Try):
                yield from self._parts_of([*node.body, *node.handlers, *node.orelse, *node.finalbody], owner, guards)
            elif isinstance(node, ast.ExceptHandler):
                yield from self._parts_of(node.body, owner, (*guards, node.type or ast.Constant("except")))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                yield from _parts_of_import(node, owner, guards)
            elif isinstance(node, ast.stmt) and not _has_no_effect(node):
                text = b"\n".join(self._lines[syntax.first_line(node) - 1 : node.end_lineno])
                if instantiated := self._class_instantiated_by(node):
                    yield Part(Kind.SHARED, instantiated, (), node, guards, text)
                else:
                    names = _names_defined(node)
                    yield Part(_kind_of(node, names, owner), owner, names, node, guards, text)

    def _holds_tests(self, node: ast.ClassDef) -> bool:
        if any(name in self.bases or _may_hold_tests(name) for name in _base_names(node)):
            return True
        has_tests = any(isinstance(inner, _Function) and _is_test(inner) for _, inner in syntax.definitions(node))
        return has_tests or (node.name.startswith("Test") and not node.name.startswith("TestCase") and bool(node.bases))

    def _parts_of_class(self, node: ast.ClassDef, outer: str, guards: tuple[ast.expr, ...]) -> Iterator[Part]:
        name = f"{outer}.{node.name}" if outer else node.name
        bases = _base_names(node)
        self.bases[name] = bases.union(*(self.bases.get(base, ()) for base in bases))
        header = ast.Tuple([*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)])
        yield Part(Kind.SHARED, name, (), header, guards, ast.dump(header).encode())
        yield from self._parts_of(node.body, name, guards)

    def _class_instantiated_by(self, node: ast.stmt) -> str:
        match node:
            case ast.Expr(ast.Call(function, [ast.Name(name), *_])) if name in self.bases:
                return name if _INSTANTIATES.search(ast.unparse(function)) else ""
        return ""


def _parts_of_import(node: ast.Import | ast.ImportFrom, owner: str, guards: tuple[ast.expr, ...]) -> Iterator[Part]:
    for alias in node.names:
        single = (
            ast.Import([alias]) if isinstance(node, ast.Import) else ast.ImportFrom(node.module, [alias], node.level)
        )
        yield Part(Kind.IMPORT, owner, (name_bound_by(alias),), single, guards, ast.unparse(single).encode())


def name_bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _base_names(node: ast.ClassDef) -> set[str]:
    return set(map(ast.unparse, node.bases))


def _has_no_effect(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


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


def _kind_of(node: ast.stmt, names: tuple[str, ...], owner: str) -> Kind:
    if isinstance(node, _Function):
        if _is_test(node):
            return Kind.TEST
        if any("autouse" in ast.dump(decorator) for decorator in node.decorator_list):
            return Kind.SHARED
    if not names:
        return Kind.SHARED if owner else Kind.STATEMENT
    if any(map(_HOOK.fullmatch, names)):
        return Kind.SHARED
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
        # `test_x = make_test(...)`, or `TestX = make_class(...)`
        if names[0].startswith("test_") and (owner or "test" in ast.unparse(node.value.func)):
            return Kind.TEST
        if not owner and _may_hold_tests(names[0]):
            return Kind.STATEMENT
    return Kind.HELPER


def _may_hold_tests(class_name: str) -> bool:
    name = class_name.rpartition(".")[2]
    return "Test" in name and not name.endswith("TestCase")
