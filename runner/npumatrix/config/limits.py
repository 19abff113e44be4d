"""How large and how deeply nested a TOML, JSON or YAML file may be.

The parsers recurse, and some take memory far beyond a file's size. Real files come nowhere near these limits: the
largest, torch_npu's list of disabled tests, has 4 MiB and three levels.
"""

from npumatrix.base.errors import UsageError

LARGEST_MIB = 32
LARGEST = LARGEST_MIB * 2**20
DEEPEST = 32


class LimitError(UsageError):
    """A file is too large or too deeply nested to be read."""


def check_size(size: int, name: object, largest_mib: int = LARGEST_MIB) -> None:
    if size > largest_mib * 2**20:
        raise LimitError(f"{name} is larger than the limit of {largest_mib} MiB. Check that it is the right file.")


def too_deep(name: object) -> LimitError:
    """Return the error for a file that is nested too deeply. Raise it also when a parser hits RecursionError."""
    return LimitError(f"{name} is nested deeper than the limit of {DEEPEST} levels. Check that it is the right file.")


def check_depth(parsed: object, name: object) -> None:
    level = [parsed]
    for _ in range(DEEPEST + 1):
        # By identity, since YAML's aliases can repeat one list millions of times.
        containers = {id(value): value for value in level if isinstance(value, dict | list)}
        if not containers:
            return
        level = []
        for container in containers.values():
            level.extend(container.values() if isinstance(container, dict) else container)
    raise too_deep(name)
