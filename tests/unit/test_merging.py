"""Merging a change into another version's copy of a file."""

import json

import pytest

from npumatrix.plan.merging import three_way

BASE = """\
# A licence.
import unittest
from helpers import a


class TestA(unittest.TestCase):
    def test_old(self):
        old()


if __name__ == "__main__":
    unittest.main()
"""
MARKER = "<<<<<<< this version"


def appended(text, name, body="pass"):
    return text.replace(
        "\n\nif __name__", f"\n    # Why.\n    @mark\n    def {name}(self):\n        {body}\n\n\nif __name__"
    )


def merge(mine, theirs, base=BASE, path="test_a.py", **options):
    merged = three_way.merge(path, base.encode(), mine.encode(), theirs.encode(), **options)
    assert merged.is_conflict == (MARKER.encode() in merged.content)
    return merged


def merged(*sides, **options):
    return merge(*sides, **options).content.decode()


def test_my_new_tests_follow_those_that_they_appended():
    mine, theirs = appended(appended(BASE, "test_1"), "test_2"), appended(BASE, "test_theirs")
    assert merged(mine, theirs) == appended(appended(theirs, "test_1"), "test_2")


def test_a_test_that_they_have_in_another_place_is_not_added_twice():
    theirs = BASE.replace(
        "    def test_old", "    # Why.\n    @mark\n    def test_1(self):\n        pass\n\n    def test_old"
    )
    assert merged(appended(BASE, "test_1"), theirs) == theirs


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        (BASE.replace("old()", "mine()"), BASE.replace("old()", "theirs()")),
        (appended(BASE, "test_1", "mine()"), appended(BASE, "test_1", "theirs()")),
        (BASE.replace("def test_old(self):\n        old()", "pass"), BASE.replace(" old()", " theirs()")),
        (BASE.replace("test_old", "test_mine"), BASE.replace("test_old", "test_theirs")),
    ],
    ids=["edited", "added", "deleted", "renamed"],
)
def test_a_test_that_we_both_changed_is_a_conflict(mine, theirs):
    assert merge(mine, theirs).is_conflict


def test_only_the_real_conflict_is_marked():
    mine, theirs = (appended(BASE.replace(" old()", f" {who}()"), f"test_{who}") for who in ("mine", "theirs"))
    conflict = f"{MARKER}\n        theirs()\n=======\n        mine()\n>>>>>>> my change\n"
    assert merged(mine, theirs) == appended(theirs, "test_mine").replace("        theirs()\n", conflict)
    assert merged(mine, theirs, mine_wins=True) == appended(theirs, "test_mine").replace(" theirs()", " mine()")


def test_the_edit_of_a_test_that_they_lack_is_left_out_with_its_imports():
    base = appended(BASE, "test_1")
    mine = appended(BASE, "test_1", "os.sync()").replace("import unittest", "import os\nimport unittest")
    result = merge(mine, BASE, base)
    assert (result.content.decode(), result.absent) == (BASE, ["TestA.test_1"])


def test_names_that_we_both_import_are_joined():
    mine, theirs = BASE.replace("import a", "import a, c"), BASE.replace("import a", "import (\n    a,\n    b,\n)")
    assert merged(mine, theirs) == theirs.replace("b,\n", "b,\n    c,\n")


def test_my_test_brings_the_import_that_only_my_version_had():
    base = BASE.replace("import a\n", "import a\nfrom os import sep, sync\n")
    expected = appended(BASE, "test_1", "sync()").replace("import a\n", "import a\nfrom os import sync\n")
    assert merged(appended(base, "test_1", "sync()"), BASE, base) == expected


def test_an_import_that_i_removed_stays_if_they_use_it():
    theirs = appended(BASE, "test_theirs", "a()")
    assert merged(BASE.replace("from helpers import a\n", ""), theirs) == theirs


def test_their_line_endings_are_kept():
    mine, theirs = appended(BASE, "test_1"), appended(BASE, "test_theirs")
    assert merged(mine, theirs.replace("\n", "\r\n")) == appended(theirs, "test_1").replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("mine", "theirs", "expected"),
    [
        ({"a": 1, "z": 1, "m": 1}, {"a": 1, "z": 1, "t": 1}, {"a": 1, "z": 1, "t": 1, "m": 1}),
        ({"a": 1}, {"a": 1, "z": 1, "t": 1}, {"a": 1, "t": 1}),
        ({"a": 1, "z": 1, "m": 1}, {"a": 1, "z": 1, "m": 2}, None),
        ({"a": 1, "m": 1}, {"a": 1, "t": 1}, None),
    ],
)
def test_a_list_of_disabled_tests_is_merged_by_its_entries(mine, theirs, expected):
    texts = [json.dumps(side, indent=2) + "\n" for side in (mine, theirs, {"a": 1, "z": 1})]
    result = merge(*texts, path="disabled.json")
    assert (None if result.is_conflict else json.loads(result.content)) == expected


@pytest.mark.parametrize(("their_order", "expected"), [("bcdefaz", "bcdefz"), ("fedcbaz", "fedcbz"), ("bcdefza", None)])
def test_an_entry_that_i_removed_does_not_survive_in_another_place(their_order, expected):
    texts = [json.dumps(dict.fromkeys(side, 1), indent=2) + "\n" for side in ("bcdefz", their_order, "abcdefz")]
    result = merge(*texts, path="disabled.json")
    assert (None if result.is_conflict else "".join(json.loads(result.content))) == expected


def test_a_docstring_gets_the_lines_of_both_sides():
    base, mine, theirs = (f'"""APIs:\n- a\n{more}"""\n' for more in ("", "- m\n", "- t\n"))
    assert merged(mine, theirs, base) == '"""APIs:\n- a\n- t\n- m\n"""\n'
