"""One file's way through a run, as one job or as several that follow from each other.

A file's first job finds its tests, and usually runs them all. It hands some back if its turn within the budget ends,
or if the file proves to be long. Those become further parts, which any idle chip can take. Where a file was divided
is remembered, and later runs of the same tests divide it there again, since a test may depend on those before it.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from npumatrix.execute.hosts import Host
from npumatrix.execute.scheduling import more_chips
from npumatrix.execute.scheduling.budget import Budget
from npumatrix.inside.wire import FEWEST_TESTS_IN_PART, MOST_PARTS
from npumatrix.plan.jobs import FilePart, Job
from npumatrix.plan.past import FilePast, choice_of_tests, starting_at
from npumatrix.store.events import Blocked, Collected, Ended, Event, Log, Paused, Result
from npumatrix.store.recorder import Emit

# A file is divided if its remaining tests would take longer than this, and a part is divided again above the second.
_LONG_FILE_SECONDS = 15.0
_LONG_PART_SECONDS = 600.0
_SHORTEST_PART_SECONDS = 5.0
# A part's tests take at least this many times as long as starting its process.
_LEAST_STARTS_IN_PART = 8
# For a file that has never run.
_SECONDS_PER_BYTE = 1e-4


class Stage(IntEnum):
    """The order in which a budget is spent."""

    FAILED_OR_CHANGED = 0
    LEFT_OUT = 1
    OTHER_TURNS = 2
    MORE_CHIPS = 3
    REST = 4


@dataclass(frozen=True)
class Step:
    """A job that waits to be run."""

    work: "FileWork"
    job: Job
    stage: Stage
    seconds: float
    # How many of the file's other steps should come before it.
    place: int = 0
    # The skips that it is to replace, and that stand if its chips cannot be had.
    skips: tuple[Result, ...] = ()


@dataclass
class _JobRecord:
    """What became of one job."""

    collected: Collected | None = None
    seconds_by_test: dict[str, float] = field(default_factory=dict)
    # A number of chips -> the skips of the tests that asked for it.
    want_chips: dict[int, list[Result]] = field(default_factory=lambda: defaultdict(list))
    end: Ended | Blocked | None = None

    @property
    def start_up(self) -> float:
        total = self.end.seconds if isinstance(self.end, Ended) else 0.0
        return max(0.0, total - sum(self.seconds_by_test.values()))

    @property
    def pace(self) -> float:
        """The seconds for a test. The slowest is left out, as it has usually paid for starting the device."""
        usual = sorted(self.seconds_by_test.values())[:-1]
        return sum(usual) / max(1, len(usual))


def expected_seconds(job: Job, past: FilePast) -> float:
    return past.seconds or (job.setting.root / job.unit.file).stat().st_size * _SECONDS_PER_BYTE


class FileWork:
    def __init__(self, job: Job, past: FilePast, budget: Budget | None, emit: Emit) -> None:
        self.past = past
        self._job = job
        self._budget = budget
        self._emit = emit
        self._division = past.divisions.get(choice_of_tests(job.unit, job.setting.selection))
        self._may_divide = job.setting.suite.split and self._division is None
        self._lock = threading.Lock()
        self._parts_made = 0
        self._steps_left = 1
        self._is_blocked = False

    def first_step(self) -> Step:
        job, past = self._job, self.past
        part = FilePart(
            begin_at=past.next_tests if self._budget and job.setting.suite.split and not job.done else (),
            part_starts=tuple(self._division or ()) if job.setting.suite.split else (),
            divide_above=_LONG_FILE_SECONDS if self._may_divide else None,
        )
        if past.failing or past.content != job.unit.content:
            stage = Stage.FAILED_OR_CHANGED
        else:
            stage = Stage.LEFT_OUT if past.is_unfinished else Stage.OTHER_TURNS
        return Step(self, replace(job, part=part), stage, expected_seconds(job, past))

    def run(self, step: Step, host: Host) -> list[Step]:
        """Run a step, and return those that follow from it."""
        if self._would_miss_its_failures(step):
            # Only this file's turn tells which tests are left, and its parts run these again in their place.
            part = FilePart(number=self._next_number(), failed_before=self.past.failing)
            self._perform(replace(step.job, part=part), host)
            return [replace(step, stage=Stage.LEFT_OUT)]

        record = self._perform(step.job, host)
        following: list[Step] = []
        starts: list[str] = []
        if isinstance(record.end, Ended):
            following = self._remaining_parts(step.job, record)
            starts = [later.job.part.only[0] for later in following]
            if following and record.collected:
                starts += starting_at(record.collected.tests, step.job.part.begin_at)[:1]
            following += self._with_more_chips(step.job, record)
        elif step.skips and not record.seconds_by_test:
            self._emit(step.skips)
            record.end = Ended(*step.job.unit.key, 0.0)
        self._record_end(record, len(following), starts)
        return following

    def _would_miss_its_failures(self, step: Step) -> bool:
        """Whether a file's turn may end before it gets to the tests that failed last time."""
        turn, past = step.job.turn, self.past
        if not turn or step.stage != Stage.FAILED_OR_CHANGED or not past.failing or step.job.done:
            return False
        return past.is_unfinished or (past.seconds or 0) > turn.seconds

    def _perform(self, job: Job, host: Host) -> _JobRecord:
        """Run a job, and pass on its events but for its end, and for the skips that more chips may replace."""
        record = _JobRecord()
        chips = job.setting.demand.chips
        source = job.setting.text_of(job.unit.file) if chips else ""

        def follow(events: Sequence[Event | Log]) -> None:
            passed_on = []
            for event in events:
                if isinstance(event, Ended | Blocked):
                    record.end = event
                    continue
                if isinstance(event, Collected):
                    record.collected = event
                elif isinstance(event, Result):
                    record.seconds_by_test[event.id] = event.seconds
                    if chips and (needed := more_chips.needed_by(event, source)) > chips:
                        record.want_chips[needed].append(event)
                        continue
                passed_on.append(event)
            self._emit(passed_on)

        host.run(job, follow)
        if self._budget:
            with self._lock:
                self._budget.count_job(record.start_up, len(record.seconds_by_test))
        return record

    def _remaining_parts(self, job: Job, record: _JobRecord) -> list[Step]:
        tests = record.collected.tests if record.collected else list(job.part.only)
        # The tests before the one at which this run began come last, and in a process of their own.
        starts = {*job.part.part_starts, *tests[:1]}
        remaining = [
            test
            for test in starting_at(tests, job.part.begin_at)
            if test not in record.seconds_by_test and test not in job.done
        ]
        if self._may_divide:
            starts.update(even_starts(remaining, record.pace, record.start_up))
        steps = []
        for place, only in enumerate(divided_at(remaining, starts)):
            later = self._job_for(only, job, record)
            steps.append(Step(self, later, Stage.REST, record.pace * len(only), place))
        return steps

    def _with_more_chips(self, job: Job, record: _JobRecord) -> list[Step]:
        steps = []
        for chips, skips in record.want_chips.items():
            tests = [skip.id for skip in skips]
            # A file that skipped itself starts again from the top.
            again = replace(job, turn=None) if job.unit.file in tests else self._job_for(tests, job, record)
            setting = replace(job.setting, suite=job.setting.suite.model_copy(update={"chips": chips}))
            steps.append(Step(self, replace(again, setting=setting), Stage.MORE_CHIPS, 0.0, skips=tuple(skips)))
        return steps

    def _job_for(self, tests: Sequence[str], earlier: Job, record: _JobRecord) -> Job:
        part = FilePart(
            number=self._next_number(),
            only=tuple(tests),
            identities=record.collected.identities if record.collected else earlier.part.identities,
            divide_above=_LONG_PART_SECONDS if self._may_divide else None,
        )
        return replace(earlier, part=part, done=frozenset(), passed=(), turn=None)

    def _next_number(self) -> int:
        with self._lock:
            self._parts_made += 1
            return self._parts_made

    def _record_end(self, record: _JobRecord, following: int, starts: list[str]) -> None:
        """Record that a part has ended or, with the last, the file. `--resume` tries a blocked file again."""
        end = record.end
        assert end is not None
        with self._lock:
            self._steps_left += following - 1
            self._is_blocked |= isinstance(end, Blocked)
            if isinstance(end, Ended) and (self._steps_left or self._is_blocked):
                self._emit([Paused(*self._job.unit.key, end.seconds, starts, end.peak_memory, end.chip_time)])
            else:
                self._emit([end])


def even_starts(tests: Sequence[str], pace: float, start_up: float) -> list[str]:
    """Return the first tests of equal parts. A power of two keeps their number the same on a slightly slower host."""
    shortest = max(_SHORTEST_PART_SECONDS, _LEAST_STARTS_IN_PART * start_up)
    most = min(pace * len(tests) / shortest, len(tests) / FEWEST_TESTS_IN_PART, MOST_PARTS)
    count = 2 ** int(math.log2(max(1, most)))
    return [tests[len(tests) * part // count] for part in range(1, count)]


def divided_at(tests: Sequence[str], starts: Collection[str]) -> list[list[str]]:
    parts: list[list[str]] = []
    for test in tests:
        if not parts or test in starts:
            parts.append([])
        parts[-1].append(test)
    return parts
