"""One outcome for each test, from pytest's reports and from the failures that pytest does not see."""

import ctypes
import sys
import threading
import unittest
from pathlib import Path
from types import SimpleNamespace

import pytest

from npumatrix.inside import wire
from npumatrix.inside.device import simulator
from npumatrix.inside.testing import outcomes
from npumatrix.inside.testing.limits import SimulatorLimits
from npumatrix.inside.testing.source_build import missing_part
from npumatrix.inside.testing.swallowed import SwallowedFailures

NO_OPERATOR = "RuntimeError: aclnnFoo or aclnnFooGetWorkspaceSize not in libopapi.so"


def report(outcome, when="call", text="", **more):
    longrepr = ("", 0, f"Skipped: {text}") if outcome == "skipped" else f"E {text}"
    return pytest.TestReport("t", ("", 0, ""), {}, outcome, longrepr, when, duration=1, **more)


class Counting:
    """One test after another, on a simulator that refuses what `refused` lists."""

    def __init__(self):
        self.refused, self.announced = [], []
        self.limits = SimulatorLimits()
        self.begin()

    def begin(self):
        self.tally = outcomes.Tally(self.announced.append, self.limits)

    def take_refused(self):
        refused, self.refused = self.refused, []
        return refused

    def subtest(self, name, error=None):
        subtest = SimpleNamespace(_subDescription=lambda: f"[{name}]")
        self.tally.add_subtest(None, subtest, error and (type(error), error, None))

    def end(self, *reports):
        for each in reports:
            self.tally.add_report(each)
        return self.tally.result("t")


@pytest.fixture
def test(monkeypatch):
    counting = Counting()
    monkeypatch.setattr(simulator, "_HOME", "/simulator")
    monkeypatch.setattr(simulator, "_take_logged_limits", counting.take_refused)
    return counting


@pytest.mark.parametrize(
    ("reports", "outcome", "phase", "start"),
    [
        ([report("passed", "setup"), report("passed"), report("passed", "teardown")], "passed", "call", ""),
        ([report("failed", "setup", "no fixture")], "error", "setup", "no fixture"),
        ([report("failed", text="wrong")], "failed", "call", "wrong"),
        ([report("skipped", text="later")], "skipped", "call", "later"),
        ([report("skipped"), report("failed", "teardown", "leak")], "error", "teardown", "in teardown: leak"),
        ([report("skipped", wasxfail="known")], "xfailed", "call", "known"),
        ([report("passed", wasxfail="")], "passed", "call", "passed, though marked xfail"),
        ([report("passed", "setup"), report("passed", "teardown")], "error", "setup", ""),
    ],
)
def test_the_worst_report_gives_the_outcome(test, reports, outcome, phase, start):
    result = test.end(*reports)
    assert (result.outcome, result.phase, result.details.partition("\n")[0]) == (outcome, phase, start)


def test_a_pass_after_a_plugins_rerun_is_flaky(test):
    result = test.end(report("rerun"), report("passed"))
    assert (result.outcome, result.flaky, result.seconds) == ("passed", True, 2)


def test_every_failing_subtest_is_kept_however_long_the_message(test):
    for number in range(40):
        test.subtest(number, AssertionError("x\n" * 3000))
    details = test.end(report("passed")).details
    assert all(f"subtest [{number}]: AssertionError" in details for number in range(40))


def test_failures_beyond_the_limit_of_a_message_are_counted(test, monkeypatch):
    monkeypatch.setattr(outcomes, "_MOST_KEPT", 100)
    for number in range(5):
        test.subtest(number, AssertionError("wrong"))
    assert test.end().details.endswith("further failures: 4")


def test_a_failure_is_announced_after_any_number_of_skipped_subtests(test):
    for _ in range(50):
        test.tally.add_skipped_subtest(SimpleNamespace(_subDescription=str), "no")
    test.subtest("last", AssertionError("wrong"))
    assert len(test.announced) == 1


def test_a_subtest_of_pytests_fixture_is_named_as_unittests_are(test):
    context = SimpleNamespace(msg="layout", kwargs={"dim": 2})
    assert test.end(report("failed", text="wrong", context=context)).details.startswith("subtest [layout] (dim=2): ")


@pytest.mark.parametrize("ending", [report("passed"), report("failed", text="wrong"), report("skipped", wasxfail="")])
def test_whatever_follows_a_limit_of_the_simulator_is_a_skip(test, ending):
    test.refused.append("HCCL")
    result = test.end(ending)
    assert (result.outcome, result.reason) == ("skipped", wire.Reason("simulator-limit", {"limit": "HCCL"}))
    assert not test.announced


