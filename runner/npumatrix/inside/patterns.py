"""What a pattern means, wherever one names APIs or tests. Patterns for paths are in `plan/choosing/entries.py`.

`*` matches any text, and `?` any one character. Square brackets match themselves, as they must in `test_x[float64]`.
Unless they stand where a test's parameters do, they also match one of a set of characters, as in `conv[123]d`.
"""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Iterable

_PARAMETERS = re.compile(r"(?<![_.:/])\[[^\[]*\]\**$")


def matches(pattern: str, name: str) -> bool:
    return pattern == name or (not is_plain(pattern) and bool(_compiled(pattern).match(name)))


def matches_any(patterns: Iterable[str], name: str) -> bool:
    return any(matches(pattern, name) for pattern in patterns)


def has_wildcards(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def is_plain(pattern: str) -> bool:
    """Whether a pattern matches nothing but itself."""
    return not has_wildcards(pattern) and ("[" not in pattern or "[" not in _PARAMETERS.sub("", pattern))


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    with_sets = _PARAMETERS.sub(lambda parameters: _literal(parameters[0]), pattern)
    return re.compile("|".join(map(fnmatch.translate, {with_sets, _literal(pattern)})))


def _literal(pattern: str) -> str:
    return pattern.replace("[", "[[]")
