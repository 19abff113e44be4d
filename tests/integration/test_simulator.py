"""The real torch_npu wheels on the simulator. Nothing that passes here says anything about real hardware."""

import json
import shutil

import pytest

from support import real
from support.ascend import StandInHost
from support.project import PASSING, ROOT, Project

REAL = [pytest.mark.real, pytest.mark.xdist_group("simulator")]

# Each of these tests must pass on the simulator.
WORKS = """
    import os, pytest, torch, torch_npu
    from npumatrix_inside.device import simulator

    def test_computes():
        weights = torch.tensor([1.0, 2.0], device="npu", requires_grad=True)
        (weights * weights).sum().backward()
        assert (weights.grad.device.type, weights.grad.tolist()) == ("npu", [2.0, 4.0])

    def test_refuses_to_mix_devices():
        with pytest.raises(RuntimeError, match="same device"): torch.ones(2, device="npu") + torch.ones(2)

    def test_random_numbers_follow_the_devices_own_generator():
        def draw(seed): return torch.rand(4, device="npu", generator=torch.Generator("npu").manual_seed(seed)).tolist()
        on_cpu = torch.get_rng_state()
        assert draw(1) == draw(1) != draw(2)
        assert torch.equal(on_cpu, torch.get_rng_state())

    def test_a_graph_computes_only_when_it_is_replayed():
        counter, graph = torch.zeros(1, device="npu"), torch.npu.NPUGraph()
        with torch.npu.graph(graph): counter += 1
        assert counter.item() == 0
        graph.replay()
        graph.replay()
        assert counter.item() == 2

    def test_determinism_can_be_switched():
        for wanted in (True, False):
            torch.use_deterministic_algorithms(wanted)
            assert torch.ones(2).npu().resize_(1000)[:2].tolist() == [1, 1]

    def test_loads_no_cann_but_its_own():
        torch.ones(1, device="npu")
        libraries = {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps") if "libascendcl" in line}
        assert libraries == {os.environ["NPUMATRIX_SIMULATOR"] + "/lib64/libascendcl.so"}
        assert "usr/local/Ascend" not in os.environ["LD_LIBRARY_PATH"] + os.environ["PYTHONPATH"]
        assert (os.environ["NPUMATRIX_DEVICE"], os.environ["NPUMATRIX_SIMULATED"]) == ("npu", "1")

    @pytest.fixture
    def plant():
        yield simulator.plant_faults
        simulator.plant_faults("")

    def differs(wrong, right): return bool(((wrong.cpu() - right).abs() >= right.abs().clamp(min=1) * 0.9).all())

    DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "complex64"]

    @pytest.mark.parametrize("name", DTYPES)
    def test_wrong_spoils_its_dtype_and_no_other(plant, name):
        plant(f"flip:{name}=wrong")
        for other in DTYPES:
            values = torch.tensor([0, 1, 100]).to(getattr(torch, other))
            result, right = values.npu().flip(0).cpu().to(torch.complex128), values.flip(0).to(torch.complex128)
            assert differs(result, right) if other == name else torch.equal(result, right)

    @pytest.mark.parametrize("operator, call", [
        ("cosh", lambda x: x.cosh()),
        ("cosh", lambda x: x.clone().cosh_()),
        ("cosh", lambda x: torch.cosh(x, out=x.new_empty(0))),
        ("matmul", lambda x: x @ x),
        ("matmul", torch.inference_mode()(lambda x: x @ x)),
        ("lgamma", lambda x: x.lgamma()),
        ("reshape", lambda x: x.reshape(3, 1)),
        ("arange", lambda x: torch.arange(3.0, device=x.device)),
        ("_foreach_abs", lambda x: torch._foreach_abs([x])[0]),
    ])
    def test_wrong_reaches_every_form_of_an_operator(plant, operator, call, tmp_path, monkeypatch):
        log = tmp_path / "reached"
        monkeypatch.setenv("NPUMATRIX_SIM_FAULT_LOG", str(log))
        values = torch.tensor([0.5, 1.5, 2.5])
        on_device = values.npu()
        plant(f"{operator}=wrong")
        right = call(values)
        assert not log.exists()
        assert differs(call(on_device), right)
        assert log.read_text().startswith(f"{operator}=wrong")
        assert torch.equal(on_device.cpu(), values)

    def on_npu(*shape, value=1.0): return torch.full(shape, value).npu()

    @pytest.mark.parametrize("condition, call", [
        ("out", lambda x: torch.add(x, x, out=on_npu(2, 2))),
        ("out+non-contiguous", lambda x: torch.add(x, x, out=on_npu(2, 2).T)),
        ("float16+offset", lambda x: x.half()[1].add(x.half()[0])),
        ("expanded", lambda x: x.add(x[:1].expand(2, 2))),
        ("channels_last", lambda x: on_npu(2, 2, 2, 2).permute(0, 3, 1, 2).add(x)),
        ("empty", lambda x: x[:0].add(x[:0])),
        ("0-d", lambda x: x.add(x[0, 0])),
        ("size-1", lambda x: x.add(x[:1])),
        ("over-8-dims", lambda x: x.add(on_npu(*[1] * 9))),
        ("large", lambda x: x.add(on_npu(2500, 2, 2))),
        ("broadcast", lambda x: x.add(x[0])),
        ("mixed-dtypes", lambda x: x.add(x.half())),
        ("scalar", lambda x: x.add(2)),
        ("cpu-scalar", lambda x: x.add(torch.tensor(2.0))),
        ("nan", lambda x: x.add(on_npu(2, 2, value=torch.nan))),
        ("inf", lambda x: x.add(on_npu(2, 2, value=-torch.inf))),
    ])
    def test_a_fault_can_depend_on_the_kind_of_input(plant, condition, call):
        x = on_npu(2, 2)
        plant(f"add:{condition}=raises")
        assert x.add(x).tolist() == [[2, 2], [2, 2]]
        if "+" in condition: torch.add(x, x[1].expand(2, 2).contiguous(), out=on_npu(2, 2)).half().add(1)
        with pytest.raises(RuntimeError, match="as NPUMATRIX_SIM_FAULTS asks"): call(x)
"""
# Each call must leave the same values on the simulator as on the CPU, in its result and in the storage around it.
RESIZES = """
    import os, pytest, torch, torch_npu
    pytestmark = pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")

    @pytest.fixture(autouse=True)
    def one_core():
        # On one core, torch_npu's task queue lags behind, which shows a copy that nothing waits for.
        def use(cores):
            for thread in os.listdir("/proc/self/task"): os.sched_setaffinity(int(thread), cores)
        torch.ones(1).npu().resize_(1000).cpu()
        cores = os.sched_getaffinity(0)
        use({min(cores)})
        yield
        use(cores)

    def old(x, *shape, dtype=None): return torch.full(shape, 7, dtype=dtype or x.dtype, device=x.device)
    def indices(x, *shape): return old(x, *shape, dtype=torch.int64)

    def grows(x): return [torch.floor(x, out=old(x, 64, 20))]
    def grows_from_nothing(x): return [torch.floor(x, out=old(x, 0))]
    def shrinks(x): return [torch.floor(x, out=old(x, 100, 100))]
    def changes_shape_only(x): return [torch.floor(x, out=old(x, 32, 64))]
    def transposed_input(x): return [torch.floor(x.t(), out=old(x, 5))]
    def several_outs(x): return torch.sort(x, stable=True, out=(old(x, 9), indices(x, 9)))
    def one_grows_and_one_shrinks(x): return torch.max(x, 0, out=(old(x, 9), indices(x, 900)))
    def list_of_outs(x):
        outs = [old(x, 0), old(x, 0)]
        torch.split_with_sizes_copy(x, [40, 24], out=outs)
        return outs
    def view_grows_inside_its_base(x):
        base = old(x, 4000)
        return [torch.floor(x, out=base[100:110]), base]
    def view_outgrows_its_base(x):
        base = old(x, 400)
        return [torch.floor(x, out=base[100:110]), base]
    def strided_view_grows(x):
        base = old(x, 400)
        return [torch.floor(x, out=base[3:50:2]), base]
    def outs_share_a_storage(x):
        base = old(x, 50)
        return [*torch.aminmax(x, dim=0, out=(base[:1], base[40:41])), base]
    def input_shares_the_storage(x):
        base = x.flatten().clone()
        return [torch.floor(base[:2000], out=base[2040:]), base]
    def column_major_result(x): return torch.linalg.qr(x[:8, :8], out=(old(x, 3), old(x, 8, 8)))
    def nonzero(x): return [torch.nonzero(x > 50, out=indices(x, 30, 2))]
    def masked_select(x): return [torch.masked_select(x, x > 50, out=old(x, 30))]
    def cat(x): return [torch.cat([x, x], out=old(x, 30))]
    def matmul(x): return [torch.matmul(x.floor(), x.floor().t(), out=old(x, 30))]
    def arange(x): return [torch.arange(3000, out=old(x, 30))]
    def falls_back_to_the_cpu(x): return [torch.special.i0e(x, out=old(x, 0))]
    def resize_keeps_old_values(x): return [x.clone().resize_(100, 100).flatten()[:2048]]
    def resize_then_write(x): return [old(x, 30).resize_as_(x).copy_(x)]
    def set_then_write(x): return [old(x, 1).set_(old(x, 30).untyped_storage(), 4, x.shape, x.stride()).copy_(x)]
    def changes_shape_in_place(x):
        base = x.clone()
        return [base[1:].unsqueeze_(0).transpose_(1, 2).squeeze_().t_(), base[:32].t_(), base]

    @pytest.mark.parametrize("call", [
        grows, grows_from_nothing, shrinks, changes_shape_only, transposed_input, several_outs,
        one_grows_and_one_shrinks, list_of_outs, view_grows_inside_its_base, view_outgrows_its_base,
        strided_view_grows, outs_share_a_storage, input_shares_the_storage, column_major_result, nonzero,
        masked_select, cat, matmul, arange, falls_back_to_the_cpu, resize_keeps_old_values, resize_then_write,
        set_then_write, changes_shape_in_place,
    ])
    def test_equals_the_cpu(call):
        for _ in range(40):
            x = torch.rand(64, 32) * 100
            torch.testing.assert_close([result.cpu() for result in call(x.npu())], list(call(x)))

    def test_out_on_another_chip_than_the_current_one():
        for _ in range(40):
            x = torch.rand(64, 32) * 100
            assert torch.equal(grows(x.to("npu:1"))[0].cpu(), x.floor())

    def test_an_out_that_is_also_an_input_is_not_resized():
        row = torch.ones(1, 3, device="npu")
        with pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
            torch.add(row, torch.ones(2, 3, device="npu"), out=row)

    def test_a_graph_replays_into_a_resized_out():
        x, out, graph = torch.zeros(64, device="npu"), torch.zeros(0, device="npu"), torch.npu.NPUGraph()
        with torch.npu.graph(graph): torch.neg(x, out=out)
        x.fill_(2)
        graph.replay()
        assert out.tolist() == [-2] * 64
"""
# Each of these tests must pass too. The tensors are made on the CPU, from which any can be copied.
REFUSALS = r"""
    import csv, os, pytest, torch, torch_npu
    from torch._subclasses import FakeTensorMode
    def of(dtype, *shape): return torch.empty(shape, dtype=dtype, device="npu").copy_(torch.ones(shape, dtype=dtype))
    def deep(dimensions): return of(torch.float32, *[1] * dimensions)

    @pytest.mark.parametrize("call, operator, reason", [
        (lambda: of(torch.float64, 2, 2) @ of(torch.float64, 2, 2), "Matmul", "self not implemented for DT_DOUBLE,"),
        (lambda: of(torch.int16, 2).relu_(), "Relu", "self not implemented for DT_INT16,"),
        (lambda: of(torch.int32, 2).max(0), "MaxDim", r"list \[DT_FLOAT,DT_FLOAT16,DT_BFLOAT16,DT_INT64,DT_BOOL,\]"),
        (lambda: of(torch.int8, 2) % 2, "RemainderTensorTensor", "DT_INT8,"),
        (lambda: torch.cat([of(torch.complex128, 2)] * 2), "Cat", "DT_COMPLEX128,"),
        (lambda: torch.ones(2, dtype=torch.complex64, device="npu"), "InplaceOne", "DT_COMPLEX64,"),
        (lambda: torch.ones_like(of(torch.complex64, 2)), "InplaceOne", "DT_COMPLEX64,"),
        (lambda: of(torch.float64, 2).requires_grad_().softmax(0).sum().backward(), "SoftmaxBackward", "DT_DOUBLE,"),
        (lambda: deep(1) + deep(9), "Add", "The other tensor cannot be larger than 8 dimensions."),
        (lambda: torch.ones([1] * 9, device="npu"), "InplaceOne", "larger than 8 dimensions"),
        (lambda: deep(9).clone(), "InplaceCopy", "larger than 8 dimensions"),
    ])
    def test_refuses_as_a_chip_does(call, operator, reason):
        form = rf"call aclnn{operator} failed, error code is 161002\n.* ERR00100 .*\n.*\(EZ1001\): .*{reason}"
        with pytest.raises(RuntimeError, match=form): call()

    def test_takes_what_a_chip_takes():
        assert deep(8).neg().item() == -1
        assert deep(9).cpu().item() == 1
        assert of(torch.int32, 2).max().item() == 1
        assert (of(torch.int8, 1) % 0.75).item() == 0.25
        assert (of(torch.float16, 1) * torch.tensor(2, dtype=torch.uint16)).item() == 2
        assert torch.ones_like(of(torch.complex64, 1), dtype=torch.int32).item() == 1
        # It falls back to the CPU.
        assert of(torch.float64, *[1] * 9).lgamma().item() == 0

    def test_a_fake_tensor_meets_no_chip():
        with FakeTensorMode():
            fake = torch.empty(2, 2, dtype=torch.float64, device="npu")
            assert (fake @ fake).shape == (2, 2)

    def test_the_table_names_torchs_own_operators_and_arguments():
        for row in csv.DictReader(open(os.environ["NPUMATRIX_SIM_CHIP_LIMITS"])):
            for operator in row["operators"].split():
                name, _, overload = operator.partition(".")
                schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
                schemas = [schema for schema in schemas if overload in ("", schema.overload_name)]
                arguments = {argument.name for schema in schemas for argument in schema.arguments}
                assert arguments & set(row["arguments"].replace("+", " ").split() or ["self"]), operator
"""
LIMITS = """
    import contextlib, os, torch, torch.distributed, torch_npu
    def ones(): return torch.ones(4, device="npu")
    PID = os.getpid()

    def test_custom_operator(): torch_npu.npu_rms_norm(ones(), ones())
    def test_caught():
        with contextlib.suppress(RuntimeError): torch_npu.npu_rms_norm(ones(), ones())
    def test_internal_format(): torch_npu.npu_format_cast(torch.ones(16, 16, device="npu"), 29).cpu()
    def test_inductor(): torch.compile(torch.neg)(ones())
    def test_torchair(): torch.compile(torch.abs, backend="npu")(ones())
    def test_profiler():
        with torch_npu.profiler.profile(): ones()
    def test_memory(): torch.empty(5 << 30, dtype=torch.uint8, device="npu")
    def test_hccl():
        torch.distributed.init_process_group("hccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
        try: torch.distributed.all_reduce(ones())
        finally: torch.distributed.destroy_process_group()
    def test_after_the_limits(): assert (ones().sum().item(), os.getpid()) == (4, PID)
"""
PLANTED = "tan=raises,sinh=late,asin=crash,mm=wrong,sum=wrong"
FAULTS = """
    import os, pathlib, torch, torch_npu
    def ones(): return torch.ones(1, device="npu")

    def test_raises(): ones().tan()
    def test_late():
        pathlib.Path(os.environ["ASCEND_PROCESS_LOG_PATH"], "plog-1.log").write_text("aicore error")
        ones().sinh()
    def test_after_late(): assert ones().item() == 1
    def test_crash(): ones().asin()
    def test_after_crash(): assert ones().item() == 1
"""
TRANSFER = """
    import torch
    from torch_npu.contrib import transfer_to_npu
    def test_transfer(): assert torch.ones(1).cuda().device.type == "npu"
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One run on both pairs, started from a shell in which a CANN has been sourced."""
    files = {"test_works.py": WORKS, "test_limits.py": LIMITS, "test_transfer.py": TRANSFER}
    files["test_refusals.py"] = REFUSALS
    faulty = f'[suite.faults]\nsource = "src"\ntests = ["faults"]\nvars = {{NPUMATRIX_SIM_FAULTS = "{PLANTED}"}}\n'
    two_chips = '[suite.resizes]\nsource = "src"\ntests = ["resizes"]\nchips = 2\n'
    others = {"faults/test_faults.py": FAULTS, "resizes/test_resizes.py": RESIZES}
    project = real.project(tmp_path_factory, files | others, tests=list(files), extra=faulty + two_chips)
    host = StandInHost(project.root.parent / "host")
    host.write("usr/local/Ascend/cann/lib64/libascendcl.so", "a real CANN's")
    leases = project.root.parent / "leases"
    project.variables |= host.variables | {"NPUMATRIX_LEASES": str(leases)}
    outcome = project.sh(f". '{host.cann}/set_env.sh'; python -m npumatrix run", expect=1)
    outcome.leases = leases
    return outcome


