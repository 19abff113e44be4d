"""Retries, counts and a run's exit status."""

import pytest

from npumatrix.store.events import Unit
from npumatrix.verdict import status
from support.nights import Nights, waiver
from support.tables import result, run_of

PASS = result("test_ok")


@pytest.fixture
def night(tmp_path):
    return Nights(tmp_path)


def attempts(*outcomes):
    tries = [result("test_a", outcome, message=outcome, attempt=n) for n, outcome in enumerate(outcomes, 1)]
    [test] = run_of(tries).tests
    return test


def problem_codes(report):
    return [(problem.env, problem.code) for problem in status.problems(report.stored)]


def test_a_pass_on_a_retry_is_flaky_and_keeps_the_failure():
    test = attempts("failed", "passed")
    assert (test.outcome, test.flaky, test.earlier, test.crashed_before_passing) == ("passed", True, ("failed",), False)
    assert test.message == "passed on attempt 2, after: failed"


@pytest.mark.parametrize("before", [("crashed",), ("timeout",), ("crashed", "failed"), ("failed", "crashed")])
def test_a_retry_never_hides_a_crash(before):
    test = attempts(*before, "passed")
    assert test.crashed_before_passing
    assert test.code == "passed-after-crash"


@pytest.mark.parametrize(
    ("outcomes", "worst"),
    [(("failed", "skipped"), "failed"), (("crashed", "failed"), "crashed"), (("failed", "xfailed"), "failed")],
)
def test_only_a_pass_improves_on_a_failure(outcomes, worst):
    assert attempts(*outcomes).outcome == worst


def test_a_second_result_of_one_attempt_is_no_retry():
    [test] = run_of([result("test_a", "failed"), result("test_a")]).tests
    assert (test.outcome, test.flaky) == ("failed", False)


def test_each_way_of_not_running_is_counted_under_its_own_name():
    skips = [result(f"test_{code}", "skipped", code=code) for code in ("", "disabled", "deselected")]
    counts = run_of([*skips, result("test_x", "xfailed")]).counts["one"]
    assert counts == {"skipped": 1, "disabled": 1, "deselected": 1, "xfailed": 1}


@pytest.mark.parametrize("in_two", [[result("test_ok", "skipped", env="two")], []])
def test_a_column_in_which_nothing_ran_is_incomplete(night, in_two):
    report = night([PASS, *in_two], envs=("one", "two"))
    assert (report.exit_status, problem_codes(report)) == (3, [("two", "empty-column")])


def test_a_shard_may_leave_a_column_to_the_others(night):
    plan = {"other_shards": [Unit("two", "main", "test_a.py")]}
    assert night([PASS], envs=("one", "two"), plan=plan, selection={"shard": (1, 2)}).exit_status == 0


def test_a_filter_may_leave_a_column_no_file(night):
    assert night([PASS], envs=("one", "two"), selection={"changed": "HEAD"}).exit_status == 0


@pytest.mark.parametrize("phase", ["collection", "patch", "exit"])
def test_a_waived_file_that_cannot_run_leaves_the_run_good(night, phase):
    tests = [PASS, result("", "error", file="test_b.py", phase=phase)]
    assert night(tests).exit_status == 3
    assert night(tests, waivers=[waiver(test="test_b.py*")]).exit_status == 0


@pytest.mark.parametrize("phase", ["environment", "source", "interrupted"])
def test_a_waiver_for_a_file_does_not_excuse_a_broken_night(night, phase):
    tests = [PASS, result("", "error", file="test_b.py", phase=phase)]
    assert night(tests, waivers=[waiver(test="test_b.py*")]).exit_status == 3


def test_a_waived_file_does_not_excuse_a_column_of_skips(night):
    in_two = [result("test_ok", "skipped", env="two"), result("", "error", env="two", file="b.py", phase="collection")]
    assert night([PASS, *in_two], envs=("one", "two"), waivers=[waiver(test="b.py")]).exit_status == 3


@pytest.mark.parametrize(
    ("now", "exit_status"),
    [([result("test_b")], 0), ([result("test_b", "skipped")], 3), ([result("test_b", "xfailed")], 3), ([], 3)],
)
def test_a_rerun_is_good_only_if_each_failure_now_passes(night, now, exit_status):
    failed = night([result("test_a", "failed"), result("test_b", "failed")])
    assert night([result("test_a"), *now], selection={"rerun_of": str(failed.folder)}).exit_status == exit_status
