"""Disabled lists match as they do in torch and torch_npu."""

import json
import sys
import types

import pytest

from npumatrix.inside.private.of_torch_testing import TEST_UTILITIES
from npumatrix.inside.testing.disabled import DisabledTests
from npumatrix.plan.disabled import read_disabled


def is_disabled(key, class_name, test_name, platforms=("",), chip="910B3"):
    groups = read_disabled(json.dumps({key: ["", platforms]}).encode(), "list")
    return DisabledTests(groups, chip).entry_for(class_name, test_name) is not None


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
