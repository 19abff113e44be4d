"""The cache reuses what is whole, and bounds itself."""

import os
import time

import pytest

from npumatrix.base.cache import DAYS_KEPT, VERSIONS_KEPT, Cache
from npumatrix.base.locks import Lock, is_held, try_lock


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path))
    return tmp_path


def obtain(cache, version, name="nightly", kind="envs"):
    def build(folder):
        (folder / "content").write_text(str(version))
        return {"version": version}

    return cache.obtain(kind, name, {"version": version}, build, state=lambda path: (path / "content").read_text())


def night(version, **options):
    with Cache() as cache:
        return obtain(cache, version, **options).path


def age(entry, days):
    then = time.time() - days * 24 * 3600
    for path in (*entry.iterdir(), entry):
        os.utime(path, (then, then))


def versions(root):
    return sorted(int(path.read_text()) for path in root.glob("envs/*/content"))


def test_a_new_wheel_each_night_leaves_only_the_latest_few(root):
    for version in range(12):
        age(night(version), days=12 - version)
    assert versions(root) == list(range(12 - VERSIONS_KEPT, 12))
    assert len(list(root.glob("locks/*"))) == 1


def test_an_old_entry_stays_while_runs_go_on_using_it(root):
    for version in range(1, 8):
        night(0)
        age(night(version), days=8 - version)
    assert versions(root) == [0, 6, 7]


def test_what_no_run_has_used_for_a_month_goes(root):
    age(night(1, name="dropped"), days=DAYS_KEPT + 1)
    age(night(2, name="weekly"), days=7)
    night(3)
    assert versions(root) == [2, 3]


def test_what_a_run_holds_stays_however_much_that_is(root):
    with Cache() as running:
        for version in range(5):
            age(obtain(running, version).path, days=DAYS_KEPT + 1)
        night(5)
        assert versions(root) == list(range(6))


def test_a_contributors_edits_never_go_by_themselves():
    workspace = night(1, kind="workspaces")
    age(workspace, days=400)
    night(2)
    assert workspace.exists()


def test_a_changed_entry_is_built_beside_the_run_that_still_uses_it():
    with Cache() as running:
        spoiled = obtain(running, 1).path
        (spoiled / "content").write_text("written by a test")
        assert (night(1) / "content").read_text() == "1"
        assert (spoiled / "content").read_text() == "written by a test"


def test_a_failed_build_leaves_nothing(root):
    def build(folder):
        raise OSError("No space left on device")

    with Cache() as cache, pytest.raises(OSError, match="No space"):
        cache.obtain("envs", "one", {}, build, state=str)
    assert not list(root.glob("envs/*"))


def test_a_lock_whose_file_was_deleted_is_taken_on_the_new_file(root):
    with Lock(root / "lock") as late:
        with try_lock(root / "lock"):
            (root / "lock").unlink()
        assert late.take()
        assert is_held(root / "lock")
