"""Since when a cell has failed, and what `prune` leaves of the past."""

import shutil

import pytest

from npumatrix.base import files
from npumatrix.cli import main
from npumatrix.store import pruning
from npumatrix.store.results import Results
from npumatrix.verdict.changes.history import History
from support.nights import Nights
from support.tables import result

NEG = "torch.neg"


@pytest.fixture
def night(tmp_path):
    def record(outcome, phase="call", **options):
        return Nights(tmp_path)([result("test_neg", outcome, [NEG], marks=(NEG,), phase=phase)], **options)

    return record


def failing_since(report, window=30):
    return History.before(report.stored, window).failing_since(report.table.rows[NEG]["one"])


def test_a_streak_starts_after_the_last_pass(night):
    _, _, first, _, today = map(night, ["failed", "passed", "failed", "skipped", "failed"])
    assert failing_since(today) == first.id


def test_what_an_earlier_release_called_a_pass_is_read_by_its_proof(night):
    report = night("passed", suite={"observe": False}).folder / "report.json"
    report.write_text(report.read_text().replace('"status": "unproven"', '"status": "pass"'))
    today = night("passed", suite={"observe": False})
    assert [past.status for past in History.before(today.stored).of(today.table.rows[NEG]["one"])] == ["unproven"]


def test_an_unproven_night_ends_a_streak(night):
    night("failed")
    night("passed", suite={"observe": False})
    assert failing_since(night("failed")) == ""


def test_a_run_in_which_the_test_could_not_run_is_never_named(night):
    night("error", "environment")
    first = night("failed")
    assert (failing_since(first), failing_since(night("failed"))) == ("", first.id)


def test_a_pass_in_a_spot_check_does_not_end_a_streak(night):
    first = night("failed")
    night("passed", selection={"keyword": "small"})
    assert failing_since(night("failed")) == first.id


def test_the_simulator_says_nothing_about_an_npu(night):
    night("failed", device="sim")
    assert failing_since(night("failed")) == ""


def test_the_window_is_not_passed_off_as_the_beginning(night):
    first, second, _, today = (night("failed") for _ in range(4))
    assert (failing_since(today, window=2), failing_since(today, window=3)) == (f"at least {second.id}", first.id)


def test_nor_is_the_oldest_run_that_pruning_left(night, tmp_path):
    _, second, today = (night("failed") for _ in range(3))
    pruning.prune(Results(tmp_path), 2)
    assert failing_since(today) == f"at least {second.id}"


def test_the_command_names_the_run_and_the_device(night, tmp_path, capsys):
    first, _ = (night("failed", device="sim") for _ in range(2))
    main(["history", "--results", str(tmp_path)])
    shown = capsys.readouterr().out
    assert first.id in shown
    assert "simulat" in shown.lower()


def test_runs_keep_their_order_when_the_clock_steps_back(night, tmp_path):
    ahead = night("passed").folder.rename(tmp_path / "29990101-000000-000000")
    latest = night("passed").folder
    assert Results(tmp_path).runs() == [ahead, latest]


def test_prune_never_removes_the_latest_run(night, tmp_path):
    latest = night("passed").folder
    shutil.copytree(latest, tmp_path / "29990101-000000-000000")
    assert pruning.prune(Results(tmp_path), 1) == ([], [])


def test_prune_does_not_claim_what_it_could_not_remove(night, tmp_path, monkeypatch, capsys):
    old, _ = night("passed"), night("passed")
    monkeypatch.setattr(files, "remove", lambda folder: None)
    assert main(["prune", "--keep", "1", "--results", str(tmp_path)]) == 3
    shown = capsys.readouterr()
    assert (shown.out, old.id in shown.err) == ("Removed 0 runs.\n", True)
