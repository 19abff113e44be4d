"""A large journal is compressed when its run is concluded, and nothing is lost."""

import shutil

import pytest
import zstandard

import npumatrix
from npumatrix import cli
from npumatrix.api import reading
from npumatrix.base.errors import UsageError
from npumatrix.store import compression, database, journal, pruning
from npumatrix.store.events import Result
from npumatrix.store.recorder import Recorder
from npumatrix.store.results import Results
from npumatrix.store.run import Run
from npumatrix.store.stored_run import StoredRun
from support.nights import Nights
from support.project import ROOT
from support.tables import FILE, result


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(journal, "_LARGE", 1000)
    # Shorter than a line.
    monkeypatch.setattr(compression, "BLOCK", 64)


def many(outcome="passed"):
    return [result(f"test_{number}", outcome, ["torch.sin"], marks=("torch.sin",)) for number in range(20)]


def outcomes(folder):
    return [test.outcome for test in Run.load(folder).tests]


def resume(folder):
    with Recorder.reopen(folder) as recorder:
        recorder.resume()
        recorder.emit([Result("one", "main", FILE, f"{FILE}::late{number}", "failed") for number in range(10)])
        recorder.finish()
    return recorder.run


def test_it_unpacks_to_the_journal_as_it_was_written(tmp_path):
    folder = Nights(tmp_path)(many()).folder
    assert len((folder / journal.NAME).read_text().splitlines()) == 2
    plain = tmp_path / "plain"
    plain.mkdir()
    with zstandard.open(folder / journal.PACKED) as packed:
        (plain / journal.NAME).write_bytes(packed.read())
    assert (journal.read_header(plain).format, journal.read_header(folder).format) == (1, 2)
    assert outcomes(plain) == outcomes(folder) == ["passed"] * 20


def test_a_resumed_run_adds_to_it_and_packs_it_again(tmp_path):
    folder = Nights(tmp_path)(many(), finished=False).folder
    run = resume(folder)
    before_packing = (folder / journal.NAME).read_bytes()
    assert reading.conclude(run).exit_status == 1
    assert outcomes(folder) == ["passed"] * 20 + ["failed"] * 10

    # As after a crash between the two files. A result that was read twice would have its message twice.
    (folder / journal.NAME).write_bytes(before_packing)
    assert sum(isinstance(event, Result) for event in journal.read_events(folder)) == 30


def test_a_run_that_was_killed_in_a_line_can_be_reported_and_then_resumed(tmp_path, monkeypatch):
    with monkeypatch.context() as unpacked:
        unpacked.setattr(journal, "_LARGE", 10**9)
        folder = Nights(tmp_path)(many(), finished=False).folder
    (folder / "report.json").unlink()
    with (folder / journal.NAME).open("a") as stream:
        stream.write('{"event":"res')
    assert cli.main(["report", str(folder)]) == 3
    resume(folder)
    assert Run.load(folder).notices == []


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[:-20])])
def test_a_missing_or_cut_file_is_named(tmp_path, damage):
    folder = Nights(tmp_path)(many()).folder
    damage(folder / journal.PACKED)
    with pytest.raises(UsageError, match=r"journal\.jsonl\.zst, which holds the run's results"):
        npumatrix.signoff(folder)


def test_a_bundle_holds_it_and_pruning_removes_it(tmp_path):
    nights = Nights(tmp_path / "results")
    first, _ = nights(many()), nights(many())
    (tmp_path / "bundle").mkdir()
    journal.copy(first.folder, tmp_path / "bundle")
    pruning.prune(Results(nights.root), keep=1)
    assert (first.folder.exists(), outcomes(tmp_path / "bundle")) == (False, ["passed"] * 20)


def test_a_large_run_of_an_earlier_release_gets_a_database_and_is_otherwise_unchanged(tmp_path):
    results = shutil.copytree(ROOT / "tests/data/released-8fe75d6/results", tmp_path / "results")
    folder = min(results.iterdir())
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    assert cli.main(["history", str(folder)]) == 0
    assert {
        file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != database.NAME
    } == before
    run = npumatrix.load_run(folder)
    assert isinstance(run.stored, StoredRun)
    assert [test.outcome for test in run.tests] == outcomes(folder)


def test_the_sample_of_format_2_opens():
    run = npumatrix.load_run(ROOT / "tests/data/format-2/run")
    assert ([cell.status for cell in run.cells], len(run.tests), run.exit_status) == (["fail"], 21, 1)
