"""Turns, parts and the past, with a host that runs nothing: each test "takes" the seconds that it is given."""

import math
from types import SimpleNamespace

import pytest

from npumatrix.config.models import Env, Suite
from npumatrix.execute.scheduling import more_chips
from npumatrix.execute.scheduling.budget import Budget, fair_share
from npumatrix.execute.scheduling.parts import FileWork, even_starts
from npumatrix.execute.scheduling.scheduler import Scheduler
from npumatrix.plan import past as past_runs
from npumatrix.plan import shards
from npumatrix.plan.jobs import Job, JobSetting, Turn
from npumatrix.plan.past import FilePast, Past
from npumatrix.plan.suite_planner import Plan
from npumatrix.store.events import (
    Blocked,
    Collected,
    Column,
    Ended,
    LeftOut,
    Planned,
    Result,
    Selection,
    Started,
    SuitePlan,
    Unit,
)
from npumatrix.store.run import Run


class PaperHost:
    """Each test takes a second. `outcomes` may give a test's outcome, or the number of chips that it needs."""

    def __init__(self, files, outcomes, chips=8):
        self.files, self.outcomes, self.chips = files, outcomes, chips
        self.processes = []

    def slots(self, demand):
        return 1

    def waiting_slots(self, setting):
        return 0

    def close(self):
        pass

    def run(self, job, emit):
        key, part = job.unit.key, job.part
        if job.setting.demand.chips > self.chips:
            emit([Blocked(*key, "error", "environment", "too few chips")])
            return
        tests = [f"{job.unit.file}::t{number}" for number in range(self.files[job.unit.file])]
        mine = list(part.only or part.failed_before or self.first_part(tests, part))
        if job.turn:
            mine = mine[: int(job.turn.seconds)]
        elif part.divide_above and len(mine) > 8 + part.divide_above:
            mine = mine[:8]
        self.processes.append(mine)
        if not part.only:
            emit([Collected(*key, tests, len(tests))])
        emit([*(self.result(job, test) for test in mine), Ended(*key, len(mine))])

    def first_part(self, tests, part):
        tests = tests[tests.index(part.begin_at[0]) :] if part.begin_at else tests
        ends = [tests.index(start) for start in part.part_starts if start in tests[1:]]
        return tests[: min(ends, default=None)]

    def result(self, job, test):
        outcome = self.outcomes.get(test, "passed")
        if isinstance(outcome, int):
            lacks_chips = job.setting.demand.chips < outcome
            outcome, why = ("skipped", f"Need at least {outcome} NPUs") if lacks_chips else ("passed", "")
            return Result(*job.unit.key, test, outcome, why, seconds=1)
        return Result(*job.unit.key, test, outcome, seconds=1)


class FixedTurns(Budget):
    def turn(self, waiting, slots):
        return Turn(3, 10)


def job_for(root, file, content="a", **suite):
    (root / file).touch()
    recipe = SimpleNamespace(on_npu=True, device="sim", isolation="venv")
    setting = JobSetting(recipe, Env(), Suite(source="s", tests=["."], **suite), root)
    return Job(Unit("e", "s", file, content=content), setting)


@pytest.fixture
def night(tmp_path):
    """Runs the files, each with so many tests. The past carries over from call to call."""
    past = Past()

    def run(files, outcomes=(), *, turns=False, edited=(), chips=8, most_processes=None, **suite):
        jobs = [job_for(tmp_path, file, "b" if file in edited else "a", **suite) for file in files]
        stored = Run(tmp_path, Started(1, f"night {len(run.nights)}", "", "", "run", {"e": Column("sim")}, SUITES))
        stored.apply(Planned("digest", [job.unit for job in jobs]))
        host = PaperHost(files, dict(outcomes), chips)

        def emit(events):
            if most_processes is None or len(host.processes) <= most_processes:
                for event in events:
                    stored.apply(event)

        Scheduler(host, None, FixedTurns(3600) if turns else None).run(jobs, past, emit)
        for key, state in stored.files.items():
            if not state.complete:
                stored.apply(LeftOut(*key))
        past.update(past_runs.after(stored, past))
        run.nights.append(stored)
        return [f"{tests[0]}+{len(tests)}" for tests in host.processes][:most_processes], stored

    run.nights, run.past = [], past
    return run


