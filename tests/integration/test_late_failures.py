"""No failure is lost for coming late: after its test, after the last test, at exit, or on another chip."""

import shutil
import subprocess

import pytest

from support.project import PASSING

AFTER_THE_LAST_TEST = """
    import atexit, multiprocessing, os, threading, time, unittest
    def check(what): assert False, what
    def once_finished(what):
        while not os.path.exists("NOTES/finished"): time.sleep(0.05)
        time.sleep(0.5)
        check(what)
    class Child(multiprocessing.get_context("fork").Process):
        def run(self): once_finished("process")
    class Doomed:
        def __del__(self): assert False, "global"
    doomed = Doomed()
    at_import = threading.Thread(target=check, args=["import"]); at_import.start(); at_import.join()
    unittest.addModuleCleanup(check, "module")

    def test_thread(): threading.Thread(target=once_finished, args=["thread"]).start()
    def test_process(): Child().start()
    def test_fork():
        if not os.fork(): once_finished("fork")
    def test_exit_handler(): atexit.register(lambda: check("handler"))
    def test_innocent(): open("NOTES/finished", "w").close()
"""


@pytest.mark.parametrize("version", ["pytest==8.3.2", "pytest>=9"])
def test_a_failure_after_the_last_test_goes_to_what_caused_it(project, version):
    project.suite({"test_a.py": AFTER_THE_LAST_TEST}, defaults={"packages": [version]})
    run = project.run(expect=None)
    words = {"test_thread": "thread", "test_process": "process", "test_fork": "fork", "test_exit_handler": "handler"}
    assert run.outcomes == dict.fromkeys(words, "failed") | {"test_innocent": "passed", "test_a.py": "error"}
    for name, word in words.items():
        assert f"AssertionError: {word}" in run.tests[name]["message"]
    for word in ("import", "module", "global"):
        assert f"AssertionError: {word}" in run.tests["test_a.py"]["message"]


def test_a_crash_at_exit_shows_after_other_files_have_ended_well(project, ascend, toy_pair, unavailable):
    shutil.which("gcc") or unavailable("gcc is not installed")
    code = "void abort(void); int armed; __attribute__((destructor)) void bomb(void) { if (armed) abort(); }"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", project.notes / "bomb.so"], input=code, text=True, check=True
    )
    armed = "ctypes.c_int.in_dll(ctypes.CDLL('NOTES/bomb.so'), 'armed').value"
    bombs = {
        "test_c_handler.py": "libc = ctypes.CDLL(None); libc['__cxa_atexit'](libc.abort, None, None)",
        "test_held.py": "class Bomb:\n    def __del__(self, abort=os.abort): abort()\nsys.bomb = Bomb()",
        "test_library.py": f"{armed} = 1",
    }
    # The longest files go first.
    harmless = {"test_first.py": "#" * 9000, "test_second.py": f"{armed} = 0 {'#' * 8000}", "test_last.py": ""}
    files = {name: f"import ctypes, os, sys\n{text}\n{PASSING}" for name, text in (harmless | bombs).items()}
    files["test_child.py"] = "import ctypes, os\ndef test_status():\n"
    files["test_child.py"] += "    assert os.waitpid(os.fork() or ctypes.PyDLL(None).exit(7), 0)[1] >> 8 == 7\n"
    project.suite(files, envs=[], extra=f"[env.one]\n{toy_pair}")
    run = project.run("-j1", expect=3)
    assert {line["id"] for line in run.lines if line["outcome"] != "passed"} == set(bombs)
    assert {line["start"] for line in run.lines} == {"forked"}


def test_a_late_error_of_any_of_the_jobs_chips_fails_its_test(project, ascend, toy_pair):
    conftest = """
        import torch, torch_npu
        torch.npu.faulted = []
        def synchronize(device="npu:0"):
            if device in torch.npu.faulted: raise RuntimeError("error code is 507015")
        torch.npu.synchronize = synchronize
    """
    tests = "import torch\ndef test_second(): torch.ones(1, 'npu:1'); torch.npu.faulted.append('npu:1')\n"
    files = {"conftest.py": conftest, "test_a.py": tests + PASSING}
    project.suite(files, envs=[], extra=f"[env.one]\n{toy_pair}", chips=2)
    run = project.run(expect=1)
    assert run.outcomes == {"test_second": "failed", "test_ok": "passed"}
    assert "507015" in run.tests["test_second"]["message"]
