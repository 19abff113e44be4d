"""Keeping an id on the same test in every process of a run.

pytest numbers a parameter that it cannot name, as in `test_op[op3]`. If the parameters come from a set of objects, the
numbers differ from process to process, and a retry of `op3` would run some other test. So such a test also gets an
identity, made from the values of its parameters.
"""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping

import pytest

from ..node_ids import TestId

_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
_DEEPEST = 4


def identity_of(item: pytest.Item) -> str:
    """Return a digest of a test's numbered parameters, or "" if its id already says what they are."""
    callspec = getattr(item, "callspec", None)
    if callspec is None:
        return ""
    numbered = []
    for name, value in callspec.params.items():
        if re.search(rf"(^|-){re.escape(name)}\d+(-|$)", callspec.id):
            numbered.append(f"{name}={_describe(value, _DEEPEST)}")
    if not numbered:
        return ""
    named = re.sub(r"(?<=[^\d-])\d+(?=-|$)", "", callspec.id)
    return hashlib.sha256(repr([named, numbered]).encode()).hexdigest()[:16]


def earlier_ids(now: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Return, for each test whose number has changed, the id that it had. Both arguments map ids to identities."""
    ids_now, ids_earlier = _by_identity(now), _by_identity(earlier)
    changed_functions = {function for function, identity in ids_now if (function, identity) not in ids_earlier}
    renamed: dict[str, str] = {}
    for (function, identity), tests in ids_now.items():
        before = ids_earlier.get((function, identity), [])
        # Where the values themselves differ, as random ones do, the numbers are all that there is to go by.
        if function not in changed_functions and len(before) == len(tests):
            renamed.update(zip(tests, before))
    return renamed


def _by_identity(identities: Mapping[str, str]) -> dict[tuple[str, str], list[str]]:
    tests = defaultdict(list)
    for test, identity in identities.items():
        tests[TestId.parse(test).function, identity].append(test)
    return tests


def _describe(value: object, depth: int) -> str:
    """Describe a value without its address, and without asking a tensor for its contents."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, (tuple, list)):
        return repr([_describe(member, depth - 1) for member in value]) if depth else "..."
    try:
        if hasattr(value, "__qualname__"):
            return str(value.__qualname__)
        if hasattr(type(value), "shape"):
            return type(value).__name__
        return _ADDRESS.sub("", repr(value))
    except Exception:
        return type(value).__name__
