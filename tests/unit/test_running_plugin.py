"""The events that a test process sends for a file, with no server or environment around it."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from npumatrix.envs.base import INSIDE
from npumatrix.inside import wire

# The plug-ins replace parts of unittest and pytest for good, so they get an interpreter of their own.
SOURCE = """
    import ctypes, pytest, unittest
    def load(): ctypes.CDLL("/venv/torch/build/lib/libtorchbind_test.so")

    def test_passes(): pass
    def test_returns_false(): return False
    def test_imports_torch_npu(): import torch_npu
    def test_needs_a_build(): load()
    def test_needs_cann(): ctypes.CDLL("/no/libascendcl.so")

    @pytest.fixture(scope="session")
    def leaky():
        yield
        raise RuntimeError("at the session's end")

    class Built(unittest.TestCase):
        @classmethod
        def setUpClass(cls): load()
        def test_first_of_class(self): pass
        def test_second_of_class(self): pass

    class Mixed(unittest.TestCase):
        def test_subtests(self):
            with self.subTest("built"): load()
            with self.subTest("skipped"): self.skipTest("no")
            with self.subTest("wrong"): self.assertEqual(1, 2)
        async def test_never_awaited(self): pass
        @unittest.expectedFailure
        def test_unexpected_success(self): pass

    def test_last(leaky): pass
"""


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    root = tmp_path_factory.mktemp("source")
    (root / "test_a.py").write_text(textwrap.dedent(SOURCE))
    lists = ("selectors", "functions", "wanted_apis", "done", "only", "apis", "also_watched", "disabled")
    empty = {name: [] for name in lists} | {name: {} for name in ("identities", "map", "aliases", "unpatched")}
    choices = {"whole": True, "keyword": "", "part": 0, "parts": 1, "observe": False, "disabled_only": False}
    task = wire.RunTests(str(root), str(root), "test_a.py", False, None, chip="", **choices, **empty)
    (root / "task.json").write_bytes(wire.encode(task))
    request = wire.Request(0, str(root / "task.json"), str(root), {}, 60, 0, False, [], [])
    variables = os.environ | {"NPUMATRIX_DEVICE": "cpu", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with (root / "events").open("wb") as pipe:
        command = [sys.executable, INSIDE / "boot.py", "task", wire.encode(request), str(pipe.fileno()), "2"]
        subprocess.run(command, cwd=root, env=variables, pass_fds=[pipe.fileno()], check=True)
    return [json.loads(line) for line in (root / "events").read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "outcome", "code"),
    [
        ("passes", "passed", None),
        ("returns_false", "failed", "returned-false"),
        ("imports_torch_npu", "skipped", "imports-torch-npu"),
        ("needs_a_build", "skipped", "needs-source-build"),
        ("needs_cann", "failed", None),
        ("first_of_class", "skipped", "needs-source-build"),
        ("second_of_class", "skipped", "needs-source-build"),
        ("subtests", "failed", None),
        ("never_awaited", "failed", "body-never-awaited"),
        ("unexpected_success", "failed", None),
        ("last", "error", None),
    ],
)
def test_each_test_begins_and_ends_once(events, name, outcome, code):
    began, ended = (event for event in events if event.get("id", "").endswith(f"::test_{name}"))
    assert (began["kind"], ended["kind"]) == ("TestBegan", "TestEnded")
    assert (ended["outcome"], (ended["reason"] or {}).get("code")) == (outcome, code)


def test_a_failing_subtest_is_announced_before_its_test_ends(events):
    start = next(index for index, event in enumerate(events) if event.get("id", "").endswith("test_subtests"))
    assert events[start + 1]["kind"] == "Failing"
    assert events[start + 1]["message"].startswith("subtest [wrong]: AssertionError: 1 != 2")
