"""`port`, on real repositories. The walk-through in test_contributor.py also runs what it made."""

import pytest

from npumatrix.base import files
from npumatrix.cli import main
from support.project import commit, diff, git

TESTS = "def test_old():\n    pass\n"
MINE, THEIRS = "\n\ndef test_mine():\n    pass\n", "\n\ndef test_theirs():\n    pass\n"
UPSTREAM = "import torch\n\n\ndef test_a():\n    on('cuda')\n\n\ndef test_b():\n    on('cuda')\n"
WITH_IMPORT = UPSTREAM.replace("torch\n", "torch\nimport torch_npu\n")
# The second version's file is longer, so the text of a patch for the first does not fit it.
NEWER = UPSTREAM.replace("\n\n\ndef test_a():\n", "\n\n\n@new\ndef test_a():\n").replace("test_b", "test_c")
PATCH = "test_upstream/test/test_up.py.patch"
MATRIX = """
[env."1.0.0"]
[env."2.0.0"]
[source.torch_npu]
git = "origin"
ref = "v{env}"
[source.pytorch]
git = "pytorch"
ref = "v{env}"
[patches.upstream]
from = "torch_npu:test_upstream/test"
to = "pytorch"
"""


class Clone:
    """A contributor's clone on the branch "topic", from v1.0.0."""

    def __init__(self, root, capsys):
        self.root, self.top, self._capsys = root, root / "mine", capsys

    def write(self, path, text):
        files.write(self.top / path, text)

    def on_their_branch(self, path, text):
        files.write(self.root / "origin" / path, text)
        commit(self.root / "origin")

    def port(self, *options, expect=0):
        status = main(["port", "-c", "../matrix.toml", *(options or ["--no-run"])])
        output = self._capsys.readouterr()
        assert status == expect, output
        return output.out + output.err

    def ported(self, path, branch="topic-v2.0.0"):
        return git(self.top, "show", f"{branch}:{path}") + "\n"

    def state(self):
        contents = {
            path: (self.top / path).read_bytes() for path in [*files.walk(self.top), ".git/index", ".git/config"]
        }
        return contents, set(git(self.top, "for-each-ref").splitlines()), git(self.root / "origin", "for-each-ref")


@pytest.fixture
def clone(tmp_path, monkeypatch, capsys):
    for version, text in (("v1.0.0", UPSTREAM), ("v2.0.0", NEWER)):
        files.write(tmp_path / "pytorch/test/test_up.py", text)
        commit(tmp_path / "pytorch", version)
    origin = tmp_path / "origin"
    for path, text in {"test/test_a.py": TESTS, "test/test_gone.py": "x = 1\n", "version.txt": "1.0.0"}.items():
        files.write(origin / path, text)
    files.write(origin / PATCH, diff("test/test_up.py", UPSTREAM, WITH_IMPORT))
    commit(origin, "v1.0.0")
    git(tmp_path, "clone", "--quiet", "--no-local", "origin", "mine")
    git(origin, "rm", "--quiet", PATCH, "test/test_gone.py")
    files.write(origin / "test/test_a.py", TESTS + THEIRS)
    files.write(origin / "version.txt", "2.0.0")
    commit(origin, "v2.0.0")
    git(tmp_path / "mine", "switch", "--quiet", "--create", "topic")
    files.write(tmp_path / "matrix.toml", MATRIX)
    monkeypatch.chdir(tmp_path / "mine")
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path / "cache"))
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "tests")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "tests@example.invalid")
    return Clone(tmp_path, capsys)


def test_all_my_work_becomes_one_commit_and_nothing_else_changes(clone):
    clone.write("test/test_a.py", TESTS + MINE)
    git(clone.top, "commit", "--quiet", "--all", "--message=[v1.0.0] Test it\n\nWhy.")
    clone.write("test/staged.txt", "staged\n")
    git(clone.top, "add", "test/staged.txt")
    clone.write("test/测试 new.py", TESTS)
    clone.write("test/token.env", "secret\n")
    contents, refs, pushed = clone.state()

    assert "test/token.env" in clone.port()
    assert clone.ported("test/test_a.py") == TESTS + THEIRS + MINE
    changed = git(clone.top, "show", "-z", "--name-only", "--format=", "topic-v2.0.0")
    assert changed.split("\0")[:-1] == ["test/staged.txt", "test/test_a.py", "test/测试 new.py"]
    assert git(clone.top, "log", "-1", "--format=%B", "topic-v2.0.0") == "[v2.0.0] Test it\n\nWhy."
    assert git(clone.top, "rev-parse", "topic-v2.0.0^") == git(clone.root / "origin", "rev-parse", "v2.0.0")
    new_contents, new_refs, new_pushed = clone.state()
    assert (new_contents, new_pushed, len(new_refs - refs), refs - new_refs) == (contents, pushed, 1, set())


