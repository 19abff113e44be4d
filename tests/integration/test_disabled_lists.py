"""A suite with several lists of disabled tests, of which two hold node ids."""

import json

TESTS = """
def test_fixed(): pass
def test_broken(): assert False
def test_enabled(): pass
"""


def test_node_ids_are_skipped_with_their_list_and_reviewed_only_where_the_file_ran(project):
    files = {
        "test_a.py": TESTS,
        "test_b.py": TESTS,
        "off.json": json.dumps({"test_a.py::test_broken": {"reason": "no DT_DOUBLE"}, "test_a.py::test_gone": {}}),
        "off.jsonl": '{"nodeid": "test_a.py::test_fixed"}\n{"nodeid": "test_b.py::test_fixed"}\n',
    }
    project.suite(files, tests=["test_a.py"], disabled=["src:off.json", "src:off.jsonl"])
    run = project.run()
    assert run.outcomes == {"test_fixed": "skipped", "test_broken": "skipped", "test_enabled": "passed"}
    assert run.tests["test_broken"]["message"] == "disabled by src:off.json: no DT_DOUBLE"
    assert run.tests["test_fixed"]["message"] == "disabled by src:off.jsonl"

    run = project.run("--disabled-only", expect=1)
    assert run.outcomes == {"test_fixed": "passed", "test_broken": "failed"}
    assert json.loads((run.folder / "disabled/one.json").read_text()) == {
        "now pass": ["test_a.py::test_fixed"],
        "name no test": ["test_a.py::test_gone"],
    }
