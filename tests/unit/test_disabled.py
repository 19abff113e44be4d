"""Disabled lists match as they do in torch and torch_npu."""

import json
import sys
import types

import pytest

from npumatrix.base.errors import SetupError
from npumatrix.inside.private.of_torch_testing import TEST_UTILITIES
from npumatrix.inside.testing import disabled, selection
from npumatrix.inside.testing.disabled import DisabledTests
from npumatrix.plan.choosing.disabled import groups_for, read_lists


def read(lists):
    """Read some lists, each given as its bytes or as what its JSON holds."""
    contents = {name: held if isinstance(held, bytes) else json.dumps(held).encode() for name, held in lists.items()}
    return read_lists(list(contents), contents.__getitem__)


def applied(lists, *ids, disabled_only=False, file="test/test_a.py"):
    """Return the tests of a file after the lists have been applied, as they arrive in a test process."""
    sent = json.loads(json.dumps(groups_for(file, read(lists))))
    tests = [selection.Test(f"{file}::{test}", None) for test in ids]
    disabled.apply(tests, types.SimpleNamespace(disabled=sent, chip="910B3", disabled_only=disabled_only))
    return tests


def is_disabled(key, class_name, test_name, platforms=("",), chip="910B3"):
    groups = read({"list": {key: ["", platforms]}})
    return DisabledTests(groups, chip).entry_of(f"test_a.py::{class_name}::{test_name}") is not None


@pytest.mark.parametrize(
    ("key", "class_name", "test_name", "expected"),
    [
        ("test_a (__main__.TestOps)", "TestOpsNPU", "test_a", True),
        ("test_a (__main__.TestOps)", "TestOpsNPU", "test_a_npu_float32", True),
        ("test_a (__main__.TestOps)", "TestOpsNPU", "test_a_npu", False),
        ("test_a (__main__.TestOps)", "TestOpsNPU", "test_also", False),
        ("test_a (__main__.TestOpsNPU)", "TestOps", "test_a", False),
        ("test_a_(1, 2) (__main__.TestOps)", "TestOps", "test_a_(1, 2)", True),
        ("test_a (other.TestOps)", "TestOps", "test_a", True),
        ("test_a", "TestOps", "test_a", False),
    ],
)
def test_names(key, class_name, test_name, expected):
    assert is_disabled(key, class_name, test_name) == expected


@pytest.mark.parametrize(("version", "expected"), [("2.7.1+cpu", False), ("2.9.0", True), ("2.12.0", True)])
@pytest.mark.parametrize(("listed", "generated"), [("PRIVATEUSE1", "NPU"), ("NPU", "PRIVATEUSE1")])
def test_the_two_spellings_of_a_class_are_one_from_torch_2_9(monkeypatch, version, expected, listed, generated):
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(__version__=version))
    assert is_disabled(f"test_a (__main__.TestOps{listed})", f"TestOps{generated}", "test_a") == expected


@pytest.mark.parametrize(
    ("imported", "platforms", "chip", "expected"),
    [
        ("torch_npu.testing", ["910A"], "910B3", False),
        ("torch_npu.testing", ["910A"], "910A", True),
        ("torch_npu.testing", ["A2"], "910A", False),
        ("torch_npu.testing", ["mac"], "910B3", True),
        (TEST_UTILITIES, ["910A"], "910B3", True),
        (TEST_UTILITIES, ["mac"], "910B3", False),
        (TEST_UTILITIES, ["mac", "linux"], "910B3", True),
    ],
)
def test_the_rule_for_platforms_is_that_of_what_the_file_imported(monkeypatch, imported, platforms, chip, expected):
    monkeypatch.setitem(sys.modules, imported, types.SimpleNamespace(remove_device_and_dtype_suffixes=str))
    assert is_disabled("test_a (__main__.T)", "T", "test_a", platforms, chip) == expected


NODE_ID = "test/test_a.py::TestOps::test_a"
LINES = f'{{"_meta": {{"total_entries": 1}}}}\n\n{{"nodeid": "{NODE_ID}", "reason": "不支持"}}\n'


@pytest.mark.parametrize(
    ("name", "held", "reason"),
    [
        ("off.json", {NODE_ID: {"category": "device", "reason": "no DT_DOUBLE", "issue": ""}}, "no DT_DOUBLE"),
        ("off.json", {"_meta": {}, NODE_ID: {"category": "device", "reason": ""}}, "device"),
        ("off.json", {"created": "today", "skip_nodeids": [NODE_ID]}, ""),
        ("off.json", [NODE_ID], ""),
        ("off.json", json.dumps([NODE_ID]).encode("utf-16"), ""),
        ("off.json", {"test_a (__main__.TestOps)": ["slow", None]}, "slow"),
        ("off.jsonl", LINES.encode(), "不支持"),
        ("OFF.JSONL", LINES.replace("\n", "\r\n").encode("utf-8-sig"), "不支持"),
    ],
)
def test_each_form_of_list_disables_its_test_and_no_other(name, held, reason):
    listed, other = applied({name: held}, "TestOps::test_a", "TestOps::test_b")
    assert (listed.left_out.code, listed.left_out.values) == ("disabled", {"list": name, "reason": reason})
    assert other.left_out is None


