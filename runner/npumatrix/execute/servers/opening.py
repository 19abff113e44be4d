"""Reading the imports with which a test file opens."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator

_FIRST_DEFINITION = re.compile(r"^(class |def |async def |@)", re.MULTILINE)
_TORCH_PACKAGES = ("torch", "torch_npu", "functorch")


def opening_torch_imports(text: str, is_local: Callable[[str], bool]) -> list[str]:
    """Return what a file imports from torch before anything else could have used it, as "module" or "module:name".

    `is_local` says whether a top-level module is the source's own.
    """
    imports: list[str] = []
    torch_names = set(_TORCH_PACKAGES)
    for statement in _opening_statements(text):
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            if _may_use_torch(statement, torch_names):
                return imports
            continue
        for entry, bound_name in _imports_of(statement):
            package = re.split("[.:]", entry)[0]
            if package in _TORCH_PACKAGES:
                imports.append(entry)
                torch_names.add(bound_name)
            elif not package or is_local(package):
                return imports  # a helper may do anything
    return imports


def _opening_statements(text: str) -> list[ast.stmt]:
    """Parse a file only as far as its first definition, since the rest may be a megabyte."""
    text = text.removeprefix("\ufeff")
    with warnings.catch_warnings(action="ignore"):
        # A match may lie within a docstring, and then what precedes it does not parse.
        ends = [match.start() for match in _FIRST_DEFINITION.finditer(text, endpos=50_000)]
        for end in [*ends[:5], len(text)]:
            try:
                return ast.parse(text[:end]).body
            except (SyntaxError, ValueError, RecursionError):
                continue
    return []


def _imports_of(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Yield each thing that a statement imports, and the name that it gets. A relative import starts with a dot."""
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            yield alias.name, alias.asname or alias.name
        else:
            module = "." * statement.level + (statement.module or "")
            yield f"{module}:{alias.name}", alias.asname or alias.name


def _may_use_torch(statement: ast.stmt, torch_names: set[str]) -> bool:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import | ast.ImportFrom):  # as in `try: import ...`
            return True
        if isinstance(node, ast.Name) and node.id in torch_names:
            return True
    return False