@pytest.mark.parametrize("order", [["wrong", "refused"], ["refused", "wrong"]])
def test_a_wrong_value_stands_beside_a_subtest_that_was_refused(test, order):
    for name in order:
        test.subtest(name, AssertionError() if name == "wrong" else RuntimeError(NO_OPERATOR))
    result = test.end(report("passed"))
    assert result.outcome == "failed"
    assert "[wrong]" in result.details
    assert "[refused]" not in result.details


def test_a_wrong_value_means_nothing_once_a_refusal_has_been_caught(test):
    test.refused.append("HCCL")
    test.subtest("catches")
    test.subtest("wrong", AssertionError())
    assert test.end(report("passed")).outcome == "skipped"


def test_a_failure_stands_if_only_the_teardown_meets_a_limit(test):
    test.limits.note_failure_of_body()
    test.refused.append("HCCL")
    assert test.end(report("failed", text="wrong"), report("failed", "teardown", "refused")).outcome == "failed"


def test_a_limit_in_the_setup_of_a_class_skips_all_its_tests_and_no_other(test):
    test.refused.append("HCCL")
    for text, outcome in [("refused", "skipped"), ("refused", "skipped"), ("another", "error")]:
        assert test.end(report("failed", "setup", text)).outcome == outcome
        test.begin()


def failure_to_load(path):
    with pytest.raises(OSError, match="cannot open") as raised:
        ctypes.CDLL(path)
    return raised.value


def caused_by(cause, error):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "part"),
    [
        (failure_to_load("/v/torch/build/lib/libtorchbind_test.so"), "libtorchbind_test.so"),
        (failure_to_load("/v/torch/build/lib/libnovel_test.so"), "libnovel_test.so"),
        (failure_to_load("/caffe2:xnnpack_backend"), "caffe2:xnnpack_backend"),
        (OSError("Could not load this library: /v/torch/build/lib/libjitbackend_test.so"), "libjitbackend_test.so"),
        (AssertionError("/src/test/build/libcustom_ops.so"), "libcustom_ops.so"),
        (caused_by(ModuleNotFoundError(name="pytorch_openreg._C"), RuntimeError()), "pytorch_openreg"),
        (failure_to_load("/v/torch/build/lib/libtorch_npu.so"), ""),
        (failure_to_load("/v/torch/lib/libtorch_cpu.so"), ""),
        (failure_to_load("/src/build/libextension.so"), ""),
        (OSError("libascendcl.so: cannot open shared object file: No such file or directory"), ""),
        (AssertionError("libtorchbind_test.so gave 3, not 4"), ""),
        (ModuleNotFoundError(name="cv2"), ""),
    ],
)
def test_only_a_part_of_a_source_build_is_a_reason_to_skip(error, part):
    assert missing_part(error) == part
    assert outcomes.file_failure(error, "").outcome == ("skipped" if part else "error")


def test_a_built_library_that_is_there_and_does_not_load_is_a_failure(tmp_path):
    library = tmp_path / "libtorchbind_test.so"
    library.touch()
    assert not missing_part(OSError(f"Could not load this library: {library}"))


@pytest.fixture
def swallowed(tmp_path, monkeypatch):
    monkeypatch.setattr(threading, "excepthook", lambda _: None)
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)
    failures = SwallowedFailures(str(Path(__file__).parent), str(tmp_path))
    failures.reinstall()
    return failures


def in_thread(target, *arguments):
    thread = threading.Thread(target=target, args=arguments)
    thread.start()
    thread.join()
    return thread


def test_a_printed_failure_says_where_it_came_from(swallowed):
    class Doomed:
        def __del__(self):
            raise ValueError("in a destructor")

    swallowed.running_test = "t"
    thread = in_thread(lambda: pytest.fail("in a thread"))
    Doomed()
    first, second = swallowed.take()
    assert (first.code, first.thread, first.test) == ("failed-in-thread", thread, "t")
    assert (second.code, second.details.partition("\n")[0]) == ("failed-in-destructor", "ValueError: in a destructor")
    assert second.is_written_in(test_a_printed_failure_says_where_it_came_from)
    assert not second.is_written_in(in_thread)
    assert swallowed.take() == []


def test_a_librarys_own_errors_and_a_threads_exit_are_no_failures(swallowed):
    in_thread(unittest.TestCase().fail)
    in_thread(lambda: sys.exit(1))
    assert swallowed.take() == []
