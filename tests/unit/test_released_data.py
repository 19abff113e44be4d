"""Runs, waivers and a bundle that an earlier release wrote mean today what they meant then."""

import json
import shutil

import pytest

import npumatrix
from npumatrix import cli
from support.project import ROOT

STORED = ROOT / "tests/data/released-8fe75d6"
RUNS = FIRST, REGRESSED, MERGED, IMPORTED = sorted(run.name for run in (STORED / "results").iterdir())
BUNDLE_DIGEST = "3520d3572ea4cb18379ecdcc04d079fa3dbf4b4368a4dff032f9286c3f8dd65f"
# Fields that said again what another one says.
DROPPED_FIELDS = {"only_raises"}
# Sentences may be reworded.
SENTENCES = {"evidence", "verdict", "tested", "problems", "warnings", "waivers"}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    monkeypatch.chdir(folder)
    monkeypatch.delenv("NPUMATRIX_LANG", raising=False)
    return folder


@pytest.fixture
def command(capfd):
    def call(*words, expect=0):
        status, output = cli.main(words), capfd.readouterr()
        assert status == expect, output.out + output.err
        return output.out

    return call


def as_written(run, name):
    return (STORED / "results" / run / name).read_text()


def report_in_todays_words(run):
    """`status` was "pass" wherever the tests had passed, which was so for one unproven cell."""
    report = json.loads(as_written(run, "report.json"))
    [cell] = [cell for cell in report["cells"] if cell["label"] == "pass (CPU only)"]
    cell |= {"status": "unproven", "label": "CPU only"}
    for totals in (report["summary"]["one"], report["summary"]["one"]["modules"]["torch.Tensor"]):
        totals["statuses"]["pass"] -= 1
        totals["statuses"]["unproven"] = 1
    return report


def cut_down_to(old, new):
    """`new` without the fields that were added since `old` was written."""
    if isinstance(old, dict):
        return {key: old[key] if key in DROPPED_FIELDS | SENTENCES else cut_down_to(old[key], new[key]) for key in old}
    if isinstance(old, list):
        return [cut_down_to(*pair) for pair in zip(old, new, strict=True)]
    return new


@pytest.mark.parametrize("run", RUNS)
def test_a_journal_gives_the_reports_that_it_gave_then(stored, command, run):
    folder = stored / "results" / run
    for name in ("report.json", "tests.jsonl"):
        (folder / name).unlink()
    report = report_in_todays_words(run)
    command("report", run, expect=report["exit_status"])

    today = json.loads((folder / "report.json").read_text())
    for causes in (report["causes"], today["causes"]):
        causes.sort(key=lambda cause: cause["summary"])  # today they come by origin
    assert cut_down_to(report, today) == report
    tests = [json.loads(line) for line in as_written(run, "tests.jsonl").splitlines()]
    assert cut_down_to(tests, [json.loads(line) for line in (folder / "tests.jsonl").read_text().splitlines()]) == tests


@pytest.mark.parametrize("form", ["table", "markdown", "csv", "html", "pr"])
def test_every_format_shows_a_stored_run(command, form):
    assert "torch.Generator.clone_state" in command("report", REGRESSED, "--format", form, expect=1)


def test_stored_reports_are_still_history(command):
    [line] = [line for line in command("history", REGRESSED).splitlines() if line.startswith("torch.flip")]
    assert FIRST in line


def test_diff_finds_the_regression_and_nothing_else():
    changes = npumatrix.diff(FIRST, REGRESSED, waivers="waivers.toml").by_key
    found = {kind: [change.subject for change in listed] for kind, listed in changes.items() if listed}
    assert found == {"regressions": ["torch.neg", "test_ops.py::test_neg"]}


def test_a_merge_does_not_differ_from_a_whole_run():
    changes = npumatrix.diff(FIRST, MERGED, waivers="waivers.toml")
    assert (changes.exit_status, any(changes.by_key.values())) == (0, False)


def test_the_waivers_cover_the_failures_that_they_were_drafted_for(stored, command):
    command("waive", FIRST, "--owner=us", "--expires=2999-01-01", "--to=waivers.toml")
    assert (stored / "waivers.toml").read_text() == (STORED / "waivers.toml").read_text()


@pytest.mark.parametrize(("run", "refusals"), [(FIRST, 0), (MERGED, 0), (REGRESSED, 1)])
def test_the_waivers_get_through_a_rehearsal_what_they_did_then(run, refusals):
    decision = npumatrix.signoff(
        run, results="results", config="bundle/matrix.toml", waivers="waivers.toml", rehearsal=True
    )
    # Sign-off cannot look at the source, which is not kept.
    assert [name.partition("-")[0] for name in decision.to_accept] == ["unchecked"]
    assert len(decision.refusals) == refusals + 1, decision.refusals


def test_the_bundle_verifies_until_it_is_changed(stored, command):
    verify = ("signoff", "--verify", "bundle", "--rehearsal", "--digest", BUNDLE_DIGEST)
    command(*verify)
    (stored / "bundle/report.csv").write_text("")
    assert "report.csv was changed" in command(*verify, expect=1)


def test_the_bundle_is_still_a_baseline():
    assert npumatrix.diff("bundle", REGRESSED).regressed


def test_its_junit_imports_to_the_same_table(command):
    command("import", "one=bundle/junit/one.xml", expect=3)
    imported = npumatrix.load_run()
    assert imported.id not in RUNS
    expected = [(cell["api"], cell["status"], cell["proof"]) for cell in report_in_todays_words(FIRST)["cells"]]
    assert [(cell.api, cell.status, cell.proof) for cell in imported.cells] == expected
