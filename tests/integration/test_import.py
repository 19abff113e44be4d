"""JUnit from real producers, and our own."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from npumatrix.api.reading import load_run
from npumatrix.cli import main
from support.project import SHARED

SAMPLES = SHARED / "junit/expected.json"
SOURCE = """
    import unittest, pytest
    attempts = []
    class TestSub(unittest.TestCase):
        def test_sqrt(self):
            for i in range(3):
                with self.subTest("case", i=i):
                    if i == 0: self.skipTest("first")
                    assert i != 1
        def test_fine(self):
            for i in range(2):
                with self.subTest(i=i): pass
    class TestBroken(unittest.TestCase):
        @classmethod
        def setUpClass(cls): raise RuntimeError("no class")
        def test_never(self): pass
    @pytest.mark.flaky(reruns=2)
    def test_flaky():
        attempts.append(1)
        assert len(attempts) > 1
    @pytest.mark.flaky(reruns=2)
    def test_always(): assert False
    @pytest.fixture
    def messy():
        yield
        raise OSError
    def test_twice(messy): assert False
    def test_interrupted(): raise KeyboardInterrupt
"""


@pytest.mark.parametrize(("name", "expected"), json.loads(SAMPLES.read_text()).items() if SAMPLES.exists() else [])
def test_public_samples(tmp_path, monkeypatch, capsys, name, expected):
    monkeypatch.chdir(tmp_path)
    status = main(["import", f"one={SAMPLES.parent / name}"])
    if "unreadable" in expected:
        assert (status, name in capsys.readouterr().err) == (2, True)
        assert not (tmp_path / "results").exists()
        return
    counts = Counter({"error": "errored", "xfailed": "skipped"}.get(t.outcome, t.outcome) for t in load_run().tests)
    assert counts == +Counter(expected)
    assert status == (1 if counts["failed"] + counts["errored"] else 0 if counts["passed"] else 3)


@pytest.mark.parametrize("packages", [["pytest==8.3.2", "pytest-subtests"], ["pytest>=9"]])
def test_pytests_own_oddities(project, packages):
    files = {"test/test_a.py": SOURCE, "test/test_b.py": "import absent\n"}
    project.suite(files, apis=["math.sqrt"], defaults={"packages": [*packages, "pytest-rerunfailures"]})
    options = ["--continue-on-collection-errors", "--rootdir=src", "--junit-prefix=py311", "--junitxml=out.xml"]
    project.call("shell", "one", "--", "pytest", "src", *options, expect=2)
    run = project.call("import", "one=out.xml", expect=3)
    assert run.outcomes == {
        **dict.fromkeys(["test_sqrt", "test_always"], "failed"),
        **dict.fromkeys(["test_fine", "test_flaky"], "passed"),
        **dict.fromkeys(["test_never", "test_twice", "test/test_b.py"], "error"),
    }
    assert [name for name, line in run.tests.items() if line.get("flaky")] == ["test_flaky"]
    assert run.tests["test_sqrt"]["id"] == "test/test_a.py::TestSub::test_sqrt"
    assert run.column()["math.sqrt"] == "fail"
    assert "interrupted" in run.report["problems"][0]


def test_unittest_xml_reporting(project):
    project.write("test_a.py", SOURCE)
    subprocess.run([sys.executable, "-m", "xmlrunner", "discover", "-o", "out"], cwd=project.root, capture_output=True)
    assert {line["id"]: line["outcome"] for line in project.call("import", "one=out", expect=1).lines} == {
        "test_a.py::TestSub::test_sqrt": "failed",
        "test_a.py::TestSub::test_fine": "passed",
        "test_a.py::TestBroken::setUpClass": "error",
    }


def test_our_own_junit_imports_back_to_the_same_table(project):
    source = """
        import math, os, pytest
        def test_sqrt(): math.sqrt(1)
        def test_floor(): pass
        @pytest.mark.api("math.ceil")
        @pytest.mark.parametrize("x", ["a::b", "<&\\">"])
        def test_marked(x): assert x == "a::b"
        @pytest.mark.xfail
        def test_cos(): assert False
        def test_sin(): os.abort()
        seen = []
        def test_spoiler(): seen.append(1)
        def test_flaky(): assert not seen
    """
    apis = [f"math.{name}" for name in ("sqrt", "floor", "cos", "sin", "tan", "nope")]
    files = {"a.b/test_a.py": source, "test_b.py": "import absent\n"}
    project.suite(files, envs=["one", "two"], apis=apis, retries=1, tests=[".", "test_gone.py"])
    run = project.run(expect=3)
    (project.root / "matrix.toml").unlink()
    again = project.call("import", *(f"{env}={run.folder}/junit/{env}.xml" for env in ("one", "two")), expect=3)
    assert again.cells == run.cells
    assert [(line["id"], line["outcome"]) for line in again.lines] == [
        (line["id"], line["outcome"]) for line in run.lines
    ]
