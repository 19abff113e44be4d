"""One outcome per test, out of pytest's reports on its phases and subtests."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import pytest

from .. import wire
from ..channel import shorten
from ..device import simulator
from ..private import of_pytest, of_python
from . import imports, source_build

# Paths read better from the source's root, or from site-packages, than from the job's folder.
_CACHE_PREFIX = re.compile(r"^\.\./\S*?/(?:tree|site-packages)/", re.MULTILINE)
_MOST_ANNOUNCED = 20
_LONGEST_SUMMARY = 500
# Characters, for all the messages of one test.
_MOST_KEPT = 1_000_000


class _Finding(NamedTuple):
    outcome: wire.TestOutcome
    phase: wire.TestPhase
    message: str
    reason: wire.Reason | None = None


class Tally:
    """Gathers what is reported about one test. The worst outcome wins, and every message is kept."""

    def __init__(self, announce: Callable[[str], None]) -> None:
        """`announce` is told of failures at once, since the process may not live to give the result."""
        self._announce = announce
        self._findings: list[_Finding] = []
        self._seconds = 0.0
        self._was_rerun = False

    def add_report(self, report: Any) -> None:
        self._seconds += report.duration
        # A plug-in may name a phase of its own, as pytest-forked does for a crash.
        phase: wire.TestPhase = report.when if report.when in ("setup", "teardown") else "call"
        expected_to_fail = hasattr(report, "wasxfail")
        subtest = _subtest_of(report)
        if report.outcome == "rerun":
            self._was_rerun = True
        elif report.failed and phase == "call":
            self.add("failed", phase, subtest + describe(report))
        elif report.failed and phase == "setup":
            self.add("error", phase, describe(report))
        elif report.failed:
            self.add("error", phase, f"in teardown: {describe(report)}")
        elif report.skipped and expected_to_fail:
            self.add("xfailed", phase, report.wasxfail or "expected failure")
        elif report.skipped:
            self.add("skipped", phase, subtest + skip_reason(report))
        elif phase == "call" and expected_to_fail:
            self.add("passed", phase, "passed, though marked xfail")
        elif phase == "call":
            self.add("passed", phase, "")

    def add(
        self, outcome: wire.TestOutcome, phase: wire.TestPhase, message: str, reason: wire.Reason | None = None
    ) -> None:
        if outcome in ("failed", "error") and message and len(self._findings) < _MOST_ANNOUNCED:
            self._announce(shorten(message))
        self._findings.append(_Finding(outcome, phase, message, reason))

    def add_subtest(self, case: object, subtest: object, error: Any) -> None:
        if error is None:
            return
        if reason := reason_to_skip(error[1]):
            self.add("skipped", "call", "", reason)
        else:
            self.add("failed", "call", f"subtest {of_python.describe_subtest(subtest)}: {describe_exception(error[1])}")

    def add_skipped_subtest(self, case: object, reason: str) -> bool:
        """Note a skip if it is a subtest's, and return whether it was."""
        description = of_python.describe_subtest(case)
        if description is not None:
            self.add("skipped", "call", f"subtest {description}: {reason}")
        return description is not None

    def has_met(self, matches: Callable[[str], bool]) -> bool:
        """Whether the test has already failed with a message that matches."""
        return any(matches(finding.message) for finding in self._findings)

    def result(self, test: str) -> wire.TestEnded:
        if not self._findings:
            return wire.TestEnded(test, "error", "setup", wire.Reason("body-never-ran"))
        worst_first = sorted(self._findings, key=lambda finding: -wire.OUTCOMES_BEST_FIRST.index(finding.outcome))
        worst = worst_first[0]
        messages = dict.fromkeys(finding.message for finding in worst_first if finding.message)
        return wire.TestEnded(
            test,
            worst.outcome,
            worst.phase,
            worst.reason,
            details=_joined(list(messages)),
            seconds=round(self._seconds, 4),
            flaky=self._was_rerun and worst.outcome == "passed",
        )


def _joined(messages: list[str]) -> str:
    """Join a test's messages. Each is kept whole, since a waiver tells failures apart by their text."""
    kept = sum(size <= _MOST_KEPT for size in accumulate(map(len, messages)))
    left_out = [f"further failures: {len(messages) - kept}"] if kept < len(messages) else []
    return "\n\n".join(messages[:kept] + left_out)


def _subtest_of(report: pytest.TestReport) -> str:
    """Return how a message starts if it is about a subtest of pytest's `subtests` fixture. unittest's look the same."""
    context = getattr(report, "context", None)
    if not hasattr(context, "kwargs"):
        return ""
    assert context is not None
    parts = [f"[{context.msg}]"] if context.msg is not None else []
    if context.kwargs:
        parts.append(f"({', '.join(f'{name}={value!r}' for name, value in context.kwargs.items())})")
    return f"subtest {' '.join(parts) or '(<subtest>)'}: "


def file_failure(error: BaseException | None, details: str) -> wire.FileEnded:
    """Return what an error during a file's import means: a skip if the file could never run in such an environment."""
    if reason := reason_to_skip(error) or simulator_limit(details):
        return wire.FileEnded("skipped", reason=reason)
    return wire.FileEnded("error", details=details)


def reason_to_skip(error: BaseException | None) -> wire.Reason | None:
    """Return why an error is no failure, if it only shows that the test needs another kind of environment."""
    if imports.caused_by_cpu_run(error):
        return wire.Reason("imports-torch-npu")
    if part := source_build.missing_part(error):
        return wire.Reason("needs-source-build", {"part": part})
    return None


def simulator_limit(failure: str) -> wire.Reason | None:
    """Return what the simulator has been asked for, and could not do, since this was last called."""
    if limits := simulator.take_limits(failure):
        return wire.Reason("simulator-limit", {"limit": ", ".join(limits)})
    return None


def describe(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Return a failure's own first line, then its traceback."""
    text = _CACHE_PREFIX.sub("", report.longreprtext)
    # numpy's messages begin with an empty line.
    summary = re.sub(r": *\n\s*", ": ", of_pytest.crash_message(report)).partition("\n")[0]
    if not summary:
        error_lines = re.findall(r"^E (.*)", text, re.MULTILINE)
        summary = error_lines[-1].strip() if error_lines else ""
    return shorten(f"{summary[:_LONGEST_SUMMARY]}\n\n{text}".strip())


def describe_exception(error: BaseException) -> str:
    """Return an exception's own first line, then its traceback."""
    summary = f"{type(error).__name__}: {error}".removesuffix(": ").partition("\n")[0]
    details = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    return shorten(f"{summary[:_LONGEST_SUMMARY]}\n\n{details}")


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return report.longreprtext.removeprefix("Skipped: ")
