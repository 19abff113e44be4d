"""`--changed`, and what a contributor names: which tests run, and from where."""

import pytest

from npumatrix.base.errors import SetupError, UsageError
from npumatrix.plan.changes.affected import AffectedTests
from npumatrix.plan.changes.references import SourceTree
from npumatrix.plan.choosing.entries import is_test_file
from support.project import commit, diff, git

TREE = {
    "test/conftest.py": "@fixture\ndef chip(): return 0\n",
    "test/helper.py": "import os\ndef scale(): return 1\ndef shift(): return 2\ndef idle(): return 3\n",
    "test/base.py": "from helper import shift\nclass Base(TestCase):\n    def setUp(self): shift()\n",
    "test/test_a.py": """
from helper import scale as times
def test_scales(): times()
def test_chip(chip): pass
def test_reads(): open(HERE / "data/table.csv")
""",
    "test/test_b.py": """
import helper
from base import Base
class TestB(Base):
    def test_one(self): pass
    def test_two(self): pass
def test_scales(): helper.scale()
def test_late():
    from sub.deep import depth
""",
    "test/test_c.py": "from test_b import TestB\nTestOnNpu = on_npu(TestB)\ndef test_own(): pass\n",
    "test/sub/deep.py": "from . import near\ndepth = near.value\n",
    "test/sub/near.py": "value = 1\n",
    "test/other/helper.py": "def scale(): return 1\n",
    "test/other/test_d.py": "from helper import scale\ndef test_d(): scale()\ndef test_e(): pass\n",
    "test/data/table.csv": "1",
    "test/test_f.py": "def test_f(): return 1\n",
    "test/test_g.py": """
def test_has_an_option(): run(options["test_f"])
def test_runs_a_namesake(): run("other_test/test_f.py")
def test_imports_it(): import_module("test_f")
def test_runs_it(): run("test/test_f.py")
""",
}
EVERYTHING = dict.fromkeys(["other/test_d", "test_a", "test_b", "test_c", "test_f", "test_g"], "")


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("helper.py", "return 1", "return 0", {"test_a": "test_scales", "test_b": "test_scales"}),
        ("helper.py", "return 2", "return 0", {"test_b": "TestB.* TestB.test_one TestB.test_two", "test_c": ""}),
        ("helper.py", "return 3", "return 0", {"test_a": "test_scales"}),
        ("helper.py", "return 3", "return 3  # why", {}),
        ("helper.py", "import os", "import os\nos.chdir('/')", {"test_a": "", "test_b": "", "test_c": ""}),
        ("helper.py", "import os", "import (", {"test_a": "", "test_b": "", "test_c": ""}),
        ("other/helper.py", "return 1", "return 0", {"other/test_d": "test_d"}),
        ("sub/near.py", "1", "2", {"test_b": "test_late"}),
        ("conftest.py", "return 0", "return 1", {"test_a": "test_chip", "test_g": "test_imports_it test_runs_it"}),
        ("conftest.py", "@fixture", "@fixture(autouse=True)", EVERYTHING),
        ("data/table.csv", "1", "2", {"test_a": "test_reads"}),
        ("test_b.py", "one(self): pass", "one(self): 1", {"test_b": "TestB.test_one", "test_c": "test_one"}),
        ("test_f.py", "1", "2", {"test_f": "", "test_g": "test_imports_it test_runs_it"}),
        ("test_a.py", "def test_chip", "def unused(): pass\ndef test_chip", {"test_a": "test_scales"}),
    ],
)
def test_a_change_is_followed_to_the_tests_that_use_it(project, file, old, new, expected):
    for path, text in TREE.items():
        project.write(path, text.replace(old, new) if path == f"test/{file}" else text)
    before = {f"test/{file}": TREE[f"test/{file}"].encode()}
    found = AffectedTests(SourceTree(project.root, TREE), before, is_test_file).by_file()
    assert {path[5:-3]: " ".join(functions) for path, functions in found.items()} == expected


BIG = "".join(f"def test_{number}():\n    x = {number}\n\n\n" for number in range(9))
PATCH = "test_upstream/test/test_big.py.patch"
MATRIX = """
[env."1.0.0"]
[env."2.0.0"]
[source.torch_npu]
git = "origin"
ref = "v{env}"
[source.pytorch]
git = "pytorch"
[patches.tests]
from = "torch_npu:test_upstream/test"
to = "pytorch"
"""
ENV = "1.0.0"


