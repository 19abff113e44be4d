"""A run from top to bottom: choose devices, open the journal, plan, build the environments, and run the jobs."""

from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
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
from npumatrix.execute.budget import Budget
from npumatrix.execute.hosts import Host, reported_device
from npumatrix.execute.scheduler import Scheduler
from npumatrix.plan import past as past_runs
from npumatrix.plan import shards
from npumatrix.plan.checkouts import Checkouts
from npumatrix.plan.jobs import Job
from npumatrix.plan.past import Past
from npumatrix.plan.planner import Planner
from npumatrix.plan.scope import Scope
from npumatrix.plan.suite_planner import Plan
from npumatrix.store.events import Column, Event, LeftOut, Planned, Selection, Waived
from npumatrix.store.recorder import Header, Recorder, scrubbed
from npumatrix.store.results import Results
from npumatrix.store.run import Run


class Progress(Protocol):
    """Is told how a run goes."""

    def begin(self, run: Run, jobs: int) -> None:
        """Jobs are about to start. This comes again, with more jobs, when a slow source has arrived."""

    def notice(self, event: Event) -> None:
        """An event has been recorded."""


@dataclass(frozen=True)
class Options:
    results: Results
    command: str = ""
    jobs: int | None = None
    resume: Path | None = None
    # Runs whose durations balance the shards.
    durations: Sequence[Path] = ()
    debug_log: DebugLog | None = None
    # In seconds.
    budget: float | None = None
    # Recorded at the start, so that a run that is killed still has them when it is resumed.
    waived: Waived | None = None


def execute(scope: Scope, host: Host, cache: Cache, options: Options, progress: Progress) -> Run:
    """Run the scope on a host, and return the run, whose journal is closed. A stopped run is returned too."""
    budget = Budget(options.budget) if options.budget else None
    recipes, refusals = choose_devices(scope, host)
    header = _header(scope, recipes, host, options)
    recorder = Recorder.reopen(options.resume) if options.resume else Recorder.start(options.results, **header)
    with recorder:
        if options.debug_log:
            options.debug_log.write_in(recorder.run.folder)
        run = recorder.run
        if options.waived and not options.resume:
            recorder.emit([options.waived])
        past = past_runs.for_run(run.header, options.results.before(run.folder), options.durations)
        steps = _Steps(host, recorder, progress)
        with closing(host), suppress(StoppedError), budget.enforced() if budget else nullcontext():
            checkouts = Checkouts(scope.config, cache, [options.results.root], scope.overlays)
            planner = Planner(scope, run.header, recipes, refusals, checkouts, past)
            with closing(_waves(planner, run, past, options)) as waves:
                for plan, planned in waves:
                    jobs = resume.unfinished(plan.jobs, run)
                    if options.resume:
                        steps.resume(jobs, planned, header["columns"])
                        recorder.emit([options.waived] if options.waived else [])
                    steps.record([planned, *plan.blocked, *plan.notices])
                    steps.record(host.prepare(jobs))
                    steps.run(jobs, Scheduler(host, options.jobs, budget), past)
                    if scope.selection.disabled_only:
                        recorder.emit(disabled_review.review(run, plan.jobs))
        steps.record([*resume.drift(run), *resume.unstable_ids(run)])
        if budget and budget.is_spent:
            steps.record(_left_out(run))
        recorder.finish()
        past_runs.store(run, past)
    return run


def _left_out(run: Run) -> list[LeftOut]:
    return [LeftOut(*key) for key, state in run.files.items() if not state.complete and not state.blocked]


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


def _header(scope: Scope, recipes: dict[str, Recipe], host: Host, options: Options) -> Header:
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


def _waves(planner: Planner, run: Run, past: Past, options: Options) -> Generator[tuple[Plan, Planned], None, None]:
    """Yield the plan, in waves if a source is slow and the rest can start without it."""
    selection = run.header.selection
    needs_whole_plan = selection.shard or selection.disabled_only or options.resume or options.budget
    if not needs_whole_plan:
        yield from planner.in_waves()
        return
    plan, planned = planner.whole()
    if selection.shard:
        shards.keep_shard(plan, planned, selection.shard, past, resumed=run.plan)
    yield plan, planned


@dataclass(frozen=True)
class _Steps:
    host: Host
    recorder: Recorder
    progress: Progress

    def record(self, events: Sequence[Event]) -> None:
        self.recorder.emit(scrubbed(events, redactor()))

    def resume(self, jobs: Sequence[Job], planned: Planned, columns: dict[str, Column]) -> None:
        """Reopen the run, unless it would no longer be the same run. The cheap check comes first."""
        run = self.recorder.run
        resume.require_unchanged(run, columns, scrubbed([planned], redactor()))
        resume.require_unchanged(run, columns, scrubbed(self.host.prepare(jobs), redactor()))
        self.recorder.resume()

    def run(self, jobs: Sequence[Job], scheduler: Scheduler, past: Past) -> None:
        self.progress.begin(self.recorder.run, len(jobs))
        self.recorder.listener = self.progress.notice
        scheduler.run(jobs, past, self.recorder.emit)
