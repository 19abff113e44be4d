"""`apis_from`: the APIs that test files declare, so that a matrix need not list them again."""

import ast
from pathlib import Path

from npumatrix.base.errors import UsageError
from npumatrix.base.language import for_reader
from npumatrix.config.models import Config, Suite
from npumatrix.config.names import PATH_RULE

_CONSTANTS = ("APIS", "UNSUPPORTED")


def with_declared_apis(suite: Suite, config: Config) -> Suite:
    """Return a suite whose lists also have what the files of its `apis_from` declare."""
    lists: dict[str, list[str]] = {"apis": [], "unsupported": []}
    for written in suite.apis_from:
        declared = _read(config.path(written))
        lists["apis"] += [*declared.get("APIS", ()), *declared.get("UNSUPPORTED", ())]
        lists["unsupported"] += declared.get("UNSUPPORTED", ())
    update = {key: list(dict.fromkeys([*names, *getattr(suite, key)])) for key, names in lists.items()}
    return suite.model_copy(update=update)


def _read(file: Path) -> dict[str, list[str]]:
    """Return a file's constants, without running it."""
    try:
        statements = ast.parse(file.read_bytes()).body
    except OSError as error:
        rule = for_reader(PATH_RULE)
        raise UsageError("cannot read {file}: {reason}. {rule}", file=file, reason=error.strerror, rule=rule) from None
    except (SyntaxError, ValueError) as error:
        raise UsageError("{file} is not valid Python: {error}.", file=file, error=error) from None

    declared = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value) if (
                name in _CONSTANTS
            ):
                declared[name] = _names_in(value, file)
            case ast.AugAssign(ast.Name(name), ast.Add(), value) if name in _CONSTANTS:
                declared[name] = declared.get(name, []) + _names_in(value, file)
    if not any(declared.values()):
        raise UsageError('{file} declares no API. Add a line like APIS = ["torch.histc"].', file=file)
    return declared


def _names_in(value: ast.expr, file: Path) -> list[str]:
    if isinstance(value, ast.List | ast.Tuple):
        names = [item.value for item in value.elts if isinstance(item, ast.Constant) and isinstance(item.value, str)]
        if len(names) == len(value.elts):
            return names
    raise UsageError("{file}, line {line}: write a plain list of names in quotes.", file=file, line=value.lineno)
