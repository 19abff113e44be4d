import os

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from npumatrix.base.errors import Exit
from npumatrix.contribute import patch_check
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch
from npumatrix.subjects.syntax import touched
from support.project import commit, diff, git

BEFORE = "".join(f"line_{n} = {n}\n" for n in range(30))
AFTER = BEFORE.replace("= 5\n", "= 55\n").replace("= 20\n", "= 200\n")
CLEAN = diff("f.py", BEFORE, AFTER)
HEADER, FIRST, SECOND = CLEAN.replace("\n@@", "\n\0@@").split("\0")


def attempt(text, content=BEFORE, name="f.py"):
    report, changes = patching.attempt(Patch("p", text.encode()), {name: content.encode()}.get)
    return report, {path: content.decode() for path, content in changes.contents.items()}


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (CLEAN, ""),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.rstrip("\n"), ""),
        (f"Subject: x\n\n- a list\n---\n{CLEAN}-- \n2.47\n", ""),
        (CLEAN.replace("-18,7 +18,7", "-16,7 +16,7"), "hunk 2 applied (offset 2 lines)"),
        (CLEAN.replace(" line_2 = 2", " other"), "hunk 1 applied with fuzz 1"),
        (CLEAN + "\n \n", ""),
        (HEADER + "\n" + FIRST + SECOND, ""),
    ],
)
def test_untidy_patches_land_whole(text, note):
    report, contents = attempt(text)
    assert (report.error, contents) == ("", {"f.py": AFTER})
    assert note in " ".join(report.notes)
    assert report.is_fuzzy == ("fuzz" in note)


@pytest.mark.parametrize(("text", "line"), [(HEADER + FIRST + "\n" + SECOND, 13), (SECOND + HEADER + FIRST, 1)])
def test_a_hunk_that_gnu_patch_passes_over_is_left_out_and_counts_against_the_patch(text, line):
    report, contents = attempt(text)
    assert contents == {"f.py": BEFORE.replace("= 5\n", "= 55\n")}
    assert (report.is_partial, report.is_fuzzy) == (True, True)
    assert f"line {line} is left out" in report.notes[0]
    assert "in part" in patching.fuzz_warning([report]).text
    assert patch_check.exit_status([patch_check.Checked("one", report)], [], []) == Exit.INCOMPLETE


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (CLEAN.replace("-line_20 = 20", "-other"), "hunk 2 does not apply"),
        (CLEAN.partition("+line_20")[0], "the hunk at line 12 is malformed"),
        (CLEAN.replace("+line_5 = 55", "+import os\n+line_5 = 55"), "the hunk at line 3 is malformed"),
        (CLEAN.replace("+line_20 = 200\n", ""), "the hunk at line 12 is malformed"),
        (CLEAN.replace("-3,7 +3,7", "-3,3 +3,3"), "line 7 would be dropped"),
        (CLEAN + "+added = 1\n", "would be dropped"),
        (HEADER + SECOND + FIRST, "hunk 2 does not apply"),
        (FIRST, "no unified diff"),
        (diff("f.py", "", "new = 1\n").replace("a/f.py", "/dev/null"), "hunk 1 does not apply"),
        (diff("f.py", "line_0 = 0\n", "").replace("b/f.py", "/dev/null"), "Not deleting file f.py"),
        (HEADER + FIRST + "oops\n+dropped\n", "would be dropped"),
        (CLEAN.replace("= 55", "= ("), "SyntaxError"),
        (CLEAN.replace("line_5 = 55", "from __future__ import annotations"), "SyntaxError"),
        (CLEAN.replace("/f.py", "/../f.py"), "leaves the target"),
        (CLEAN.replace("b/f.py", "/etc/f.py"), "leaves the target"),
        (CLEAN + CLEAN.replace("f.py", "g.py"), "g.py does not exist"),
        (diff("f.py", AFTER, BEFORE), "hunk 1 does not apply"),
        ("diff --git a/l b/l\nnew file mode 120000\n", "may not make links"),
        ("", "no unified diff"),
        (CLEAN + "*** a/g\n--- b/g\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n", "context diffs"),
        (CLEAN + "diff a/g b/g\n1c1\n< a\n---\n> b\n", "only unified diffs"),
        (CLEAN + "".join(f"  {line}" for line in CLEAN.splitlines(True)), "indented"),
        (CLEAN + "diff --git a/g b/g\nindex 1234567..89abcde 100644\n", "holds no hunk"),
        (CLEAN + "diff --git a/g b/g\nnew file mode 100644\nindex 0000000..89abcde\n", "holds no hunk"),
        (CLEAN + "diff --git a/s b/s\nindex 1234567..89abcde 160000\n", "not a regular file"),
        (CLEAN + "rename from g\nrename to h\n", "below a `diff --git` line"),
        ("diff --git a/g b/g\nold mode 100644\nnew mode 100755\n" + CLEAN, "name another file"),
    ],
)
def test_a_bad_patch_changes_nothing_and_says_why(text, error):
    report, contents = attempt(text)
    assert contents == {}
    assert error in report.error


