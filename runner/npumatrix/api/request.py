"""What someone has asked to run, and the part of the matrix that this amounts to."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import asdict, replace

from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError, UsageError
from npumatrix.base.language import for_reader
from npumatrix.base.locks import is_held
from npumatrix.base.redaction import redactor
from npumatrix.config.models import Config
from npumatrix.config.project import Project
from npumatrix.contribute import workspace
from npumatrix.inside.hiding import HIDDEN
from npumatrix.plan import local_work
from npumatrix.plan.jobs import Debugging
from npumatrix.plan.scope import Scope
from npumatrix.plan.trees.kept import KeptSources
from npumatrix.store import journal
from npumatrix.store.events import Selection, Started, WaiverRecord
from npumatrix.store.results import Results, header_if_readable, matrix_file_of
from npumatrix.store.run import Run
from npumatrix.store.stored_run import open_run
from npumatrix.verdict.changes import reruns
from npumatrix.verdict.waivers import waivers_file

_RECENT_RUNS = 50
_SECONDS = {"s": 1, "m": 60, "h": 3600}


def parse_budget(written: str) -> float:
    """Return the seconds of a time such as 90m or 1.5h."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smh])", str(written))
    if not found or not float(found[1]):
        raise UsageError(
            '--budget: "{written}" is no length of time. Give a number above 0 and s, m or h, as in 90m.',
            written=written,
        )
    return float(found[1]) * _SECONDS[found[2]]


@dataclass(frozen=True)
class RunRequest:
    selection: Selection
    project: Project = field(default_factory=Project)
    # The names of earlier runs.
    rerun_failed: str = ""
    resume: str = ""
    durations: tuple[str, ...] = ()
    waivers_file: Path | None = None
    jobs: int | None = None
    ray_address: str = ""
    # In seconds. It is no part of the selection, so a resumed run may have another, or none.
    budget: float | None = None
    triage: bool = False
    # How the run was started, for its reports.
    command: str = ""
    debugging: Debugging = field(default_factory=Debugging)

    @classmethod
    def of_stored(cls, run: Path, project: Project, jobs: int | None, ray_address: str) -> Self:
        """Return what a stored run was asked for, as one run of all its shards. `project` may name another matrix."""
        header = journal.read_header(run)
        _require_whole_urls(header.selection, header)
        own = project if project.named_matrix else _project_of(run) or project
        return cls(replace(header.selection, shard=None, rerun_of=""), own, jobs=jobs, ray_address=ray_address)

    @property
    def results(self) -> Results:
        return Results.of(self.project)

    @cached_property
    def earlier(self) -> Path | None:
        """The folder of the run to resume or to rerun. It is found once, since another run may become the latest."""
        if self.resume and self.rerun_failed:
            raise UsageError("--resume and --rerun-failed do not go together. Choose one.")
        name = self.resume or self.rerun_failed
        if not name:
            return None
        folder = self.results.find(name)
        if is_held(folder / journal.NAME):
            raise UsageError("run {name} is still going. Wait for it to finish, or name another run.", name=folder.name)
        return folder

    @cached_property
    def matrix(self) -> Config:
        """The matrix that was named, or else that of the earlier run, or else the current folder's."""
        project, selection = self.project, self._whole_selection
        if self.earlier and not project.named_matrix:
            project = _project_of(self.earlier) or project
        # Named or changed files need no matrix of their own.
        return project.load_matrix(or_default=bool(selection.targets) or selection.changed is not None)

    @cached_property
    def waivers(self) -> list[WaiverRecord]:
        """The waivers of the file that was named, or else those that a resumed run was given."""
        if self.waivers_file:
            return [waiver.record() for waiver in waivers_file.load(self.waivers_file, self.matrix.env)]
        if self.resume and self.earlier and (given := open_run(self.earlier).waived):
            return given.waivers
        return []

    def is_routine(self) -> bool:
        """Whether a recent run chose the same part of the matrix, as a nightly job does. Its commits may differ."""
        if self.selection.targets or self.selection.changed is not None:
            return False
        headers = filter(None, map(header_if_readable, self.results.runs()[-_RECENT_RUNS:]))
        return any(_part_chosen(header.selection) == _part_chosen(self.selection) for header in headers)

    def duration_runs(self) -> list[Path]:
        return [self.results.find(name) for name in self.durations]

    def scope(self, say: tools.Say = lambda text: None, kept: KeptSources | None = None) -> Scope:
        """Return the environments, suites and files to run."""
        selection = self._whole_selection
        scope = Scope.of(self.matrix, selection)
        scope.kept = kept
        copies = workspace.copies(self.matrix, Cache(), scope.envs) if scope.is_local_work or kept else []
        local_work.focus(scope, say, copies)
        scope.keep_suites_with_wanted_apis()
        if not scope.suites:
            raise UsageError(
                "{file}: suite: the matrix has no test suite that is enabled. "
                "Add a [suite.NAME] table, or name a suite or a test file to run.",
                file=scope.config.file,
            )
        if selection.disabled_only:
            _keep_suites_with_disabled_lists(scope)
        if selection.rerun_of:
            self._keep_failures(scope, open_run(self.results.find(selection.rerun_of)))
        return scope

    def _keep_failures(self, scope: Scope, earlier: Run) -> None:
        failures = reruns.to_run_again(earlier, self.waivers)
        if self.rerun_failed:
            reruns.require_place_for(failures, earlier, scope.pairs(), self.selection)
        scope.keep_only(failures, whole=reruns.never_planned(earlier))
        if self.rerun_failed and not scope.pairs():
            but = for_reader(", apart from known problems") if self.waivers else ""
            raise SetupError(
                "Nothing to rerun: no chosen test failed in {folder}{but}.", folder=earlier.folder, but=but
            )

    @cached_property
    def _whole_selection(self) -> Selection:
        """The selection, with whatever is not given again taken from the earlier run."""
        if self.earlier is None:
            return self.selection
        earlier = journal.read_header(self.earlier)
        if earlier.origin == "import" or (earlier.origin == "merge" and self.resume):
            raise UsageError(
                "{run} came from `npumatrix {origin}`, so it cannot be continued. Start a new run.",
                run=earlier.id,
                origin=earlier.origin,
            )
        given = {name: value for name, value in asdict(self.selection).items() if value}
        selection = replace(earlier.selection, **given)
        _require_whole_urls(selection, earlier)
        if self.rerun_failed:
            return replace(selection, rerun_of=str(self.earlier), shard=self.selection.shard)
        if earlier.selection not in (selection, _as_recorded(selection)):
            raise UsageError(
                "cannot resume {run} with other options than it had. Remove them, or start a new run. "
                "It was started with: {command}",
                run=earlier.id,
                command=earlier.command,
            )
        return selection


