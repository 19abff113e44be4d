"""The runner's side of the value check: which tests a job's processes run again, and for which APIs.

A process checks its own tests after the last of them. Two things call for a further process, neither of which gives
results. If a process dies first, its passing tests are still to be checked. And if anything goes wrong once it has
begun a rerun, only the same tests without reruns can show whether their process ends well.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from npumatrix.base import files
from npumatrix.execute.attempt import Attempt, Round
from npumatrix.inside import wire
from npumatrix.inside.linking import IdNames, title
from npumatrix.plan.jobs import Job
from npumatrix.store.events import Checked, Event, Log, Result
from npumatrix.subjects.linker import ApiList, FileLinker, Inferred

MOST_TESTS_FOR_AN_API = 20
_MOST_FURTHER_PROCESSES = 10
# A rerun is slower than its test, as Python sees each operator. Beyond this, it is taken to hang.
_MOST_SLOWDOWN = 20
_LEAST_SECONDS = 30


class ValueCheck:
    def __init__(self, job: Job) -> None:
        self._job = job
        suite = job.setting.suite
        # The conformance suite compares with the CPU by itself.
        self._is_wanted = job.setting.recipe.on_npu and suite.observe and not suite.builtin and not job.procedure
        # API -> the passing tests that are about it, and in which it returned on the device.
        self._candidates: dict[str, list[str]] = defaultdict(list)
        self._seconds: dict[str, float] = {}
        # API -> test -> finding.
        self._findings: dict[str, dict[str, wire.Check]] = defaultdict(dict)
        self._exits_in_doubt: list[Round] = []
        self._identities = job.part.identities
        self._further_processes = 0
        self._has_progressed = True
        for result in job.passed:
            self._add(result)

    def is_wanted(self, round_: Round) -> bool:
        return self._is_wanted and round_.purpose != "exit"

    def follow(self, lines: Iterable[Event | Log]) -> None:
        """Take in a process's lines before they are recorded, and mark its passes as being held to the check."""
        for line in lines:
            if isinstance(line, Checked):
                self._findings[line.api][line.id] = line.check
                self._has_progressed = True
            elif isinstance(line, Result) and line.outcome == "passed" and self._is_wanted:
                line.checks = {}
                self._add(line)

    def answer(self, events: Sequence[wire.Event], folder: Path) -> None:
        """Tell a process what to check, if it has asked."""
        if wire.ReadyToCheck() not in events:
            return
        tests = self._untried()
        timeout = self._job.setting.timeout
        seconds = {
            test: min(timeout, _LEAST_SECONDS + _MOST_SLOWDOWN * self._seconds[test])
            for untried in tests.values()
            for test in untried
        }
        files.write(folder / wire.CHECKS_FILE, wire.encode(wire.CheckValues(tests, seconds)))

    def note_exit(self, attempt: Attempt) -> None:
        self._identities = attempt.identities
        if attempt.exit_in_doubt:
            self._exits_in_doubt.append(attempt.exit_in_doubt)

    def next_round(self) -> Round | None:
        """Return a round that the check still calls for, once the job's tests call for none."""
        if self._exits_in_doubt:
            return self._exits_in_doubt.pop(0)
        untried = sorted({test for tests in self._untried().values() for test in tests})
        if not untried or not self._has_progressed or self._further_processes == _MOST_FURTHER_PROCESSES:
            return None
        self._further_processes += 1
        self._has_progressed = False
        return Round(tuple(untried), identities=self._identities, purpose="check")

    def _add(self, result: Result) -> None:
        # An API that fell back is not proven, whatever its tests notice.
        on_device = {
            api
            for api, call in (result.calls or {}).items()
            if "device" in call.returned_on and not call.fallbacks and not call.backward_fallbacks
        }
        if result.id in self._seconds:  # A retry's result replaces the one that had its findings.
            for findings in self._findings.values():
                findings.pop(result.id, None)
            return
        if not on_device:
            return
        self._seconds[result.id] = result.seconds
        for api, _ in self._linker.link(result):
            if api in on_device:
                self._candidates[api].append(result.id)
        for api, check in (result.checks or {}).items():
            self._findings[api][result.id] = check

    @functools.cached_property
    def _linker(self) -> FileLinker:
        unit, suite = self._job.unit, self._job.setting.suite
        return FileLinker(ApiList(suite.apis, suite.map), Inferred(unit, unit.subjects), suite.infers_apis)

    def _untried(self) -> dict[str, list[str]]:
        """Return the tests that are left to try for each API that no test has noticed, the quickest first."""
        untried = {}
        # An API whose reruns have ended a process before does not keep the others waiting.
        for api in sorted(self._candidates, key=lambda api: len(self._findings[api])):
            findings = self._findings[api]
            tests = [test for test in _most_varied(self._candidates[api]) if test not in findings]
            if tests and "noticed" not in findings.values():
                untried[api] = sorted(tests, key=self._seconds.__getitem__)
        return untried


def _most_varied(tests: Sequence[str]) -> list[str]:
    """Choose among an API's tests by their ids alone: one of each function, before other parameters of any."""
    so_far: Counter[object] = Counter()
    turns = {}
    for test in sorted(tests):
        names = IdNames.of(test)
        function = names.classes, title(names.function)
        turns[test] = so_far[function]
        so_far[function] += 1
    return sorted(turns, key=turns.__getitem__)[:MOST_TESTS_FOR_AN_API]
