"""The version × API table."""

import fnmatch
from collections import Counter
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal

from npumatrix.store.events import Device, Notice, Result
from npumatrix.store.run import Run
from npumatrix.text import headline
from npumatrix.verdict.links import link_all

Status = Literal["n/a", "fail", "error", "pass", "skip", "untested"]
Proof = Literal["npu", "cpu", "called", "not-observed"]
_UNSEEN = "no passing test called it from Python; calls inside TorchScript, from C or in child processes are invisible"


@dataclass(slots=True)
class Cell:
    # For tests that are linked to no API, their file.
    api: str
    env: str
    device: Device
    is_file: bool = False
    tests: list[Result] = field(default_factory=list)
    status: Status = "n/a"
    proof: Proof | None = None
    reason: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    flaky: int = 0
    missing: bool = False
    # Every call that a passing test was seen to make raised: the tests show how the API refuses.
    only_raises: bool = False

    @property
    def skips(self) -> int:
        return self.counts["skipped"] + self.counts["xfailed"]

    @property
    def proven(self) -> bool:
        return self.proof in ("called", self.device)


class Table:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.envs = list(run.header.columns)
        self.links = link_all(run)
        self.rows: dict[str, dict[str, Cell]] = {}
        planned = self._plan_rows()
        self._place_tests()
        for cell in self.cells:
            watched = any(run.header.suites[suite].observe for suite in set(map(attrgetter("suite"), cell.tests)))
            cell.missing = cell.api in run.missing[cell.env]
            judge(cell, (cell.api, cell.env) in planned or self._is_absent(cell), watched and not cell.is_file)
            if run.plan is None and cell.status == "untested":
                cell.status, cell.reason = "error", "the run ended before it had found its tests"

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows.values() for cell in row.values()]

    @property
    def warnings(self) -> list[Notice]:
        """The run's own, and APIs that exist nowhere."""
        found = list(self.run.warnings)
        for api, row in self.rows.items():
            planned = [cell for cell in row.values() if cell.status != "n/a"]
            if planned and all(cell.missing for cell in planned):
                close = next(filter(None, (self.run.missing[cell.env][api] for cell in planned)), "")
                hint = f' Did you mean "{close}"?' if close else ""
                found.append(Notice(f"{api} exists in no environment.{hint}"))
        return found

    def _is_wanted(self, api: str) -> bool:
        globs = self.run.header.selection.apis
        return not globs or any(fnmatch.fnmatchcase(api, glob) for glob in globs)

    def _row(self, name: str, *, is_file: bool = False) -> dict[str, Cell]:
        if name not in self.rows:
            columns = self.run.header.columns
            self.rows[name] = {env: Cell(name, env, column.device, is_file) for env, column in columns.items()}
        return self.rows[name]

    def _plan_rows(self) -> set[tuple[str, str]]:
        planned: set[tuple[str, str]] = set()
        for suite in self.run.header.suites.values():
            for api in filter(self._is_wanted, suite.apis):
                self._row(api)
                planned.update((api, env) for env in suite.envs)
        return planned

    def _place_tests(self) -> None:
        unlinked, rows = [], self.rows
        for test, links in zip(self.run.tests, self.links, strict=True):
            placed = False
            for api, _ in links:
                if api in rows or self._is_wanted(api):
                    (rows.get(api) or self._row(api))[test.env].tests.append(test)
                    placed = True
            if not placed:
                unlinked.append(test)
        for test in unlinked:
            (rows.get(test.file) or self._row(test.file, is_file=True))[test.env].tests.append(test)

    def _is_absent(self, cell: Cell) -> bool:
        """Whether a file's row is empty here because this branch lacks the file."""
        if not cell.is_file or cell.tests:
            return False
        suites = {test.suite for other in self.rows[cell.api].values() for test in other.tests}
        return any(
            cell.env in self.run.header.suites[suite].envs and (cell.env, suite, cell.api) not in self.run.files
            for suite in suites
        )


def judge(cell: Cell, planned: bool, watched: bool) -> None:
    tests = cell.tests
    cell.counts = Counter(map(attrgetter("outcome"), tests))
    cell.flaky = sum(map(attrgetter("flaky"), tests))
    others = [test for test in tests if test.outcome != "passed"] if cell.counts["passed"] < len(tests) else []
    if culprit := next((test for test in others if test.failed), None):
        cell.status, cell.reason = "fail", headline(culprit.message)
    elif culprit := next((test for test in others if test.could_not_run or test.outcome == "not-run"), None):
        cell.status, cell.reason = "error", headline(culprit.message)
    elif tests:
        cell.status = "pass" if cell.counts["passed"] else "skip"
        cell.reason = headline(others[0].message) if others else ""
    elif planned:
        cell.status, cell.reason = "untested", "no test is linked to it, or the file is absent on this branch"
    if watched and cell.counts["passed"]:
        _prove(cell, [test for test in tests if test.outcome == "passed"])


def _prove(cell: Cell, passed: list[Result]) -> None:
    calls = [test.calls[cell.api] for test in passed if test.calls and cell.api in test.calls]
    devices = {call.device for call in calls}
    cell.proof = "npu" if "npu" in devices else "cpu" if "cpu" in devices else "called" if calls else "not-observed"
    cell.only_raises = bool(calls) and all(call.raised for call in calls)
    if cell.status == "pass" and not calls:
        blind_spot = next((test.blind_spot for test in passed if test.blind_spot), _UNSEEN)
        cell.reason = "it does not exist in this version" if cell.missing else f"not observed: {blind_spot}"
    elif cell.status == "pass" and not cell.proven:
        cell.reason = "it was called only with objects on the CPU"