def test_a_branch_that_exists_is_never_moved(clone):
    git(clone.top, "branch", "topic-v2.0.0")
    clone.write("test/test_new.py", TESTS)
    assert "branch topic-v2.0.0-2\n" in clone.port()
    assert "branch topic-v2.0.0-2\n" in clone.port()
    clone.write("test/test_new.py", TESTS + MINE)
    assert "branch topic-v2.0.0-3\n" in clone.port()
    assert clone.ported("test/test_new.py", "topic-v2.0.0-2") == TESTS
    assert git(clone.top, "rev-parse", "topic-v2.0.0") == git(clone.top, "rev-parse", "topic")


def test_a_conflict_is_left_with_its_markers_and_its_resolution_is_kept(clone):
    clone.on_their_branch("test/test_a.py", TESTS.replace("pass", "theirs()"))
    clone.write("test/test_a.py", TESTS.replace("pass", "mine()"))
    commit(clone.top)
    assert "The markers are in test/test_a.py" in clone.port(expect=3)
    assert "<<<<<<< this version\n    theirs()\n=======\n    mine()\n>>>>>>>" in clone.ported("test/test_a.py")

    git(clone.top, "switch", "--quiet", "topic-v2.0.0")
    assert "conflict is still open" in clone.port(expect=2)
    clone.write("test/test_a.py", TESTS.replace("pass", "both()"))
    git(clone.top, "commit", "--quiet", "--all", "--amend", "--no-edit")
    git(clone.top, "switch", "--quiet", "topic")
    assert "ported to the branch topic-v2.0.0\n" in clone.port()


def test_a_version_that_does_not_need_the_change_is_skipped_with_the_reasons(clone):
    clone.write("test/test_a.py", TESTS + THEIRS)
    clone.write("test/test_gone.py", "x = 2\n")
    clone.write(
        PATCH, diff("test/test_up.py", UPSTREAM, WITH_IMPORT.replace("b():\n    on('cuda')", "b():\n    on(1)"))
    )
    reasons = "test/test_up.py has no test_b; test/test_a.py already has the change; there is no test/test_gone.py"
    assert f"2.0.0: skipped, because {reasons}\n" in clone.port()
    assert git(clone.top, "branch", "--list", "topic-*") == ""


def test_an_edit_follows_a_file_that_they_moved(clone):
    clone.on_their_branch("test/moved/test_gone.py", "x = 1\n")
    clone.write("test/test_gone.py", "x = 2\n")
    git(clone.top, "mv", "test/test_a.py", "test/test_b.py")
    clone.port()
    assert git(clone.top, "ls-tree", "-r", "--name-only", "topic-v2.0.0", "test").split() == [
        *("test/moved/test_gone.py", "test/test_b.py")
    ]
    assert (clone.ported("test/moved/test_gone.py"), clone.ported("test/test_b.py")) == ("x = 2\n", TESTS + THEIRS)


@pytest.mark.parametrize("their_edit", ["", "xpu"])
def test_a_patch_is_merged_into_their_patched_file_and_exported_again(clone, their_edit):
    theirs, name, description = NEWER.replace("torch\n", "torch\nimport torch_npu\n"), PATCH, ""
    if their_edit:
        theirs = NEWER.replace("c():\n    on('cuda')", "c():\n    on('xpu')")
        name, description = "test_upstream/test/other.diff", "Their words.\n"
        clone.on_their_branch(name, description + diff("test/test_up.py", NEWER, theirs))
    clone.write(PATCH, diff("test/test_up.py", UPSTREAM, WITH_IMPORT.replace("cuda", "npu", 1)))
    clone.port()
    assert git(clone.top, "ls-tree", "-r", "--name-only", "topic-v2.0.0", "test_upstream") == name
    assert clone.ported(name).startswith(f"{description}diff --git")
    files.write(clone.root / "ported.patch", clone.ported(name))
    git(clone.root / "pytorch", "apply", "../ported.patch")
    assert (clone.root / "pytorch/test/test_up.py").read_text() == theirs.replace("cuda", "npu", 1)


def test_their_broken_patch_is_not_replaced(clone):
    clone.on_their_branch(PATCH, diff("test/test_up.py", "no\n", "yes\n"))
    clone.write(PATCH, diff("test/test_up.py", UPSTREAM, WITH_IMPORT.replace("cuda", "npu", 1)))
    assert f"2.0.0: not ported: {PATCH} does not apply" in clone.port(expect=3)


def test_there_must_be_a_change_and_a_checkout(clone, monkeypatch):
    assert "nothing to port" in clone.port(expect=3)
    files.write(clone.root / "elsewhere/file", "")
    monkeypatch.chdir(clone.root / "elsewhere")
    assert "Run it from one" in clone.port(expect=2)


def test_a_checkout_needs_no_matrix(clone, capsys):
    git(clone.root / "origin", "branch", "v2.7.1", "v1.0.0")
    git(clone.top, "fetch", "--quiet")
    clone.write("version.txt", "2.7.1")
    sources = [f"--source=torch_npu={clone.root / 'origin'}", f"--source=pytorch={clone.root / 'pytorch'}"]
    assert main(["port", "--env=2.7.1", *sources]) == 0
    assert "2.7.1: the change touches no test" in capsys.readouterr().out
