"""On the real wheels: kernels that compute on the CPU, state that tests leave behind, and torch's expected failures."""

import pytest

from support import real

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("isolation")]

KERNELS = """
    import pytest, torch, torch_npu
    from torch.nn.functional import adaptive_max_pool3d
    from torch.utils._python_dispatch import TorchDispatchMode

    # The simulator replaces every kernel when the device starts, so the wheel's own are put back.
    names = ("adaptive_max_pool3d", "_pad_packed_sequence")
    own = {}
    if hasattr(torch.library, "get_kernel"):
        own = {name: torch.library.get_kernel(f"aten::{name}", "PrivateUse1") for name in names}
    torch.npu.init()
    library = torch.library.Library("aten", "IMPL")
    for name, kernel in own.items():
        library.impl(name, kernel.call_boxed, "PrivateUse1", with_keyset=True)
    library.impl("gcd", lambda a, b: torch.gcd(a.cpu(), b.cpu()).to(a.device), "PrivateUse1")
    library.impl("tanh_backward", lambda g, y: (g.cpu() * (1 - y.cpu() ** 2)).to(g.device), "PrivateUse1")
    library.impl("erf", lambda x: x * float(x.sum().cpu() * 0), "PrivateUse1")
    needs_own = pytest.mark.skipif(not own, reason="this torch cannot hand out a kernel")

    def pool():
        values = torch.arange(64, dtype=torch.float64).reshape(1, 4, 4, 4).npu()
        assert adaptive_max_pool3d(values, 2).cpu().flatten().tolist() == [21, 23, 29, 31, 53, 55, 61, 63]

    @needs_own
    def test_own_kernel(): pool()
    @needs_own
    def test_own_kernel_again(): pool()
    @needs_own
    def test_sizes():
        with torch.inference_mode():
            padded, _ = torch._pad_packed_sequence(torch.ones(4, 3).npu(), torch.tensor([2, 2]).npu(), False, 0, 2)
        assert padded.shape == (2, 2, 3)
    def test_integers(): assert torch.gcd(torch.tensor([4, 9]).npu(), torch.tensor([6, 6]).npu()).tolist() == [2, 3]
    def test_backward(): torch.tanh(torch.ones(3).npu().requires_grad_()).sum().backward()
    def test_scalar(): assert torch.erf(torch.ones(3).npu()).tolist() == [0, 0, 0]
    def test_moving():
        with torch.inference_mode():
            assert torch.cos(torch.zeros(2, 2).to("npu")).cpu().to("npu", torch.half).tolist() == [[1, 1], [1, 1]]
            assert torch.ones(2).to("meta").is_meta
    def test_mode_that_compares():
        class Comparing(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args, kwargs=None):
                args[0].cpu()
                return function(*args, **kwargs or {})
        values = torch.zeros(2, 2).npu()
        with Comparing(): torch.cos(values)
    def test_number_below_autograd():
        with torch.inference_mode(): assert torch.ops.aten.to.dtype_layout(2.5, device="cpu", copy=True) == 2.5

    @pytest.fixture
    def inputs(): return torch.gcd(torch.tensor([4, 9]).npu(), torch.tensor([6, 6]).npu())
    def test_in_setup(inputs): assert torch.cos(inputs * 0.0).tolist() == [1, 1]
"""
STATE = """
    import pytest, unittest, torch, torch_npu
    from torch._subclasses import FakeTensorMode
    from torch.overrides import BaseTorchFunctionMode
    from torch.utils import _python_dispatch

    torch.set_float32_matmul_precision("high")
    held = []
    def enter(context): held.append(context); context.__enter__()

    def state():
        ones = torch.ones(2, 2)
        return (
            type(ones), ones.device, ones.dtype, (ones @ ones).dtype, torch.get_default_device(),
            torch.is_grad_enabled(), ones.is_inference(), torch.is_autocast_enabled("npu"),
            torch.are_deterministic_algorithms_enabled(), torch.get_float32_matmul_precision(),
            torch._C._len_torch_function_stack(), _python_dispatch.is_in_torch_dispatch_mode(),
        )
    AT_FIRST = state()

    def test_nothing_starts_the_device(): torch.set_default_device("npu")
    def test_it_is_not_started(): assert not torch.npu.is_initialized()

    LEAKS = {
        "device": lambda: torch.set_default_device("npu"),
        "device_context": lambda: enter(torch.device("meta")),
        "dtype": lambda: torch.set_default_dtype(torch.float64),
        "type": lambda: torch.set_default_tensor_type(torch.DoubleTensor),
        "grad": lambda: torch.set_grad_enabled(False),
        "inference": lambda: enter(torch.inference_mode()),
        "autocast": lambda: (enter(torch.autocast("cpu")), enter(torch.autocast("npu"))),
        "deterministic": lambda: torch.use_deterministic_algorithms(True, warn_only=True),
        "precision": lambda: torch.set_float32_matmul_precision("highest"),
        "function_mode": lambda: enter(BaseTorchFunctionMode()),
        "dispatch_mode": lambda: enter(FakeTensorMode()),
        "stream": lambda: torch.npu.set_stream(torch.npu.Stream()),
        "chip": lambda: torch.npu.set_stream(torch.npu.Stream(1)),
    }
    @pytest.mark.parametrize("leak", [*LEAKS, "nothing"])
    def test_leak(leak):
        assert state() == AT_FIRST
        assert torch.npu.current_device() == 0
        assert all(torch.npu.current_stream(chip) == torch.npu.default_stream(chip) for chip in (0, 1))
        LEAKS.get(leak, state)()

    class TestOnPurpose(unittest.TestCase):
        @classmethod
        def setUpClass(cls): torch.set_default_dtype(torch.float16); torch.npu.set_device(1)
        def test_1(self):
            assert (torch.get_default_dtype(), torch.npu.current_device()) == (torch.float16, 1)
            torch.set_default_dtype(torch.float64); torch.npu.set_device(0)
        test_2 = test_1

    def test_after_the_class(): assert state() == AT_FIRST

    @pytest.fixture(scope="module")
    def without_grad():
        with torch.no_grad(): yield
    def test_fixture(request): request.getfixturevalue("without_grad")
    def test_fixture_stays(): assert not torch.is_grad_enabled()
"""
EXPECTED = """
    import torch, torch_npu
    from torch.testing._internal.common_device_type import expectedFailure, instantiate_device_type_tests
    from torch.testing._internal.common_utils import TestCase, retry, run_tests
    from torch.testing._internal.opinfo.core import XFailRule
    tries = []

    class TestKinds(TestCase):
        @expectedFailure(None)
        def test_swallowed(self, device): self.assertEqual(torch.cos(torch.zeros(2, device=device)).sum(), 5)
        @expectedFailure("xla")
        def test_elsewhere(self, device): pass
        @retry(AssertionError, delay=0)
        def test_retried(self, device):
            tries.append(1)
            self.assertEqual(len(tries), 2)
        def test_sample(self, device):
            with XFailRule(op_match_fn=bool, name="no such sample").get_context(self): raise RuntimeError

    instantiate_device_type_tests(TestKinds, globals())
    if __name__ == "__main__": run_tests()
"""
APIS = ["torch.nn.functional.adaptive_max_pool3d", "torch.gcd", "torch.tanh", "torch.erf", "torch.cos"]


