"""`--rerun-failed` and `--resume` are about the run, and all the tests, that the user meant."""

import shutil

import pytest

from npumatrix.api.request import RunRequest, parse_budget
from npumatrix.base.errors import SetupError, UsageError
from npumatrix.config.project import Project
from npumatrix.store.events import Selection, SuitePlan
from npumatrix.store.recorder import Recorder
from support.nights import Nights, waiver, waiver_text
from support.tables import result

SUITE = '[suite.main]\nsource = "src"\ntests = ["."]\n'
MATRIX = f'[env.one]\n[env.two]\n[source.src]\ngit = "src"\n{SUITE}'
KNOWN, NEW = "test_a.py::test_known", "test_a.py::test_new"
FAILURES = [result("test_known", "failed"), result("test_new", "failed")]


@pytest.fixture
def matrix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").mkdir()
    file = tmp_path / "project/nightly.toml"
    file.write_text(MATRIX)
    return file


@pytest.fixture
def night(matrix):
    def record(tests=FAILURES, header=None, **parts):
        return Nights(matrix.parent / "results")(tests, header={"config": str(matrix), **(header or {})}, **parts)

    return record


def rerun(matrix, waivers_file=None, **selection):
    project = Project(named_results=matrix.parent / "results")
    return RunRequest(Selection(**selection), project, rerun_failed="latest", waivers_file=waivers_file).scope()


def test_with_waivers_only_the_news_is_run_again(night, matrix, tmp_path):
    night()
    file = tmp_path / "waivers.toml"
    file.write_text(waiver_text(f'test = "{KNOWN}"'))
    assert rerun(matrix).targets["one", "main"] == [KNOWN, NEW]
    assert rerun(matrix, file).targets["one", "main"] == [NEW]
    file.write_text(waiver_text('test = "test_a.py::*"'))
    with pytest.raises(SetupError, match="apart from known problems"):
        rerun(matrix, file)


def test_and_a_known_failure_is_not_missed_in_that_rerun(night):
    again = {"selection": {"rerun_of": str(night().folder)}}
    assert night([result("test_new")], waivers=[waiver(test=KNOWN)], **again).exit_status == 0
    assert night([result("test_new")], **again).exit_status == 3


def test_a_failure_whose_file_is_gone_is_not_shown_to_pass(night):
    earlier = night([result("test_a", "failed"), result("test_b", "failed", file="test_b.py")])
    again = night([result("test_a")], selection={"rerun_of": str(earlier.folder)})
    assert [notice.code for notice in again.stored.notices] == ["not-shown-to-pass"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[env.two]", "[env.second]"),
        ('tests = ["."]', 'tests = ["."]\nenvs = ["one"]'),
        ("[suite.main]", "[suite.renamed]"),
        ("[suite.main]", SUITE.replace("main", "other") + "[suite.main]\nenabled = false"),
    ],
)
def test_a_failure_that_the_matrix_no_longer_has_is_not_dropped(night, matrix, old, new):
    night([result("test_a", "failed", env=env) for env in ("one", "two")], envs=("one", "two"))
    matrix.write_text(MATRIX.replace(old, new))
    with pytest.raises(UsageError, match="has failures of suite main"):
        rerun(matrix)


def test_unless_the_user_leaves_it_out(night, matrix):
    night([result("test_a", "failed", env=env) for env in ("one", "two")], envs=("one", "two"))
    matrix.write_text(MATRIX.replace("[env.two]", ""))
    assert rerun(matrix, envs=("one",)).pairs() == [("one", "main")]


def test_a_suite_that_a_killed_run_never_planned_is_run_whole(night, matrix):
    matrix.write_text(MATRIX + SUITE.replace("main", "slow"))
    suites = dict.fromkeys(["main", "slow"], SuitePlan(("one",)))
    path = night(header={"suites": suites}, finished=False).folder / "journal.jsonl"
    path.write_text(path.read_text().replace('"planned","digest":"digest"', '"planned","digest":""'))
    scope = rerun(matrix)
    assert scope.pairs() == [("one", "main"), ("one", "slow")]
    assert ("one", "slow") not in scope.targets


@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_project_that_was_copied_or_moved_reruns_its_own_matrix(night, matrix, tmp_path, carry):
    night()
    carry(matrix.parent, tmp_path / "elsewhere")
    own = tmp_path / "elsewhere/nightly.toml"
    assert rerun(own).config.file == own


def test_no_other_matrix_stands_in_for_one_that_is_gone(night, matrix, tmp_path):
    night()
    matrix.rename(tmp_path / "matrix.toml")
    with pytest.raises(UsageError, match="which is gone"):
        rerun(matrix)


def test_a_run_that_is_still_going_is_not_rerun(night, matrix):
    with Recorder.reopen(night(finished=False).folder), pytest.raises(UsageError, match="still going"):
        rerun(matrix)


def test_a_resumed_run_keeps_its_waivers(night, matrix):
    known = waiver(test=KNOWN)
    night(finished=False, waivers=[known])
    assert RunRequest(Selection(), Project(matrix), resume="latest").waivers == [known.record()]


def test_a_suite_that_is_off_runs_only_when_it_is_named(matrix):
    matrix.write_text(MATRIX + SUITE.replace("main", "off") + "enabled = false\n")
    assert list(RunRequest(Selection(), Project(matrix)).scope().suites) == ["main"]
    assert list(RunRequest(Selection(suites=("off",)), Project(matrix)).scope().suites) == ["off"]


@pytest.mark.parametrize(("written", "seconds"), [("45s", 45), ("90m", 5400), ("1.5h", 5400)])
def test_a_budget_has_a_unit(written, seconds):
    assert parse_budget(written) == seconds


@pytest.mark.parametrize("written", ["90", 90, "0h", "0.0s", "-1h", "1d", "1h30m", "infh", ""])
def test_anything_else_is_no_budget(written):
    with pytest.raises(UsageError, match="as in 90m"):
        parse_budget(written)
