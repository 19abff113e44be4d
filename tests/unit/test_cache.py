"""The cache reuses what is whole, and bounds itself."""

import os
import shutil
import time

import pytest

from npumatrix.base import files, ownership
from npumatrix.base.cache import DAYS_KEPT, DISPOSABLE_KINDS, VERSIONS_KEPT, Cache
from npumatrix.base.errors import SetupError
from npumatrix.base.locks import Lock, is_held, try_lock
from npumatrix.cli import main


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


def users_folder(path):
    path.mkdir(parents=True)
    (path / "work.txt").write_text("mine")
    age(path, days=400)
    return path


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def clean_everything():
    with Cache() as cache:
        for kind in (*DISPOSABLE_KINDS, "workspaces"):
            for entry in cache.entries(kind):
                assert cache.discard(entry)
        cache.scratch()
        cache.tidy()


@pytest.mark.parametrize("name", ["my-project", "deadbeef", "nightly-0123456789ab", "one-main-01234567", ".hidden"])
def test_the_users_folders_outlive_eviction_and_cleaning(root, name):
    folders = [users_folder(root / kind / name) for kind in (*DISPOSABLE_KINDS, "workspaces", "locks")]
    before = contents(*folders)
    night(1)
    clean_everything()
    assert contents(*folders) == before
    assert versions(root) == []


def test_the_users_files_among_the_locks_stay(root):
    night(1)
    (root / "locks/backup.lock").touch()
    (root / "locks/nightly.build").touch()
    (root / "locks/envs-mine-0123456789ab.use").write_text("mine")
    (root / "locks/envs-link-0123456789ab.use").symlink_to("backup.lock")
    clean_everything()
    left = {path.name for path in root.glob("locks/*")}
    assert left == {"backup.lock", "nightly.build", "envs-mine-0123456789ab.use", "envs-link-0123456789ab.use"}


def test_a_folder_with_the_very_name_of_an_entry_is_built_around(root):
    path = night(1)
    shutil.rmtree(path)
    before = contents(users_folder(path))
    assert night(1) == night(1) != path
    with Cache() as cache:
        assert cache.place("envs", path.name) != path
    assert contents(path) == before


def test_a_copy_that_the_user_made_of_an_entry_is_the_users():
    entry = night(1)
    backup = shutil.copytree(entry, entry.with_name(f"{entry.name}.7"))
    clean_everything()
    assert (entry.exists(), backup.exists()) == (False, True)


def test_links_are_neither_followed_nor_removed(root):
    entry = night(1)
    (root / "elsewhere/envs").mkdir(parents=True)
    moved = entry.rename(root / "elsewhere/envs" / entry.name)
    entry.symlink_to(moved)
    data = users_folder(root / "data")
    (night(2) / "link").symlink_to(data)
    before = contents(moved, data)
    clean_everything()
    assert (contents(moved, data), entry.is_symlink()) == (before, True)


def test_a_kind_may_be_linked_to_another_disk(root):
    mine = users_folder(root / "disk/mine")
    (root / "envs").symlink_to(root / "disk")
    night(1)
    clean_everything()
    assert list((root / "disk").iterdir()) == [mine]


def test_what_a_killed_run_left_is_still_ours(root):
    entry = night(1)
    (entry / "stamp.json").unlink()
    age(entry, days=DAYS_KEPT + 1)
    ownership.make(root / "scratch/0a0b0c0d")
    night(2)
    with Cache() as cache:
        assert list(cache.scratch().iterdir()) == []
    assert (versions(root), list(root.glob("scratch/*"))) == ([2], [])


def test_entries_from_before_there_were_marks_are_reused_and_evicted(root):
    kept, dropped = night(1), night(2, name="dropped")
    for entry in (kept, dropped):
        (entry / ownership.MARK).unlink()
    age(dropped, days=DAYS_KEPT + 1)
    (kept / "witness").touch()
    assert (night(1) / "witness").exists()
    night(3)
    assert versions(root) == [1, 3]


def test_other_folders_from_before_there_were_marks_can_be_cleaned(root):
    (root / "git/pytorch.git-0123456789ab/objects").mkdir(parents=True)
    files.write(root / "git/pytorch.git-0123456789ab/used", "0" * 40)
    files.write(root / "workspaces/one-main-01234567/start.json", '{"base": "", "patched": "", "files": {}}')
    files.write(root / "scratch/01234567/left", "")
    files.write(root / "locks/scratch-01234567.use", "")
    clean_everything()
    assert list(root.glob("*/*")) == []


def test_a_place_in_use_cannot_be_cleaned():
    with Cache() as shell, Cache() as cleaner:
        workspace = shell.place("workspaces", "one-main-01234567")
        shell.occupy(workspace)
        assert not cleaner.discard(workspace)


def test_a_file_in_the_place_of_a_kind_is_named_and_kept(root):
    (root / "envs").write_text("mine")
    with pytest.raises(SetupError, match="a file is in the way"):
        night(1)
    assert (root / "envs").read_text() == "mine"


def test_clean_frees_our_entries_and_names_what_it_leaves(root, capsys, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{root}/no-engine")
    entry, mine = night(1), users_folder(root / "workspaces/thesis")
    assert main(["clean", "--yes", "--workspaces"]) == 0
    assert (entry.exists(), mine.exists()) == (False, True)
    assert "workspaces/thesis" in capsys.readouterr().err
