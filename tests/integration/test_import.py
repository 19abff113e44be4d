"""JUnit from real producers, and our own."""

import json
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest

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
def test_public_samples(project, name, expected):
    run = project.call("import", f"one={SAMPLES.parent / name}", expect=None)
    if "unreadable" in expected:
        assert (run.status, name in run.stderr) == (2, True)
        assert not (project.root / "results").exists()
        return
    counts = Counter(
        {"error": "errored", "xfailed": "skipped"}.get(line["outcome"], line["outcome"]) for line in run.lines
    )
    assert counts == +Counter(expected)
    assert run.status == (1 if counts["failed"] + counts["errored"] else 0 if counts["passed"] else 3)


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
    # What Jenkins's junit-10.xsd allows.
    allowed = {
        "testsuites": ({"name"}, {"testsuite"}),
        "testsuite": (
            {"name", "tests", "failures", "errors", "skipped", "package", "file"},
            {"properties", "testcase"},
        ),
        "testcase": ({"name", "classname", "time"}, {"failure", "error", "skipped", "flakyFailure", "system-out"}),
        "properties": (set(), {"property"}),
        "property": ({"name", "value"}, set()),
    }
    for element in ElementTree.parse(run.folder / "junit/one.xml").iter():
        attributes, children = allowed.get(element.tag, ({"type", "message"}, set()))
        assert set(element.attrib) <= attributes
        assert {child.tag for child in element} <= children


def test_an_incomplete_run_is_not_green_to_other_junit_readers(project):
    project.suite({"test_a.py": "def test_a(): pass\n"}, tests=["test_a.py", "test_gone.py"])
    run = project.run(expect=3)
    assert ElementTree.parse(run.folder / "junit/one.xml").findall(".//error")
    assert project.call("import", f"one={run.folder}/junit", expect=3).outcomes == {"test_a": "passed"}
