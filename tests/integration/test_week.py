"""A week of nights on the simulator, with a torch_npu wheel that is built from a branch of our own.

The branch holds one Python file, which its build lays over the released wheel. Each exit status has to be what a
person would want an alert to do.
"""

import json
from types import SimpleNamespace

import pytest

from support import real
from support.project import Project, commit

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("week")]

MATRIX = f"""
    [env.branch]
    torch = "{real.OLDEST}"
    torch_npu = {{ source = "torch_npu", build = "python repack.py", wheel = "dist/*.whl" }}
    [source.torch_npu]
    git = "branch"
    ref = "main"
    [suite.main]
    source = "torch_npu"
    tests = ["test"]
    apis = ["torch.neg", "torch.abs"]
"""
REPACK = f"""
    import pathlib, subprocess, sys, zipfile
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "torch_npu=={real.OLDEST}"]
    subprocess.run(download, check=True)
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    ours = pathlib.Path("ours.py").read_text()
    compile(ours, "ours.py", "exec")
    appended = {{"torch_npu/__init__.py": ours, "torch_npu/version.py": f"git_version = {{head!r}}"}}
    [released] = pathlib.Path().glob("*.whl")
    pathlib.Path("dist").mkdir()
    with zipfile.ZipFile(released) as old, zipfile.ZipFile(f"dist/{{released.name}}", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name == "torch_npu/version.py":
                content = content.replace(b"git_version", b"released_from")
            if name in appended:
                content += f"\\n{{appended[name]}}\\n".encode()
            new.writestr(name, content)
"""
TESTS = """
    import torch, torch_npu
    def test_neg(): assert torch.neg(torch.ones(1).npu()).item() == -1
    def test_abs(): assert torch.abs(-torch.ones(1).npu()).item() == 1
    def test_abs_known_bug(): assert torch.abs(torch.ones(1).npu()).item() == 7
"""
KNOWN = ("--waivers", "waivers.toml")
# With fixed dates the commits are the same each time, so a kept cache has their wheels.
DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-05T00:00:00Z")


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("week") / "my project", real.variables(tmp_path_factory))
    project.matrix(MATRIX, device="sim")
    project.write("branch/repack.py", REPACK)
    project.write("branch/test/test_ops.py", TESTS)
    project.write("branch/test/test_onnx.py", "import a_package_that_is_not_installed\n")

    def push(code):
        project.write("branch/ours.py", code)
        return commit(project.root / "branch", **DATES)

    def night():
        run = project.run("-j1", *KNOWN, expect=None)
        diff = project.call("diff", "previous", "latest", *KNOWN, "--format=json", expect=None)
        return SimpleNamespace(run=run, diff=json.loads(diff.stdout), statuses=(run.status, diff.status))

    days = SimpleNamespace(project=project, first_commit=push(""))
    days.first = project.run("-j1", expect=None)
    days.waive = project.call("waive", "--owner=us", "--expires=2999-01-01", "--to=waivers.toml", expect=None)
    days.quiet = night()
    days.spot_check = project.run("-j1", "--suite=main", "test/test_ops.py::test_neg", *KNOWN, expect=None)
    push("this does not compile")
    days.broken = night()
    push("torch.Tensor.npu = lambda tensor: tensor.to('npu').clamp(max=0)")
    days.regression = night()
    days.last_commit = push("torch.Tensor.npu = lambda tensor: tensor.to('npu')")
    days.fix = night()
    return days


def test_the_first_night_is_red_and_one_waive_makes_the_next_quiet(week):
    assert (week.first.status, week.waive.status, week.quiet.statuses) == (3, 0, (0, 0))


def test_a_known_failure_stays_red_in_the_table(week):
    assert week.quiet.run.column(env="branch")["torch.abs"] == "fail"
    assert "known" in week.quiet.run.stdout


def test_a_spot_check_raises_no_alert(week):
    assert week.spot_check.status == 0


def test_a_wheel_that_does_not_build_is_no_result(week):
    assert week.broken.statuses == (3, 3)


def test_a_regression_in_the_wheel_is_news_against_the_last_whole_night(week):
    assert week.regression.statuses == (1, 1)
    assert week.regression.diff["old"]["run"] == week.quiet.run.folder.name
    assert week.regression.diff["kinds"]["regressions"][0]["subject"] == "torch.neg"
    assert "torch_npu's commit" in [change["subject"] for change in week.regression.diff["kinds"]["surroundings"]]


def test_the_fix_is_quiet(week):
    assert week.fix.statuses == (0, 0)
    assert week.fix.diff["kinds"]["fixes"]


def test_the_fix_passes_a_rehearsal_against_the_first_night(week):
    options = (f"--since={week.first.folder.name}", f"--commit=torch_npu={week.last_commit}")
    assert f"built from {week.last_commit[:12]}" in week.project.call("signoff", "--rehearsal", *KNOWN, *options).stdout


def test_the_regression_fails_that_rehearsal(week):
    options = (week.regression.run.folder.name, "--rehearsal", f"--since={week.first.folder.name}")
    assert "torch.neg on branch: pass in run" in week.project.call("signoff", *KNOWN, *options, expect=1).stdout


def test_another_commit_is_refused(week):
    refused = week.project.call("signoff", "--rehearsal", *KNOWN, f"--commit={week.first_commit}", expect=1)
    assert "did not run commit" in refused.stdout


def test_the_simulator_is_never_signed_off(week):
    assert "was simulated" in week.project.call("signoff", *KNOWN, expect=1).stdout