@pytest.mark.parametrize("pair", real.PAIRS)
class TestOnBothPairs:
    pytestmark = REAL

    @pytest.fixture
    def tests(self, run, pair):
        return real.tests_of(run, pair)

    @pytest.mark.parametrize(
        ("file", "count"), [("test_works.py", 40), ("test_refusals.py", 14), ("resizes/test_resizes.py", 27)]
    )
    def test_the_wheel_computes_and_planted_faults_show(self, tests, file, count):
        lines = [line for line in tests.values() if line["id"].startswith(file)]
        assert len(lines) == count
        assert {line["id"]: line["message"] for line in lines if line["outcome"] != "passed"} == {}

    @pytest.mark.parametrize(
        ("name", "limit"),
        [
            ("test_custom_operator", "npu::npu_rms_norm"),
            ("test_caught", "npu::npu_rms_norm"),
            ("test_internal_format", "CANN"),
            ("test_inductor", "inductor"),
            ("test_torchair", "torchair"),
            ("test_profiler", "the profiler"),
            ("test_memory", "4 GiB"),
            ("test_hccl", "HCCL"),
        ],
    )
    def test_what_it_cannot_do_is_a_skip_with_that_reason(self, tests, name, limit):
        assert tests[name]["outcome"] == "skipped", tests[name]["message"]
        assert limit in tests[name]["message"]

    def test_a_limit_does_not_spoil_later_tests(self, tests):
        assert tests["test_after_the_limits"]["outcome"] == "passed"

    @pytest.mark.parametrize(
        ("name", "outcome"), [("test_raises", "failed"), ("test_late", "failed"), ("test_crash", "crashed")]
    )
    def test_a_planted_fault_lands_on_the_test_that_reached_it(self, tests, name, outcome):
        assert tests[name]["outcome"] == outcome

    def test_a_poisoned_process_is_replaced_and_canns_logs_are_kept(self, run, pair, tests):
        assert (tests["test_after_late"]["outcome"], tests["test_after_crash"]["outcome"]) == ("passed", "passed")
        assert [log.read_text() for log in (run.folder / "logs" / pair).rglob("plog-1.log")] == ["aicore error"]

    def test_files_are_forked(self, tests):
        assert tests["test_computes"]["start"] == "forked"

    def test_transfer_to_npu_imports(self, tests):
        assert tests["test_transfer"]["outcome"] == "passed"

    def test_the_run_says_what_it_is_and_what_was_tested(self, run, pair):
        events = map(json.loads, (run.folder / "journal.jsonl").read_text().splitlines())
        prepared = next(event for event in events if event["event"] == "prepared" and event["env"] == pair)
        assert (run.report["envs"][pair]["device"], prepared["host"]["simulated"]) == ("sim", True)
        assert (len(prepared["torch_npu_commit"]), len(prepared["torch_npu_sha256"])) == (40, 64)
        assert prepared.get("repairs", []) == (["transfer-to-npu"] if pair == "2.12.0rc1" else [])

    def test_no_real_chip_is_leased(self, run, pair):
        assert {lease.name.partition("-")[0] for lease in run.leases.iterdir()} == {"ports"}