@pytest.mark.parametrize(("chips_of_second", "started"), [(1, ["a", "b", "c", "d"]), (2, ["a", "b"])])
def test_jobs_get_ready_beyond_the_slots_unless_one_for_several_chips_would_starve(tmp_path, chips_of_second, started):
    host = SimpleNamespace(slots=lambda demand: 2 // demand.chips, waiting_slots=lambda setting: 2)
    scheduler = Scheduler(host, None, None)
    for file in "abcde":
        job = job_for(tmp_path, file, chips=chips_of_second if file == "b" else 1)
        scheduler._enqueue(FileWork(job, Past()[job.unit.key], None, print).first_step())
    taken = []
    while step := scheduler._take_next():
        taken.append(step.job.unit.file)
        scheduler._running[step.job.unit.file] = step.job.setting.demand
    assert taken == started


SUITES = {"s": SuitePlan(("e",))}


def test_a_long_file_is_divided_on_its_first_night_and_in_the_same_places_ever_after(night):
    first, run = night({"long": 40, "short": 10})
    assert sorted(first) == sorted(["short::t0+10", *(f"long::t{start}+8" for start in range(0, 40, 8))])
    assert (len(run.tests), all(state.complete for state in run.files.values())) == (50, True)
    for _ in range(2):
        assert sorted(night({"long": 40, "short": 10})[0]) == sorted(first)


def test_a_file_that_ran_whole_stays_whole_until_it_is_edited(night):
    assert night({"a": 10})[0] == ["a::t0+10"]
    assert night({"a": 40})[0] == ["a::t0+40"]
    assert len(night({"a": 40}, edited=["a"])[0]) > 1


@pytest.mark.parametrize("turns", [False, True])
def test_a_suite_may_forbid_dividing(night, turns):
    assert night({"a": 400}, turns=turns, split=False)[0] == ["a::t0+400"]


def test_every_file_has_a_turn_before_any_goes_on(night):
    order, run = night({"a": 6, "b": 2, "c": 6}, turns=True)
    assert order == ["a::t0+3", "b::t0+2", "c::t0+3", "a::t3+3", "c::t3+3"]
    assert not run.left_out


def test_what_failed_or_changed_comes_first(night):
    files = {"a": 2, "b": 9, "c": 2}
    night(files, {"b::t7": "failed"})
    assert night(files, turns=True, edited=["c"])[0][:4] == ["c::t0+2", "b::t7+1", "b::t0+3", "a::t0+2"]


def test_short_nights_get_round_to_every_test(night):
    files = {"a": 7, "b": 2, "c": 2}
    nights = [night(files, turns=True, most_processes=2)[0] for _ in range(3)]
    assert nights == [["a::t0+3", "b::t0+2"], ["c::t0+2", "a::t3+3"], ["b::t0+2", "a::t6+1"]]
    first = night.nights[0]
    assert ([state.unit.file for state in first.left_out], len(first.tests)) == (["a", "c"], 5)


@pytest.mark.parametrize(("later", "is_kept"), [("skipped", True), ("failed", True), ("passed", False)])
def test_a_failure_is_remembered_until_it_passes(night, later, is_kept):
    night({"a": 2, "b": 1}, {"a::t1": "crashed"})
    night({"b": 1})
    night({"a": 2}, {"a::t1": later})
    assert night.past["e", "s", "a"].failing == (("a::t1",) if is_kept else ())


def test_a_failure_is_forgotten_once_its_test_is_deleted(night):
    night({"a": 2}, {"a::t1": "failed"})
    night({"a": 1})
    assert night.past["e", "s", "a"].failing == ()


def test_a_test_gets_the_chips_that_it_skipped_for_if_the_host_has_them(night):
    _, run = night({"a": 4}, {"a::t1": 2, "a::t2": 4, "a::t3": 16})
    assert {test.id: test.outcome for test in run.tests} == {
        "a::t0": "passed",
        "a::t1": "passed",
        "a::t2": "passed",
        "a::t3": "skipped",
    }
    assert not run.left_out


@pytest.mark.parametrize(
    ("reason", "condition", "chips"),
    [
        ("only one GPU detected", "", 2),
        ("Multi-NPU condition not satisfied", "", 2),
        ("Need at least 4 CUDA devices", "", 4),
        ("fewer than 2 devices detected", "", 2),
        ("requires two npus", "", 2),
        ("no luck", "torch.npu.device_count() < 4", 4),
        ("no luck", "torch.npu.device_count() <= 1", 2),
        ("no luck", "not TEST_MULTIGPU", 2),
        ("no luck", "IS_WINDOWS", 0),
        ("Only runs on cuda", "", 0),
    ],
)
def test_how_many_chips_a_skip_asks_for(reason, condition, chips):
    source = f'@skipIf(device_count() < 8, "other")\n@skipIf({condition}, "{reason}")\ndef test_x(): pass'
    assert more_chips.needed_by(Result("e", "s", "f", "f::test_x", "skipped", reason), source) == chips


@pytest.mark.parametrize(("needs", "share"), [([1, 1, 50], 10), ([math.inf] * 3, 4), ([2, 4, 6], math.inf)])
def test_short_files_leave_their_time_to_the_long_ones(needs, share):
    assert fair_share(12, needs) == share


@pytest.mark.parametrize(("pace", "start_up", "parts"), [(0.01, 0, 2), (1, 0, 32), (1, 30, 4), (0, 0, 1)])
def test_a_part_is_long_enough_to_be_worth_its_start(pace, start_up, parts):
    assert len(even_starts(list(map(str, range(1000))), pace, start_up)) + 1 == parts


def shard(jobs, number, past):
    plan, planned = Plan(jobs=list(jobs)), Planned("", [job.unit for job in jobs])
    shards.keep_shard(plan, planned, (number, 2), past, resumed=None)
    return {job.unit.file: job.slice.of for job in plan.jobs}


def test_shards_cover_everything_once_and_balance_by_duration(tmp_path):
    jobs = [job_for(tmp_path, str(number)) for number in range(5)]
    past = Past({job.unit.key: FilePast(seconds=4 if job.unit.file == "3" else 1) for job in jobs})
    assert (set(shard(jobs, 1, past)), set(shard(jobs[::-1], 2, past))) == ({"3"}, {"0", "1", "2", "4"})


def test_every_shard_looks_at_a_file_that_generates_tests_unless_they_are_known_to_be_few(tmp_path):
    job = job_for(tmp_path, "a")
    (tmp_path / "a").write_text("instantiate_device_type_tests(TestOps, globals())")
    assert [shard([job], number, Past()) for number in (1, 2)] == [{"a": 2}, {"a": 2}]
    few = Past({job.unit.key: FilePast("a", seconds=1, tests=5)})
    assert [shard([job], number, few) for number in (1, 2)] == [{"a": 1}, {}]


def test_a_trial_of_a_branch_is_no_night():
    def header(**selection):
        return Started(1, "", "", "", "run", {}, {}, selection=Selection(**selection), config="/a/nightly.toml")

    assert past_runs.series_of(header(keyword="x")) == past_runs.series_of(header())
    assert past_runs.series_of(header(refs=(("s", "mine"),))) != past_runs.series_of(header())