@pytest.mark.parametrize(
    ("new_side", "is_deleted"),
    [
        ("/dev/null", True),
        ("b/f.py\t1970-01-01 00:00:00.000000000 +0000", True),
        ("b/f.py\t1969-12-31 19:00:00.000000000 -0500", True),
        ("b/f.py 1970-01-01 08:00:00 +0800", True),
        ("b/f.py\tThu Jan  1 00:00:00 1970", True),
        ("b/f.py\t2026-01-01 00:00:00.000000000 +0000", False),
        ("b/f.py", False),
    ],
)
def test_every_way_of_writing_a_deletion(new_side, is_deleted):
    patch = Patch("p", diff("f.py", BEFORE, "").replace("b/f.py", new_side).encode())
    _, changes = patching.attempt(patch, {"f.py": BEFORE.encode()}.get)
    assert changes.contents == {"f.py": None if is_deleted else b""}


def test_links_are_neither_followed_nor_written_through(tmp_path):
    root, outside = tmp_path / "root", tmp_path / "f.py"
    root.mkdir()
    outside.write_text(BEFORE)
    (root / "up").symlink_to(tmp_path)
    (root / "soft.py").symlink_to(outside)
    os.link(outside, root / "hard.py")
    errors = [
        patching.apply_to(root, Patch("p", diff(n, BEFORE, AFTER).encode())).error
        for n in ("up/f.py", "soft.py", "hard.py")
    ]
    assert ["link" in error for error in errors] == [True, True, False]
    assert (outside.read_text(), (root / "hard.py").read_text()) == (BEFORE, AFTER)


def test_everything_that_git_diff_writes(tmp_path):
    for name, text in {"gone": "x\n", "moved": BEFORE, "run.sh": "true\n", "中 文": "no newline"}.items():
        (tmp_path / name).write_text(text)
    commit(tmp_path)
    (tmp_path / "gone").unlink()
    (tmp_path / "moved").rename(tmp_path / "renamed")
    (tmp_path / "run.sh").chmod(0o755)
    for name, text in {"new": "y\n", "empty": "", "中 文": "still none"}.items():
        (tmp_path / name).write_text(text)
    head = commit(tmp_path)
    patch = Patch("p", git(tmp_path, "diff", "HEAD~", "HEAD").encode())
    git(tmp_path, "checkout", "--quiet", "HEAD~")
    assert patching.apply_to(tmp_path, patch).error == ""
    git(tmp_path, "add", "--all")
    assert git(tmp_path, "diff", "--cached", head) == ""


TEXTS = st.lists(
    st.sampled_from(["a\n", "b\n", "\n", "-- c\n", "++ d\n", "@@ e\n", "\tf\n", "-\n", "- \n"]), max_size=30
).map("".join)


@given(TEXTS, TEXTS)
def test_any_diff_gives_its_new_text(before, after):
    assume(before != after)
    assert attempt(diff("f", before, after), before, "f")[1] == {"f": after}


@given(st.integers(0, len(CLEAN)), st.integers(0, 3), st.text("@+- \n\\x1", max_size=3))
def test_a_damaged_patch_is_reported_or_keeps_both_hunks(place, cut, insert):
    report, contents = attempt(CLEAN[:place] + insert + CLEAN[place + cut :])
    assert report.error or report.is_partial or not {"line_5 = 5", "line_20 = 20"} & set(contents["f.py"].splitlines())


def test_touched_names_definitions_and_ignores_imports():
    before = b"import a\nclass T:\n    x = 1\n    def one(self): pass\n    def two(self):\n        def inner(): pass\n"
    assert touched(before, b"import b\n\n" + before) == []
    assert touched(before, before.replace(b"    def one", b"    @skip\n    def one")) == ["T.one"]
    assert touched(before, before.replace(b"inner", b"other").replace(b"x = 1", b"x = 2")) == ["T", "T.two"]
    assert touched(before, before.replace(b"import a", b"import a; a.b = 1")) == ["(module level)"]
