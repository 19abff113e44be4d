"""What an experiment is, and what comes of it.

The search for one failure's origin is a generator: it yields each experiment that it needs, and is sent the trial. So
it reads from top to bottom, while the session is free to run equal experiments of many failures in one process.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TypeVar

from npumatrix.inside.wire import Procedure
from npumatrix.sources.diffs import Patch
from npumatrix.store.events import FAILURES, Examined, Result
from npumatrix.store.findings import Culprit, Onset, Origin
from npumatrix.verdict.causes.identity import failures_of

T = TypeVar("T")


@dataclass(frozen=True)
class Experiment:
    """How to run a test again. Tests of one file that need equal experiments share a process."""

    procedure: Procedure = "plain"
    # The id of the one test that may be in the process.
    alone: str = ""
    # The tests that run first: those that did so in the run, or else these.
    after_the_same: bool = False
    after: tuple[str, ...] = ()
    # Each takes the place of the patch of its name. One with no content removes it.
    patches: tuple[Patch, ...] = ()
    # Sources to take at other commits than the run did, and the commit from which to build the wheel.
    commits: tuple[tuple[str, str], ...] = ()
    wheel: str = ""


@dataclass(frozen=True)
class Trial:
    """What became of one test in one experiment."""

    # The test's result or, if it did not get to run, its file's. None if there is no such test.
    result: Result | None
    examined: Examined | None = None
    # The tests that ran before it in the same job.
    before: tuple[tuple[Result, Result], ...] = ()

    @property
    def passed(self) -> bool:
        return self.result is not None and self.result.outcome == "passed"

    def shows(self, failure: Result) -> bool:
        if self.result and self.result.phase == "patch" and _failed_patch(failure):
            return _failed_patch(self.result) == _failed_patch(failure)  # in whichever hunk
        return self.result is not None and has_same_error(self.result, failure)

    def is_mute_on(self, failure: Result) -> bool:
        """Whether something else kept the test from showing this failure, or its absence."""
        if self.result is None or self.shows(failure):
            return False
        # Whatever else is wrong with a file, its patch has applied by then.
        return self.result.could_not_run and not (failure.phase == "patch" and self.result.phase == "collection")


Steps = Generator[Experiment, Trial, T]


@dataclass(eq=False)
class Inquiry:
    """One failure that is being looked into, and what has been shown so far."""

    failure: Result
    origin: Origin = "unknown"
    culprit: Culprit = field(default_factory=Culprit)
    onset: Onset = field(default_factory=Onset)
    # Whether it has failed in the same way again. None until it has been run.
    recurs: bool | None = None
    # The search for the origin is over, whether or not it found one. A hunk or a commit may be still to find.
    is_judged: bool = False
    is_closed: bool = False

    def judge(self, origin: Origin, culprit: Culprit | None = None) -> None:
        self.origin, self.culprit, self.is_judged = origin, culprit or Culprit(), True


def _failed_patch(result: Result) -> str:
    return (result.values or {}).get("patch", "") if result.phase == "patch" else ""


def has_same_error(result: Result, failure: Result) -> bool:
    """Whether a result has a failure's error, in whichever statement: a patch or a commit may have reworded that."""
    if result.outcome not in FAILURES:
        return False
    return any(other.error == failures_of(failure)[0].error for other in failures_of(result))


def has_same_failure(result: Result, failure: Result) -> bool:
    return result.outcome in FAILURES and failures_of(failure)[0] in failures_of(result)