def _part_chosen(selection: Selection) -> Selection:
    return replace(selection, sources=(), refs=(), wheels=())


def _project_of(run: Path) -> Project | None:
    """Return the project that a run came from. None stands for the current folder's, if its matrix has that name."""
    header = journal.read_header(run)
    if file := matrix_file_of(header, run):
        return Project(file)
    if Path(header.config).name not in ("", Project().matrix_file.name):
        raise UsageError(
            "run {run} came from {config}, which is gone. Name its matrix with -c.", run=header.id, config=header.config
        )
    return None


def _require_whole_urls(selection: Selection, earlier: Started) -> None:
    for name, repository in selection.sources:
        if HIDDEN in repository:
            raise UsageError(
                "run {run} did not record the user name or password in {repository}. "
                "Give --source {name}=REPO again, with the run's other --source options.",
                run=earlier.id,
                repository=repository,
                name=name,
            )


def _as_recorded(selection: Selection) -> Selection:
    """Return a selection as the journal holds it, with no credentials in its URLs."""
    return msgspec.convert(redactor().scrub(msgspec.to_builtins(selection)), Selection)


def _keep_suites_with_disabled_lists(scope: Scope) -> None:
    scope.suites = {name: suite for name, suite in scope.suites.items() if suite.disabled}
    if not scope.suites:
        raise UsageError(
            "--disabled-only: no chosen suite has a list of disabled tests. "
            "Name the list in the suite's `disabled` key."
        )
