"""Grouping failures by cause, so that 400 red tests read as three problems."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from npumatrix.store.events import Result
from npumatrix.text import headline

# Addresses, paths and numbers differ from test to test. Six-digit numbers stay: they are CANN's error codes.
_INCIDENTAL = re.compile(r"^subtest .*?: |0x[0-9a-fA-F]+|(?<![\w.])/[\w./-]+|\b(?!\d{6}\b)\d+(?:\.\d+)?(?:e[+-]?\d+)?")


@dataclass(frozen=True)
class Cause:
    summary: str
    tests: list[Result]

    @property
    def envs(self) -> list[str]:
        return list(dict.fromkeys(test.env for test in self.tests))


def group(tests: Iterable[Result]) -> list[Cause]:
    """The commonest first."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for test in tests:
        groups[test.outcome, _INCIDENTAL.sub("#", headline(test.message, 300))].append(test)
    ordered = sorted(groups.values(), key=len, reverse=True)
    return [Cause(headline(members[0].message) or "no message", members) for members in ordered]
