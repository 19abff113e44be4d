"""What a suite's tree holds: its own copy of the source, submodules, Git LFS files and included files."""

import hashlib
import shutil

import pytest

from npumatrix.base.cache import Cache
from npumatrix.base.errors import UsageError
from npumatrix.sources import snapshots, working_copy
from support.project import PASSING, commit, git, toml

DATA = b"the real data\n"
DATA_ID = hashlib.sha256(DATA).hexdigest()
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{DATA_ID}\nsize {len(DATA)}\n"


def suite(project, location="repo", extra="", **keys):
    lines = "".join(f"{key} = {toml(value)}\n" for key, value in ({"tests": ["."]} | keys).items())
    project.matrix(f'[env.one]\n[source.s]\ngit = "{location}"\n[suite.s]\nsource = "s"\n{lines}{extra}')


@pytest.fixture
def with_submodule(project):
    """`repo` has `sub` checked out at third_party/ops, and `bare` is a clone of it that has not."""
    project.write("sub/test/test_inner.py", PASSING)
    commit(project.root / "sub")
    project.write("repo/test/test_top.py", PASSING)
    commit(project.root / "repo")
    git(project.root / "repo", "-c", "protocol.file.allow=always", "submodule", "add", "../sub", "third_party/ops")
    commit(project.root / "repo")
    git(project.root, "clone", "--quiet", "--bare", "repo", "bare")


def test_each_column_has_its_own_tree(project, plan):
    project.suite({"test_a.py": PASSING}, envs=["one", "two"])
    result = plan()
    assert result.root("one") != result.root("two")
    assert len({job.setting.digest for job in result.plan.jobs}) == 2


def test_a_tree_that_a_test_wrote_to_is_written_anew(project, plan):
    project.suite({"test_a.py": PASSING})
    (plan().root() / "built.so").touch()
    assert not (plan().root() / "built.so").exists()


def test_source_and_ref_replace_a_sources_own(project, plan):
    project.write("mirror/test_a.py", PASSING)
    commit(project.root / "mirror", "main")
    project.write("mirror/test_b.py", PASSING)
    commit(project.root / "mirror", "next")
    project.matrix(
        '[env.one]\n[env.two]\nrefs = {s = "next"}\n[source.s]\ngit = "nowhere"\nref = "main"\n'
        '[suite.s]\nsource = "s"\ntests = ["."]\n'
    )
    mirrored = plan(sources=(("s", "mirror"),))
    assert [len(mirrored.files(env)) for env in ("one", "two")] == [1, 2]
    assert len(plan(sources=(("s", "mirror"),), refs=(("s", "main"),)).files("two")) == 1
    with pytest.raises(UsageError, match='--ref: no source "t"'):
        plan(refs=(("t", "main"),))


@pytest.mark.usefixtures("with_submodule")
@pytest.mark.parametrize("location", ["repo", "bare"])
@pytest.mark.parametrize("entry", [".", "third_party/ops/test", "third_party/*/test/test_*.py"])
def test_a_submodule_with_tests_is_fetched(project, plan, location, entry):
    suite(project, location, tests=[entry])
    assert "third_party/ops/test/test_inner.py" in plan().files()


@pytest.mark.usefixtures("with_submodule")
def test_a_link_into_a_submodule_leads_to_its_tests(project, plan):
    (project.root / "repo/test/ops").symlink_to("../third_party/ops/test")
    commit(project.root / "repo")
    suite(project, tests=["test"])
    assert list(plan().files()) == ["test/ops/test_inner.py", "test/test_top.py"]


@pytest.mark.usefixtures("with_submodule")
def test_a_submodule_that_cannot_be_fetched_is_an_error_only_where_it_is_needed(project, plan):
    shutil.rmtree(project.root / "sub")
    suite(project, "bare")
    result = plan()
    assert (list(result.files()), result.blocked) == (["test/test_top.py"], {"third_party/ops": "submodule-lacking"})
    suite(project, "bare", exclude=["third_party"])
    assert (plan().blocked, plan().notices) == ({}, [])
    suite(project, "bare", tests=["test"], pythonpath=["."])
    assert plan().blocked == {}


