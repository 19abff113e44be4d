"""Whatever a test does to its process, the others keep their true results: in a venv and in a container alike."""

import json
import signal
import uuid
from xml.etree import ElementTree

import pytest

from support.project import PASSING, processes_with, wait_for

pytestmark = pytest.mark.usefixtures("isolation")
on_each_pytest = pytest.mark.parametrize("version", ["pytest==8.1.1", "pytest==8.3.2", "pytest>=9"])
HANG_IN_C = "signal.signal(signal.SIGTERM, signal.SIG_IGN); ctypes.PyDLL(None).sleep(1000)"


def test_a_dead_process_costs_only_the_test_that_killed_it(project):
    source = """
        import ctypes, os, pytest
        def test_first(): pass
        def test_segfault(): ctypes.string_at(0)
        def test_between(): assert False
        def test_abort(): os.abort()
        def test_exit_zero(): os._exit(0)
        def test_pytest_exit(): pytest.exit("done", returncode=0)
        def test_kills_its_group(): os.killpg(0, 9)
        def test_last(): pass
    """
    project.suite({"test_a.py": source, "test_b.py": PASSING})
    run = project.run(expect=1)
    crashed = ["test_segfault", "test_abort", "test_exit_zero", "test_pytest_exit", "test_kills_its_group"]
    expected = {"test_first": "passed", "test_between": "failed", "test_last": "passed", "test_ok": "passed"}
    assert run.outcomes == expected | dict.fromkeys(crashed, "crashed")
    for name, sign in (("test_segfault", "SIGSEGV"), ("test_abort", "SIGABRT"), ("test_exit_zero", "status 0")):
        assert sign in run.tests[name]["message"]
        assert f"in {name}" in run.tests[name]["message"]


def test_hangs_are_ended_from_outside_with_their_stacks(project):
    hanging = f"import ctypes, signal\ndef test_hang(): {HANG_IN_C}\ndef test_after(): pass\n"
    project.suite({"test_a.py": hanging, "test_import.py": f"import ctypes, signal\n{HANG_IN_C}\n"}, timeout=4)
    run = project.run(expect=3)
    assert run.outcomes == {"test_hang": "timeout", "test_after": "passed", "test_import.py": "timeout"}
    assert "in test_hang" in run.tests["test_hang"]["message"]
    assert "test_import.py" in run.tests["test_import.py"]["message"]


def test_faults_outside_any_test_are_one_error_for_the_file(project):
    files = {
        "test_import_error.py": "import no_such_module\n",
        "test_import_crash.py": "import os; os.abort()\n",
        "test_import_exit.py": "import sys; sys.exit(0)\n",
        "test_exit_crash.py": "import atexit, os\natexit.register(os.abort)\ndef test_fine(): pass\n",
        "test_exit_hang.py": "import threading\ndef test_thread(): threading.Timer(1000, print).start()\n",
        "bad/conftest.py": "raise ValueError('bad conftest')\n",
        "bad/test_conftest.py": PASSING,
    }
    project.suite(files, timeout=4)
    run = project.run(expect=3)
    errors = {name: "error" for name in files if "test_" in name}
    assert run.outcomes == errors | {"test_fine": "passed", "test_thread": "passed"}
    assert run.column()["test_exit_crash.py"] == "error"
    assert "no_such_module" in run.tests["test_import_error.py"]["message"]
    assert "bad conftest" in run.tests["bad/test_conftest.py"]["message"]


@on_each_pytest
def test_a_file_with_failures_ends_cleanly_and_logs_its_own_ids(project, version):
    source = """
        import math, pytest
        def test_sqrt(): assert math.sqrt(4) == 2
        @pytest.mark.parametrize("value", ["a::b"])
        def test_fails(value): assert False
        def test_errs(no_such_fixture): pass
        def test_skips(): pytest.skip()
    """
    project.suite({"test_a.py": source}, apis=["math.sqrt"], defaults={"packages": [version]})
    run = project.run(expect=1)
    assert sorted(run.outcomes.values()) == ["error", "failed", "passed", "skipped"]
    assert run.column("proof")["math.sqrt"] == "called"
    assert "FAILED test_a.py::test_fails[a::b]" in (run.folder / run.tests["test_sqrt"]["log"]).read_text()


@on_each_pytest
def test_the_worst_outcome_wins_and_all_messages_are_kept(project, version):
    source = """
        import os, unittest, pytest
        class TestSetUp(unittest.TestCase):
            @classmethod
            def setUpClass(cls): raise RuntimeError("no class")
            def test_one(self): pass
            def test_two(self): pass
        class TestSubtests(unittest.TestCase):
            def test_skip_then_fail(self):
                for i in range(3):
                    with self.subTest(i=i):
                        if i == 0: self.skipTest("first")
                        self.fail(f"broken {i}")
            def test_all_pass(self):
                for i in range(2):
                    with self.subTest(i=i): self.assertLess(i, 2)
            def test_all_skip(self):
                with self.subTest(): self.skipTest("not here")
            @unittest.expectedFailure
            def test_expected(self): self.fail()
            @unittest.expectedFailure
            def test_unexpected(self): pass
        @pytest.fixture
        def messy():
            yield
            raise OSError("no cleanup")
        @pytest.fixture
        def deadly():
            yield
            os.abort()
        def test_both(messy): assert False, "the body"
        def test_teardown(messy): pass
        def test_fails_then_dies(deadly): assert False, "last words"
    """
    project.suite({"test_a.py": source}, defaults={"packages": [version]})
    run = project.run(expect=1)
    assert run.outcomes == {
        **dict.fromkeys(["test_one", "test_two", "test_both", "test_teardown"], "error"),
        **dict.fromkeys(["test_skip_then_fail", "test_unexpected"], "failed"),
        "test_all_pass": "passed",
        "test_all_skip": "skipped",
        "test_expected": "xfailed",
        "test_fails_then_dies": "crashed",
    }
    for name, parts in {
        "test_skip_then_fail": ["first", "broken 1", "broken 2"],
        "test_both": ["the body", "no cleanup"],
        "test_fails_then_dies": ["SIGABRT", "last words"],
    }.items():
        assert all(part in run.tests[name]["message"] for part in parts)


