import pytest

from npumatrix.plan import entries, order
from npumatrix.store.events import Unit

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


def test_shards_cover_everything_once_and_balance_by_duration():
    units = [Unit("e", "s", str(n)) for n in range(5)]
    past = {unit.key: order.Duration(*unit.key, 4 if unit.file == "3" else 1, 0, 1) for unit in units}
    shards = [{key[2] for key in order.shard(units[::step], n, 2, past)} for n, step in ((1, 1), (2, -1))]
    assert shards == [{"3"}, {"0", "1", "2", "4"}]
