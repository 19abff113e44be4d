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
    ],
)
def test_entries_pick_files(entry, expected):
    picks, absent = entries.pick([entry], FILES)
    assert (list(picks), absent) == ([FILES[place] for place in expected], [] if expected else [entry])


def test_shards_cover_everything_once_and_balance_by_duration():
    units = [Unit("e", "s", str(n)) for n in range(5)]
    past = {unit.key: order.Duration(*unit.key, 4 if unit.file == "3" else 1, 0, 1) for unit in units}
    shards = [{key[2] for key in order.shard(units[::step], n, 2, past)} for n, step in ((1, 1), (2, -1))]
    assert shards == [{"3"}, {"0", "1", "2", "4"}]
