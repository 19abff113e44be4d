"""Grouping failures by cause, so that 400 red tests read as three problems."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from npumatrix.base.text import headline
from npumatrix.messages.translation import tr
from npumatrix.store.events import Result
from npumatrix.verdict.cells.cell import message_of

# What differs from test to test, or from night to night, while the cause stays the same.
_INCIDENTAL = re.compile(
    r"""
      0x[0-9a-fA-F]+                                    # an address
    | (?<![\w.])/[\w./-]+                               # an absolute path
    | \b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,}\b          # a commit or a digest
    | (?i:\bpid\W{0,2}\d+)
    | -?\b(?!\d{6}\b)\d+(?:\.\d*)?(?:e[+-]?\d+)?        # a number, but not one of CANN's six-digit error codes
    """,
    re.VERBOSE,
)
_SUBTEST = re.compile(r"^subtest .*?: ")
# A message holds every failure of its test. Those of subtests and of teardown begin like this.
_FURTHER_FAILURE = re.compile(r"(?<=\n\n)(?:subtest |in teardown: ).*")
_LONGEST_SIGNATURE = 300


@dataclass(frozen=True)
class Cause:
    summary: str
    tests: list[Result]

    @property
    def envs(self) -> list[str]:
        return list(dict.fromkeys(test.env for test in self.tests))


def group(tests: Iterable[Result]) -> list[Cause]:
    """Group results by their outcome and the signature of their first line. The commonest cause comes first."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for test in tests:
        groups[test.outcome, signature(_first_line(test.message))].append(test)
    ordered = sorted(groups.values(), key=len, reverse=True)
    return [Cause(headline(message_of(members[0])) or tr("no message"), members) for members in ordered]


def signatures(message: str) -> tuple[str, ...]:
    """Return the signature of each distinct failure in a test's message."""
    lines = [_first_line(message), *_FURTHER_FAILURE.findall(message)]
    return tuple(dict.fromkeys(map(signature, lines)))


@functools.lru_cache(maxsize=4096)
def signature(line: str) -> str:
    """Return an error's line with "#" for its numbers, addresses and paths."""
    general = _INCIDENTAL.sub("#", _SUBTEST.sub("", line))
    return " ".join(general.split())[:_LONGEST_SIGNATURE].rstrip()


def _first_line(message: str) -> str:
    return headline(message, 4 * _LONGEST_SIGNATURE)
