"""Which of the shell's variables reach the tests."""

import os

import pytest

from npumatrix.envs import variables


@pytest.mark.parametrize(
    "name",
    [
        *("EXPECTTEST_ACCEPT", "PYTORCH_TEST_WITH_SLOW", "TORCHDYNAMO_DISABLE", "TORCH_SWITCH_OF_NEXT_YEAR", "CI"),
        *("PYTHONOPTIMIZE", "PYTHONBREAKPOINT", "PYTEST_ADDOPTS", "INF_NAN_MODE_FORCE_DISABLE", "WORLD_SIZE"),
    ],
)
def test_a_variable_that_can_change_tests_is_not_inherited(name):
    assert variables.inheritable({name: "1"}) == {}


def test_what_a_host_or_a_test_needs_is_inherited():
    names = [
        "PATH",
        "LD_LIBRARY_PATH",
        "ASCEND_HOME_PATH",
        "HCCL_IF_IP",
        "https_proxy",
        "LANG",
        "TORCH_HOME",
        "MY_DATA",
    ]
    assert list(variables.inheritable(dict.fromkeys(names, "1"))) == names


def test_the_matrix_passes_a_variable_on_from_the_shell_even_into_an_image(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PYTORCH_TEST_WITH_SLOW": "1", "EXPECTTEST_ACCEPT": "1", "MY_DATA": "/data"})
    passed = variables.inheritable({"PATH": "/image"}, ["PYTORCH_TEST*", "MY_DATA", "UNSET"])
    assert passed == {"PATH": "/image", "PYTORCH_TEST_WITH_SLOW": "1", "MY_DATA": "/data"}


def test_the_user_hears_only_of_those_that_were_meant_for_the_tests(monkeypatch):
    shell = ["EXPECTTEST_ACCEPT", "PYTORCH_JIT", "CI", "PYTHONPATH", "PYTEST_CURRENT_TEST", "TORCH_HOME", "HOME"]
    monkeypatch.setattr(os, "environ", dict.fromkeys(shell, "1"))
    assert variables.withheld({"PYTORCH_JIT": "0"}) == ["EXPECTTEST_ACCEPT"]
