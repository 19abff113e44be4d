"""The oldest and newest real pairs, on the CPU."""

import tomllib

import pytest

from support.project import ROOT

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("real")]
PAIRS = ("--env", "2.7.1", "--env", "2.12.0rc1")
MATRIX = tomllib.loads((ROOT / "matrix.toml").read_text())


@pytest.fixture
def real_suite(project):
    project.defaults |= {"python": "3.11", "packages": MATRIX["defaults"]["packages"]}
    pairs = {name: MATRIX["env"][name] for name in PAIRS[1::2]}
    extra = "".join(f'[env."{n}"]\ntorch = "{p["torch"]}"\ntorch_npu = "{p["torch_npu"]}"\n' for n, p in pairs.items())
    return lambda files, **keys: project.suite(files, envs=[], extra=extra, **keys)


def test_the_default_matrix_passes_with_proof(project):
    project.call("init")
    run = project.run(*PAIRS, "--device", "cpu")
    assert len(run.cells) == 26 * 2
    assert {(cell["status"], cell["proof"]) for cell in run.cells.values()} == {("pass", "cpu")}
    unpatched = project.run("suites/test_cuda_generator.py", *PAIRS, "--device", "cpu", expect=3)
    assert {line["message"] for line in unpatched.lines} == {"needs CUDA"}
    assert [line["outcome"] for line in run.lines if line["suite"] == "bundled-patched"] == ["passed"] * 2


def test_watching_sees_torchs_kinds_of_target_and_changes_nothing(project, real_suite):
    source = """
        import pickle, sys, pytest, torch
        from torch.testing._internal.common_utils import TestCase
        x = torch.eye(2)
        def test_det(): assert torch.linalg.det(A=x) == 1
        def test_h(): assert x.H.equal(x)
        def test_addcdiv(): assert x.addcdiv(x, x + 1).sum() == 3
        def test_vstack(): assert torch.vstack([x.to("meta")] * 2).shape == (4, 2)
        def test_ones(): assert torch.ones(1).device.type == "cpu"
        def logdet(m): return torch.logdet(m)
        def test_logdet(): assert torch.jit.script(logdet)(x) == 0
        def test_pickling(): assert pickle.loads(pickle.dumps(torch.ones)) is torch.ones
        @pytest.mark.parametrize("shift", range(8))
        def test_outlasts_the_watch(shift):
            for _ in range(shift): (lambda: None)()
            assert all(torch.ones(1) for _ in range(12_000))
            assert not torch._C._len_torch_function_stack() and not sys.getprofile()
        def test_isclose(): torch.testing.assert_close(x, x)
        def body(m): return torch.linalg.det(m.H) + torch.ones(1)
        class TestCompile(TestCase):
            def test_compiled(self):
                counter = torch._dynamo.testing.CompileCounter()
                self.assertEqual(torch.compile(body, backend=counter, fullgraph=True)(x), body(x))
                self.assertEqual(counter.frame_count, 1)
            @pytest.mark.api("torch.histc")
            def test_compiled_while_watched_throughout(self):
                torch._dynamo.reset()
                self.test_compiled()
                module = torch.nn.Linear(2, 2)
                self.assertEqual(torch.export.export(module, (x,)).module()(x), module(x))
                torch.histc(x)
        import torch._dynamo.testing
    """
    proofs = dict.fromkeys(["linalg.det", "Tensor.H", "Tensor.addcdiv", "ones", "histc"], "cpu")
    proofs = {
        f"torch.{name}": proof
        for name, proof in (proofs | {"vstack": "called", "logdet": "not-observed", "isclose": "not-observed"}).items()
    }
    real_suite({"test_a.py": source}, apis=list(proofs))
    run = project.run()
    for env in PAIRS[1::2]:
        assert {api: run.column("proof", env)[api] for api in proofs} == proofs


def test_the_real_wheel_imports_on_the_stand_in_host_and_the_probe_refuses_it(project, real_suite, ascend):
    real_suite({"test_a.py": "def test_never(): pass\n"})
    assert "CANN's libraries were not found" in project.run("--env", "2.7.1", expect=3).stdout
    where = "import sysconfig; print(sysconfig.get_path('purelib'))"
    site_packages = project.call("shell", "2.7.1", "--device", "cpu", "--", "python", "-c", where).stdout.strip()
    ascend.link_libraries_for(project.root / site_packages)
    run = project.run("--env", "2.7.1", expect=3)
    assert "torch_npu loads, but no chip computes" in run.stdout
    assert run.outcomes == {"test_a.py": "error"}
