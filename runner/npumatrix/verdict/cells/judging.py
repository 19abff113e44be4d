"""The rules that choose a cell's word, from its tests and its circumstances."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import filterfalse
from operator import attrgetter

from npumatrix.messages import Message
from npumatrix.messages import table as texts
from npumatrix.store.events import Result
from npumatrix.store.run import counted_as
from npumatrix.verdict.cells import blame, copies, proof, words
from npumatrix.verdict.cells.cell import NO_REASON, Cell, Grade, headline_of
from npumatrix.verdict.cells.dtypes import (
    aspect_of,
    finding_of,
    judge_dtypes,
    shows_it_works,
    was_downcast,
)
from npumatrix.verdict.cells.inputs import judge_inputs
from npumatrix.verdict.cells.proof import Finding, Proof
from npumatrix.verdict.cells.words import Word

# The word for passing tests whose proof falls short, and for those of a file's row.
_WORDS_OF_API: dict[Proof | None, Word] = {
    "fallback": words.FALLBACK,
    "raises": words.RAISES,
    "cpu": words.CPU_ONLY,
    "unchecked": words.UNCHECKED,
}
_WORDS_OF_FILE: dict[Proof | None, Word] = {
    "npu": words.FILE_USED_NPU,
    "sim": words.FILE_USED_NPU,
    "cpu": words.FILE_IGNORED_NPU,
    "fallback": words.FILE_FELL_BACK,
}


@dataclass(slots=True)
class _SortedTests:
    """A cell's tests, by what each can say about its API."""

    passed: list[Result] = field(default_factory=list)
    # Failures that count against the API, and those of tests that did not get as far as calling it.
    failed: list[Result] = field(default_factory=list)
    failed_elsewhere: list[Result] = field(default_factory=list)
    not_run: list[Result] = field(default_factory=list)
    skipped: list[Result] = field(default_factory=list)
    # A dtype that the device refuses, or that the CPU cannot check, is neither a pass nor a skip.
    uncounted: list[Result] = field(default_factory=list)
    cpu_copies: list[Result] = field(default_factory=list)


def judge(cell: Cell) -> None:
    """Fill in a cell from its tests and circumstances. This is the one place where evidence becomes a word."""
    tests = _sort(cell)
    _count(cell, tests)
    has_a_pass = any(map(shows_it_works, tests.passed))
    finding = _prove(cell, tests.passed if has_a_pass else [])
    _judge_dtypes_and_inputs(cell, tests)
    cell.has_comparisons = any(map(attrgetter("comparison"), cell.tests))
    cell.is_proven_but_for_troubles = cell.has_proof and all(map(attrgetter("troubled"), tests.not_run))

    why_skipped = headline_of(tests.skipped[0]) if tests.skipped else NO_REASON
    if tests.failed:
        cell.word, cell.why = words.FAILED, headline_of(tests.failed[0])
    elif tests.failed_elsewhere:
        cell.word, cell.why = _word_for_failure_elsewhere(tests.failed_elsewhere[0])
    elif tests.not_run:
        cell.word, cell.why = words.COULD_NOT_RUN, headline_of(tests.not_run[0])
    elif has_a_pass:
        cell.word = _word_for_passes(cell)
        cell.why = _why_unproven(cell, finding) or why_skipped
    elif tests.cpu_copies and not cell.dtypes:
        _judge_by_cpu_copies(cell, tests)
    elif cell.tests:
        cell.word = words.NO_DTYPE_AS_DECLARED if cell.declared and cell.dtypes and not cell.skips else words.SKIPPED
        cell.why = why_skipped if tests.skipped else _why_nothing_counts(cell)
    else:
        cell.word, cell.why = _word_without_tests(cell)
    cell.grade = _grade(cell, tests)


def without(cell: Cell, is_left_out: Callable[[Result], bool]) -> Cell:
    """Return a cell as it would be judged if some tests had not been in the run, and no test had been expected."""
    kept = list(filterfalse(is_left_out, cell.tests))
    rest = replace(cell, tests=kept, circumstances=replace(cell.circumstances, expected=False))
    judge(rest)
    return rest


