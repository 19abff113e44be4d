"""What someone has asked to run, and the part of the matrix that this amounts to."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace

from npumatrix.base import files
from npumatrix.base.errors import SetupError, UsageError
from npumatrix.base.text import HIDDEN, Redactor
from npumatrix.config.load import load
from npumatrix.config.models import Config
from npumatrix.plan import local_work
from npumatrix.plan.scope import Scope
from npumatrix.store import journal
from npumatrix.store.events import Selection, Started
from npumatrix.store.results import Results
from npumatrix.store.run import Run

_DEFAULT_CONFIG = Path("matrix.toml")
_SECONDS = {"s": 1, "m": 60, "h": 3600}


def parse_budget(written: str) -> float:
    """Return the seconds of a time such as 90m or 1.5h."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smh])", str(written))
    if not found or not float(found[1]):
        raise UsageError(f'--budget: "{written}" is no length of time. Give a number above 0 and s, m or h, as in 90m.')
    return float(found[1]) * _SECONDS[found[2]]


@dataclass(frozen=True)
class RunRequest:
    selection: Selection
    config_file: Path | None = None
    results_folder: Path | None = None
    # The names of earlier runs.
    rerun_failed: str = ""
    resume: str = ""
    durations: tuple[str, ...] = ()
    waivers_file: Path | None = None
    jobs: int | None = None
    ray_address: str = ""
    # In seconds. It is no part of the selection, so a resumed run may have another, or none.
    budget: float | None = None
    # How the run was started, for its reports.
    command: str = ""

    @property
    def results(self) -> Results:
        if self.results_folder:
            return Results(self.results_folder)
        return Results((self.config_file or _DEFAULT_CONFIG).parent / "results")

    def run_to_resume(self) -> Path | None:
        return self.results.find(self.resume) if self.resume else None

    def duration_runs(self) -> list[Path]:
        return [self.results.find(name) for name in self.durations]

    def scope(self) -> Scope:
        """Return the environments, suites and files to run."""
        if self.resume and self.rerun_failed:
            raise UsageError("--resume and --rerun-failed do not go together. Choose one.")
        selection, config_file = self.selection, self.config_file
        if earlier := self.resume or self.rerun_failed:
            folder = self.results.find(earlier)
            header = journal.read_header(folder)
            selection = self._continuing(header, folder)
            if config_file is None and Path(header.config).is_file():
                config_file = Path(header.config)

        scope = Scope.of(_load_matrix(config_file, selection), selection)
        local_work.focus(scope)
        scope.keep_suites_with_wanted_apis()
        if not scope.suites:
            raise UsageError(
                f"{scope.config.file}: suite: the matrix has no test suite. "
                "Add a [suite.NAME] table, or name a test file to run."
            )
        if selection.disabled_only:
            _keep_suites_with_disabled_lists(scope)
        if selection.rerun_of:
            scope.keep_failures_of(Run.load(self.results.find(selection.rerun_of)))
        if self.rerun_failed and not scope.pairs():
            raise SetupError(f"Nothing to rerun: no chosen test failed in {selection.rerun_of}.")
        return scope

    def _continuing(self, earlier: Started, folder: Path) -> Selection:
        """Return the selection for going on from an earlier run. Whatever is not given again is taken from that run."""
        if earlier.origin == "import" or (earlier.origin == "merge" and self.resume):
            raise UsageError(
                f"{earlier.id} came from `npumatrix {earlier.origin}`, so it cannot be continued. Start a new run."
            )
        given = {name: value for name, value in asdict(self.selection).items() if value}
        selection = replace(earlier.selection, **given)
        for name, repository in selection.sources:
            if HIDDEN in repository:
                raise UsageError(
                    f"run {earlier.id} did not record the user name or password in {repository}. "
                    f"Give --source {name}=REPO again, with the run's other --source options."
                )
        if self.rerun_failed:
            return replace(selection, rerun_of=str(folder), shard=self.selection.shard)
        if earlier.selection not in (selection, _as_recorded(selection)):
            raise UsageError(
                f"cannot resume {earlier.id} with other options than it had. Remove them, or start a new run. "
                f"It was started with: {earlier.command}"
            )
        return selection


def _as_recorded(selection: Selection) -> Selection:
    """Return a selection as the journal holds it, with no credentials in its URLs."""
    redact = Redactor([os.environ])
    return replace(selection, sources=tuple((name, redact(repository)) for name, repository in selection.sources))


def _load_matrix(file: Path | None, selection: Selection) -> Config:
    """Load the matrix. Named or changed files in a folder with none, such as a checkout, get the standard pairs."""
    if file:
        return load(file)
    names_files = bool(selection.targets) or selection.changed is not None
    if names_files and not _DEFAULT_CONFIG.exists():
        return load(files.shipped("matrix.toml"))
    return load(_DEFAULT_CONFIG)


def _keep_suites_with_disabled_lists(scope: Scope) -> None:
    scope.suites = {name: suite for name, suite in scope.suites.items() if suite.disabled}
    if not scope.suites:
        raise UsageError(
            "--disabled-only: no chosen suite has a list of disabled tests. "
            "Name the list in the suite's `disabled` key."
        )
