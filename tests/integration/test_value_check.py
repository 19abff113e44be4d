"""Whether a test would notice a wrong result, with the real wheels on the simulator. All of it shares one run."""

import json
import re

import pytest

from support import real

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("value-check")]

HEAD = """
import atexit, functools, os, signal, threading, time, unittest
import pytest, torch, torch.nn.functional as F
from torch.testing import assert_close

about = pytest.mark.api
def cpu(): return torch.tensor([[0.25, 0.5], [1.0, 2.0]])
def npu(): return cpu().npu()
def same(function): assert_close(function(npu()).cpu(), function(cpu()))
"""
# Each test's name starts with what is to be found, and each is about an API of its own.
FINDINGS = """
@about("torch.exp")
def test_noticed_against_the_cpu(): same(torch.exp)
@about("torch.neg")
def test_noticed_against_constants(): assert torch.neg(npu()).tolist() == [[-0.25, -0.5], [-1, -2]]
@about("torch.sin")
def test_noticed_with_a_loose_tolerance(): assert_close(torch.sin(npu()).cpu(), cpu().sin(), atol=0.5, rtol=0.5)
@about("torch.Tensor.mul_")
def test_noticed_in_place(): same(lambda x: x.mul_(3))
@about("torch.sqrt")
def test_noticed_in_out():
    out = torch.empty(0, device="npu")
    torch.sqrt(npu(), out=out)
    assert_close(out.cpu(), cpu().sqrt())
@about("torch.isfinite")
def test_noticed_booleans_of_many_steps(): same(torch.isfinite)
@about("torch.log")
def test_noticed_nan(): assert torch.log(-npu()).isnan().all()
@about("torch.zeros")
def test_noticed_zeros(): assert torch.zeros(2, device="npu").tolist() == [0, 0]
@about("torch.Tensor.transpose")
def test_noticed_view(): same(lambda x: x.transpose(0, 1))
@about("torch.Tensor.detach")
def test_noticed_detached(): same(lambda x: x.detach())
@about("torch.nn.Module.state_dict")
def test_noticed_views_in_a_dict(): assert torch.nn.BatchNorm1d(2).npu().state_dict()["running_var"].tolist() == [1, 1]
@about("torch.jit.ScriptModule.state_dict")
def test_noticed_views_of_a_script():
    assert torch.jit.script(torch.nn.BatchNorm1d(2).npu()).state_dict()["running_var"].tolist() == [1, 1]
@about("torch.Tensor.mT")
def test_noticed_attribute(): same(lambda x: x.mT)
@about("torch.Tensor.__and__")
def test_noticed_sign(): same(lambda x: x.int() & 1)
@about("torch.Tensor.item")
def test_noticed_number(): assert npu().sum().item() == 3.75
@about("torch.Tensor.tolist")
def test_noticed_list(): assert npu()[1].tolist() == [1, 2]
@about("torch.equal")
def test_noticed_truth(): assert torch.equal(npu(), npu())
@about("torch.nn.Softmax")
def test_noticed_module(): same(torch.nn.Softmax(0))
@about("torch.nn.Module.half")
def test_noticed_parameters():
    layer = torch.nn.Linear(2, 2)
    weight = layer.weight.half()
    assert_close(layer.npu().half().weight.data.cpu(), weight)
@about("torch.Tensor.backward")
def test_noticed_gradient():
    x = npu().requires_grad_()
    (x * 2).sum().backward()
    assert x.grad.tolist() == [[2, 2], [2, 2]]
@about("torch.vmap")
def test_noticed_against_eager_code(): assert_close(torch.vmap(torch.cos)(npu()), npu().cos())
@about("torch.erf")
def test_noticed_inside_a_transform(): same(torch.vmap(lambda x: torch.erf(x)))
@about("torch.floor")
def test_noticed_in_inference_mode():
    with torch.inference_mode(): same(torch.floor)
@about("torch.rand")
def test_noticed_range_of_random_values(): assert torch.rand(9, device="npu").max() < 1
@about("torch.ceil")
def test_noticed_in_a_thread_of_the_test():
    result = torch.ceil(npu()).tolist()
    def compare(): assert result == [[1, 1], [1, 2]]
    thread = threading.Thread(target=compare); thread.start(); thread.join()

@about("torch.cosh")
def test_unnoticed_without_assertion(): print("printed once:", torch.cosh(npu()).shape)
@about("torch.sinh")
def test_unnoticed_shape(): assert torch.sinh(npu()).shape == (2, 2)
@about("torch.atan")
def test_unnoticed_against_itself(): assert_close(torch.atan(npu()), torch.atan(npu()))
@about("torch.abs")
def test_unnoticed_against_its_method():
    expected = npu().abs()
    assert_close(torch.abs(npu()), expected)
@about("torch.nn.ReLU")
def test_unnoticed_against_its_function(): assert_close(torch.nn.ReLU()(npu()), F.relu(npu()))
@about("torch.tanh")
def test_unnoticed_only_on_the_cpu():
    torch.tanh(npu())
    assert torch.tanh(torch.zeros(1)).item() == 0
@about("torch.add")
def test_unnoticed_but_its_input_is():
    x = npu() + 1
    torch.add(x, x)
    assert x[1].tolist() == [2, 3]
@about("torch.Tensor.flatten")
def test_unnoticed_view_but_its_base_is():
    x = npu()
    assert x.flatten().shape == (4,)
    assert_close(x.cpu(), cpu())
@about("torch.distributions.Categorical")
def test_unnoticed_though_the_api_checks_its_steps(): torch.distributions.Categorical(npu())
@about("torch.nn.functional.scaled_dot_product_attention")
def test_unnoticed_attention_without_dropout(): F.scaled_dot_product_attention(*[npu()[None]] * 3)

@about("torch.Tensor.size")
def test_no_values_size(): npu().size()
@about("torch.save")
def test_no_values_saved(tmp_path): torch.save(npu(), tmp_path / "x.pt")
@about("torch.Tensor.dtype")
def test_no_values_attribute(): assert npu().dtype == torch.float32
@about("torch.empty_like")
def test_unspecified_empty(): assert torch.empty_like(npu()).shape == (2, 2)
@about("torch.randn")
def test_unspecified_random(): assert torch.randn(2, device="npu").shape == (2,)

runs = []
@about("torch.tan")
def test_inconclusive_runs_only_once():
    runs.append(torch.tan(npu()))
    assert len(runs) == 1
@functools.cache
def cached(): return torch.asinh(npu())
@about("torch.asinh")
def test_inconclusive_cached(): assert_close(cached().cpu(), cpu().asinh())

class TestCase(unittest.TestCase):
    @classmethod
    def setUpClass(cls): cls.x = npu()
    @about("torch.Tensor.add_")
    def test_noticed_in_a_subtest(self):
        for total in (1.25, 2.25):
            with self.subTest(total): self.assertEqual(self.x.add_(1)[0, 0].item(), total)
"""
DEATHS = """
def dies_of(how, result, expected):
    if not torch.allclose(result.cpu(), expected): how()
@about("torch.exp2")
def test_inconclusive_crash(): dies_of(lambda: os.kill(os.getpid(), signal.SIGKILL), torch.exp2(npu()), cpu().exp2())
@about("torch.expm1")
def test_unnoticed_but_spoils_the_exit():
    dies_of(lambda: atexit.register(os._exit, 7), torch.expm1(npu()), cpu().expm1())
@about("torch.log2")
def test_noticed_after_the_crash(): same(torch.log2)
"""
REAL_FAULTS = """
@about("torch.log10")
def test_noticed_before_a_real_crash(): same(torch.log10)
def test_crashes(): os.kill(os.getpid(), signal.SIGKILL)
@about("torch.log1p")
def test_noticed_before_a_real_crash_at_exit():
    same(torch.log1p)
    atexit.register(os._exit, 9)
"""
SCRIPT = """
class TestScript(unittest.TestCase):
    @about("torch.sigmoid")
    def test_noticed_in_a_script(self): same(torch.sigmoid)
if __name__ == "__main__":
    unittest.main()
"""
FILES = {"test_findings.py": FINDINGS, "test_deaths.py": DEATHS, "test_real.py": REAL_FAULTS, "test_script.py": SCRIPT}
CASES = re.findall(r'@about\("(.*)"\)\s*def (test_(no_values|[a-z]+)\w*)', "".join(FILES.values()))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = real.project(tmp_path_factory, {name: HEAD + text for name, text in FILES.items()})
    return project.run(expect=None)


@pytest.mark.parametrize("pair", real.PAIRS)
def test_each_finding(run, pair):
    events = map(json.loads, (run.folder / "journal.jsonl").read_text().splitlines())
    found = {
        (event["api"], event["id"].rpartition("::")[2]): event["check"]
        for event in events
        if event["event"] == "checked" and event["env"] == pair
    }
    assert found == {(api, test): finding.replace("_", "-") for api, test, finding in CASES}


@pytest.mark.parametrize("pair", real.PAIRS)
def test_reruns_give_no_results_and_hide_none(run, pair):
    lines = real.tests_of(run, pair)
    troubles = {name: line["outcome"] for name, line in lines.items() if line["outcome"] != "passed"}
    assert troubles == {"test_crashes": "crashed", "test_real.py": "error"}
    assert "status 9" in lines["test_real.py"]["message"]
    assert not any(line.get("flaky") or line.get("attempts", 1) > 1 for line in lines.values())


@pytest.mark.parametrize("pair", real.PAIRS)
def test_reruns_print_nothing(run, pair):
    log = (run.folder / f"logs/{pair}/main/test_findings.py.log").read_text()
    assert log.count("printed once") == 1
    assert "FAILED" not in log
