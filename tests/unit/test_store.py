"""The journal, and merging the journals of shards."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npumatrix.base.errors import Exit, UsageError
from npumatrix.base.text import printable
from npumatrix.store import journal
from npumatrix.store.events import Collected, Column, Ended, Planned, Result, SuitePlan, Unit
from npumatrix.store.merging import merge
from npumatrix.store.recorder import Recorder
from npumatrix.store.results import Results
from npumatrix.store.run import Run
from npumatrix.verdict.status import exit_status
from support.nights import Nights
from support.tables import result

KEY = ("one", "s", "test_a.py")
OUTCOMES = st.sampled_from(["passed", "failed", "error", "skipped", "xfailed", "crashed", "timeout"])
CASES = st.dictionaries(
    st.text(max_size=8).map(lambda text: f"test_a.py::T::test_x[{printable(text)}]"), OUTCOMES, min_size=1
)


def record(folder, outcomes):
    header = {"origin": "run", "columns": {"one": Column("cpu")}, "suites": {"s": SuitePlan(("one",))}}
    with Recorder.start(Results(Path(folder)), **header) as recorder:
        results = [Result(*KEY, test, outcome) for test, outcome in outcomes.items()]
        recorder.emit([Planned("", [Unit(*KEY)]), Collected(*KEY, list(outcomes), 1), *results, Ended(*KEY, 1)])
        recorder.finish()
    return recorder.run


@given(CASES, st.floats(0, 1))
def test_a_journal_cut_anywhere_is_incomplete_and_invents_nothing(outcomes, fraction):
    with tempfile.TemporaryDirectory() as folder:
        path = record(folder, outcomes).folder / journal.NAME
        assert {test.id: test.outcome for test in Run.load(path.parent).tests} == outcomes
        header, _, rest = path.read_bytes().partition(b"\n")
        path.write_bytes(header + b"\n" + rest[: int((len(rest) - 1) * fraction)])
        run = Run.load(path.parent)
        assert exit_status(run) == Exit.INCOMPLETE
        assert all(test.outcome in ("not-run", outcomes.get(test.id)) for test in run.tests)


@given(st.binary(min_size=1), st.integers(1, 5))
def test_a_damaged_line_is_never_green(garbage, place):
    with tempfile.TemporaryDirectory() as folder:
        path = record(folder, {"test_a.py::a": "passed", "test_a.py::b": "failed"}).folder / journal.NAME
        lines = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(b"".join([*lines[:place], garbage + b"\n", *lines[place + 1 :]]))
        assert exit_status(Run.load(path.parent)) == Exit.INCOMPLETE


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / journal.NAME).write_text('{"format": 99}\n')
    with pytest.raises(UsageError, match="Upgrade"):
        Run.load(tmp_path)


def test_links_are_stored_and_dropped_on_resume(tmp_path):
    folder = Nights(tmp_path)([result("test_x", marks=("torch.neg",))], finished=False).folder
    assert (Run.load(folder).is_linked, Run.load(folder).tests[0].links) == (True, (("torch.neg", "marker"),))
    with Recorder.reopen(folder) as recorder:
        recorder.resume()
    assert not Run.load(folder).is_linked


def test_reopening_drops_a_torn_last_line(tmp_path):
    path = record(tmp_path, {"test_a.py::a": "passed"}).folder / journal.NAME
    whole = path.read_bytes()
    path.write_bytes(whole + b'{"event":"res')
    with Recorder.reopen(path.parent):
        assert path.read_bytes() == whole


def shard(folder, number, device):
    own, other = ("a.py", "b.py") if number == 1 else ("b.py", "a.py")
    parts = {"selection": {"shard": (number, 2)}, "plan": {"other_shards": [Unit("one", "main", other)]}}
    return Nights(folder)([result("test_x", file=own)], device=device, header={"config_digest": "1"}, **parts).stored


def test_merged_shards_keep_the_simulator_and_the_matrix(tmp_path):
    run = merge([shard(tmp_path, 1, "sim"), shard(tmp_path, 2, "sim")], Results(tmp_path), "")
    assert (run.header.columns["one"].device, run.header.config_digest, exit_status(run)) == ("sim", "1", 0)


def test_a_simulated_shard_does_not_merge_with_a_real_one(tmp_path):
    with pytest.raises(UsageError, match="npu and sim"):
        merge([shard(tmp_path, 1, "npu"), shard(tmp_path, 2, "sim")], Results(tmp_path), "")