@pytest.mark.usefixtures("with_submodule")
@pytest.mark.parametrize("keys", [{"submodules": ["third_party/ops"]}, {"pythonpath": ["third_party"]}])
def test_a_submodule_that_tests_import_from_is_fetched(project, plan, keys):
    suite(project, "bare", tests=["test"], **keys)
    assert (plan().root() / "third_party/ops/test/test_inner.py").exists()


@pytest.mark.usefixtures("with_submodule")
def test_a_test_that_names_a_submodule_that_was_left_out_gets_a_warning(project, plan):
    project.write("repo/test/test_data.py", 'CASES = glob("../third_party/ops/*.json")\n')
    commit(project.root / "repo")
    suite(project, tests=["test"])
    assert plan().notices == [("one", "submodule-left-out", False)]


@pytest.mark.usefixtures("with_submodule")
def test_a_path_whose_submodule_is_not_checked_out_gets_it_too(project, plan):
    git(project.root, "clone", "--quiet", "repo", "src")
    project.suite({})
    assert "third_party/ops/test/test_inner.py" in plan().files()


@pytest.mark.usefixtures("with_submodule", "plan")
@pytest.mark.parametrize("kind", ["git", "path"])
def test_a_build_gets_a_real_checkout_with_its_submodules(project, tmp_path, kind):
    with Cache() as cache:
        by_kind = {
            "git": snapshots.of_git(cache, "bare", "main"),
            "path": snapshots.of_folder(cache, project.root / "repo"),
        }
        working_copy.check_out(by_kind[kind], tmp_path / "build")
    assert git(tmp_path / "build", "rev-parse", "HEAD") == git(project.root / "repo", "rev-parse", "HEAD")
    assert git(tmp_path / "build", "status", "--porcelain") == ""
    assert git(tmp_path / "build", "submodule", "status").startswith(git(project.root / "sub", "rev-parse", "HEAD"))


def test_a_git_lfs_pointer_is_an_error_until_its_content_is_pulled(project, plan):
    project.write("repo/test/test_reads.py", 'def test_x(): open("weights.bin")\n')
    project.write("repo/test/test_other.py", PASSING)
    for name in ("test/weights.bin", "docs/picture.png"):
        project.write(f"repo/{name}", POINTER)
    commit(project.root / "repo")
    suite(project, tests=["test"])
    assert plan().blocked == {"test/test_reads.py": "lfs-pointer", "test/weights.bin": "lfs-pointer"}
    project.write(f"repo/.git/lfs/objects/{DATA_ID[:2]}/{DATA_ID[2:4]}/{DATA_ID}", DATA.decode())
    pulled = plan()
    assert (pulled.blocked, (pulled.root() / "test/weights.bin").read_bytes()) == ({}, DATA)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "Windows"])
def test_a_suite_includes_files_of_a_second_source(project, plan, saved):
    for name in ("test/test_listed.py", "test/test_unlisted.py", "test/expect/a.expect", "test/test_own.py"):
        project.write(f"upstream/{name}", "# upstream\n")
    commit(project.root / "upstream")
    project.write("repo/test/test_own.py", PASSING)
    project.write("repo/files.txt", "").write_bytes(saved("test/test_listed.py\n\ntest/test_gone.py\n").encode())
    commit(project.root / "repo")
    include = [{"source": "up", "paths": ["test/expect"], "lists": ["s:files.txt"]}]
    suite(project, extra=f'include = [{toml(include[0])}]\n[source.up]\ngit = "upstream"\n')
    result = plan()
    assert list(result.files()) == ["test/test_listed.py", "test/test_own.py"]
    assert (result.root() / "test/expect/a.expect").exists()
    assert (result.root() / "test/test_own.py").read_text() == PASSING
    assert result.text.splitlines()[0] == "suite s: up lacks 1 path to include: test/test_gone.py"
    assert [source.name for source in result.planned.sources] == ["s", "up"]
