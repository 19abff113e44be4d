"""One outcome per test, out of pytest's reports on its phases and subtests."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable
from typing import Any

import pytest

from ..channel import shorten

# Paths read better from the source's root, or from site-packages, than from the job's folder.
_CACHE_PREFIX = re.compile(r"^\.\./\S*?/(?:tree|site-packages)/", re.MULTILINE)
_BEST_FIRST = ("passed", "xfailed", "skipped", "failed", "error")


class Tally:
    """The worst outcome wins, and every message is kept."""

    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce = announce
        self._entries: list[tuple[str, str, str]] = []
        self._seconds = 0.0
        self._rerun = False

    def add_report(self, report: Any) -> None:
        self._seconds += report.duration
        if report.outcome == "rerun":
            self._rerun = True
        elif report.failed:
            self.add("failed" if report.when == "call" else "error", report.when, describe(report))
        elif report.skipped and hasattr(report, "wasxfail"):
            self.add("xfailed", report.when, report.wasxfail or "expected failure")
        elif report.skipped:
            self.add("skipped", report.when, skip_reason(report))
        elif report.when == "call":
            self.add("passed", "call", "passed, though marked xfail" if hasattr(report, "wasxfail") else "")

    def add(self, outcome: str, phase: str, message: str) -> None:
        if phase == "teardown" and outcome == "error":
            message = f"in teardown: {message}"
        if outcome in ("failed", "error") and len(self._entries) < 20:
            self._announce(message)  # the process may not live to give the result
        self._entries.append((outcome, phase, message))

    def adopt_subtests(self, item: Any) -> None:
        """Without this, pytest 8 stops at the first skipped subtest and never runs the ones that would fail."""
        add_skip = item.addSkip

        def add_subtest(case: Any, subtest: Any, error: Any) -> None:
            if error is not None:
                summary = traceback.format_exception_only(*error[:2])[0].strip().partition("\n")[0]
                details = "".join(traceback.format_exception(*error))
                self.add("failed", "call", f"subtest {subtest._subDescription()}: {summary}\n\n{details}")

        def add_any_skip(case: Any, reason: str) -> None:
            if hasattr(case, "_subDescription"):
                self.add("skipped", "call", f"subtest {case._subDescription()}: {reason}")
            else:
                add_skip(case, reason)

        item.addSubTest, item.addSkip, item.failfast = add_subtest, add_any_skip, False

    def result(self) -> dict[str, Any]:
        entries = sorted(self._entries, key=lambda entry: -_BEST_FIRST.index(entry[0]))
        outcome, phase, _ = entries[0] if entries else ("error", "setup", "")
        messages = dict.fromkeys(message for _, _, message in entries if message)
        return {
            "outcome": outcome,
            "phase": phase,
            "message": shorten("\n\n".join(messages)) if entries else "pytest never ran the test's body",
            "seconds": round(self._seconds, 4),
            "flaky": self._rerun and outcome == "passed",
        }


def describe(report: pytest.TestReport | pytest.CollectReport) -> str:
    """The error's own first line, then the traceback."""
    text = _CACHE_PREFIX.sub("", report.longreprtext)
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    crash = getattr(report.longrepr, "reprcrash", None)
    # numpy's messages begin with an empty line.
    summary = re.sub(r": *\n\s*", ": ", crash.message).partition("\n")[0] if crash else errors[-1] if errors else ""
    return shorten(f"{summary[:500]}\n\n{text}".strip())


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return reason.removeprefix("Skipped: ")
