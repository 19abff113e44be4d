"""A new tree applies only the patches whose result the last one does not hold."""

import pytest

from npumatrix.base.cache import Cache
from npumatrix.sources import checkout, gnu_patch, snapshots
from npumatrix.sources.blueprint import Blueprint
from npumatrix.sources.diffs import Patch
from support.project import diff


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Returns the files of a tree with some edits as its patches, and those that GNU patch was run on."""
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path / "cache"))
    source, applied, apply = tmp_path / "source", [], gnu_patch.apply
    source.mkdir()
    for name in ("a.py", "b.py"):
        (source / name).write_text("x = 0\n")
    monkeypatch.setattr(gnu_patch, "apply", lambda *given, **more: applied.extend(given[1]) or apply(*given, **more))

    def obtain(*edits):
        applied.clear()
        patches = [
            Patch(f"{n}.patch", diff(f, f"x = {a}\n", f"x = {b}\n").encode()) for n, (f, a, b) in enumerate(edits)
        ]
        with Cache() as cache:
            obtain.last = checkout.obtain(cache, Blueprint(snapshots.of_folder(cache, source), patches=tuple(patches)))
        return [(obtain.last.root / name).read_text()[4] for name in ("a.py", "b.py")], list(applied)

    obtain.source = source
    return obtain


def test_only_the_edited_patch_is_applied_again(tree):
    assert tree(("a.py", 0, 1), ("b.py", 0, 1)) == (["1", "1"], ["a.py", "b.py"])
    assert tree(("a.py", 0, 1), ("b.py", 0, 2)) == (["1", "2"], ["b.py"])
    assert tree(("a.py", 0, 3), ("b.py", 0, 2)) == (["3", "2"], ["a.py"])
    assert [report.targets for report in tree.last.patches] == [["a.py"], ["b.py"]]


def test_a_tree_that_a_test_has_written_to_is_made_again_without_applying_anything(tree):
    tree(("a.py", 0, 1), ("b.py", 0, 1))
    (tree.last.root / "a.py").write_text("x = 7\n")
    assert tree(("a.py", 0, 1), ("b.py", 0, 1)) == (["1", "1"], [])


def test_a_patch_that_no_longer_fits_fails(tree):
    tree(("a.py", 0, 1))
    (tree.source / "a.py").write_text("x = 5\n")
    assert (tree(("a.py", 0, 1))[0], bool(tree.last.patches[0].error)) == (["5", "0"], True)


def test_a_patch_that_builds_on_an_edited_one_is_applied_again(tree):
    tree(("a.py", 0, 1), ("a.py", 1, 2))
    assert tree(("a.py", 0, 3), ("a.py", 1, 2))[0] == ["3", "0"]
    assert [bool(report.error) for report in tree.last.patches] == [False, True]
