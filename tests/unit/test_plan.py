import pytest

from npumatrix.plan.choosing import entries

FILES = ["test/test_a.py", "test/helper.py", "test/jit/test_b.py", "test/jit/c_test.py", "test_top.py"]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("./test/", [0, 2, 3]),
        ("test/*.py", [0]),
        ("**/test_*.py", [0, 2, 4]),
        ("test/j*", [2, 3]),
        ("test/test_[ab].py::T::test_x[1]", [0]),
        ("test/helper.py", [1]),
        ("tes", []),
        ("test/**.py", [0, 2, 3]),
    ],
)
def test_entries_pick_files(entry, expected):
    picks, absent = entries.pick([entry], FILES)
    assert (list(picks), absent) == ([FILES[place] for place in expected], [] if expected else [entry])


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (".", True),
        ("a", True),
        ("a/b/test_x.py", True),
        ("a/*/t", True),
        ("**/x.py", True),
        ("a/*.py", False),
        ("c", False),
    ],
)
def test_whether_an_entry_reaches_into_a_folder(entry, expected):
    assert entries.reaches(entry, "a/b") == expected


def test_a_rerun_of_many_tests_matches_each_path_once():
    asked = []
    ids = [f"test/jit/*.py::test_{number}" for number in range(1000)]
    picks, _ = entries.pick(ids, FILES, is_test=lambda file: asked.append(file) or True)
    assert (asked, len(picks[FILES[2]].selectors)) == (FILES[2:4], 1000)
