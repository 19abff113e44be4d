import re

import pytest

from support.project import PASSING, commands_in, commit, diff, git

UPSTREAM = """\
import unittest
import torch

class TestCuda(unittest.TestCase):
    def test_graphsafe_set_get_rng_state(self):
        clone = torch.Generator("cuda").clone_state()
        self.assertEqual(clone.device.type, "npu")

    def test_other(self):
        self.assertEqual("cuda", "cuda")
"""
IMPORT_PATCH = diff(
    "test/test_cuda.py", UPSTREAM, UPSTREAM.replace("import torch\n", "import torch\nimport torch_npu\n")
)
MATRIX = """
[source.torch_npu]
git = "origin"
ref = "v{env}"
[source.pytorch]
git = "pytorch"
[patches.upstream-tests]
from = "torch_npu:test_upstream/test"
to = "pytorch"
[suite.clone-state]
source = "pytorch"
patches = ["upstream-tests"]
tests = ["test/test_cuda.py::TestCuda::test_graphsafe_set_get_rng_state"]
apis = ["torch.Generator.clone_state"]
map = {"torch.Generator.clone_state" = ["*::test_graphsafe_*"]}
"""


@pytest.fixture
def checkout(project, ascend, toy_pair):
    """A contributor's clone, on the branch for 1.7.1. Real versions' names would push their venvs out of the cache."""
    project.write("pytorch/test/test_cuda.py", UPSTREAM)
    commit(project.root / "pytorch")
    project.write("origin/test_upstream/test/cuda.diff", "").write_text(IMPORT_PATCH)
    project.write("origin/test/test_old.py", PASSING)
    page = "|API名称|是否支持|\n|--|--|\n|torch.Generator.clone_state|是|\n|torch.neg|否|\n"
    project.write("origin/docs/zh/native_apis/pytorch_0-0-7/torch.md", page)
    commit(project.root / "origin", "master")
    for version in ("1.9.0", "1.7.1"):
        project.write("origin/test/version.py", f"VERSION = '{version}'\n")
        commit(project.root / "origin", f"v{version}")
    git(project.root, "clone", "--quiet", "origin", "mine")
    matrix = MATRIX.replace('"origin"', '"../origin"').replace('git = "pytorch"', 'git = "../pytorch"')
    project.matrix(f'[env."1.7.1"]\n{toy_pair}[env."1.9.0"]\n{toy_pair}{matrix}')
    (project.root / "matrix.toml").rename(project.root / "mine/matrix.toml")
    project.root /= "mine"
    return project.root


def test_the_walkthrough_in_the_docs(project, checkout):
    git(checkout, "config", "user.name", "tests")
    git(checkout, "config", "user.email", "tests@example.invalid")
    written = commands_in("docs/contributing.md", "Patch an upstream test")
    found, _, exported, ran, ported = (project.sh(command.replace("2.7.1", "1.7.1")) for command in written)
    assert "test/test_cuda.py:6" in found.stdout
    assert "file patched: test_upstream/test/cuda.diff" in found.stdout
    assert exported.stdout == "wrote test_upstream/test/cuda.diff\n"
    assert ran.column("proof", "1.7.1") == {"torch.Generator.clone_state": "sim"}
    assert "1.9.0: ported to the branch port-v1.9.0" in ported.stdout
    assert ported.statuses == {("torch.Generator.clone_state", env): "pass" for env in ("1.7.1", "1.9.0")}

    text = (ported.folder / "pull-requests/1.9.0.md").read_text()
    assert re.findall("## 【(.+)】", text) == ["合入来源", "修改方案", "资料变更", "接口变更", "功能验证", "CheckList"]
    for fact in ("已收录", "910B3", "模拟", "::test_graphsafe_set_get_rng_state` | 失败 | 通过 |"):
        assert fact in text
    assert "1.7.1" not in text
    assert project.call("report", "--format", "pr", "--env", "1.9.0").stdout == text
    assert git(checkout.parent / "pytorch", "status", "--porcelain") == ""


def test_a_patch_that_strays_fails_the_check(project, checkout):
    project.call("shell", "1.7.1", "--suite", "clone-state", "--", "sed", "-i", "s/cuda/npu/", "test/test_cuda.py")
    project.call("patches", "export", "1.7.1", "--suite", "clone-state", "--to", "test_upstream/test")
    only = ("patches", "check", "--only", "test_graphsafe_set_get_rng_state")
    assert "strays into test/test_cuda.py: TestCuda.test_other" in project.call(*only, expect=1).stdout
    project.call(*only, "--only", "TestCuda::test_other")
    project.call(*only, "--env", "1.9.0")


def test_edits_in_the_shell_last_until_reset(project, checkout):
    shell = ("shell", "1.7.1", "--suite", "clone-state")
    project.call(*shell, "--", "touch", "test/test_mine.py")
    project.write("test_upstream/test/cuda.diff", "").write_text(IMPORT_PATCH.replace("torch_npu", "os"))
    assert "edits are kept" in project.call(*shell, "--", "ls", "test/test_mine.py").stderr
    project.call(*shell, "--reset", "--", "test", "-e", "test/test_mine.py", expect=1)


