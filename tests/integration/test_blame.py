"""Each fault lands on the test that caused it, and none reads as a plain pass."""

import pytest

from npumatrix.execute.file_run import MOST_TIMEOUTS
from support.project import PASSING

on_each_pytest = pytest.mark.parametrize("version", ["pytest==8.1.1", "pytest==8.3.2", "pytest>=9"])


@on_each_pytest
def test_a_failure_that_python_only_prints_fails_its_test(project, version):
    source = """
        import multiprocessing, os, threading, unittest
        def check(): assert 1 == 2, "swallowed"
        def test_thread():
            thread = threading.Thread(target=check); thread.start(); thread.join()
        def test_destructor():
            class Doomed:
                def __del__(self): check()
            Doomed()
        def test_fork():
            if child := os.fork(): os.waitpid(child, 0)
            else: check()
        def test_process():
            child = multiprocessing.get_context("fork").Process(target=check); child.start(); child.join()
        def test_returns_false(): return 1 == 2
        def test_innocent():
            if child := os.fork(): assert os.waitpid(child, 0)[1] == 0
        class TestWithInit:
            def __init__(self): pass
            def test_never_collected(self): check()
        class T(unittest.TestCase):
            async def test_never_awaited(self): check()
            def test_never_iterated(self): yield check()
            def test_method_returns_false(self): return False
    """
    project.suite({"test_a.py": source}, defaults={"packages": [version]})
    run = project.run(expect=1)
    swallowed = ["test_thread", "test_destructor", "test_fork", "test_process"]
    unchecked = ["test_returns_false", "test_method_returns_false", "test_never_awaited", "test_never_iterated"]
    others = {"test_innocent": "passed", "test_never_collected": "skipped"}
    assert run.outcomes == dict.fromkeys(swallowed + unchecked, "failed") | others
    assert all("swallowed" in run.tests[name]["message"].splitlines()[0] for name in swallowed)
    assert "TestWithInit" in run.tests["test_never_collected"]["message"]


def test_what_outlives_its_test_still_fails_that_test(project):
    source = """
        import gc, threading
        gc.disable()
        go, threads = threading.Event(), []
        def fail_later():
            go.wait(); assert False
        def test_leaves_a_thread():
            threads.append(threading.Thread(target=fail_later)); threads[0].start()
        def test_leaves_a_cycle():
            class Doomed:
                def __del__(self): assert False
            doomed = Doomed(); doomed.me = doomed
        def test_innocent():
            go.set(); threads[0].join()
    """
    project.suite({"test_a.py": source})
    expected = {"test_leaves_a_thread": "failed", "test_leaves_a_cycle": "failed", "test_innocent": "passed"}
    assert project.run(expect=1).outcomes == expected


def test_tests_that_a_conftest_deselects_are_listed(project):
    conftest = "def pytest_collection_modifyitems(items): items[:] = [i for i in items if 'slow' not in i.name]\n"
    project.suite({"conftest.py": conftest, "test_a.py": PASSING, "test_b.py": "def test_slow(): assert False\n"})
    run = project.run()
    assert run.outcomes == {"test_ok": "passed", "test_slow": "skipped"}
    assert "1 deselected" in run.stdout


# Each process numbers these parameters differently, as happens with a set of objects.
SHUFFLED = """
    import os, pytest
    turn = len(os.listdir("NOTES"))
    open(f"NOTES/{turn}", "w").close()
    OPS = [("add",), ("sub",), ("broken",), ("mul",)]
    @pytest.mark.parametrize("op", OPS[turn:] + OPS[:turn])
    def test_op(op):
        print("ran", op[0])
        if op[0] == "broken": FAULT
"""


def test_a_retry_runs_the_same_parameter_again(project):
    project.suite({"test_a.py": SHUFFLED.replace("FAULT", "assert False")}, retries=2)
    failed = project.run(expect=1).tests["test_op[op2]"]
    assert (failed["outcome"], failed["attempts"]) == ("failed", 3)


def test_a_new_process_runs_the_parameters_that_are_left(project):
    project.suite({"test_a.py": SHUFFLED.replace("FAULT", "os.abort()")})
    run = project.run(expect=1)
    assert list(run.outcomes.values()) == ["passed", "passed", "crashed", "passed"]
    log = (run.folder / run.lines[0]["log"]).read_text()
    assert [log.count(f"ran {name}") for name in ("add", "sub", "broken", "mul")] == [1, 1, 1, 1]
    assert "[npumatrix] a new process runs the remaining 1 test" in log


def test_ids_that_change_between_the_parts_of_a_file_are_named_as_the_cause(project):
    source = """
        import os, pytest
        @pytest.mark.parametrize("p", [f"{i}-{os.getpid()}" for i in range(100)])
        def test_p(p): pass
    """
    project.suite({"test_a.py": source})
    shards = [project.run("--shard", f"{number}/2").folder for number in (1, 2)]
    assert "ids differ from process to process" in project.call("merge", *shards, expect=3).stdout


def test_a_file_of_hanging_tests_is_given_up(project):
    source = "import time, pytest\n@pytest.mark.parametrize('n', range(500))\ndef test_n(n): time.sleep(1000)\n"
    project.suite({"test_a.py": source}, timeout=3)
    run = project.run(expect=3)
    assert list(run.outcomes.values()) == ["timeout"] * MOST_TIMEOUTS + ["not-run"] * (500 - MOST_TIMEOUTS)
    assert "given up after 5 of its tests had timed out" in run.tests["test_n[499]"]["message"]


def test_a_crash_under_pytest_forked_stays_with_its_test(project):
    source = "import os, pytest\n@pytest.mark.forked\ndef test_dies(): os.kill(os.getpid(), 9)\n"
    source += f"@pytest.mark.forked\n{PASSING}"
    project.suite({"test_a.py": source}, defaults={"packages": ["pytest==8.3.2", "pytest-forked"]})
    assert project.run(expect=1).outcomes == {"test_dies": "failed", "test_ok": "passed"}


def test_the_plugin_survives_tests_that_replace_what_it_uses(project):
    source = """
        import json, math, os, sys, time, unittest
        from unittest import mock
        class T(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                cls.enterClassContext(mock.patch.dict(os.environ, clear=True))
                for name in ("os.getpid", "os.write", "json.dumps", "json.loads", "builtins.open", "signal.pause"):
                    cls.enterClassContext(mock.patch(name))
            def test_sqrt_one(self): self.assertEqual(math.sqrt(1), 1)
            def test_sqrt_four(self): self.assertEqual(math.sqrt(4), 2)
    """
    project.suite({"test_a.py": source}, apis=["math.sqrt"])
    run = project.run()
    assert set(run.outcomes.values()) == {"passed"}
    assert run.column("proof") == {"math.sqrt": "called"}


@pytest.mark.parametrize("line", ['{"kind": "Novelty"}', '{"kind": "TestEnded", "id": 7}', '{"kind": "Te'])
def test_an_event_that_cannot_be_read_is_an_error_of_that_file_alone(project, line):
    source = f"""
        import os
        def test_writes(request):
            plugin = next(p for p in request.config.pluginmanager.get_plugins() if hasattr(p, "_channel"))
            os.write(plugin._channel._descriptor, {line.encode()!r} + b"\\n")
    """
    project.suite({"test_a.py": source, "test_b.py": PASSING})
    run = project.run(expect=3)
    assert run.outcomes == {"test_writes": "passed", "test_a.py": "error", "test_ok": "passed"}
    assert "cannot read" in run.tests["test_a.py"]["message"]
