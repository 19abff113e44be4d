"""Clones as hosts really have them: partial, with Git LFS pointers, or another user's."""

import os
import subprocess

import pytest

from npumatrix.base import files
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.sources import checkout, snapshots, working_copy
from npumatrix.sources.blueprint import Blueprint
from npumatrix.sources.repository import Repository
from support.project import PASSING, commit, git

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'7' * 64}\nsize 255841\n"
NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a checkout to another user")


@pytest.fixture
def said():
    return []


@pytest.fixture
def cache(tmp_path, monkeypatch, said):
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    files.write(tmp_path / "gitconfig", "[uploadpack]\nallowFilter = true\nallowAnySHA1InWant = true\n")
    with Cache(said.append) as opened:
        yield opened


def script(path, line):
    files.write(path, f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return str(path)


def partial_clone(folder, kind):
    """Clone two commits of 30 tests and 30 links. Return a function that counts the connections made since."""
    server, log = folder / "server", folder / "connections"
    for version in (1, 2):
        for number in range(30):
            files.write(server / f"part{number}/test_a.py", f"def test_{number}(): assert {version}\n")
            files.write(server / f"part{number}/.gitattributes", f"*.x{number} text\n")
            if version == 1:
                (server / f"link{number}").symlink_to(f"part{number}/test_a.py")
        commit(server)
    git(folder, "clone", f"--filter={kind}", "--no-checkout", f"file://{server}", "clone")
    counting = script(folder / "serve", f'echo >> "{log}"; exec git upload-pack "$@"')
    git(folder / "clone", "config", "remote.origin.uploadpack", f"'{counting}'")
    return lambda: len(log.read_text().splitlines())


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_partial_clone_and_its_history_need_a_few_connections(project, plan, cache, kind):
    connections = partial_clone(project.root, kind)
    refs = git(project.root / "clone", "for-each-ref")
    suite = '[suite.s]\nsource = "s"\ntests = ["."]\nchanged_since = "HEAD~1"\n'
    project.matrix(f'[env.one]\n[source.s]\ngit = "clone"\nref = "main"\n{suite}')
    assert len(plan().files()) == 30
    assert connections() <= 6
    assert git(project.root / "clone", "for-each-ref") == refs
    assert not (project.root / "clone/.git/FETCH_HEAD").exists()


def test_files_that_could_not_be_fetched_are_lacking_only_until_the_server_is_back(tmp_path, cache, said):
    connections = partial_clone(tmp_path, "blob:none")

    def tree():
        return checkout.obtain(cache, Blueprint(snapshots.of_git(cache, str(tmp_path / "clone"), "main")))

    (tmp_path / "server").rename(tmp_path / "away")
    assert "part0/test_a.py" in tree().lacking
    assert connections() <= 2
    assert "fetching the files" in said[0]
    (tmp_path / "away").rename(tmp_path / "server")
    assert tree().read("part0/test_a.py") == b"def test_0(): assert 2\n"


def test_a_build_gets_the_lfs_pointers_that_a_clone_would_have(tmp_path, cache, said):
    files.write(tmp_path / "runtime/docs/figure.png", POINTER)
    inner = commit(tmp_path / "runtime")
    files.write(tmp_path / "repo/logo.png", POINTER)
    files.write(tmp_path / "repo/.gitmodules", '[submodule "runtime"]\npath = runtime\nurl = ../runtime\n')
    commit(tmp_path / "repo")
    (tmp_path / "repo/runtime").mkdir()
    git(tmp_path / "repo", "update-index", "--add", "--cacheinfo", f"160000,{inner},runtime")
    commit(tmp_path / "repo")
    working_copy.check_out(snapshots.of_git(cache, str(tmp_path / "repo"), "main"), tmp_path / "build")
    assert (tmp_path / "build/runtime/docs/figure.png").read_text() == POINTER
    assert git(tmp_path / "build", "status", "--porcelain") == ""
    assert [text.rpartition(" ")[2] for text in said] == ["logo.png", "docs/figure.png"]


def test_a_tag_that_has_moved_is_noticed_and_then_fetched_again(tmp_path, cache):
    git(tmp_path, "config", "--global", f"url.file://{tmp_path}/.insteadOf", "https://example.invalid/")
    files.write(tmp_path / "repo/test_a.py", PASSING)
    first = commit(tmp_path / "repo")
    git(tmp_path / "repo", "tag", "v1")
    repository = Repository.at("https://example.invalid/repo", cache)
    assert repository.pin("v1") == first
    second = commit(tmp_path / "repo")
    git(tmp_path / "repo", "tag", "--force", "v1")
    assert [repository.pin("v1"), repository.tip("v1"), repository.pin("v1")] == [first, second, second]


@pytest.fixture
def foreign(tmp_path, cache):
    """Another user's checkout, whose hooks and filters would leave a file called "ran"."""
    top = tmp_path / "their repo"
    files.write(top / "test/test_a.py", PASSING)
    files.write(top / ".gitattributes", "*.py filter=theirs\n")
    commit(top)
    telltale = script(top / ".git/hooks/post-index-change", f'touch "{tmp_path}/ran"; cat')
    for key in ("core.fsmonitor", "filter.theirs.smudge", "filter.theirs.clean"):
        git(top, "config", key, f"'{telltale}'")
    git(top, "config", "filter.theirs.required", "true")
    subprocess.run(["chown", "-R", str(NOBODY), top], check=True)
    return top


@as_root
def test_another_users_checkout_is_refused_with_the_remedy(cache, foreign):
    remedy = f"git config --global --add safe.directory '{foreign}'"
    with pytest.raises(SetupError, match=remedy):
        snapshots.of_git(cache, str(foreign), "main")
    with pytest.raises(SetupError, match=remedy):
        snapshots.of_folder(cache, foreign)


@as_root
def test_a_folder_inside_another_users_checkout_is_used_with_a_warning(cache, foreign, said):
    assert snapshots.of_folder(cache, foreign / "test").commit == ""
    assert "safe.directory" in said[0]


@as_root
def test_a_checkout_that_git_is_told_to_trust_is_read_without_running_its_programs(tmp_path, cache, foreign):
    git(tmp_path, "config", "--global", "safe.directory", str(foreign))
    for snapshot in (snapshots.of_git(cache, str(foreign), "main"), snapshots.of_folder(cache, foreign)):
        tree = checkout.obtain(cache, Blueprint(snapshot))
        assert (tree.committed, tree.read("test/test_a.py")) == (True, PASSING.encode())
    assert not (tmp_path / "ran").exists()