def write_patch(folder, *edited):
    after = BIG
    for number in edited:
        after = after.replace(f"x = {number}", "x = None")
    (folder / PATCH).parent.mkdir(parents=True, exist_ok=True)
    (folder / PATCH).write_text(diff("test/test_big.py", BIG, after))


@pytest.fixture
def clone(project, plan, monkeypatch):
    project.write("pytorch/test/test_big.py", BIG)
    commit(project.root / "pytorch")
    project.write("origin/version.txt", ENV)
    project.write("origin/torch_npu/__init__.py", "")
    project.write("origin/test/test_own.py", BIG)
    write_patch(project.root / "origin", 1)
    commit(project.root / "origin", f"v{ENV}")
    git(project.root, "clone", "--quiet", "origin", "mine")
    project.matrix(MATRIX)
    monkeypatch.chdir(project.root / "mine")
    return project.root / "mine"


def test_my_change_is_all_my_commits_and_edits_wherever_i_have_pushed_them(project, plan, clone):
    (clone / "test/test_own.py").write_text(BIG.replace("x = 3", "x = 33"))
    commit(clone, "v1.0.0-my-task")
    git(clone, "push", "--quiet", "--set-upstream", "origin", "HEAD")
    write_patch(clone, 1, 5)
    (clone / "torch_npu/__init__.py").write_text("fixed = True\n")
    (clone / "test/notes.txt").write_text("")
    expected = {"test/test_own.py": ("test_3",), "test/test_big.py": ("test_5",)}
    result = plan(changed="auto")
    assert result.files(ENV) == expected
    assert [code for _, code, _ in result.notices] == ["changes-untested", "changes-not-installed"]
    assert "2 test functions of 2 files in 1 environment" in plan.dry_run(changed="auto").text

    git(project.root, "clone", "--quiet", "--bare", "origin", "fork")
    git(clone, "remote", "set-url", "origin", str(project.root / "fork"))
    git(clone, "push", "--quiet", "origin", f"HEAD:v{ENV}")
    assert plan(changed="auto").files(ENV) == expected

    git(clone, "remote", "remove", "origin")
    git(clone, "branch", "--move", f"v{ENV}", "something")
    with pytest.raises(UsageError, match="cannot tell from which branch"):
        plan(changed="auto")


def test_a_pull_request_is_judged_from_where_it_left_its_branch(project, plan, clone, monkeypatch):
    (clone / "test/test_own.py").write_text(BIG.replace("x = 3", "x = 33"))
    write_patch(clone, 1, 5)
    commit(clone, "theirs")
    git(clone, "push", "--quiet", "origin", "HEAD:refs/pull/7/head")
    git(clone, "checkout", "--quiet", f"v{ENV}")
    project.write("origin/test/test_later.py", BIG)
    commit(project.root / "origin")
    ref = (("torch_npu", "pull/7/head"),)

    named = plan(refs=ref, targets=("test/test_own.py",))
    assert "x = 33" in (named.root(ENV) / "test/test_own.py").read_text()
    (clone / "test/test_own.py").write_text("")
    with pytest.raises(UsageError, match="uncommitted changes"):
        plan(refs=ref, targets=("test/test_own.py",))

    for folder, base in [(clone, f"v{ENV}"), (project.notes, "auto")]:
        monkeypatch.chdir(folder)
        result = plan(refs=ref, changed=base)
        assert result.files(ENV) == {"test/test_own.py": ("test_3",), "test/test_big.py": ("test_5",)}
        assert len(result.plan.jobs) == 2
    with pytest.raises(SetupError, match="nothing to run"):
        plan(refs=ref, changed="HEAD")


def test_a_named_patch_runs_the_tests_that_it_touches_and_a_broken_one_is_an_error(project, plan, clone):
    assert plan(targets=(PATCH,)).files(ENV) == {"test/test_big.py": ("test_1",)}
    upstream = plan(targets=("pytorch:test/test_big.py::test_2",), envs=(ENV,))
    assert "x = None" in (upstream.root(ENV) / "test/test_big.py").read_text()
    (clone / PATCH).write_text(diff("test/test_big.py", "no\n", "yes\n"))
    assert plan(changed="auto").blocked == {"test/test_big.py": "patch-failed"}
    (clone / ".gitignore").write_text("scratch\n")
    project.write("mine/scratch/test_ignored.py", BIG)
    assert plan(targets=("scratch/test_ignored.py",)).files(ENV) == {"test_ignored.py": ()}
    (clone / "stray.patch").write_text("")
    with pytest.raises(UsageError, match="in no patch set"):
        plan(targets=("stray.patch",))
