"""Running files and placing blame, with the real wheels on the simulator."""

import json

import pytest

from support import real

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("running")]

FILES = {
    "test_script.py": """
        import torch, torch_npu
        from torch.testing._internal.common_utils import instantiate_parametrized_tests, parametrize, run_tests
        from torch.testing._internal.common_utils import TestCase
        def double(x):
            assert x.dim() == 1
            return x * 2
        class TestScript(TestCase):
            @parametrize("value", [1, -1])
            def test_abs(self, value=1):
                self.assertEqual(torch.tensor(value).npu().abs().item(), value)
            def test_mode(self):
                self.assertTrue(torch.is_warn_always_enabled())
                search = torch.testing._internal.common_utils.extract_test_fn
                self.assertEqual(search().__name__, "test_mode")
                self.assertEqual(search.__globals__["inspect"].stack.__name__, "_bare_frames")
            def test_assert_compiles(self):
                torch.compile(double, backend="eager", fullgraph=True)(torch.ones(1))
        if __name__ == "__main__":
            instantiate_parametrized_tests(TestScript)
            torch.set_warn_always(True)
            run_tests()
    """,
    "test_generated.py": """
        import torch, torch_npu
        from torch_npu.utils import _dynamo
        _dynamo.use_jit_script = True
        from torch.testing._internal.common_device_type import instantiate_device_type_tests
        from torch.testing._internal.common_utils import TestCase, run_tests
        class TestGenerated(TestCase):
            def test_late_start(self, device):
                self.assertEqual((STARTED_BY_IMPORT, torch.npu.is_initialized(), device), (False, True, "npu:0"))
        instantiate_device_type_tests(TestGenerated, globals(), only_for="privateuse1")
        STARTED_BY_IMPORT = torch.npu.is_initialized()
        if __name__ == "__main__":
            run_tests()
    """,
    "test_check_script.py": """
        import torch
        from torch.testing._internal.jit_utils import JitTestCase
        class TestJit(JitTestCase):
            def test_check_script(self):
                def add(x):
                    return x + 1
                self.checkScript(add, (torch.ones(1),))
    """,
    "test_order.py": """
        import torch
        from torch.cuda import is_available as before
        from torch_npu.contrib import transfer_to_npu
        from torch.cuda import is_available as after
        def test_names_are_bound_in_the_files_order(): assert (before(), after()) == (False, True)
    """,
    "test_late.py": """
        import pytest, torch
        def ones(): return torch.ones(2, device="npu")
        def test_faults_late(): torch.cosh(ones())
        def test_after_a_late_fault(): assert ones().sum().item() == 2
        def test_expects_the_fault():
            with pytest.raises(RuntimeError):
                torch.cosh(ones()); torch.npu.synchronize()
        def test_after_an_expected_fault(): assert ones().sum().item() == 2
        def test_faults_last(): torch.cosh(ones())
    """,
    "test_crash.py": """
        import torch
        def test_names_nothing(): torch.tan(torch.ones(2, device="npu"))
    """,
    "test_listed.py": """
        import torch, torch_npu, torch_npu.testing
        from torch.testing._internal.common_device_type import instantiate_device_type_tests
        from torch.testing._internal.common_utils import TestCase
        class TestFirst(TestCase):
            def test_one(self, device): self.fail()
        class TestSecond(TestCase):
            def test_two(self, device): self.fail()
        instantiate_device_type_tests(TestFirst, globals())
        instantiate_device_type_tests(TestSecond, globals())
    """,
    "off.json": json.dumps(
        {
            "test_one_npu (__main__.TestFirstPRIVATEUSE1)": ["", [""]],
            "test_two_npu (__main__.TestSecondPRIVATEUSE1)": ["", [""]],
        }
    ),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = real.project(tmp_path_factory, FILES, pairs=[real.NEWEST], disabled="src:off.json", apis=["torch.tan"])
    return project.run("-j1", expect=1, NPUMATRIX_SIM_FAULTS="cosh=late,tan=crash", CI="true")


def outcomes_in(run, file):
    return {name: line["outcome"] for name, line in run.tests.items() if line["id"].startswith(file)}


def test_run_tests_gets_what_the_main_block_did(run):
    assert outcomes_in(run, "test_script.py") == {
        "test_abs_value_1": "passed",
        "test_abs_value_-1": "failed",
        "test_mode": "passed",
        "test_assert_compiles": "passed",
    }


def test_torchs_test_utilities_are_set_up_without_a_main_block(run):
    assert run.outcomes["test_check_script"] == "passed"


def test_tests_are_generated_before_the_device_starts(run):
    assert list(outcomes_in(run, "test_generated.py").values()) == ["passed"]


def test_a_forked_file_finds_its_imports_as_it_would_have_left_them(run):
    line = run.tests["test_names_are_bound_in_the_files_order"]
    assert (line["outcome"], line["start"]) == ("passed", "forked")


def test_a_late_device_error_fails_the_test_that_caused_it_and_no_other(run):
    assert outcomes_in(run, "test_late.py") == {
        "test_faults_late": "failed",
        "test_after_a_late_fault": "passed",
        "test_expects_the_fault": "passed",
        "test_after_an_expected_fault": "passed",
        "test_faults_last": "failed",
    }


def test_a_test_that_crashes_keeps_its_calls_and_links(run):
    line = run.tests["test_names_nothing"]
    assert (line["outcome"], list(line["calls"]), list(line["apis"])) == ("crashed", ["torch.tan"], ["torch.tan"])


def test_generated_classes_are_disabled_under_either_spelling(run):
    assert outcomes_in(run, "test_listed.py") == {"test_one_npu": "skipped", "test_two_npu": "skipped"}