class TestWithTheNewestPair:
    pytestmark = REAL

    @pytest.fixture
    def project(self, tmp_path_factory):
        return real.project(tmp_path_factory, {"test_a.py": PASSING}, pairs=[real.NEWEST])

    def test_a_fault_in_no_operator_is_a_usage_error(self, project):
        assert 'Did you mean "cosh"' in project.run(expect=2, NPUMATRIX_SIM_FAULTS="cossh=wrong").stderr

    def test_shell_says_that_its_chip_is_simulated(self, project):
        shell = project.call("shell", real.NEWEST, "--", "python", "-c", "import tbe; print('under CANN')")
        assert (shell.stdout, "simulated" in shell.stderr) == ("under CANN\n", True)

    @pytest.mark.docker
    def test_it_runs_in_a_container(self, project, base_image):
        project.defaults |= {"isolation": "container", "image": base_image}
        source = FAULTS + "    def test_inside(): assert os.path.exists('/opt/npumatrix/venv')\n"
        project.suite({"test_a.py": source}, envs=(), extra=real.env_tables([real.NEWEST]))
        run = project.run("-k", "raises or inside or after_late", expect=1, NPUMATRIX_SIM_FAULTS="tan=raises")
        assert run.outcomes == {"test_raises": "failed", "test_after_late": "passed", "test_inside": "passed"}


