"""The steps of a run. `api/pipeline.py` takes them in order."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import msgspec

from npumatrix import devices
from npumatrix.base.cache import Cache
from npumatrix.base.debug_log import DebugLog
from npumatrix.base.errors import SetupError, StoppedError
from npumatrix.base.redaction import redactor
from npumatrix.base.text import printable
from npumatrix.config.models import version_of
from npumatrix.envs.recipe import Recipe
from npumatrix.execute import disabled_review, resume
from npumatrix.execute.debugging import EarlyEnd
from npumatrix.execute.hosts import Host, reported_device
from npumatrix.execute.scheduling.budget import Budget
from npumatrix.execute.scheduling.parts import expected_seconds
from npumatrix.execute.scheduling.scheduler import Scheduler
from npumatrix.plan import past, shards
from npumatrix.plan.jobs import Debugging, Job
from npumatrix.plan.planner import Planner
from npumatrix.plan.scope import Scope
from npumatrix.store.events import Column, Event, Key, LeftOut, Planned, Result, Selection, Waived
from npumatrix.store.recorder import Header, Recorder, scrubbed
from npumatrix.store.results import Results
from npumatrix.store.run import Run


class RunObserver(Protocol):
    """Is told how a run goes."""

    def begin(self, run: Run, seconds: Mapping[Key, float]) -> None:
        """Files are about to start, which should take so long. This comes again when a slow source has arrived."""

    def notice(self, event: Event) -> None:
        """An event has been recorded."""


@dataclass(frozen=True)
class RunOptions:
    results: Results
    command: str = ""
    jobs: int | None = None
    resume: Path | None = None
    # Runs whose durations balance the shards.
    durations: Sequence[Path] = ()
    debug_log: DebugLog | None = None
    # In seconds.
    budget: float | None = None
    triage: bool = False
    # Recorded at the start, so that a run that is killed still has them when it is resumed.
    waived: Waived | None = None
    debugging: Debugging = field(default_factory=Debugging)


class RunSteps:
    """One run on one host. Making it chooses the devices; `journal` begins the run."""

    def __init__(self, scope: Scope, host: Host, cache: Cache, options: RunOptions, observer: RunObserver) -> None:
        self._scope = scope
        self._host = host
        self._cache = cache
        self._options = options
        self._observer = observer
        self._budget = Budget(options.budget) if options.budget else None
        self._recipes, self._refusals = choose_devices(scope, host)
        self._header = _header(scope, self._recipes, host, options)

    @contextmanager
    def journal(self) -> Iterator[Run]:
        """Start the run's journal, or open it again, and learn what earlier runs have left to this one."""
        options = self._options
        recorder = (
            Recorder.reopen(options.resume) if options.resume else Recorder.start(options.results, **self._header)
        )
        with recorder:
            self._recorder, self._run = recorder, recorder.run
            self._early_end = EarlyEnd(options.debugging, recorder.emit)
            if options.debug_log:
                options.debug_log.write_in(self._run.folder)
            if not options.resume:
                self._record_waivers()
            earlier_runs = options.results.before(self._run.folder)
            self._past = past.for_run(self._run.header, earlier_runs, options.durations)
            yield self._run

    @contextmanager
    def until_stopped(self) -> Iterator[None]:
        """Leave the block, and end every process, when the user stops the run or its budget is spent."""
        with closing(self._host), suppress(StoppedError), self._budget.enforced() if self._budget else nullcontext():
            yield

    def plan(self) -> Generator[list[Job], None, None]:
        """Fetch and patch the sources, and yield the jobs: in waves, if a source is slow and the rest can start."""
        scope, run, options = self._scope, self._run, self._options
        checkouts = scope.checkouts(self._cache, [options.results.root])
        planner = Planner(scope, run.header, self._recipes, self._refusals, checkouts, self._past)
        shard = scope.selection.shard
        needs_whole_plan = shard or scope.selection.disabled_only or options.resume or options.budget
        with closing(planner.in_waves(wait_for_all=bool(needs_whole_plan))) as waves:
            for plan, planned in waves:
                if shard:
                    shards.keep_shard(plan, planned, shard, self._past, resumed=run.plan)
                jobs = resume.unfinished(plan.jobs, run)
                if options.resume:
                    self._resume(jobs, planned)
                self._record([planned, *plan.blocked, *plan.notices])
                yield jobs
                if scope.selection.disabled_only:
                    self._recorder.emit(disabled_review.review(run, plan.jobs))

    def build_environments(self, jobs: Sequence[Job]) -> None:
        self._record(self._host.prepare(jobs))

    def run_tests(self, jobs: Sequence[Job]) -> None:
        self._observer.begin(self._run, {job.unit.key: expected_seconds(job, self._past[job.unit.key]) for job in jobs})
        self._recorder.listener = self._notice
        jobs = [replace(job, debugging=self._options.debugging) for job in jobs]
        scheduler = Scheduler(self._host, self._options.jobs, self._budget)
        scheduler.run(jobs, self._past, self._early_end.emit, self._early_end.is_due)

    def _notice(self, event: Event) -> None:
        if self._budget and self._options.triage and isinstance(event, Result) and event.troubled:
            self._budget.keep_time_for_triage()
        self._observer.notice(event)

    @property
    def seconds_left(self) -> float | None:
        """What is left of the budget, if there is one."""
        return self._budget.seconds_left if self._budget else None

    def finish(self) -> None:
        """Record what only the end can tell, and leave the next run what it needs to know."""
        run = self._run
        self._record([*resume.drift(run), *resume.unstable_ids(run)])
        if self._early_end.is_due() or (self._budget and self._budget.is_spent):
            unfinished = [key for key, state in run.files.items() if not (state.complete or state.blocked)]
            self._record([LeftOut(*key, on_request=self._early_end.is_due()) for key in unfinished])
        self._recorder.finish()
        past.store(run, self._past)

    def _resume(self, jobs: Sequence[Job], planned: Planned) -> None:
        """Reopen the run, unless it would no longer be the same run. The cheap check comes first."""
        columns = self._header["columns"]
        resume.require_unchanged(self._run, columns, scrubbed([planned], redactor()))
        resume.require_unchanged(self._run, columns, scrubbed(self._host.prepare(jobs), redactor()))
        self._recorder.resume()
        self._record_waivers()

    def _record_waivers(self) -> None:
        if self._options.waived:
            self._recorder.emit([self._options.waived])

    def _record(self, events: Sequence[Event]) -> None:
        self._recorder.emit(scrubbed(events, redactor()))


