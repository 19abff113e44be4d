"""Grouping failures by cause, so that 400 red tests read as three problems."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

from npumatrix.base.text import headline
from npumatrix.messages.translation import tr
from npumatrix.store.events import Result
from npumatrix.verdict.causes import identity
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.cells.cell import message_of


def group(tests: Iterable[Result]) -> list[Cause]:
    """Group results by what their text shows. The commonest cause comes first."""
    groups: dict[str, list[Result]] = defaultdict(list)
    for test in tests:
        groups[digest(test.outcome, identity.failures_of(test)[0].error)].append(test)
    causes = [Cause(name, summary_of(members[0]), members) for name, members in groups.items()]
    return sorted(causes, key=lambda cause: -len(cause.tests))


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:10]


def summary_of(test: Result) -> str:
    """Return one line on why a test failed: its first line, unless that only wraps another error."""
    first_line, innermost = headline(message_of(test)), identity.failures_of(test)[0]
    if innermost.is_wrapped and not test.code:
        return headline(innermost.summary)
    return first_line or tr("no message")