def test_children_left_behind_are_ended(project):
    word = uuid.uuid4().hex
    source = f"""
        import multiprocessing, subprocess, sys, time
        def test_daemon():
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)", "{word}"], start_new_session=True)
        def test_joined_at_exit(): multiprocessing.get_context("fork").Process(target=time.sleep, args=[1000]).start()
    """
    project.suite({"test_a.py": source})
    assert set(project.run().outcomes.values()) == {"passed"}
    assert not processes_with(word)


def test_floods_and_garbage_leave_capped_logs_and_sound_reports(project):
    source = r"""
        import os, pytest
        def test_flood():
            os.write(1, b"HEAD")
            for _ in range(200): os.write(1, b"x" * 2**20)
        def test_bytes():
            os.write(2, b"\x00\xff\xfe\x1b]0;title\x07")
            pytest.fail("\x00 \x1b[31m \ud800 \uffff ]]> <b> 中文")
        def test_huge_message(): pytest.fail("y" * 5_000_000)
    """
    project.suite({"test_a.py": source})
    run = project.run(expect=1)
    assert run.outcomes == {"test_flood": "passed", "test_bytes": "failed", "test_huge_message": "failed"}
    log = (run.folder / run.tests["test_flood"]["log"]).read_text()
    assert len(log) < 3_000_000
    assert "HEAD" in log
    assert "bytes left out" in log
    assert len(ElementTree.parse(run.folder / "junit/one.xml").findall(".//failure")) == 2
    assert "中文" in run.tests["test_bytes"]["message"]
    for text in (run.output, log, *((run.folder / f"report.{kind}").read_text() for kind in ("md", "csv", "html"))):
        assert not {"\x00", "\x1b"} & set(text)


def test_exit_handlers_run_for_every_file_and_a_crash_in_them_shows(project):
    bombs = {
        "handler": "atexit.register(os.abort)",
        "destructor": "class Bomb:\n    def __del__(self): os.abort()\nbomb = Bomb()",
    }
    files = {f"test_{name}.py": f"import atexit, os\n{bomb}\n{PASSING}" for name, bomb in bombs.items()}
    # The largest file runs first, and is the one that exits the long way.
    project.suite(files | {"test_first.py": PASSING + "#" * 500})
    run = project.run("-j1", expect=3)
    assert sorted(line["id"] for line in run.lines if line["outcome"] == "error") == sorted(files)


def test_a_pass_on_retry_is_flaky(project):
    source = """
        import os
        ran = []
        def test_spoiler(): ran.append(1)
        def test_flaky(): assert not ran, "spoiled"
        def test_broken(): assert False
    """
    project.suite({"test_a.py": source}, retries=2)
    run = project.run(expect=1)
    flaky = run.tests["test_flaky"]
    assert (flaky["outcome"], flaky["flaky"], flaky["attempts"], flaky["start"]) == ("passed", True, 2, "fresh")
    assert "spoiled" in flaky["message"]
    assert run.tests["test_broken"]["attempts"] == 3
    assert "(flaky)" in project.run("-k", "not broken").stdout


def waiting_project(project):
    """Its second test waits, with a stubborn child, as long as all three tests run together."""
    word = uuid.uuid4().hex
    source = f"""
        import os, signal, subprocess, sys, time
        def test_before(): pass
        def test_waits(request):
            if len(request.session.items) == 3:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                command = [sys.executable, "-c", "import time; time.sleep(1000)", "{word}"]
                subprocess.run(command, start_new_session=True)
        def test_after(): pass
    """
    project.suite({"test_a.py": source, "test_b.py": PASSING})
    process = project.start("run", "-j1")
    wait_for(
        lambda: (
            processes_with(word)
            and project.journal_has(
                '"began","env":"one","suite":"main","file":"test_a.py","id":"test_a.py::test_waits"'
            )
        )
    )
    return process, word


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_reports_what_it_has(project, number):
    process, word = waiting_project(project)
    process.send_signal(number)
    run = project.finish(process, expect=3)
    assert not processes_with(word)
    assert run.outcomes == {
        "test_before": "passed",
        **dict.fromkeys(["test_waits", "test_after", "test_b.py"], "not-run"),
    }
    assert not run.report["complete"]


def test_a_killed_run_leaves_no_process_and_can_be_resumed(project):
    process, word = waiting_project(project)
    assert "still going" in project.run("--resume", expect=2).stderr
    process.kill()
    project.finish(process)
    wait_for(lambda: not processes_with(word))
    journal = project.root / "results/latest/journal.jsonl"
    with journal.open("a") as stream:
        stream.write('{"event":"result","env":"one","suite":"main","fi')
    assert "INCOMPLETE" in project.call("report", expect=3).stdout

    project.write("src/test_b.py", PASSING + "# changed\n")
    assert "source src has changed" in project.run("--resume", expect=2).stderr
    project.write("src/test_b.py", PASSING)
    run = project.run("--resume")
    assert run.outcomes == dict.fromkeys(["test_before", "test_waits", "test_after", "test_ok"], "passed")
    events = [json.loads(line) for line in journal.read_text().splitlines()]
    assert sum(event["event"] == "began" and event["id"].endswith("test_before") for event in events) == 1