def choose_devices(scope: Scope, host: Host) -> tuple[dict[str, Recipe], dict[str, str]]:
    """Return each environment's recipe and, for those that cannot have the NPU they need, the reason."""
    recipes = {}
    for name in scope.envs:
        device = devices.choose(scope.selection.device or scope.config.env[name].device, host.has_npu)
        recipes[name] = Recipe.of(scope.config, name, device, scope.selection.isolation)
    on_chips = [recipe for recipe in recipes.values() if recipe.backend is devices.NPU]
    try:
        if on_chips:
            host.require_npu(on_chips[0].set_env_on_host)
    except SetupError as error:
        return recipes, {recipe.name: str(error) for recipe in on_chips}
    return recipes, {}


def _header(scope: Scope, recipes: dict[str, Recipe], host: Host, options: RunOptions) -> Header:
    columns = {}
    for name, recipe in recipes.items():
        device = reported_device(recipe.device, host)
        columns[name] = Column(device, recipe.isolation, recipe.torch, version_of(recipe.torch_npu))
    return Header(
        origin="run",
        columns=columns,
        suites=scope.suite_plans(),
        matrix=tuple(scope.config.env),
        selection=msgspec.convert(redactor().scrub(msgspec.to_builtins(scope.selection)), Selection),
        config=printable(str(scope.config.file)),
        config_digest=scope.config.digest,
        command=redactor().scrub(options.command),
    )
