"""How a test file is written to be run: by pytest, by unittest, or as a script that ends in unittest."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

# The last names of the functions that start unittest: its own, torch's and torch_npu's.
_RUNNERS = ("run_tests", "run_test", "TextTestRunner", "TestProgram")


@dataclass
class Style:
    # Its `assert` statements were never meant to be rewritten. Rewriting breaks `torch.compile(fullgraph=True)`.
    is_for_unittest: bool
    # The file's syntax tree, if it is to be run as a script.
    script: ast.Module | None = None


def style_of(path: str) -> Style:
    try:
        with open(path, "rb") as stream:
            source = stream.read()
    except OSError:  # pytest will say so
        return Style(is_for_unittest=False)
    has_test_cases = b"TestCase" in source or b"unittest" in source
    imports_pytest = re.search(rb"^\s*(import|from) .*\bpytest\b", source, re.MULTILINE) is not None
    tree = _parse(source, path) if b"__main__" in source else None
    if tree and _ends_in_unittest(tree, has_test_cases):
        return Style(is_for_unittest=True, script=tree)
    return Style(is_for_unittest=has_test_cases and not imports_pytest)


def _parse(source: bytes, path: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source, path)
        except (SyntaxError, ValueError):  # pytest will say so
            return None


def _ends_in_unittest(tree: ast.Module, has_test_cases: bool) -> bool:
    blocks = [node for node in tree.body if isinstance(node, ast.If) and _is_main_guard(node.test)]
    if not blocks:
        return False
    # An author switches a file off by putting `pass` where `run_tests()` stood.
    if has_test_cases and isinstance(blocks[-1].body[-1], ast.Pass):
        return True
    for name in _names_reached([statement for block in blocks for statement in block.body], tree):
        package, last = name.partition(".")[0], name.rpartition(".")[2]
        if last in _RUNNERS or (package, last) == ("unittest", "main"):
            return True
        # Another module's `main` may lead anywhere, but in a file of test cases it is there to run them.
        if last == "main" and package not in ("main", "pytest") and has_test_cases:
            return True
    return False


def _is_main_guard(condition: ast.expr) -> bool:
    for node in ast.walk(condition):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Eq, ast.In)):
            words = ast.unparse(node)
            if "__name__" in words and "'__main__'" in words:
                return True
    return False


def _names_reached(statements: list[ast.stmt], tree: ast.Module) -> Iterator[str]:
    """Yield the full names that these statements call, directly or through the file's own functions."""
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    imported = _imported_names([*tree.body, *statements])
    pending: list[ast.AST] = list(statements)
    while pending:
        for node in ast.walk(pending.pop()):
            if not isinstance(node, ast.Call):
                continue
            first, dot, rest = ast.unparse(node.func).partition(".")
            if first in functions:
                pending.append(functions.pop(first))
            else:
                yield imported.get(first, first) + dot + rest


def _imported_names(statements: list[ast.stmt]) -> dict[str, str]:
    """Return each name that an import binds, and the full name that it stands for."""
    names = {}
    for statement in statements:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                names[alias.asname or alias.name] = alias.name
        elif isinstance(statement, ast.ImportFrom):
            for alias in statement.names:
                names[alias.asname or alias.name] = f"{statement.module}.{alias.name}"
    return names