def test_patches_check_shows_each_version(project, checkout):
    project.write("test_upstream/test/broken.patch", "").write_text(diff("test/test_cuda.py", "no\n", "yes\n"))
    table = project.call("patches", "check", expect=3).stdout.splitlines()
    assert ["test_upstream/test/broken.patch", "ERROR", "-"] in [line.split() for line in table]
    assert ["test_upstream/test/cuda.diff", "ok", "ok"] in [line.split() for line in table]


def test_since_passes_over_a_source_with_no_history(project, checkout):
    outside = project.write("../elsewhere/a.patch", "")
    outside.write_text(diff("test/helper.py", "", "x = 1\n"))
    with (checkout / "matrix.toml").open("a") as matrix:
        matrix.write('[source.loose]\npath = "../elsewhere"\n[patches.loose]\nfrom = "loose:."\nto = "pytorch"\n')
    project.write("test_upstream/test/cuda.diff", "").write_text(IMPORT_PATCH.replace("torch_npu", "os"))
    checked = project.call("patches", "check", "--since", "HEAD")
    assert (checked.stdout.splitlines()[-1], "has no history" in checked.stderr) == ("1.7.1: 1 ok", True)


def test_changed_runs_committed_and_uncommitted_work_only(project, checkout):
    assert "nothing to run" in project.run("--changed", expect=3).stderr
    project.write("test/test_committed.py", "def test_committed(): pass\n")
    commit(checkout)
    project.write("test/test_untracked.py", "def test_untracked(): pass\n")
    assert project.run("--changed").outcomes == {"test_committed": "passed", "test_untracked": "passed"}
    assert project.run("--changed", "HEAD").outcomes == {"test_untracked": "passed"}
    assert "no branch, tag or commit" in project.run("--changed", "nope", expect=2).stderr


def test_a_new_file_can_be_laid_over_every_branch(project, checkout):
    project.write("test/test_new.py", "from version import VERSION\ndef test_new(): assert VERSION == '1.9.0'\n")
    run = project.run("--overlay", "--changed", expect=1)
    assert {line["env"]: line["outcome"] for line in run.lines} == {"1.7.1": "failed", "1.9.0": "passed"}
    command = next(line for line in run.stdout.splitlines() if "$ npumatrix" in line).strip()[2:]
    assert project.sh(command, expect=1).outcomes == {"test_new": "failed"}


def test_a_test_is_found_as_it_is_written_and_apart_from_its_namesakes(project, checkout):
    source = """
        import functools

        class TestOps:
            def test_add(self): assert 1
            def test_add_dense(self): pass

        def copy(test):
            return functools.wraps(test)(lambda self: test(self))

        TestOpsNPU = type("TestOpsNPU", (), {f"{name}_npu": copy(test) for name, test in vars(TestOps).items()
                                             if name.startswith("test")})
        del TestOps
    """
    file = project.write("test/test_ops.py", source)
    commit(checkout)
    file.write_text(file.read_text().replace("assert 1", "assert 2"))
    assert project.run("--changed", "HEAD").outcomes == {"test_add_npu": "passed"}
    assert project.run("test/test_ops.py::TestOps::test_add").outcomes == {"test_add_npu": "passed"}


def test_docs_check_reports_a_missing_entry(project, checkout):
    source = (
        "import torch\nx = torch.ones(1, device='npu')\ndef test_neg(): torch.neg(x)\ndef test_flip(): torch.flip(x)\n"
    )
    project.write("test/test_new.py", source)
    arguments = ["test/test_new.py", "--api", "torch.neg", "--api", "torch.flip", "--api", "torch._is_broken"]
    project.run(*arguments)
    rows = [line.split(maxsplit=2)[1:] for line in project.call("docs", "check", expect=1).stdout.splitlines()[-1:]]
    assert rows == [["torch.flip", "no entry"]]
    text = project.call("report", "--format", "pr", "--lang", "en").stdout
    assert "every version tested: `torch.neg`." in text
    assert "in need of an entry: `torch.flip`." in text


def test_a_file_runs_with_no_suite_written_for_it(project):
    project.matrix("[env.one]\n")
    project.write("any/test_a.py", "import math\ndef test_sqrt(): math.sqrt(4)\ndef test_other(): pass\n")
    assert project.run("any/test_a.py", "--api", "math.sqrt").column() == {
        "math.sqrt": "pass",
        "any/test_a.py": "unproven",
    }
    assert project.run("any/test_a.py::test_other", "--api", "math.sqrt").column("proof") == {
        "math.sqrt": "not-observed"
    }
    project.run("any/test_a.py::test_gone", expect=3)
    project.run("any/test_gone.py", expect=2)
