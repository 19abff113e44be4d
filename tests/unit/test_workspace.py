"""`shell` loses no edit, and `patches export` drops nothing from the patch that it replaces."""

import pytest

from npumatrix.base import files
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.config.load import load
from npumatrix.contribute import exporting, workspace
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch
from support.project import diff

ORIGINAL = "".join(f"line_{number} = 'cuda'\n" for number in range(40))
MATRIX = """
[env.one]
[source.up]
path = "up"
[source.mine]
path = "mine"
[patches.p]
from = "mine:patches"
to = "up"
optional = true
[suite.s]
source = "up"
patches = ["p"]
tests = ["test_a.py"]
"""


def with_lines(*numbers, device="npu"):
    text = ORIGINAL
    for number in numbers:
        text = text.replace(f"line_{number} = 'cuda'", f"line_{number} = '{device}'")
    return text


def patch_of(*numbers, device="npu"):
    return diff("test_a.py", ORIGINAL, with_lines(*numbers, device=device))


class Contributor:
    def __init__(self, root):
        self.root = root
        self.patch = root / "mine/patches/test_a.py.patch"
        self.said = []
        files.write(root / "matrix.toml", MATRIX)
        files.write(root / "up/test_a.py", ORIGINAL)
        files.write(self.patch, patch_of(1))

    def _workspace(self, cache):
        return workspace.Workspace(Checkouts(load(self.root / "matrix.toml"), cache), cache, "one", "s")

    def shell(self, *lines, reset=False):
        """Open the copy and, if lines are given, leave just those on the NPU."""
        with Cache(self.said.append) as cache:
            opened = self._workspace(cache)
            opened.open(reset=reset)
        if lines:
            (opened.root / "test_a.py").write_text(with_lines(*lines))
        return opened.root

    def export(self):
        """Return what the exported patch makes of the file."""
        with Cache(self.said.append) as cache:
            exporting.export(self._workspace(cache), self.patch.parent, self.said.append)
        _, changes = patching.attempt(Patch("p", self.patch.read_bytes()), {"test_a.py": ORIGINAL.encode()}.get)
        return changes.contents["test_a.py"].decode()


@pytest.fixture
def me(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path / "cache"))
    return Contributor(tmp_path)


def test_each_export_replaces_the_last_even_when_an_edit_is_taken_back(me):
    tree = me.shell(1, 20)
    assert me.export() == with_lines(1, 20)
    for lines in [(21,), (1,)]:
        (tree / "test_a.py").write_text(with_lines(*lines))
        assert me.export() == with_lines(*lines)


def test_a_hunk_that_the_patch_gained_survives_every_later_export(me):
    me.shell(1, 20)
    me.patch.write_text(patch_of(1, 10))
    assert me.export() == with_lines(1, 10, 20)
    me.shell(1, 20, 30)
    assert me.export() == with_lines(1, 10, 20, 30)


def test_an_export_that_was_undone_can_be_made_again(me):
    me.shell(1, 20)
    me.export()
    me.patch.write_text(patch_of(1))
    assert me.export() == with_lines(1, 20)


def test_a_patch_keeps_its_description_and_stays_a_link(me):
    files.write(me.root / "mine/shared.txt", f"Why: the NPU.\n\n{patch_of(1)}")
    me.patch.unlink()
    me.patch.symlink_to("../shared.txt")
    me.shell(1, 20)
    assert me.export() == with_lines(1, 20)
    assert (me.patch.is_symlink(), me.patch.read_text()[:20]) == (True, "Why: the NPU.\n\ndiff ")


@pytest.mark.parametrize(
    ("present", "reason"),
    [
        (patch_of(1, 20, device="other"), "lines that you have edited too"),
        (patch_of(1) + diff("helper.py", "", "x = 1\n"), "it changes helper.py"),
        (patch_of(1).replace("-line_1 ", "-gone "), "does not apply"),
        (patch_of(1, 30).replace("\n@@ -28", "\n\n@@ -28"), "left out"),
        ("notes of mine\n", "no unified diff"),
    ],
)
def test_a_patch_that_cannot_be_merged_is_left_alone_and_so_are_all_others(me, present, reason):
    (me.shell(1, 20) / "a_new_test.py").write_text("x = 1\n")
    me.patch.write_text(present)
    with pytest.raises(SetupError, match=reason):
        me.export()
    assert [(path, path.read_text()) for path in me.patch.parent.iterdir()] == [(me.patch, present)]


def test_unexported_edits_keep_the_copy_as_it_is(me):
    tree = me.shell(1, 20)
    me.patch.write_text(patch_of(1, 10))
    me.shell()
    assert (tree / "test_a.py").read_text() == with_lines(1, 20)
    assert "edits are kept" in me.said[-1]
    me.shell(reset=True)
    assert (tree / "test_a.py").read_text() == with_lines(1, 10)


def test_an_update_follows_the_source_and_keeps_what_no_patch_can_hold(me):
    files.write(me.root / "up/old/helper.py", "")
    (me.root / "up/latest").symlink_to("old")
    tree = me.shell()
    mine = [".git/stash", "venv/pyvenv.cfg", "results/1/journal.jsonl"]
    for path in mine:
        files.write(tree / path, "mine")
    (tree / "data").symlink_to(me.root / "mine")
    (me.root / "up/old").rename(me.root / "up/new")
    (me.root / "up/latest").unlink()
    (me.root / "up/latest").symlink_to("new")
    me.patch.write_text(patch_of(1, 10))
    me.shell()
    assert (tree / "test_a.py").read_text() == with_lines(1, 10)
    assert ((tree / "old").exists(), (tree / "latest/helper.py").exists()) == (False, True)
    assert [(tree / path).read_text() for path in mine] == ["mine"] * 3
    assert (tree / "data").is_symlink()
