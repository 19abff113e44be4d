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
from npumatrix.verdict.cells import proof, words
from npumatrix.verdict.cells.dtypes import (
    DtypeVerdict,
    aspect_of,
    finding_of,
    judge_dtypes,
    shows_it_works,
    was_downcast,
)
from npumatrix.verdict.cells.proof import Finding, Proof
from npumatrix.verdict.cells.words import Status, Word

Grade = Literal["compared", "tested", "exercised", "none"]

_NO_REASON = Message("")
# The word for passing tests whose proof falls short, and for those of a file's row.
_WORDS_OF_API: dict[Proof | None, Word] = {"fallback": words.FALLBACK, "raises": words.RAISES, "cpu": words.CPU_ONLY}
_WORDS_OF_FILE: dict[Proof | None, Word] = {
    "npu": words.FILE_USED_NPU,
    "sim": words.FILE_USED_NPU,
    "cpu": words.FILE_IGNORED_NPU,
    "fallback": words.FILE_FELL_BACK,
}


@dataclass(frozen=True, slots=True)
class Circumstances:
    """What bears on a cell apart from its own tests."""

    # Its suites observe calls.
    watched: bool = False
    # The run meant to test the API here, or the support docs list it.
    expected: bool = False
    # Passing tests of other APIs called it.
    exercised: bool = False
    # The run ended before it had a plan.
    unplanned: bool = False
    # The budget left out some tests of the environment, and those may be about it.
    out_of_time: bool = False


@dataclass(slots=True)
class Cell:
    # For tests that are about no known API, their file.
    api: str
    env: str
    device: Device
    is_file: bool = False
    tests: list[Result] = field(default_factory=list)
    word: Word = words.NOT_APPLICABLE
    # Why it is not a plain pass.
    why: Message = _NO_REASON
    proof: Proof | None = None
    # Its tests by outcome. Disabled and deselected tests are among the skipped.
    counts: Counter[str] = field(default_factory=Counter)
    flaky: int = 0
    # The API does not exist in this environment.
    missing: bool = False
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
    # A suite names the API in `apis`, in `unsupported`, or in `on_cpu`.
    listed: bool = False
    declared: bool = False
    on_cpu: bool = False
    # What this version's support docs say of the API. None if they do not list it.
    claim: Claim | None = None
    # The run read this version's support docs.
    docs_were_read: bool = False
    # Those of its tests that failed, or could not be run.
    troubled: list[Result] = field(default_factory=list)

    @property
    def status(self) -> Status:
        return self.word.status

    @property
    def reason(self) -> str:
        """`why`, in English."""
        return self.why.text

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
        judge(rest, Circumstances(watched=self.proof is not None))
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


def judge(cell: Cell, circumstances: Circumstances) -> None:
    """Fill in a cell from its tests. This is the one place where evidence becomes a word."""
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
    has_a_pass = any(map(shows_it_works, passed))
    finding = _prove(cell, passed if has_a_pass and circumstances.watched else [])

    why_skipped = headline_of(others[0]) if others else _NO_REASON
    if failure := next(filter(attrgetter("failed"), others), None):
        cell.word, cell.why = words.FAILED, headline_of(failure)
    elif lost := next((test for test in others if test.could_not_run or test.outcome == "not-run"), None):
        cell.word, cell.why = words.COULD_NOT_RUN, headline_of(lost)
    elif has_a_pass:
        cell.word, cell.why = _word_for_passes(cell), _why_unproven(cell, finding) or why_skipped
    elif cell.tests:
        cell.word = words.NO_DTYPE_AS_DECLARED if cell.declared and not cell.skips else words.SKIPPED
        cell.why = why_skipped if others else _why_nothing_counts(cell)
    else:
        cell.word, cell.why = _word_without_tests(cell, circumstances)
    cell.grade = _grade(cell, circumstances)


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


def _prove(cell: Cell, passed: list[Result]) -> Finding | None:
    """Record what these passing tests were seen to do."""
    cell.proof, cell.fallbacks, cell.downcast = None, (), False
    if not passed:
        return None
    if cell.is_file:
        finding = proof.of_file(cell.device, passed)
    else:
        finding = proof.of_api(cell.api, cell.device, passed, on_cpu=cell.on_cpu)
    if finding:
        cell.proof, cell.fallbacks = finding.proof, finding.fallbacks
        cell.downcast = any(was_downcast(cell.api, test) for test in passed)
    return finding


def _word_for_passes(cell: Cell) -> Word:
    if cell.is_file:
        return _WORDS_OF_FILE.get(cell.proof, words.FILE_PASSED)
    if cell.proven:
        return words.PROVEN
    if cell.unsupported:
        return words.UNSUPPORTED
    return _WORDS_OF_API.get(cell.proof, words.UNPROVEN)


def _why_unproven(cell: Cell, finding: Finding | None) -> Message | None:
    if cell.unsupported:
        return texts.DECLARED_UNSUPPORTED()
    if cell.proof == "not-observed" and cell.missing:
        return texts.DOES_NOT_EXIST()
    return finding.reason if finding else None


def _why_nothing_counts(cell: Cell) -> Message:
    """Explain a cell whose tests neither showed that the API works, nor were skipped."""
    return texts.NO_WORKING_DTYPE() if cell.dtypes else headline_of(cell.tests[0])


def _word_without_tests(cell: Cell, circumstances: Circumstances) -> tuple[Word, Message]:
    if not circumstances.expected:
        return words.NOT_APPLICABLE, _NO_REASON
    if circumstances.unplanned:
        return words.COULD_NOT_RUN, texts.NOT_PLANNED_YET()
    word = words.LISTED_BUT_UNTESTED if cell.listed else words.UNTESTED
    if circumstances.out_of_time:
        return word, texts.OUT_OF_TIME()
    return word, texts.ONLY_EXERCISED() if circumstances.exercised else texts.NO_TEST()


def _grade(cell: Cell, circumstances: Circumstances) -> Grade:
    if not cell.tests:
        return "exercised" if cell.status == "untested" and circumstances.exercised else "none"
    for test in filter(attrgetter("comparison"), cell.tests):
        if aspect_of(test) == "forward" and finding_of(test) in ("value", "wrong"):
            return "compared"
    return "tested"
