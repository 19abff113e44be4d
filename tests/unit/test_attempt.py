"""How the events of one test process become results, however the process ends."""

import signal
from types import SimpleNamespace
from typing import get_args

import pytest

from npumatrix.execute.attempt import Attempt, Round
from npumatrix.inside import wire
from npumatrix.inside.observing.facts import CallFacts, Comparison, Observation
from npumatrix.store.events import Began, Collected, Log, Notice, Process, Result, Unit

FILE, A, B = "test_x.py", "test_x.py::a", "test_x.py::b"
COLLECTED = wire.TestsFound([A, B], [A, B], 2, [], {A: ["torch.neg"]}, {A: "add"}, {})
SEEN = Observation({"torch.neg": CallFacts(returned_on=("device",))}, used_device=True)
CLEAN_END = [wire.TaskFinished(0, ""), wire.Exited(0)]
CRASH = wire.Exited(-signal.SIGSEGV, stacks="the stacks", output="the last words")
TIMEOUT = wire.Exited(None, "timeout")
OUT_OF_MEMORY = wire.Exited(None, "memory", memory=wire.MemoryUse(8 * 10**9, 8_100_000_000))
HOST_FULL = wire.Exited(None, "host-memory", memory=wire.MemoryUse(8 * 10**9, 2_500_000_000))


def ran(test, outcome="passed", **more):
    return [wire.TestBegan(test), wire.TestEnded(test, outcome, **more)]


BOTH_PASS = [COLLECTED, *ran(A), *ran(B)]


class Followed:
    def __init__(self, *events, **round_):
        suite = SimpleNamespace(apis=["torch.neg", "torch.abs"])
        setting = SimpleNamespace(timeout=30, suite=suite, text_of=lambda _: "torch.neg(x)")
        job = SimpleNamespace(unit=Unit("env", "suite", FILE), setting=setting)
        self.attempt = Attempt(job, Round(**round_), Process(log="x.log"))
        self.lines = [line for event in events for line in self.attempt.translate(event)]
        self.results = {line.id: line for line in self.of(Result)}
        self.outcomes = {test: result.outcome for test, result in self.results.items()}
        self.remaining = list(self.attempt.remaining)

    def of(self, kind):
        return [line for line in self.lines if isinstance(line, kind)]


def test_a_clean_process_leaves_nothing_to_do():
    start = [wire.Preloaded(["pytest"]), wire.Printed("hello"), wire.Unresolved(["torch.gone"])]
    run = Followed(*start, *BOTH_PASS, *CLEAN_END)
    assert run.outcomes == {A: "passed", B: "passed"}
    assert (run.remaining, run.attempt.suspicion, run.attempt.unresolved) == ([], "", ["torch.gone"])
    assert [line.id for line in run.of(Began)] == [A, B]
    assert run.of(Log) == [Log("x.log", "hello")]
    assert run.of(Collected)[0].identities == run.attempt.identities == {A: "add"}


def test_a_result_keeps_what_was_seen():
    ended = ran(A, "failed", details="boom", seconds=2, observation=SEEN, comparison=Comparison("forward", "wrong"))
    run = Followed(COLLECTED, *ended, attempt=2)
    result = run.results[A]
    assert (result.message, result.seconds, result.attempt, result.marks) == ("boom", 2, 2, ("torch.neg",))
    assert (result.calls["torch.neg"].returned_on, result.comparison.finding) == (("device",), "wrong")
    assert list(run.attempt.failed) == [A]


def test_a_reason_is_put_into_words():
    disabled = wire.Reason("disabled", {"list": "src:off.json", "reason": "slow"})
    result = Followed(COLLECTED, wire.TestEnded(A, "skipped", "setup", disabled)).results[A]
    assert (result.code, result.message) == ("disabled", "disabled by src:off.json: slow")


