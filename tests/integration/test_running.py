"""Files run as their authors run them: as `python FILE`, or under plain pytest with the source's settings."""

import json

import pytest

from support.project import PASSING

on_each_pytest = pytest.mark.parametrize("version", ["pytest==8.1.1", "pytest==8.3.2", "pytest>=9"])
HEAD = "import os, sys, unittest\n"
ONE_TEST = f"{HEAD}class T(unittest.TestCase):\n    def test_one(self): pass\n"


def script(block, body=ONE_TEST):
    return f"{body}if __name__ == '__main__':\n    {block}\n"


def by_id(run):
    return {line["id"]: line["outcome"] for line in run.lines}


def test_a_file_for_unittest_sees_its_warnings_and_has_no_imported_helper_for_a_test(project):
    source = """
        import contextlib, io, unittest, warnings
        from helpers import test_only_eval_fn, test_with_fixture
        class T(unittest.TestCase):
            def test_printed(self):
                with contextlib.redirect_stderr(io.StringIO()) as printed: warnings.warn("careful")
                assert "UserWarning: careful" in printed.getvalue()
            def test_recorded(self):
                with warnings.catch_warnings(record=True) as recorded: warnings.warn("careful")
                assert len(recorded) == 1
    """
    helpers = "def test_only_eval_fn(model): pass\ndef test_with_fixture(tmp_path, request): pass"
    project.suite({"test_a.py": source, "helpers.py": helpers})
    assert project.run().outcomes == dict.fromkeys(["test_printed", "test_recorded", "test_with_fixture"], "passed")


def test_no_frame_below_a_script_makes_inspect_search_every_module(project):
    check = "assert all(inspect.getmodule(f.frame) for f in inspect.stack() if os.path.exists(f.filename))"
    body = f"{HEAD}import inspect\nclass T(unittest.TestCase):\n    def test_one(self): {check}\n"
    project.suite({"test_a.py": script("unittest.main()", body)})
    assert project.run().outcomes == {"test_one": "passed"}


@on_each_pytest
def test_what_the_main_block_sets_up_holds_for_the_tests(project, version):
    source = """
        import contextlib, pickle, sys, unittest
        import pytest
        modes = []
        @contextlib.contextmanager
        def strict():
            modes.append("strict"); yield; modes.clear()
        class Thing: pass
        class T(unittest.TestCase):
            def test_mode(self): assert modes == ["strict"]
            def test_is_main(self):
                assert __name__ == "__main__" and sys.argv == [__file__]
                assert type(pickle.loads(pickle.dumps(Thing()))) is Thing
            @pytest.mark.api("math.sqrt")
            def test_marked(self): pass
        def main():
            T.test_generated = lambda self: self.fail("generated")
            with strict():
                unittest.main(verbosity=2)
        if __name__ == "__main__":
            main()
    """
    project.suite({"test_a.py": source}, defaults={"packages": [version]})
    run = project.run(expect=1)
    passed = dict.fromkeys(["test_mode", "test_is_main", "test_marked"], "passed")
    assert run.outcomes == passed | {"test_generated": "failed"}
    assert run.tests["test_marked"]["apis"] == {"math.sqrt": "marker"}


@on_each_pytest
def test_load_tests_adds_and_removes_tests(project, version):
    source = """
        import unittest
        class T(unittest.TestCase):
            def test_kept(self): pass
            def test_dropped(self): self.fail()
        class Sized(unittest.TestCase):
            def __init__(self, name="runTest", size=0):
                super().__init__(name); self.size = size
            @classmethod
            def setUpClass(cls): cls.limit = 2
            def test_size(self): self.assertLess(self.size, self.limit)
        def divide(): 1 / 0
        def test_helper(model, device): raise AssertionError("only a helper")
        def load_tests(loader, tests, pattern):
            kept = [case for suite in tests for case in suite if "kept" in case.id()]
            sized = [Sized("test_size", size) for size in (1, 5)]
            return unittest.TestSuite([*kept, *sized, unittest.FunctionTestCase(divide)])
        if __name__ == "__main__": unittest.main()
    """
    project.suite({"test_a.py": source}, defaults={"packages": [version]})
    run = project.run(expect=1)
    assert run.outcomes == {
        "test_kept": "passed",
        "test_dropped": "skipped",
        "test_size": "passed",
        "test_size[2]": "failed",
        "divide": "failed",
    }
    assert run.tests["divide"]["message"].startswith("ZeroDivisionError")