@pytest.fixture(scope="module", params=real.PAIRS)
def tests(request, tmp_path_factory):
    files = {"test_kernels.py": KERNELS, "test_state.py": STATE, "test_expected.py": EXPECTED}
    project = real.project(tmp_path_factory, files, pairs=[request.param], apis=APIS, chips=2)
    return project.run("-j1", expect=None).tests


def fallbacks_of(test):
    assert test["outcome"] == "passed", test["message"]
    by_api = {api: call.get("fallbacks") or call.get("backward_fallbacks") for api, call in test["calls"].items()}
    return {api: operators for api, operators in by_api.items() if operators}


def test_a_kernel_that_computes_on_the_cpu_is_a_fallback(tests):
    assert fallbacks_of(tests["test_integers"]) == {"torch.gcd": ["aten::gcd"]}
    assert fallbacks_of(tests["test_backward"]) == {"torch.tanh": ["aten::tanh_backward"]}


def test_the_wheels_own_kernel_is_seen_after_its_one_warning_too(tests):
    if tests["test_own_kernel"]["outcome"] == "skipped":
        pytest.skip(tests["test_own_kernel"]["message"])
    for name in ("test_own_kernel", "test_own_kernel_again"):
        assert fallbacks_of(tests[name]) == {APIS[0]: ["aten::adaptive_max_pool3d"]}
    assert (tests["test_sizes"]["outcome"], tests["test_sizes"].get("fallbacks")) == ("passed", None)


@pytest.mark.parametrize("name", ["scalar", "moving", "mode_that_compares", "number_below_autograd"])
def test_other_copies_to_the_host_are_no_fallback(tests, name):
    test = tests[f"test_{name}"]
    assert (test["outcome"], test.get("fallbacks")) == ("passed", None), test["message"]


def test_a_fallback_in_the_setup_is_no_apis(tests):
    assert tests["test_in_setup"]["fallbacks"] == ["aten::gcd"]
    assert fallbacks_of(tests["test_in_setup"]) == {}


def test_leaked_state_is_undone_and_deliberate_state_stays(tests):
    of_state = [test for test in tests.values() if test["id"].startswith("test_state.py")]
    assert len(of_state) == 21
    assert {test["id"]: test["message"] for test in of_state if test["outcome"] != "passed"} == {}
    assert tests["test_leak[dtype]"]["message"].endswith("restored for the next: default dtype")
    assert tests["test_leak[nothing]"]["message"] == ""


def test_torchs_own_ways_to_expect_a_failure(tests):
    outcomes = [tests[f"test_{name}_npu"]["outcome"] for name in ("swallowed", "sample", "elsewhere", "retried")]
    assert outcomes == ["xfailed", "xfailed", "passed", "passed"]