@pytest.mark.parametrize(
    ("ending", "outcome", "words"),
    [
        (CRASH, "crashed", "killed by SIGSEGV during the test"),
        (wire.Exited(0), "crashed", "exited with status 0 during the test"),
        (wire.Exited(None, "lost"), "crashed", "lost with its server"),
        (TIMEOUT, "timeout", "timed out after 30 s"),
        (OUT_OF_MEMORY, "crashed", "memory limit of 8GB during the test"),
        (HOST_FULL, "crashed", "stopped at 2.5GB"),
    ],
)
def test_the_running_test_takes_the_blame_and_keeps_its_calls_and_failures(ending, outcome, words):
    run = Followed(COLLECTED, wire.TestBegan(A), wire.Seen(SEEN), wire.Failing("a subtest"), ending)
    assert (run.outcomes, run.remaining) == ({A: outcome}, [B])
    assert words in run.results[A].message
    assert "a subtest" in run.results[A].message
    assert "torch.neg" in run.results[A].calls
    assert run.attempt.suspicion
    assert run.attempt.timed_out == (outcome == "timeout")


@pytest.mark.parametrize(
    ("events", "outcomes", "words"),
    [
        ([CRASH], {FILE: "error"}, "while the file was being collected"),
        ([TIMEOUT], {FILE: "timeout"}, "while the file was being collected"),
        ([COLLECTED, CRASH], {FILE: "error", A: "not-run", B: "not-run"}, "between tests"),
        ([COLLECTED, *ran(A), wire.Exited(0)], {FILE: "error", A: "passed"}, "between tests"),
        ([wire.TaskFinished(4, ""), wire.Exited(0)], {FILE: "error"}, "pytest ended with status 4"),
        ([wire.FileEnded("skipped"), wire.TaskFinished(3, ""), wire.Exited(0)], {FILE: "error"}, "status 3"),
    ],
)
def test_the_file_takes_the_blame_when_no_test_is_running(events, outcomes, words):
    run = Followed(*events)
    assert run.outcomes == outcomes
    assert words in run.results[FILE].message
    assert run.results[FILE].marks == ("torch.neg",)


@pytest.mark.parametrize(
    "ending",
    [
        [wire.TaskFinished(0, ""), CRASH],
        [wire.TaskFinished(0, ""), TIMEOUT],
        [wire.TaskFinished(0, ""), OUT_OF_MEMORY],
        [wire.TaskFinished(1, ""), wire.Exited(0)],
        [wire.FileEnded("skipped", reason=wire.Reason("switched-off")), wire.TaskFinished(1, ""), wire.Exited(0)],
        [wire.FailedLater("", wire.Reason("failed-in-cleanup", {"error": "boom"}), ""), *CLEAN_END],
    ],
)
def test_a_failure_after_the_last_test_is_the_files(ending):
    run = Followed(*BOTH_PASS, *ending)
    assert run.outcomes == {A: "passed", B: "passed", FILE: "error"}
    assert run.results[FILE].phase == "exit"


def test_a_failure_that_was_taken_for_a_skip_explains_pytests_status():
    limit = wire.Reason("simulator-limit", {"limit": "HCCL"})
    ending = [wire.TaskFinished(1, ""), wire.Exited(0)]
    assert FILE not in Followed(COLLECTED, *ran(A), *ran(B, "skipped", reason=limit), *ending).outcomes
    assert Followed(wire.FileEnded("skipped", reason=limit), *ending).outcomes == {FILE: "skipped"}
    assert Followed(wire.FileEnded("skipped", reason=limit), *BOTH_PASS, *ending).outcomes[FILE] == "skipped"


def test_an_earlier_tests_late_failure_does_not_end_the_running_test():
    late = wire.FailedLater(A, wire.Reason("failed-in-thread", {"error": "boom"}), "")
    run = Followed(COLLECTED, *ran(A), wire.TestBegan(B), late, late, CRASH)
    assert run.outcomes == {A: "failed", B: "crashed"}
    assert list(run.attempt.failed) == [A, B]


def test_a_test_is_not_blamed_for_memory_that_earlier_tests_may_hold():
    run = Followed(COLLECTED, *ran(A), wire.TestBegan(B), OUT_OF_MEMORY)
    assert (run.outcomes, run.remaining, run.attempt.peak_memory) == ({A: "passed"}, [B], 8_100_000_000)
    assert Followed(COLLECTED, *ran(A), wire.TestBegan(B), wire.Failing("x"), OUT_OF_MEMORY).outcomes[B] == "crashed"
    left_out = wire.TestEnded(A, "skipped", "setup", wire.Reason("deselected"))
    assert Followed(COLLECTED, left_out, wire.TestBegan(B), OUT_OF_MEMORY).outcomes[B] == "crashed"