def test_how_a_script_ends_decides_the_files_outcome(project):
    files = {
        "test_off.py": script("if os.environ.get('NEVER'): unittest.main()"),
        "test_pass.py": script("pass  # unittest.main()"),
        "test_exits.py": script("sys.exit(0); unittest.main()"),
        "test_skips.py": script("raise unittest.SkipTest('no chip'); unittest.main()"),
        "test_breaks.py": script("raise ValueError('before'); unittest.main()"),
        "test_breaks_after.py": script("unittest.main(exit=False); raise ValueError('after')"),
        "test_twice.py": script("unittest.main(exit=False); unittest.main()"),
        "test_runner.py": script("unittest.TextTestRunner().run(unittest.TestLoader().loadTestsFromTestCase(T))"),
        "test_not_direct.py": script("raise RuntimeError('This test file is not meant to be run directly')"),
        "test_for_pytest.py": script("sys.exit(pytest.main([__file__]))", f"import sys, pytest\n{PASSING}"),
    }
    project.suite(files)
    run = project.run(expect=3)
    assert by_id(run) == {
        **dict.fromkeys(["test_off.py", "test_pass.py", "test_exits.py", "test_skips.py"], "skipped"),
        **dict.fromkeys(["test_breaks.py", "test_breaks_after.py", "test_twice.py"], "error"),
        **{f"test_{name}.py::T::test_one": "passed" for name in ("breaks_after", "twice", "runner", "not_direct")},
        "test_for_pytest.py::test_ok": "passed",
    }
    messages = {line["id"]: line["message"] for line in run.lines}
    assert messages["test_off.py"].startswith("switched off")
    assert messages["test_skips.py"] == "no chip"
    assert messages["test_breaks.py"].startswith("ValueError: before")


def test_a_scripts_tests_are_isolated_and_selected_one_by_one(project):
    generate = "T.test_a_dies = lambda self: os.abort(); T.test_z = lambda self: None; unittest.main()"
    project.suite({"test_a.py": script(generate)})
    assert project.run(expect=1).outcomes == {"test_a_dies": "crashed", "test_one": "passed", "test_z": "passed"}
    assert project.run("src/test_a.py::T::test_z").outcomes == {"test_z": "passed"}
    assert project.run("-k", "one").outcomes == {"test_one": "passed"}


def test_a_ci_host_needs_no_xmlrunner(project):
    block = "import xmlrunner; unittest.main(testRunner=xmlrunner.XMLTestRunner(output='reports'))"
    project.suite({"test_a.py": script(block)}, vars={"CI": "true"})
    assert project.run().outcomes == {"test_one": "passed"}


def test_a_files_own_folder_is_importable_also_in_a_package(project):
    files = {"deep/__init__.py": "", "deep/helper.py": "", "deep/test_plain.py": f"import helper\n{PASSING}"}
    files["deep/test_script.py"] = script("unittest.main()", f"import helper, deep.helper\n{ONE_TEST}")
    files["deep/test_relative.py"] = script("unittest.main()", f"from . import helper\n{ONE_TEST}")
    project.suite(files)
    assert list(by_id(project.run()).values()) == ["passed"] * 3


def test_assert_is_rewritten_only_in_files_written_for_pytest(project):
    check = "assert ('@pytest_ar' in globals()) == {}"
    for_unittest = f"{HEAD}class T(unittest.TestCase):\n    def test_plain(self): {check.format(False)}\n"
    project.suite({"test_a.py": for_unittest, "test_b.py": f"def test_rewritten(): {check.format(True)}\n"})
    assert project.run().outcomes == {"test_plain": "passed", "test_rewritten": "passed"}


@on_each_pytest
def test_the_sources_pytest_settings_apply(project, version):
    settings = """
        [pytest]
        addopts = -x -n 2 -m "not slow" --strict-markers -p helper_plugin
        pythonpath = .
        markers = slow
        filterwarnings = error
        doctest_optionflags = ELLIPSIS
        faulthandler_timeout = 300
    """
    source = """
        import ctypes, warnings, pytest
        def test_warns(): warnings.warn("now an error")
        def test_crashes(): ctypes.string_at(0)
        def test_goes_on(given): assert given == 7
        @pytest.mark.slow
        def test_slow(): assert False
    """
    plugin = "import pytest\n@pytest.fixture\ndef given(): return 7\n"
    files = {"test_a.py": source, "pytest.ini": settings, "helper_plugin.py": plugin}
    project.suite(files, pythonpath=["."], defaults={"packages": [version, "pytest-xdist"]})
    run = project.run(expect=1)
    assert run.outcomes == {
        "test_warns": "failed",
        "test_crashes": "crashed",
        "test_goes_on": "passed",
        "test_slow": "skipped",
    }
    assert "deselected" in run.tests["test_slow"]["message"]
    assert "in test_crashes" in run.tests["test_crashes"]["message"]


