"""One outcome per test, out of pytest's reports on its phases and subtests."""

from __future__ import annotations

import re
import traceback
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import pytest

from .. import wire
from ..channel import beginning, shorten
from ..observing.shielded import IgnoringErrors
from ..private import of_pytest, of_python
from ..severity import OUTCOMES_BEST_FIRST
from . import imports, source_build, statements
from .expected_failures import CaughtFailures
from .global_state import RESTORED
from .limits import SimulatorLimits, simulator_limit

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

    @property
    def is_failure(self) -> bool:
        return self.outcome in ("failed", "error")


class Tally:
    """Gathers what is reported about one test. The worst outcome wins, and every message is kept."""

    def __init__(self, announce: Callable[[str], None], limits: SimulatorLimits) -> None:
        """`announce` is told of failures at once, since the process may not live to give the result."""
        self._announce = announce
        self._limits = limits
        limits.begin_test()
        self._findings: list[_Finding] = []
        self._announced = 0
        self._seconds = 0.0
        self._was_rerun = False
        self._body_raised = ""
        self._restored: wire.Reason | None = None

    @contextmanager
    def following(self, body: Callable[[], object]) -> Iterator[None]:
        """Run a test's body in this context, to learn of the failures that a framework hides from pytest."""
        __tracebackhide__ = True
        caught = CaughtFailures(body)
        self._body_raised = ""
        try:
            with caught:
                yield
        except BaseException as error:
            self._body_raised = _summary_of(error)
            raise
        for rule in caught.rules:
            self.add("xfailed", "call", "", wire.Reason("expected-to-fail", {"error": rule}))
        for failure in caught.errors:
            self._add_caught(failure)

    def _add_caught(self, error: BaseException) -> None:
        if isinstance(error, (unittest.SkipTest, pytest.skip.Exception)):
            self.add("skipped", "call", str(error))
        elif reason := reason_to_skip(error):
            self.add("skipped", "call", "", reason)
        else:
            summary, _, details = describe_exception(error).partition("\n\n")
            self.add("xfailed", "call", details, wire.Reason("expected-to-fail", {"error": summary}))

    def add_report(self, report: Any) -> None:
        self._seconds += report.duration
        if settings := dict(getattr(report, "user_properties", ())).get(RESTORED):
            self._restored = wire.Reason("state-restored", {"settings": settings})
        # A plug-in may name a phase of its own, as pytest-forked does for a crash.
        phase: wire.TestPhase = report.when if report.when in ("setup", "teardown") else "call"
        expected_to_fail = hasattr(report, "wasxfail")
        subtest = _subtest_of(report)
        if report.outcome == "rerun":
            self._was_rerun = True
        elif report.failed and subtest:
            is_assertion = of_pytest.crash_message(report).startswith(("assert", "AssertionError"))
            self._add_failed_subtest(subtest + describe(report), is_assertion)
        elif subtest and report.passed:
            self._limits.note_passed_subtest()
        elif report.failed and phase == "call":
            self.add("failed", phase, describe(report))
        elif report.failed and phase == "setup":
            self.add("error", phase, describe(report))
        elif report.failed:
            self.add("error", phase, f"in teardown: {describe(report)}")
        elif report.skipped and expected_to_fail:
            self.add("xfailed", phase, report.wasxfail or "expected failure")
        elif report.skipped:
            self.add("skipped", phase, subtest + skip_reason(report))
        elif phase == "call" and self._body_raised:  # a plug-in or a base class has made a pass of it
            self.add("xfailed", phase, "", wire.Reason("expected-to-fail", {"error": self._body_raised}))
        elif phase == "call" and expected_to_fail:
            self.add("passed", phase, "passed, though marked xfail")
        elif phase == "call":
            self.add("passed", phase, "")

    def add(
        self, outcome: wire.TestOutcome, phase: wire.TestPhase, message: str, reason: wire.Reason | None = None
    ) -> None:
        finding = _Finding(outcome, phase, message, reason)
        text = "\n".join([*(reason.values.values() if reason else ()), message])
        if not (finding.is_failure and self._limits.explain(text, phase)):
            self._keep(finding)

    def _add_failed_subtest(self, message: str, is_assertion: bool) -> None:
        if not self._limits.explain_subtest(message, is_assertion):
            self._keep(_Finding("failed", "call", message))

    def _keep(self, finding: _Finding) -> None:
        if finding.is_failure and finding.message and self._announced < _MOST_ANNOUNCED:
            self._announced += 1
            self._announce(shorten(finding.message))
        self._findings.append(finding)

    def add_subtest(self, case: object, subtest: object, error: Any) -> None:
        if error is None:
            self._limits.note_passed_subtest()
        elif reason := reason_to_skip(error[1]):
            self.add("skipped", "call", "", reason)
        else:
            message = f"subtest {of_python.describe_subtest(subtest)}: {describe_exception(error[1])}"
            self._add_failed_subtest(message, isinstance(error[1], AssertionError))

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
        seconds = round(self._seconds, 4)
        limit = self._limits.reason("\n".join(finding.message for finding in self._findings))
        # Even a pass means nothing then, as the test may have taken the refusal for the error that it expected.
        if limit and not any(finding.is_failure for finding in self._findings):
            return wire.TestEnded(test, "skipped", "call", limit, seconds=seconds)
        if not self._findings:
            return wire.TestEnded(test, "error", "setup", wire.Reason("body-never-ran"))
        worst_first = sorted(self._findings, key=lambda finding: -OUTCOMES_BEST_FIRST.index(finding.outcome))
        worst = worst_first[0]
        # An error in the teardown must not hide that the test itself failed.
        has_failed = any(finding.is_failure and finding.phase == "call" for finding in worst_first)
        messages = dict.fromkeys(finding.message for finding in worst_first if finding.message)
        return wire.TestEnded(
            test,
            worst.outcome,
            "call" if has_failed else worst.phase,
            self._restored if worst.outcome == "passed" else worst.reason,
            details=_joined(list(messages)),
            seconds=seconds,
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


def describe(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Return a failure's own first line, then its traceback."""
    text = _CACHE_PREFIX.sub("", statements.spelled_out(report.longreprtext + "\n")).rstrip()
    # numpy's messages begin with an empty line.
    summary = re.sub(r": *\n\s*", ": ", of_pytest.crash_message(report)).partition("\n")[0]
    if not summary:
        error_lines = re.findall(r"^E (.*)", text, re.MULTILINE)
        summary = error_lines[-1].strip() if error_lines else ""
    return shorten(f"{beginning(summary, _LONGEST_SUMMARY)}\n\n{text}".strip())


def describe_exception(error: BaseException) -> str:
    """Return an exception's own first line, then its traceback."""
    details = statements.spelled_out("".join(traceback.format_exception(type(error), error, error.__traceback__)))
    return shorten(f"{_summary_of(error)}\n\n{details}")


def _summary_of(error: BaseException) -> str:
    summary = type(error).__name__
    with IgnoringErrors():  # its __str__ is the test's code
        summary = f"{summary}: {error}".removesuffix(": ")
    return beginning(summary.partition("\n")[0], _LONGEST_SUMMARY)


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return report.longreprtext.removeprefix("Skipped: ")
