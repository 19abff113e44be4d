"""The Python API, and the debug log."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import npumatrix
from support.project import PASSING, wait_for

SQRT = "import math\ndef test_sqrt(): assert math.sqrt(4) == {}\n"
WAITING = "import os, time\ndef test_waits():\n    while not os.path.exists('NOTES/go'): time.sleep(0.05)\n"


@pytest.fixture
def matrix(project, monkeypatch):
    monkeypatch.chdir(project.root)
    with mock.patch.dict(os.environ, project.variables, clear=True):
        yield "matrix.toml"


def test_two_runs_in_one_process_can_be_read_and_compared(project, matrix, capfd):
    project.suite({"test_a.py": SQRT.format(2)}, envs=["one", "two"], apis=["math.sqrt"])
    good = npumatrix.run(matrix, envs=["one"], results="results")
    project.write("src/test_a.py", SQRT.format(3))
    bad = npumatrix.run(matrix, envs=["one"], results="results")

    assert (good.exit_status, bad.exit_status) == (0, 1)
    assert [(cell.api, cell.env, cell.status, cell.proof) for cell in good.cells] == [
        ("math.sqrt", "one", "pass", "called")
    ]
    stored = npumatrix.load_run("results/latest")
    assert [(test.id, test.env, test.outcome) for test in stored.tests] == [("test_a.py::test_sqrt", "one", "failed")]
    assert npumatrix.diff(good, bad).regressed
    assert not npumatrix.signoff(good).granted
    assert capfd.readouterr() == ("", "")


def test_stopping_a_run_in_one_thread_leaves_another_going(project, matrix):
    project.suite({"test_a.py": WAITING})
    stop = threading.Event()
    with ThreadPoolExecutor(2) as pool:
        stopped = pool.submit(npumatrix.run, matrix, results="stopped", stop=stop)
        going = pool.submit(npumatrix.run, matrix, results="going")
        journals = [project.root / name / "latest/journal.jsonl" for name in ("stopped", "going")]
        wait_for(lambda: all(path.exists() and '"began"' in path.read_text() for path in journals))
        stop.set()
        assert stopped.result().exit_status == 3
        (project.notes / "go").touch()
        assert going.result().exit_status == 0
    assert (going.result().folder / "debug.log").read_text().count("is forked") == 1


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"envs": "one"}, "must be a list"),
        ({"envs": ["eno"]}, 'no environment "eno"'),
        ({"device": "gpu"}, 'no device "gpu"'),
        ({"jobs": 0}, "at least 1"),
        ({"shard": (3, 2)}, "from 1 to N"),
        ({"disabled_only": True}, "no chosen suite has a list"),
    ],
)
def test_bad_arguments_raise_before_any_run(project, matrix, arguments, complaint):
    project.suite({"test_a.py": PASSING})
    with pytest.raises(npumatrix.NpumatrixError, match=complaint):
        npumatrix.run(matrix, **arguments)
    assert not (project.root / "results").exists()


def test_an_internal_error_stays_in_its_job(project, matrix, monkeypatch):
    def break_on_one_file(job, text, emit):
        assert job.unit.file != "test_a.py", "a fault of ours"

    monkeypatch.setattr("npumatrix.execute.fixed_ports.is_fixed", break_on_one_file)
    project.suite({"test_a.py": PASSING, "test_b.py": PASSING})
    run = npumatrix.run(matrix)
    assert run.exit_status == 3
    assert {test.id: test.outcome for test in run.tests} == {"test_a.py": "error", "test_b.py::test_ok": "passed"}
    for log in ("debug.log", "logs/one/main/test_a.py.log"):
        assert "in break_on_one_file" in (run.folder / log).read_text()


def test_the_debug_log_tells_what_was_done_and_why_without_secrets(project, ascend):
    files = {"test_a.py": f"import os\nos.environ['MODE'] = '1'\n{PASSING}"}
    project.suite(files, vars={"MY_TOKEN": "tok-1234567"})
    run = project.run("-v", "-k", "ok or tok-1234567")
    debug_log = (run.folder / "debug.log").read_text()
    for part in ("npu-smi info", "status 0 after", "leases: ", "test_a.py starts fresh, because", "ok or ***"):
        assert part in debug_log
        assert part in run.stderr
    assert "tok-1234567" not in debug_log