@pytest.mark.real
@pytest.mark.xdist_group("simulator")
def test_a_newer_wheel_computes_beside_the_cuda_build_of_torch(tmp_path_factory):
    """This wheel asks CANN for more than the default ones do, and registers allocator options that CUDA has too."""
    newer = '[env.newer]\ntorch = "2.12.0"\ntorch_npu = "2.12.0.post3"\n'
    run = real.project(tmp_path_factory, {"test_works.py": WORKS}, pairs=[], extra=newer).run()
    assert set(run.outcomes.values()) == {"passed"}


@pytest.mark.real
@pytest.mark.xdist_group("simulator")
def test_the_built_wheel_runs_the_bundled_suites_from_outside_the_checkout(tmp_path, tmp_path_factory):
    project = Project(tmp_path / "elsewhere", real.variables(tmp_path_factory))
    project.sh(f"uv build --quiet --wheel --out-dir '{tmp_path}/dist' '{ROOT}'")
    command = f"env -u PYTHONPATH uvx --quiet --isolated --from '{next(tmp_path.glob('dist/*.whl'))}' npumatrix"
    chosen = f"--env {real.OLDEST} --env {real.NEWEST} --suite bundled --suite bundled-patched"
    run = project.sh(f"{command} init && {command} run --device sim {chosen}")
    assert {line["outcome"] for line in run.lines} == {"passed"}
    assert {(cell["env"], cell["status"]) for cell in run.cells.values()} == {
        (pair, status) for pair in real.PAIRS for status in ("pass", "unsupported")
    }


def test_a_bad_fault_is_refused_before_anything_is_built(project, own_cache):
    project.suite({"test_a.py": PASSING})
    assert "no kind of fault" in project.run("--device", "sim", expect=2, NPUMATRIX_SIM_FAULTS="tan=breaks").stderr
    assert not list(own_cache.glob("envs/*"))


def test_no_compiler_is_an_error_with_its_remedy(project, toy_pair):
    project.suite({"test_a.py": PASSING}, envs=[], extra=f"[env.one]\n{toy_pair}")
    assert "apt install g++" in project.run("--device", "sim", expect=3, CXX="no-such-compiler").stdout
    doctor = project.call("doctor", "--device", "sim", expect=3, CXX="no-such-compiler").stdout
    assert "FAIL C++ compiler" in doctor


def test_a_wheel_that_it_cannot_serve_is_an_error_with_its_remedy(project, toy_pair, isolation, unavailable):
    if not shutil.which("c++"):
        unavailable("no C++ compiler")
    project.suite({"test_a.py": PASSING}, envs=[], extra=f"[env.one]\n{toy_pair}")
    output = project.run("--device", "sim", expect=3).stdout
    assert "the simulator cannot serve one: it has no torch_npu/lib/libtorch_npu.so" in output