def test_a_full_host_is_not_the_tests_failure():
    run = Followed(COLLECTED, wire.TestBegan(A), HOST_FULL)
    assert run.results[A].could_not_run
    assert (list(run.attempt.failed), run.remaining) == ([], [B])


def test_a_process_that_is_replaced_on_purpose_blames_nobody():
    fresh = Followed(wire.NeedsFreshProcess("it sets X"), wire.Exited(-signal.SIGKILL))
    assert (fresh.lines, fresh.attempt.needs_fresh) == ([], "it sets X")
    poisoned = Followed(COLLECTED, *ran(A), wire.Poisoned("ECC"), wire.Exited(None, "poisoned"))
    assert (poisoned.outcomes, poisoned.remaining, poisoned.attempt.suspicion) == ({A: "passed"}, [B], "ECC")
    handed_back = Followed(COLLECTED, *ran(A), wire.HandedBack(), *CLEAN_END)
    assert (handed_back.outcomes, handed_back.remaining, handed_back.attempt.handed_back) == ({A: "passed"}, [B], True)


def test_a_test_that_outlasts_its_turn_is_put_off_unless_it_has_failed():
    slow = Followed(COLLECTED, wire.TestBegan(A), TIMEOUT, patience=5)
    assert (slow.outcomes, slow.remaining) == ({}, [A, B])
    assert (slow.attempt.handed_back, slow.attempt.timed_out) == (True, False)
    failing = Followed(COLLECTED, wire.TestBegan(A), wire.Failing("a subtest"), TIMEOUT, patience=5)
    assert (failing.outcomes, failing.results[A].message) == ({A: "failed"}, "a subtest")


def test_a_test_that_a_new_process_does_not_find_is_not_run():
    run = Followed(COLLECTED, only=(A, B, "test_x.py::gone"))
    assert (run.outcomes, run.remaining, run.of(Collected)) == ({"test_x.py::gone": "not-run"}, [A, B], [])


def test_a_missing_interface_is_a_warning():
    (notice,) = Followed(wire.InterfaceMissing("torch._x", "less is seen")).of(Notice)
    assert (notice.env, notice.code) == ("env", "interface-missing")


@pytest.mark.parametrize(
    "event", [wire.Malformed("?"), wire.TorchImported(), wire.TestEnded(A, "passed", reason=wire.Reason("novelty"))]
)
def test_an_event_that_makes_no_sense_is_an_error_of_the_file(event):
    run = Followed(COLLECTED, wire.TestBegan(A), event, *CLEAN_END)
    assert (run.outcomes[FILE], run.outcomes[A]) == ("error", "not-run")


def test_only_the_events_of_other_tasks_have_no_handler():
    unhandled = set(get_args(wire.Event)) - set(Followed().attempt._handlers)
    assert unhandled == {wire.TorchImported, wire.ProbeFailed, wire.ApisMissing}


def test_the_error_of_an_abort_is_quoted_from_above_its_backtrace():
    output = "terminate called after throwing an instance of 'c10::Error'\n  what():  Key already registered\n"
    output += "frame #0: c10::Error::Error\n" * 60
    message = Followed(wire.Exited(-signal.SIGABRT, output=output)).results[FILE].message
    assert "what():  Key already registered" in message.split("\n\n")[1]


def test_the_value_check_is_timed_from_each_apis_first_rerun(monkeypatch):
    clock = iter([100, 103])
    monkeypatch.setattr("npumatrix.execute.attempt.time", SimpleNamespace(monotonic=clock.__next__))
    reruns = [wire.RerunBegan(A, "torch.neg", 30)] * 2 + [wire.RerunsEnded(A, "torch.neg", "noticed")]
    followed = Followed(*reruns, wire.RerunsEnded(A, "torch.abs", "no-values"))
    assert followed.attempt.seconds_in_reruns == 3