def test_ignore_rules_apply_to_files_found_through_a_folder(project):
    broken = "raise ImportError('not for this platform')\n"
    files = {"conftest.py": "collect_ignore = ['test_ignored.py']\n", "pytest.ini": "[pytest]\nnorecursedirs = data\n"}
    project.suite(files | {"test_a.py": PASSING, "test_ignored.py": broken, "data/test_sample.py": broken})
    skipped = dict.fromkeys(["test_ignored.py", "data/test_sample.py"], "skipped")
    assert project.run().outcomes == {"test_ok": "passed"} | skipped
    project.suite({}, tests=["test_ignored.py", "data"])
    assert set(project.run(expect=3).outcomes.values()) == {"error"}


def test_a_variable_that_a_plugin_sets_gets_the_file_a_fresh_process(project):
    files = {"pytest.ini": "[pytest]\nenv =\n    MODE=strict\n", "test_a.py": PASSING}
    project.suite(files, defaults={"packages": ["pytest==8.3.2", "pytest-env"]})
    assert project.run().tests["test_ok"]["start"] == "fresh"


def test_torch_npu_is_absent_for_a_file_that_only_asks(project, toy_pair):
    source = "import importlib.util\ndef test_asks(): assert importlib.util.find_spec('torch_npu') is None\n"
    project.suite({"test_a.py": source}, envs=[], extra=f"[env.one]\n{toy_pair}")
    assert project.run().outcomes == {"test_asks": "passed"}


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({"port.py": "", "head": "os.environ['MASTER_PORT'] = '29500'"}, {}),
        ({"port.py": "import os\ndef start(): os.environ['MASTER_PORT'] = '29500'", "head": "import port"}, {}),
        ({"head": ""}, {"HCCL_IF_BASE_PORT": "29310"}),
    ],
    ids=["file", "helper", "matrix"],
)
def test_files_that_fix_a_port_do_not_run_side_by_side(project, files, variables):
    body = "def test_alone(): os.mkdir('NOTES/port'); time.sleep(1); os.rmdir('NOTES/port')"
    source = f"import os, time\n{files['head']}\n{body}\n"
    project.suite(files | {"test_a.py": source, "test_b.py": source}, vars=variables)
    run = project.run("-j2")
    assert [line["outcome"] for line in run.lines] == ["passed"] * 2
    assert ("one at a time" in run.stdout) == bool(variables)


def test_only_the_disabled_tests_run_and_their_entries_are_reviewed(project):
    source = f"""{HEAD}class T(unittest.TestCase):
    def test_fixed(self): pass
    def test_broken(self): self.fail()
    def test_mixed_npu_float16(self): self.fail()
    def test_mixed_npu_float32(self): pass
    def test_enabled(self): self.fail()
"""
    entries = {f"test_{name} (__main__.T)": ["", [""]] for name in ("fixed", "broken", "mixed", "gone")}
    project.suite({"test_a.py": source, "off.json": json.dumps(entries)}, disabled="src:off.json")
    run = project.run("--disabled-only", expect=1)
    assert "test_enabled" not in run.outcomes
    assert json.loads((run.folder / "disabled/one.json").read_text()) == {
        "now pass": ["test_fixed (__main__.T)"],
        "name no test": ["test_gone (__main__.T)"],
    }
    assert "1 of the disabled list's entries now pass" in run.stdout

    merged = project.call("merge", run.folder, expect=1)
    (listed,) = merged.folder.glob("disabled/*/one.json")
    assert listed.read_text() == (run.folder / "disabled/one.json").read_text()
    assert f"now pass: see {listed.relative_to(merged.folder)}" in merged.stdout

    # A filter shows nothing about the tests that it leaves out, so their entries must not be offered for deletion.
    run = project.run("--disabled-only", "-k", "float32")
    assert json.loads((run.folder / "disabled/one.json").read_text()) == {
        "now pass": [],
        "name no test": ["test_gone (__main__.T)"],
    }


def test_a_conftest_for_another_pytest_is_named_as_the_cause(project):
    project.suite({"conftest.py": "def pytest_collect_file(gone): pass\n", "test_a.py": "def test_ok(): pass\n"})
    assert "written for another version of pytest" in project.run(expect=3).tests["test_a.py"]["message"]
