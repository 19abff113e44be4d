"""The runner's side of the value check: what it asks of each process, and what it believes of one after its reruns."""

import signal
from types import SimpleNamespace

import pytest

from npumatrix.execute.attempt import Attempt, Round
from npumatrix.execute.value_check import MOST_TESTS_FOR_AN_API, ValueCheck
from npumatrix.inside import wire
from npumatrix.inside.observing.facts import CallFacts, Observation
from npumatrix.plan.jobs import FilePart
from npumatrix.store.events import Checked, Process, Result, Unit

FILE, NEG = "test_x.py", "torch.neg"
A, B = f"{FILE}::test_neg_slow", f"{FILE}::test_neg_quick"
ON_DEVICE = CallFacts(direct=True, returned_on=("device",))
CLEAN_END = [wire.TaskFinished(0, ""), wire.Exited(0)]
CRASH = wire.Exited(-signal.SIGSEGV)
RERUN_OF_A = [wire.RerunBegan(A, NEG, 30), wire.RerunsEnded(A, NEG, "noticed")]


def found(*tests):
    return wire.TestsFound(list(tests), list(tests), len(tests), [], {}, {}, {})


def passed(test, seconds=0.0, call=ON_DEVICE):
    observation = Observation({NEG: call, "torch.ones": ON_DEVICE})
    return [wire.TestBegan(test), wire.TestEnded(test, "passed", seconds=seconds, observation=observation)]


class CheckedJob:
    def __init__(self, on_npu=True, builtin=None, earlier=()):
        suite = SimpleNamespace(apis=[NEG, "torch.ones"], map={}, infers_apis=False, observe=True, builtin=builtin)
        recipe = SimpleNamespace(on_npu=on_npu)
        setting = SimpleNamespace(timeout=60, suite=suite, recipe=recipe, text_of=lambda _: "")
        unit = Unit("env", "suite", FILE)
        self.job = SimpleNamespace(unit=unit, setting=setting, part=FilePart(), passed=earlier, procedure=None)
        self.check = ValueCheck(self.job)

    def process(self, *events, round_=None):
        """Return the results and findings of one process."""
        self.attempt = Attempt(self.job, round_ or Round(), Process())
        lines = [line for event in events for line in self.attempt.translate(event)]
        self.check.follow(lines)
        self.check.note_exit(self.attempt)
        return [line for line in lines if isinstance(line, Result | Checked)]

    def answer(self, folder):
        self.check.answer([wire.ReadyToCheck()], folder)
        return wire.decode_task((folder / wire.CHECKS_FILE).read_bytes())


def test_only_linked_apis_are_checked_and_the_quickest_test_comes_first(tmp_path):
    job = CheckedJob()
    results = job.process(found(A, B), *passed(A, 9.0), *passed(B, 0.5))
    assert [result.checks for result in results] == [{}, {}]
    assert job.answer(tmp_path) == wire.CheckValues({NEG: [B, A]}, {A: 60, B: 40})


@pytest.mark.parametrize(
    "call", [CallFacts(direct=True, returned_on=("cpu",)), CallFacts(True, ("device",), (), ("x",))]
)
def test_a_test_that_proves_nothing_anyway_is_not_run_again(tmp_path, call):
    job = CheckedJob()
    job.process(found(A), *passed(A, call=call))
    assert job.answer(tmp_path).tests == {}


@pytest.mark.parametrize("kind", [{"on_npu": False}, {"builtin": "conformance"}])
def test_cpu_runs_and_the_conformance_suite_are_not_held_to_it(kind):
    job = CheckedJob(**kind)
    (result,) = job.process(found(A), *passed(A), *CLEAN_END)
    assert (result.checks, job.check.is_wanted(Round()), job.check.next_round()) == (None, False, None)


def test_many_parameters_of_one_function_do_not_crowd_out_another(tmp_path):
    job = CheckedJob()
    tests = [*(f"{FILE}::test_neg_a[{number}]" for number in range(50)), A]
    job.process(found(*tests), *(event for test in tests for event in passed(test, 9.0 * (test == A))))
    chosen = job.answer(tmp_path).tests[NEG]
    assert (len(chosen), chosen[-1]) == (MOST_TESTS_FOR_AN_API, A)


def test_a_process_that_has_checked_its_tests_leaves_nothing_to_do():
    job = CheckedJob()
    lines = job.process(found(A, B), *passed(A), *passed(B), *RERUN_OF_A, *CLEAN_END)
    assert lines[2:] == [Checked("env", "suite", FILE, A, NEG, "noticed")]
    assert job.check.next_round() is None


@pytest.mark.parametrize(
    "ending",
    [
        [wire.TaskFinished(0, ""), CRASH],
        [wire.TaskFinished(1, ""), wire.Exited(0)],
        [wire.FailedLater(A, wire.Reason("failed-in-thread", {"error": "boom"}), ""), *CLEAN_END],
    ],
)
def test_a_bad_ending_after_reruns_counts_only_if_it_happens_without_them(ending):
    job = CheckedJob()
    result, _finding = job.process(found(A), *passed(A), *RERUN_OF_A, *ending)
    assert (result.outcome, job.attempt.failed) == ("passed", {})
    again = job.check.next_round()
    assert (again.purpose, again.only, job.check.is_wanted(again)) == ("exit", (A,), False)
    assert job.process(found(A), *passed(A), *CLEAN_END, round_=again) == []
    assert [line.troubled for line in job.process(found(A), *passed(A), *ending, round_=again)] == [True]


@pytest.mark.parametrize("death", [CRASH, wire.Exited(None, "timeout"), wire.Exited(None, "memory")])
def test_a_rerun_that_dies_is_inconclusive_and_another_process_tries_the_next_test(death):
    job = CheckedJob()
    lines = job.process(found(A, B), *passed(A), *passed(B), wire.RerunBegan(A, NEG, 30), death)
    assert lines[2:] == [Checked("env", "suite", FILE, A, NEG, "inconclusive")]
    assert (bool(job.attempt.suspicion), job.attempt.timed_out) == (True, False)
    assert job.check.next_round().purpose == "exit"
    assert job.check.next_round() == Round((B,), purpose="check")


def test_a_process_that_only_checks_gives_no_results_and_is_not_repeated_in_vain():
    job = CheckedJob()
    job.process(found(A, B), *passed(A), wire.TestBegan(B), CRASH)
    assert job.process(wire.FileEnded("error", details="no"), CRASH, round_=job.check.next_round()) == []
    assert job.check.next_round() is None


def test_a_resumed_job_checks_what_had_passed_before():
    (result,) = CheckedJob().process(found(A), *passed(A))
    assert CheckedJob(earlier=(result,)).check.next_round() == Round((A,), purpose="check")
    result.checks = {NEG: "unnoticed"}
    assert CheckedJob(earlier=(result,)).check.next_round() is None
