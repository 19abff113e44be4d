"""One API in one environment, and the rules that judge it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Literal, Self

from npumatrix import messages
from npumatrix.base.text import headline
from npumatrix.messages import Message
from npumatrix.messages import table as texts
from npumatrix.store.events import Claim, Device, Result
from npumatrix.store.run import counted_as
from npumatrix.verdict.cells import proof
from npumatrix.verdict.cells.dtypes import (
    DtypeVerdict,
    aspect_of,
    finding_of,
    judge_dtypes,
    shows_it_works,
    was_downcast,
)
from npumatrix.verdict.cells.proof import Proof

Status = Literal["n/a", "fail", "error", "pass", "skip", "untested"]
Grade = Literal["compared", "tested", "exercised", "none"]

_NO_REASON = Message("")


@dataclass(slots=True)
class Cell:
    # For tests that are about no known API, their file.
    api: str
    env: str
    device: Device
    is_file: bool = False
    tests: list[Result] = field(default_factory=list)
    status: Status = "n/a"
    proof: Proof | None = None
    # Why it is not a plain pass.
    reason: str = ""
    # Its tests by outcome. Disabled and deselected tests are among the skipped.
    counts: Counter[str] = field(default_factory=Counter)
    flaky: int = 0
    # The API does not exist in this environment.
    missing: bool = False
    # The passing tests showed only how the API refuses.
    only_raises: bool = False
    grade: Grade = "none"
    dtypes: dict[str, DtypeVerdict] = field(default_factory=dict)
    gradient_dtypes: dict[str, DtypeVerdict] = field(default_factory=dict)
    # The aten operators that torch_npu computed on the CPU for it.
    fallbacks: tuple[str, ...] = ()
    # A passing test asked for float64 and got float32.
    downcast: bool = False
    disabled: int = 0
    deselected: int = 0
    # Tests that crashed or hung, and then passed on a retry.
    recovered_crashes: int = 0
    # A suite lists the API in `unsupported`, or in `on_cpu`.
    declared: bool = False
    on_cpu: bool = False
    # What this version's support docs say of the API. None if they do not list it.
    claim: Claim | None = None
    # The run read this version's support docs.
    docs_were_read: bool = False
    # `reason`, in a form that can be translated.
    why: Message = _NO_REASON
    # Those of its tests that failed, or could not be run.
    troubled: list[Result] = field(default_factory=list)

    def give_reason(self, why: Message) -> None:
        self.why, self.reason = why, why.text

    @property
    def skips(self) -> int:
        """How many tests were skipped, disabled or deselected, or failed as expected."""
        return self.counts["skipped"] + self.xfailed

    @property
    def xfailed(self) -> int:
        return self.counts["xfailed"]

    @property
    def proven(self) -> bool:
        return proof.is_proven(self.proof, self.device)

    @property
    def unsupported(self) -> bool:
        """Whether the API only ever raised, as its suite declares."""
        return self.proof == "raises" and self.declared

    def without(self, tests: Iterable[Result]) -> Self:
        """Return the cell as it would be judged if these tests had not been in the run."""
        left_out = set(map(id, tests))
        rest = replace(self, tests=[test for test in self.tests if id(test) not in left_out])
        judge(rest, planned=False, watched=self.proof is not None)
        return rest


def message_of(test: Result) -> str:
    """Return a test's message, in today's words if it is one of ours."""
    if not test.code:
        return test.message
    return messages.word(test.code, test.values, test.message)


def headline_of(test: Result) -> Message:
    """Return the first line of a test's message."""
    line = headline(message_of(test))
    # Where our wording goes on after that line, its code would bring back what was cut off.
    if test.code and messages.word(test.code, test.values, "") == line:
        return Message(line, test.code, test.values)
    return Message(line)


def judge(cell: Cell, planned: bool, watched: bool) -> None:
    """Fill in a cell from its tests.

    `planned` says that the run meant to test the API here, and `watched` that its suites observe calls.
    """
    # A dtype that the device refuses, or that the CPU cannot check, is neither a pass nor a skip.
    passed, others = [], []
    for test in cell.tests:
        if test.comparison and test.comparison.finding in ("unsupported", "no-evidence") and not test.failed:
            continue
        if test.outcome == "passed":
            passed.append(test)
        else:
            others.append(test)

    cell.troubled = [test for test in others if test.troubled]
    _count(cell, passed, others)
    _judge_dtypes(cell)
    cell.status, why = _status(cell, passed, others, planned)
    cell.give_reason(why)
    cell.grade = _grade(cell)
    _prove(cell, passed, watched)


def _count(cell: Cell, passed: list[Result], others: list[Result]) -> None:
    cell.counts = Counter(map(attrgetter("outcome"), others))
    if passed:
        cell.counts["passed"] = len(passed)
    kinds = Counter(map(counted_as, others))
    cell.disabled, cell.deselected = kinds["disabled"], kinds["deselected"]
    retried = list(filter(attrgetter("flaky"), passed))
    cell.flaky = len(retried)
    cell.recovered_crashes = sum(map(attrgetter("crashed_before_passing"), retried))


def _judge_dtypes(cell: Cell) -> None:
    typed = [] if cell.is_file else list(filter(attrgetter("dtype"), cell.tests))
    cell.dtypes = judge_dtypes(cell.api, typed, "forward")
    cell.gradient_dtypes = judge_dtypes(cell.api, typed, "gradient")


def _status(cell: Cell, passed: list[Result], others: list[Result], planned: bool) -> tuple[Status, Message]:
    for test in others:
        if test.failed:
            return "fail", headline_of(test)
    for test in others:
        if test.could_not_run or test.outcome == "not-run":
            return "error", headline_of(test)
    why_skipped = headline_of(others[0]) if others else _NO_REASON
    if any(map(shows_it_works, passed)):
        return "pass", why_skipped
    if others:
        return "skip", why_skipped
    if cell.dtypes:
        return "skip", texts.NO_WORKING_DTYPE()
    if cell.tests:
        return "skip", headline_of(cell.tests[0])
    if planned:
        return "untested", texts.NO_TEST()
    return "n/a", _NO_REASON


def _grade(cell: Cell) -> Grade:
    if not cell.tests:
        return "none"
    for test in filter(attrgetter("comparison"), cell.tests):
        if aspect_of(test) == "forward" and finding_of(test) in ("value", "wrong"):
            return "compared"
    return "tested"


def _prove(cell: Cell, passed: list[Result], watched: bool) -> None:
    cell.proof, cell.fallbacks, cell.only_raises, cell.downcast = None, (), False, False
    if not watched or not any(map(shows_it_works, passed)):
        return
    if cell.is_file:
        finding = proof.of_file(cell.device, passed)
    else:
        finding = proof.of_api(cell.api, cell.device, passed, on_cpu=cell.on_cpu)
    if finding is None:
        return

    cell.proof, cell.fallbacks = finding.proof, finding.fallbacks
    cell.only_raises = finding.proof == "raises"
    cell.downcast = any(was_downcast(cell.api, test) for test in passed)
    if cell.status != "pass":
        return
    if cell.unsupported:
        cell.give_reason(texts.DECLARED_UNSUPPORTED())
    elif cell.proof == "not-observed" and cell.missing:
        cell.give_reason(texts.DOES_NOT_EXIST())
    elif finding.reason:
        cell.give_reason(finding.reason)
