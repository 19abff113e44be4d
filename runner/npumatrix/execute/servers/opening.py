"""Reading the imports and settings with which a test file opens, as steps for `inside/process/steps.py`."""

import ast
import re
import sys
import warnings
from collections.abc import Callable, Iterator

from npumatrix.inside.process.steps import sets_variable

_FIRST_DEFINITION = re.compile(r"^(class |def |async def |@)", re.MULTILINE)
_READS_VARIABLES = re.compile(r"environ|getenv|expandvars|subprocess|system")
_TORCH_PACKAGES = ("torch", "torch_npu", "functorch")


def opening_steps(text: str, is_local: Callable[[str], bool]) -> list[str]:
    """Return what a file imports from torch, and sets for it, before anything else could have used it.

    `is_local` says whether a top-level module is the source's own.
    """
    opening = _Opening(is_local)
    for statement in _opening_statements(text):
        if not opening.take(statement):
            break
    return opening.steps


class _Opening:
    def __init__(self, is_local: Callable[[str], bool]) -> None:
        self.steps: list[str] = []
        self._is_local = is_local
        # Each name that stands for something of torch's, with what that is.
        self._names = {package: package for package in _TORCH_PACKAGES}
        # A server sets a variable before the whole file runs, so nothing that precedes it there may read it.
        self._may_set_variables = True

    def take(self, statement: ast.stmt) -> bool:
        """Add a statement's steps, and return whether those of the next may follow."""
        match statement:
            case ast.Import() | ast.ImportFrom():
                return all(self._take_import(*imported) for imported in _imports_of(statement))
            case ast.Expr(value=ast.Constant()):
                return True
            case ast.Assign(targets=[target], value=value):
                name, assigned = self._variable(target) or self._attribute(target), self._value(value)
                if name and assigned and not any(step.startswith(f"{name}=") for step in self.steps):
                    self.steps.append(f"{name}={assigned}")
                    return True
        self._may_set_variables &= not _READS_VARIABLES.search(ast.unparse(statement))
        return not self._may_use_torch(statement)

    def _take_import(self, step: str, name: str, named: str) -> bool:
        package = re.split("[.:]", step)[0]
        if package in _TORCH_PACKAGES:
            self.steps.append(step)
            self._names[name] = named
            return True
        is_loaded_anyway = package == "numpy" and not all(map(sets_variable, self.steps))
        self._may_set_variables &= package in sys.stdlib_module_names or is_loaded_anyway
        return bool(package) and not self._is_local(package)  # a helper may do anything

    def _variable(self, target: ast.expr) -> str:
        match target:
            case ast.Subscript(value=owner, slice=ast.Constant(value=str(name))) if ast.unparse(owner) == "os.environ":
                return name if self._may_set_variables and name.isidentifier() else ""
        return ""

    def _attribute(self, node: ast.expr) -> str:
        """Return "module:path" for an attribute of something of torch's. Empty for anything else."""
        first, _, rest = ast.unparse(node).partition(".")
        named = self._names.get(first)
        if named is None or not re.fullmatch(r"[\w.]+", rest):
            return ""
        return f"{named}.{rest}" if ":" in named else f"{named}:{rest}"

    def _value(self, node: ast.expr) -> str:
        """Return a value that needs nothing of the file, as a step gives it. Empty for any other."""
        if isinstance(node, ast.Constant | ast.Lambda) and not any(isinstance(n, ast.Name) for n in ast.walk(node)):
            return f"({ast.unparse(node)})"
        return self._attribute(node)

    def _may_use_torch(self, statement: ast.stmt) -> bool:
        for node in ast.walk(statement):
            if isinstance(node, ast.Import | ast.ImportFrom):  # as in `try: import ...`
                return True
            if isinstance(node, ast.Name) and node.id in self._names:
                return True
        return False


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


def _imports_of(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str, str]]:
    """Yield each thing that a statement imports, the name that it binds, and what that name then stands for.

    A relative import starts with a dot.
    """
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            step = f"{'.' * statement.level}{statement.module or ''}:{alias.name}"
            yield step, alias.asname or alias.name, step
        else:
            package = alias.name.partition(".")[0]
            yield (alias.name, alias.asname, alias.name) if alias.asname else (alias.name, package, package)