def _sort(cell: Cell) -> _SortedTests:
    tests = _SortedTests()
    sets_copies_aside = cell.circumstances.about_npu and not (cell.is_file or cell.on_cpu)
    for test in cell.tests:
        if test.could_not_run or test.outcome == "not-run":
            tests.not_run.append(test)
        elif sets_copies_aside and copies.is_for_cpu(test):
            tests.cpu_copies.append(test)
        elif test.comparison and test.comparison.finding in ("unsupported", "no-evidence") and not test.failed:
            tests.uncounted.append(test)
        elif test.outcome == "passed":
            tests.passed.append(test)
        elif test.failed:
            watched = test.suite in cell.circumstances.watching
            counts = cell.is_file or blame.reached(cell.api, test, cell.device, watched=watched, missing=cell.missing)
            (tests.failed if counts else tests.failed_elsewhere).append(test)
        else:
            tests.skipped.append(test)
    return tests


def _count(cell: Cell, tests: _SortedTests) -> None:
    others = [*tests.failed, *tests.failed_elsewhere, *tests.not_run, *tests.skipped, *tests.cpu_copies]
    cell.counts = Counter(map(attrgetter("outcome"), others))
    if tests.passed:
        cell.counts["passed"] += len(tests.passed)
    kinds = Counter(map(counted_as, others))
    cell.disabled, cell.deselected = kinds["disabled"], kinds["deselected"]
    retried = list(filter(attrgetter("flaky"), tests.passed))
    cell.flaky = len(retried)
    cell.recovered_crashes = sum(map(attrgetter("crashed_before_passing"), retried))
    cell.troubled = list(filter(attrgetter("troubled"), others))
    cell.failures = tests.failed
    cell.failures_on_cpu = list(filter(attrgetter("failed"), tests.cpu_copies))


def _judge_dtypes_and_inputs(cell: Cell, tests: _SortedTests) -> None:
    typed: list[Result] = []
    if not cell.is_file:
        says_nothing = set(map(id, tests.failed_elsewhere + tests.cpu_copies))
        typed = [test for test in filter(attrgetter("dtype"), cell.tests) if id(test) not in says_nothing]
    is_proof = partial(_proves_its_dtype, cell, {})
    cell.dtypes = judge_dtypes(cell.api, typed, "forward", is_proof)
    # Only the conformance suite tests gradients and kinds of input apart.
    typed = list(filter(attrgetter("comparison"), typed))
    cell.gradient_dtypes = judge_dtypes(cell.api, typed, "gradient", is_proof)
    cell.inputs = judge_inputs(cell.api, typed, "forward", is_proof)
    cell.gradient_inputs = judge_inputs(cell.api, typed, "gradient", is_proof)


def _proves_its_dtype(cell: Cell, by_calls: dict[int, bool], passed: Result) -> bool:
    """`by_calls` remembers the answers for the calls that results share."""
    # One dtype's fallback leaves the others their verdicts.
    if not (cell.has_proof or cell.proof == "fallback") or proof.check_of(cell.api, passed) == "unnoticed":
        return False
    if passed.comparison:
        return True
    if id(passed.calls) not in by_calls:
        finding = proof.of_calls(cell.api, cell.device, [passed], on_cpu=cell.on_cpu)
        by_calls[id(passed.calls)] = proof.is_proven(finding.proof, cell.device)
    return by_calls[id(passed.calls)]


def _prove(cell: Cell, passed: list[Result]) -> Finding | None:
    """Record what these passing tests were seen to do."""
    cell.proof, cell.fallbacks, cell.downcast = None, (), False
    if not _were_watched(cell, passed):
        return None
    finding = proof.of_file(cell.device, passed) if cell.is_file else _finding_for_api(cell, passed)
    if finding:
        cell.proof, cell.fallbacks = finding.proof, finding.fallbacks
        cell.downcast = any(was_downcast(cell.api, test) for test in passed)
    return finding


def _were_watched(cell: Cell, tests: list[Result]) -> bool:
    return any(suite in cell.circumstances.watching for suite in set(map(attrgetter("suite"), tests)))


