"""Continuing a run whose options the journal holds only without their secrets."""

import pytest

from npumatrix.api.request import RunRequest
from npumatrix.base.errors import UsageError
from npumatrix.config.project import Project
from npumatrix.store.events import Selection
from npumatrix.store.recorder import Recorder
from npumatrix.store.results import Results

MATRIX = '[env.one]\n[source.src]\ngit = "src"\n[suite.main]\nsource = "src"\ntests = ["."]\n'
MIRROR = "ssh://git@mirror.invalid/src.git"


@pytest.fixture
def matrix(tmp_path):
    """A matrix with one run, which took its source from MIRROR."""
    file = tmp_path / "matrix.toml"
    file.write_text(MATRIX)
    recorded = Selection(sources=(("src", "ssh://***@mirror.invalid/src.git"),))
    with Recorder.start(Results(tmp_path / "results"), origin="run", columns={}, suites={}, selection=recorded):
        return file


def test_a_run_resumes_when_its_source_is_given_again(matrix):
    request = RunRequest(Selection(sources=(("src", MIRROR),)), Project(matrix), resume="latest")
    assert request.scope().config.location_of("src", "one") == MIRROR


def test_another_repository_is_still_another_option(matrix):
    request = RunRequest(
        Selection(sources=(("src", "ssh://git@other.invalid/src.git"),)), Project(matrix), resume="latest"
    )
    with pytest.raises(UsageError, match="other options"):
        request.scope()


@pytest.mark.parametrize("option", ["resume", "rerun_failed"])
def test_a_url_with_a_hidden_user_is_asked_for_and_never_fetched(matrix, option):
    with pytest.raises(UsageError, match="Give --source src=REPO again"):
        RunRequest(Selection(), Project(matrix), **{option: "latest"}).scope()
