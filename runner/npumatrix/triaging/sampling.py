"""Which tests of a cause are tried, and what they say about the others.

A few tests speak for the whole cause as long as they agree. If they do not, a test speaks only for the others of its
function, and more are tried.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from npumatrix.inside.node_ids import TestId
from npumatrix.store.events import TEST_PHASES, Result
from npumatrix.store.findings import Culprit, Finding, Onset, Origin
from npumatrix.triaging.experiments import Inquiry
from npumatrix.triaging.lab import Lab, file_of
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.causes.listing import key_of

_MOST_FILES = 3
_FEW_TESTS = 3
# Once a file's process is paid for, a quick test costs next to nothing.
_MOST_QUICK_TESTS = 8
_QUICK_SECONDS = 0.5
_MOST_FURTHER_TESTS = 40


class _Verdict(NamedTuple):
    origin: Origin
    culprit: Culprit
    commit: str


_UNKNOWN = _Verdict("unknown", Culprit(), "")


def can_run_again(test: Result) -> bool:
    return test.outcome != "not-run" and (test.phase in TEST_PHASES or test.phase in ("collection", "patch"))


class Sample:
    """The inquiries into one cause."""

    def __init__(self, cause: Cause, lab: Lab, onset_of: Callable[[Result], Onset]) -> None:
        """`onset_of` gives what is known of a failure's onset before any experiment."""
        self.cause = cause
        self.inquiries: list[Inquiry] = []
        self._lab = lab
        self._onset_of = onset_of
        self._candidates = sorted(filter(can_run_again, cause.tests), key=self._cost)

    @property
    def is_complete(self) -> bool:
        if not self.inquiries:
            return not self._candidates
        return all(inquiry.is_closed for inquiry in self.inquiries)

    def _cost(self, test: Result) -> float:
        return self._lab.start_up(file_of(test)) + self._lab.seconds_of(test)

    def take_more(self) -> list[Inquiry]:
        """Return the inquiries to begin now: the first few or, once those are judged, any that they leave open."""
        if not all(inquiry.is_judged for inquiry in self.inquiries):
            return []
        tests = self._unexplained() if self.inquiries else self._first_few()
        new = [Inquiry(test, onset=self._onset_of(test)) for test in tests]
        self.inquiries += new
        return new

    def _first_few(self) -> list[Result]:
        by_file = _grouped(_varied(self._candidates), file_of)
        # The same file in another version is the likeliest to agree, and so tells the least.
        files = _by_turns(_grouped([tests[0] for tests in by_file], lambda test: test.file))[:_MOST_FILES]
        tests = _by_turns([own for own in by_file if any(own[0] is first for first in files)])
        quick = [test for test in tests[_FEW_TESTS:] if self._lab.seconds_of(test) < _QUICK_SECONDS]
        return [*tests[:_FEW_TESTS], *quick][:_MOST_QUICK_TESTS]

    def _unexplained(self) -> list[Result]:
        verdicts = self._verdicts()
        if set(verdicts.values()) <= {_UNKNOWN}:
            return []  # More of the same would show no more.
        tried = {id(inquiry.failure) for inquiry in self.inquiries}
        open_ones = [test for test in self._candidates if verdicts[id(test)] == _UNKNOWN and id(test) not in tried]
        return [tests[0] for tests in _grouped(open_ones, _function_of)][:_MOST_FURTHER_TESTS]

    def _verdicts(self) -> dict[int, _Verdict]:
        """Return what the inquiries say of each test of the cause, by its `id`."""
        own = dict(self._own_verdicts())
        speakers = [inquiry.failure for inquiry in self.inquiries if id(inquiry.failure) in own]
        of_all = set(own.values())
        of_function, of_file = defaultdict(set), defaultdict(set)
        for test in speakers:
            of_function[_function_of(test)].add(own[id(test)])
            of_file[file_of(test)].add(own[id(test)])

        def verdict_on(test: Result) -> _Verdict:
            if id(test) in own:
                return own[id(test)]
            if siblings := of_function.get(_function_of(test)):
                return next(iter(siblings)) if len(siblings) == 1 else _UNKNOWN
            if len(of_all) != 1:
                return _UNKNOWN
            (verdict,) = of_all
            # What one file's patch or tests do says nothing of another file, and one test's luck nothing of another's.
            is_local = verdict.origin in ("patch", "order") or len(speakers) == 1
            if verdict.origin == "flaky" or (is_local and file_of(test) not in of_file):
                return _UNKNOWN
            return verdict

        return {id(test): verdict_on(test) for test in self.cause.tests}

    def _own_verdicts(self) -> list[tuple[int, _Verdict]]:
        """A test that fails again and shows no more abstains, as does one whose hunk or commit is not yet known."""
        commits = defaultdict(set)
        for inquiry in self.inquiries:
            commits[inquiry.failure.env].add(inquiry.onset.commit)
        # Each version has its own branch, so only within one do two commits make two causes.
        are_commits_telling = any(len(own - {""}) > 1 for own in commits.values())
        hunks = {inquiry.culprit.patch: inquiry.culprit for inquiry in self.inquiries if inquiry.culprit.hunk}

        verdicts = []
        for inquiry in self.inquiries:
            commit = inquiry.onset.commit if are_commits_telling else ""
            culprit = inquiry.culprit if inquiry.culprit.hunk else hunks.get(inquiry.culprit.patch, inquiry.culprit)
            if inquiry.origin != "unknown" or commit or (inquiry.is_judged and inquiry.recurs is False):
                verdicts.append((id(inquiry.failure), _Verdict(inquiry.origin, culprit, commit)))
        return verdicts

    def findings(self) -> list[Finding]:
        """Return one finding for each verdict. The one that keeps the cause's id comes last, and names no tests."""
        verdicts = self._verdicts()
        parts = _grouped(self.cause.tests, lambda test: verdicts[id(test)])
        parts.sort(key=lambda tests: (verdicts[id(tests[0])] == _UNKNOWN, len(tests)))
        findings = []
        for tests in parts:
            verdict = verdicts[id(tests[0])]
            own = [inquiry for inquiry in self.inquiries if verdicts[id(inquiry.failure)] == verdict]
            own.sort(key=lambda inquiry: (not inquiry.onset.commit, not inquiry.is_closed, not inquiry.recurs))
            onset = own[0].onset if own else self._onset_of(tests[0])
            named = () if tests is parts[-1] else tuple(map(key_of, tests))
            tried = tuple(key_of(inquiry.failure) for inquiry in own if inquiry.recurs is not None)
            findings.append(
                Finding(self.cause.id, verdict.origin, verdict.culprit, onset, named, tried, self.is_complete)
            )
        return [finding for finding in findings if finding.tried or finding.onset != Onset()]


def _function_of(test: Result) -> tuple[str, str, str]:
    return test.env, test.suite, TestId.parse(test.id).function


def _varied(tests: Sequence[Result]) -> list[Result]:
    """Put one test of each function first, and of those one of each class."""
    of_functions = _by_turns(_grouped(tests, _function_of))
    return _by_turns(_grouped(of_functions, lambda test: (file_of(test), TestId.parse(test.id).classes)))


def _grouped(tests: Sequence[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    groups = defaultdict(list)
    for test in tests:
        groups[key(test)].append(test)
    return list(groups.values())


def _by_turns(groups: Sequence[Sequence[Result]]) -> list[Result]:
    return [test for test in chain.from_iterable(zip_longest(*groups)) if test is not None]