def _finding_for_api(cell: Cell, passed: list[Result]) -> Finding:
    # Results share equal calls and checks, and one of those that are alike speaks for all.
    passed = list({(id(test.calls), id(test.checks), test.blind_spot): test for test in passed}.values())
    finding = proof.of_calls(cell.api, cell.device, passed, on_cpu=cell.on_cpu)
    if finding.proof in ("npu", "sim"):
        return proof.of_checks(cell.api, passed) or finding
    if finding.proof == "raises":
        if cell.circumstances.returned:
            return Finding("not-observed", texts.ONLY_ERRORS_TESTED())
        # A suite's declaration speaks for the tests that showed nothing at all, as by only looking the API up.
        telling = [test for test in passed if not cell.declared or test.blind_spot or cell.api in (test.calls or ())]
        return proof.of_unseen_returns(cell.api, telling) or finding
    return finding


def _word_for_failure_elsewhere(failure: Result) -> tuple[Word, Message]:
    if failure.phase == "teardown":
        return words.COULD_NOT_RUN, texts.FAILED_IN_TEARDOWN(error=headline_of(failure))
    return words.NOT_REACHED, texts.NOT_REACHED(error=headline_of(failure))


def _word_for_passes(cell: Cell) -> Word:
    if cell.is_file:
        return _WORDS_OF_FILE.get(cell.proof, words.FILE_PASSED)
    if cell.has_proof:
        return words.IN_DOUBT if cell.doubted_by else words.PROVEN
    if cell.proof == "raises" and cell.declared:
        return words.UNSUPPORTED
    return _WORDS_OF_API.get(cell.proof, words.UNPROVEN)


def _why_unproven(cell: Cell, finding: Finding | None) -> Message | None:
    if cell.word == words.IN_DOUBT:
        return texts.IN_DOUBT(test=cell.doubted_by[0].id)
    if cell.word == words.UNSUPPORTED:
        return texts.DECLARED_UNSUPPORTED()
    if cell.proof == "not-observed" and cell.missing:
        return texts.DOES_NOT_EXIST()
    return finding.reason if finding else None


def _judge_by_cpu_copies(cell: Cell, tests: _SortedTests) -> None:
    """Judge a cell whose other tests, if it has any, showed nothing."""
    passed = [test for test in tests.cpu_copies if test.outcome == "passed"]
    if cell.failures_on_cpu:
        cell.word, cell.why = words.NOT_REACHED, texts.ONLY_CPU_COPY_FAILED(error=headline_of(cell.failures_on_cpu[0]))
    elif passed:
        cell.word, cell.why = words.CPU_ONLY, texts.ONLY_CPU_COPIES()
        cell.proof = "cpu" if _were_watched(cell, passed) else None
    else:
        cell.word, cell.why = words.SKIPPED, headline_of((tests.skipped or tests.cpu_copies)[0])


def _why_nothing_counts(cell: Cell) -> Message:
    """Explain a cell whose tests neither showed that the API works, nor were skipped."""
    return texts.NO_WORKING_DTYPE() if cell.dtypes else headline_of(cell.tests[0])


def _word_without_tests(cell: Cell) -> tuple[Word, Message]:
    circumstances = cell.circumstances
    if not circumstances.expected:
        return words.NOT_APPLICABLE, NO_REASON
    if circumstances.unplanned:
        return words.COULD_NOT_RUN, texts.NOT_PLANNED_YET()
    word = words.LISTED_BUT_UNTESTED if cell.listed else words.UNTESTED
    if circumstances.out_of_time:
        return word, texts.OUT_OF_TIME()
    return word, texts.ONLY_EXERCISED() if circumstances.exercised else texts.NO_TEST()


def _grade(cell: Cell, tests: _SortedTests) -> Grade:
    if not cell.tests:
        return "exercised" if cell.status == "untested" and cell.circumstances.exercised else "none"
    for test in filter(attrgetter("comparison"), tests.passed + tests.failed):
        if aspect_of(test) == "forward" and finding_of(test) in ("value", "wrong"):
            return "compared"
    return "tested"