@pytest.mark.parametrize(
    ("node_id", "test", "expected"),
    [
        ("test/test_a.py::TestOps::test_a", "TestOps::test_a_npu_float32", False),
        ("test/test_a.py::TestOps::test_a", "TestOpsNPU::test_a", False),
        ("test/test_other.py::TestOps::test_a", "TestOps::test_a", False),
        ("test/test_a.py::TestOpsNPU::test_a", "TestOpsPRIVATEUSE1::test_a", True),
        ("test/test_a.py::TestOpsPRIVATEUSE1::test_a", "TestOpsNPU::test_a", True),
        ("test/test_a.py::TestOpsPRIVATEUSE1::test_a", "TestOpsCPU::test_a", False),
        ("test/test_a.py::TestOpsNPU", "TestOpsPRIVATEUSE1::test_a", True),
        ("test/test_a.py::test_a[x::y (z)]", "test_a[x::y (z)]", True),
        ("test/test_a.py::test_a[1]", "test_a[2]", False),
        ("test/test_a.py::test_a", "test_a[2]", True),
        ("test/test_a.py", "test_a", True),
    ],
)
def test_node_ids(node_id, test, expected):
    (found,) = applied({"off.json": [node_id]}, test)
    assert bool(found.left_out) == expected


def test_several_lists_add_up_and_the_first_gives_the_reason():
    lists = {
        "one": {NODE_ID: {"reason": "first"}},
        "two": {NODE_ID: {"reason": "second"}, "test_b (__main__.TestOps)": ["named", []]},
    }
    assert [test.left_out.values for test in applied(lists, "TestOps::test_a", "TestOps::test_b")] == [
        {"list": "one", "reason": "first"},
        {"list": "two", "reason": "named"},
    ]


def test_a_run_of_only_the_disabled_tests_learns_each_entry_as_it_is_written():
    keys = ["test/test_a.py::TestOpsPRIVATEUSE1::test_a", "test_b (__main__.TestOps)"]
    lists = {"ids": keys[:1], "names": {keys[1]: ["", []]}}
    tests = applied(lists, "TestOpsNPU::test_a", "TestOpsNPU::test_b", "TestOpsNPU::test_c", disabled_only=True)
    assert [(test.disabled_entry, test.left_out) for test in tests] == [(keys[0], None), (keys[1], None), ("", None)]


def test_a_name_is_matched_by_the_class_itself_and_not_by_the_variable_that_holds_it():
    tests = DisabledTests(read({"list": {"test_a (__main__.TestReal)": ["", []]}}), "910B3")
    assert tests.entry_of("test_a.py::TestAlias::test_a", "TestReal").key == "test_a (__main__.TestReal)"


def test_a_process_is_sent_no_node_ids_of_other_files():
    groups = read({"list": [NODE_ID, "test/test_b.py::test_b"]})
    assert [group.entries() for group in groups_for("test/test_a.py", groups)] == [[NODE_ID]]


@pytest.mark.parametrize(
    ("name", "held", "message"),
    [
        ("off.json", b"", "off.json is not valid JSON"),
        pytest.param("off.json", b"[" * 100_000, "off.json is not valid JSON", id="deep"),
        ("off.json", 3, "off.json: 3 names no disabled test"),
        ("off.json", ["test_a"], '"test_a" names no disabled test'),
        ("off.json", [{"nodeid": NODE_ID}], "names no disabled test"),
        ("off.json", {"TestOps::test_a": {"category": "a", "reason": "b"}}, "TestOps::test_a.* names no disabled test"),
        ("off.json", {"test_a (__main__.TestOps)": "slow"}, "Write each entry as"),
        ("off.json", '["不"]'.encode("gbk"), "Save it as UTF-8"),
        ("off.jsonl", LINES.encode() + b'{"nodeid": "test/', "line 4 is not valid JSON"),
        ("off.jsonl", b'{"node_id": "test_a.py"}', "Write each line as"),
        ("off.jsonl", LINES.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_malformed_list_is_an_error_that_names_the_cause(name, held, message):
    with pytest.raises(SetupError, match=message):
        read({name: held})
