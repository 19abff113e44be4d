"""Reads Python files without running them."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator

MODULE_LEVEL = "(module level)"
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
# A function, up to the next line that is indented no deeper and does not close its parameters.
_FUNCTION = re.compile(rb"^( *)def .*\n(?:(?:\1[ )].*|[ \r]*)\n)*+", re.MULTILINE)


def parse(source: bytes) -> ast.Module | None:
    """Return a file's syntax tree, or None if it is not valid Python."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def abridged(source: bytes, is_wanted: Callable[[bytes], bool]) -> bytes:
    """Return a file without the functions whose text is not wanted, to be parsed quickly. Lines keep their numbers."""

    def leave_out(function: re.Match[bytes]) -> bytes:
        text = function[0]
        # A long string that is indented less than its function has cut the match short.
        ends_in_a_string = (text.count(b'"""') + text.count(b"'''")) % 2
        if ends_in_a_string or is_wanted(text):
            return text
        return function[1] + b"def _(): pass" + b"\n" * text.count(b"\n")

    return _FUNCTION.sub(leave_out, source)


def definitions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, Definition]]:
    """Yield classes, functions and methods, outer before inner. What a function defines belongs to that function."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            yield prefix + child.name, child
            if isinstance(child, ast.ClassDef):
                yield from definitions(child, f"{prefix}{child.name}.")
        elif isinstance(child, ast.stmt | ast.ExceptHandler):
            yield from definitions(child, prefix)


def first_line(node: ast.stmt | ast.expr) -> int:
    """Return the line at which a statement begins, with its decorators."""
    if isinstance(node, Definition) and node.decorator_list:
        return node.decorator_list[0].lineno
    return node.lineno


def owners(tree: ast.Module, lines: int) -> list[str]:
    """Return the definition that each line belongs to, indexed from 1."""
    owner = [MODULE_LEVEL] * (lines + 2)
    for name, node in definitions(tree):
        first = first_line(node)
        last = node.end_lineno or node.lineno
        owner[first : last + 1] = [name] * (last + 1 - first)
    return owner


def touched(before: bytes, after: bytes) -> list[str]:
    """Return the definitions whose own lines differ, leaving aside imports and blank lines."""
    old, new = _lines_by_owner(before), _lines_by_owner(after)
    return [name for name in {**new, **old} if old.get(name) != new.get(name)]


def _lines_by_owner(source: bytes) -> dict[str, list[bytes]]:
    lines, tree = source.splitlines(), parse(source)
    if tree is None:
        return {MODULE_LEVEL: lines}
    owner = owners(tree, len(lines))
    for node in _imports(tree):
        for number in range(node.lineno, (node.end_lineno or node.lineno) + 1):
            # A line that holds another statement too is more than an import.
            if b";" not in lines[number - 1].partition(b"#")[0]:
                lines[number - 1] = b""
    grouped: dict[str, list[bytes]] = defaultdict(list)
    for number, line in enumerate(lines, 1):
        if line.strip():
            grouped[owner[number]].append(line)
    return grouped


def _imports(node: ast.AST) -> Iterator[ast.Import | ast.ImportFrom]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif isinstance(child, ast.stmt | ast.ExceptHandler):
            yield from _imports(child)


def imported_names(tree: ast.Module) -> dict[str, str]:
    """Return each local name that an absolute import binds, with the dotted name that it stands for."""
    names = {}
    for node in _imports(tree):
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                if not node.level:
                    names[alias.asname or alias.name] = f"{node.module}.{alias.name}"
            elif alias.asname:
                names[alias.asname] = alias.name
            else:
                package = alias.name.partition(".")[0]
                names[package] = package
    return names


def dotted_name(node: ast.AST, names: dict[str, str]) -> str | None:
    """Return the full name of an expression such as `F.relu`, or None if it does not start at one of `names`."""
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name) or node.id not in names:
        return None
    return ".".join([names[node.id], *reversed(attributes)])
