"""Whatever git or diff writes, we make of it what `patch -p1` does, and what its author meant, or we refuse it."""

import os
import random
import shutil
import subprocess

import pytest

from npumatrix.base import files
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch
from support.project import diff

NAMES = ["a.txt", "b.sh", "pkg/__init__.py", "pkg/deep/c", "with space.txt", "中文.txt", 'quo"te', "only/one"]
LINES = ["a\n", "b\n", "\n", "-- c\n", "++ d\n", "@@ e\n", "\tf\n", "-\n", "g\r\n"]
GIT_DIFF = "git diff --cached --no-color"
GNU_PATCH = "patch -p1 --no-backup-if-mismatch -f"
WRITERS = [
    f"{GIT_DIFF} --no-renames",
    f"{GIT_DIFF} -M",
    f"{GIT_DIFF} -M --src-prefix=c/ --dst-prefix=w/",
    f"{GIT_DIFF} -C --find-copies-harder -U1",
    f"{GIT_DIFF} -B -M",
    f"{GIT_DIFF} --irreversible-delete",
    "git commit -qm change && git format-patch -1 --stdout",
    "cd .. && TZ=UTC diff -ruN -x .git old new",
    "cd .. && TZ=EST5 diff -ruN -x .git old new",
    "cd .. && diff -rcN -x .git old new",
]
GIT_VARIABLES = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"} | {
    f"GIT_{role}_{field}": "tests" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
}


def some_text(rng, name):
    if name.endswith(".py"):
        return "".join(f"x = {rng.randrange(3)}\n" for _ in range(rng.randrange(3)))
    return "".join(rng.choices(LINES, k=rng.choice([0, 1, 12]))) + rng.choice(["", "", "no newline"])


def write_some(rng, root):
    for name in rng.sample(NAMES, 5):
        files.write(root / name, some_text(rng, name))
        (root / name).chmod(rng.choice([0o644, 0o755]))


def change_some(rng, root):
    for name in rng.sample(NAMES, 4):
        path, other = root / name, root / rng.choice(NAMES)
        action = rng.choice(["edit", "delete", "rename", "copy", "chmod", "empty"]) if path.exists() else "create"
        other.parent.mkdir(parents=True, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        if action == "delete":
            path.unlink()
        elif action == "chmod":
            path.chmod(path.stat().st_mode ^ 0o111)
        elif action in ("rename", "copy") and not other.exists() and other.suffix != ".py":
            (shutil.move if action == "rename" else shutil.copy)(path, other)
        elif action == "edit":
            path.write_bytes(some_text(rng, name).partition("no newline")[0].encode() + path.read_bytes())
        else:
            path.write_text("" if action == "empty" else some_text(rng, name))


def files_in(root):
    return {name: ((root / name).read_bytes(), os.access(root / name, os.X_OK)) for name in files.walk(root)}


def folders_in(root):
    return sorted(path.relative_to(root) for path in root.rglob("*") if path.is_dir())


def shell(command, folder, given=b""):
    return subprocess.run(
        command, shell=True, cwd=folder, env=os.environ | GIT_VARIABLES, input=given, capture_output=True
    )


def try_one(seed, writer, folder):
    """Return whether we applied the patch."""
    rng = random.Random(seed)
    old, new, ours, gnu = (folder / name for name in ("old", "new", "ours", "gnu"))
    write_some(rng, old)
    for copy in (new, ours, gnu):
        shutil.copytree(old, copy)
    shell("git init -q && git add -A && git commit -qm old", new)
    change_some(rng, new)
    text = shell(f"git add -A && {writer}", new).stdout

    report = patching.apply_to(ours, Patch("p", text))
    if report.error:
        assert files_in(ours) == files_in(old), "a refused patch changed something"
        return False
    if "git " in writer.partition("-x")[0]:
        assert files_in(ours) == files_in(new), text.decode()
    assert shell(GNU_PATCH, gnu, text).returncode == 0
    assert (files_in(ours), folders_in(ours)) == (files_in(gnu), folders_in(gnu)), text.decode()
    return True


@pytest.mark.parametrize("writer", WRITERS)
def test_a_patch_does_what_git_meant_and_gnu_patch_does_or_is_refused(writer, tmp_path):
    seeds = range(int(os.environ.get("NPUMATRIX_TEST_PATCH_SEEDS", 12)))
    applied = [try_one(f"{writer} {seed}", writer, tmp_path / str(seed)) for seed in seeds]
    if "-rcN" in writer:
        assert not any(applied)
    else:
        assert sum(applied) >= len(applied) / 3, "refusing everything would also pass"


def edited_by_hand(rng, text):
    lines = text.splitlines(keepends=True)
    place = rng.randrange(len(lines) + 1)
    lines[place : place + rng.randrange(2)] = rng.choice([[], ["\n"], ["+new\n"], ["-4\n"], [" 9\n"], ["text\n"]])
    text = "".join(lines)
    return rng.choice([text, text, text.rstrip("\n"), text.replace("\n", "\r\n"), f"\ufeff{text}"]).encode()


def test_a_patch_that_was_edited_by_hand_does_what_gnu_patch_does_or_is_refused(tmp_path):
    before = "".join(f"{number}\n" for number in range(30))
    clean = diff("f", before, before.replace("\n5\n", "\nfive\n").replace("\n29\n", "\n29\nend\n"))
    applied = 0
    for seed in range(150):
        text = edited_by_hand(random.Random(seed), clean)
        report, changes = patching.attempt(Patch("p", text), {"f": before.encode()}.get)
        if not report.error:
            (tmp_path / "f").write_text(before)
            assert shell(GNU_PATCH, tmp_path, text).returncode == 0, text
            assert changes.contents == {"f": (tmp_path / "f").read_bytes()}, text
            applied += 1
    assert 10 < applied < 140
