"""Grouping failures by cause, so that 400 red tests read as three problems."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from npumatrix.base.text import headline
from npumatrix.messages.translation import tr
from npumatrix.store.events import Result
from npumatrix.verdict.causes import identity
from npumatrix.verdict.cells.cell import message_of


@dataclass(frozen=True)
class Cause:
    summary: str
    tests: list[Result]

    @property
    def envs(self) -> list[str]:
        return list(dict.fromkeys(test.env for test in self.tests))


def group(tests: Iterable[Result]) -> list[Cause]:
    """Group results by their outcome and the innermost error of their first failure. The commonest comes first."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for test in tests:
        groups[test.outcome, identity.failures_of(test)[0].error].append(test)
    ordered = sorted(groups.values(), key=len, reverse=True)
    return [Cause(summary_of(members[0]), members) for members in ordered]


def summary_of(test: Result) -> str:
    """Return one line on why a test failed: its first line, unless that only wraps another error."""
    first_line, innermost = headline(message_of(test)), identity.failures_of(test)[0]
    if innermost.is_wrapped and not test.code:
        return headline(innermost.summary)
    return first_line or tr("no message")
