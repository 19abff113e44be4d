"""Decides from a test's reruns whether it would notice a wrong result of one API."""

from __future__ import annotations

from collections.abc import Callable

from ..wire import Check
from .calls import is_only_read
from .rerun import Rerun, Subject


def find_out(subject: Subject, run: Callable[[Rerun], Rerun]) -> Check:
    """`run` runs the test once more, with its body inside the rerun."""
    if is_only_read(subject.index, subject.api):
        return "no-values"
    spoiled = run(Rerun(subject))
    if not spoiled.calls:
        return "inconclusive"
    if not spoiled.spoiled_definite and not (spoiled.met_unspecified and spoiled.failed):
        return _without_values(spoiled)
    if not spoiled.failed:
        return "inconclusive" if spoiled.could_not_spoil else "unnoticed"

    calls = spoiled.calls
    # A wrong kernel is wrong however it is reached: torch.abs(x) then still agrees with x.abs().
    if operators := spoiled.operators_used_elsewhere:
        everywhere = run(Rerun(subject, everywhere=operators))
        if not everywhere.failed:
            return "unnoticed" if spoiled.spoiled_definite else "unspecified"
        calls = max(calls, everywhere.calls)

    # The test may have failed only because it has run before, or because it is watched in this way.
    control = run(Rerun(subject, control_of=calls))
    if control.calls and not control.failed:
        return "noticed"
    return "inconclusive" if spoiled.spoiled_definite else "unspecified"


def _without_values(rerun: Rerun) -> Check:
    if rerun.could_not_spoil:
        return "inconclusive"
    return "unspecified" if rerun.met_unspecified else "no-values"
