"""Choosing a device, planted faults, and known causes."""

import os
import stat
from pathlib import Path

import pytest

from npumatrix import devices
from npumatrix.base.errors import UsageError
from npumatrix.devices.ascend import host
from npumatrix.devices.sim import without_real_cann
from npumatrix.devices.simulator import faults


@pytest.mark.parametrize(
    ("asked", "has_npu", "chosen"),
    [("auto", True, "npu"), ("auto", False, "cpu"), ("npu", False, "npu"), ("cpu", True, "cpu"), ("sim", True, "sim")],
)
def test_the_simulator_is_used_only_when_asked_for(asked, has_npu, chosen):
    assert devices.choose(asked, lambda: has_npu) == chosen


@pytest.mark.parametrize("make", [Path.touch, lambda node: node.symlink_to("/dev/null")])
def test_a_file_or_link_is_not_a_real_chip(tmp_path, monkeypatch, make):
    monkeypatch.setenv("NPUMATRIX_SYSROOT", str(tmp_path))
    (tmp_path / "dev").mkdir()
    make(tmp_path / "dev/davinci0")
    assert devices.NPU.is_present()
    assert devices.NPU.is_simulated()


@pytest.mark.parametrize(("major", "is_real"), [(236, True), (1, False)])
def test_a_drivers_node_is_a_real_chip_but_another_dev_null_is_not(monkeypatch, major, is_real):
    node = type("Status", (), {"st_mode": stat.S_IFCHR, "st_rdev": os.makedev(major, 3)})
    monkeypatch.setattr(host, "_device_nodes", lambda: [Path("/dev/davinci0")])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "lstat", lambda path: node)
        found = host.has_real_nodes()
    assert found == is_real


def test_a_sourced_cann_is_taken_out_for_the_simulator():
    sourced = {
        "ASCEND_HOME_PATH": "/opt/cann",
        "ASCEND_CUSTOM_OPP_PATH": "/opt/vendor",
        "ATB_HOME_PATH": "/opt/atb",
        "LD_LIBRARY_PATH": "/opt/cann/lib64:/opt/atb/lib:/usr/local/Ascend/driver/lib64:/opt/cannot/lib",
        "ASCEND_LAUNCH_BLOCKING": "1",
    }
    assert without_real_cann(sourced) == {"LD_LIBRARY_PATH": "/opt/cannot/lib", "ASCEND_LAUNCH_BLOCKING": "1"}


def test_faults_are_read_with_and_without_conditions():
    assert faults.parse("cosh:float16=wrong, tan=raises,add:0-d+out=crash") == [
        faults.Fault("cosh", {"float16"}, "wrong"),
        faults.Fault("tan", set(), "raises"),
        faults.Fault("add", {"0-d", "out"}, "crash"),
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("cosh", "is not OPERATOR=KIND"),
        ("add.Tensor=wrong", "with no overload"),
        ("cosh=wrng", 'Did you mean "wrong"'),
        ("cosh:flaot16=wrong", 'Did you mean "float16"'),
        ("cosh:out+noncontiguous=wrong", 'Did you mean "non-contiguous"'),
        ("cosh:out+=wrong", "no dtype or kind of input"),
        ("cosh:int8+bool=wrong", "names two dtypes"),
        ("cosh=wrong,cosh=late", "two kinds of fault"),
        ("empty=wrong", "no fault can be planted"),
        ("cossh=wrong", 'Did you mean "cosh"'),
    ],
)
def test_a_bad_fault_is_a_usage_error(text, complaint):
    with pytest.raises(UsageError, match=complaint):
        faults.require_operators(text, ["add", "cosh", "empty"])


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("TypeError: _apply_patches() takes 0 positional arguments but 1 was given", 'repairs = ["transfer-to-npu"]'),
        ("RuntimeError: Two accelerators cannot be used at the same time in PyTorch", "CPU build"),
        ("torch_npu/_inductor/config.py:9: in <module>\nRuntimeError: 0 active drivers ([]).", "triton-ascend"),
        (
            "torch/utils/_triton.py:72: in cuda_extra_check\n"
            "E   TypeError: '>=' not supported between instances of 'NoneType' and 'int'",
            "because triton is installed",
        ),
        ('killed by SIGABRT\n  File "/venv/torch_npu/__init__.py", line 40 in <module>', "CPU build"),
        ("ImportError: libhccl.so: cannot open shared object file", "CANN's libraries were not found"),
        ("NPU function error: AclSetCompileopt(...), error code is 500001", "operator compiler"),
        ("npu-smi: error while loading shared libraries: libc_sec.so: cannot open", "driver's libraries"),
    ],
)
def test_a_known_cause_is_put_first_and_only_once(failure, cause):
    explained = devices.with_known_cause(failure)
    assert cause in explained.splitlines()[0]
    assert explained.endswith(failure)
    assert devices.with_known_cause(explained) == explained


@pytest.mark.parametrize(
    "failure", ["", "assert 0.500001 == 0.5", "assert -8020 == 507033", "my.so: undefined symbol: f"]
)
def test_a_tests_own_numbers_are_given_no_cause(failure):
    assert devices.with_known_cause(failure) == failure
