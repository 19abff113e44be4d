"""A run from top to bottom: choose devices, open the journal, plan, build the environments, and run the jobs."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from npumatrix import devices
from npumatrix.base.cache import Cache
from npumatrix.base.debug_log import DebugLog
from npumatrix.base.errors import SetupError, StoppedError
from npumatrix.base.text import Redactor
from npumatrix.config.models import Config, version_of
from npumatrix.envs.recipe import Recipe
from npumatrix.execute import disabled_review, resume
from npumatrix.execute.hosts import Host, reported_device
from npumatrix.execute.scheduler import run_jobs
from npumatrix.plan import order, planner
from npumatrix.plan.checkouts import Checkouts
from npumatrix.plan.jobs import Demand, Job
from npumatrix.plan.planner import Plan
from npumatrix.plan.scope import Scope
from npumatrix.store.events import Column, Event, Planned, Selection
from npumatrix.store.recorder import Header, Recorder, scrubbed
from npumatrix.store.results import Results
from npumatrix.store.run import Run

# How many of the latest runs are asked how long each file takes.
_RUNS_CONSULTED = 5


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


def execute(scope: Scope, host: Host, cache: Cache, options: Options, progress: Progress) -> Run:
    """Run the scope on a host, and return the run, whose journal is closed. A stopped run is returned too."""
    recipes, refusals = choose_devices(scope, host)
    redactor = redactor_for(scope.config)
    header = _header(scope, recipes, host, options, redactor)
    recorder = Recorder.reopen(options.resume) if options.resume else Recorder.start(options.results, **header)
    with recorder:
        if options.debug_log:
            options.debug_log.write_in(recorder.run.folder)
        with closing(host), suppress(StoppedError):
            checkouts = Checkouts(scope.config, cache, [options.results.root], scope.overlays)
            steps = _Steps(host, recorder, redactor, options, progress)
            with closing(_plan(scope, recorder.run, recipes, refusals, checkouts, options)) as waves:
                for plan, planned in waves:
                    jobs = resume.unfinished(plan.jobs, recorder.run)
                    if options.resume:
                        steps.resume(jobs, planned, header["columns"])
                    steps.record([planned, *plan.blocked, *plan.notices])
                    steps.record(host.prepare(jobs))
                    steps.run(jobs)
                    if scope.selection.disabled_only:
                        recorder.emit(disabled_review.review(recorder.run, plan.jobs))
            steps.record([*resume.drift(recorder.run), *resume.unstable_ids(recorder.run)])
        recorder.finish()
    return recorder.run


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


def redactor_for(config: Config) -> Redactor:
    """Return a redactor for the secrets in this process's variables and in the matrix's."""
    return Redactor([os.environ, *config.variables()])


def _header(scope: Scope, recipes: dict[str, Recipe], host: Host, options: Options, redactor: Redactor) -> Header:
    columns = {}
    for name, recipe in recipes.items():
        device = reported_device(recipe.device, host)
        columns[name] = Column(device, recipe.isolation, recipe.torch, version_of(recipe.torch_npu))
    return Header(
        origin="run",
        columns=columns,
        suites=scope.suite_plans(),
        matrix=tuple(scope.config.env),
        selection=msgspec.convert(redactor.scrub(msgspec.to_builtins(scope.selection)), Selection),
        config=redactor.scrub(str(scope.config.file)),
        config_digest=scope.config.digest,
        command=redactor.scrub(options.command),
    )


def _plan(
    scope: Scope, run: Run, recipes: dict[str, Recipe], refusals: dict[str, str], checkouts: Checkouts, options: Options
) -> Generator[tuple[Plan, Planned], None, None]:
    """Yield the plan, in waves if a source is slow and the rest can start without it."""
    # Sharding, resuming and reviewing the disabled lists each need the whole plan at once.
    if not (scope.selection.shard or options.resume or scope.selection.disabled_only):
        yield from planner.plan_in_waves(scope, run.header, recipes, refusals, checkouts)
        return
    plan, planned = planner.make_plan(scope, run.header, recipes, refusals, checkouts)
    if scope.selection.shard:
        if run.plan:  # a resumed run keeps its files, whatever the durations say now
            mine = set(run.files)
        else:
            mine = order.shard(planned.units, *scope.selection.shard, order.durations_in(options.durations))
        plan.jobs = [job for job in plan.jobs if job.unit.key in mine]
        plan.blocked = [line for line in plan.blocked if (line.env, line.suite, line.file) in mine]
        planned.other_shards = [unit for unit in planned.units if unit.key not in mine]
        planned.units = [unit for unit in planned.units if unit.key in mine]
    yield plan, planned


@dataclass(frozen=True)
class _Steps:
    host: Host
    recorder: Recorder
    redactor: Redactor
    options: Options
    progress: Progress

    def record(self, events: Sequence[Event]) -> None:
        self.recorder.emit(scrubbed(events, self.redactor))

    def resume(self, jobs: Sequence[Job], planned: Planned, columns: dict[str, Column]) -> None:
        """Reopen the run, unless it would no longer be the same run. The cheap check comes first."""
        run = self.recorder.run
        resume.require_unchanged(run, columns, scrubbed([planned], self.redactor))
        resume.require_unchanged(run, columns, scrubbed(self.host.prepare(jobs), self.redactor))
        self.recorder.resume()

    def run(self, jobs: Sequence[Job]) -> None:
        earlier_runs = [*self.options.results.runs()[-_RUNS_CONSULTED:], *self.options.durations]
        queue = order.longest_first(jobs, order.durations_in(earlier_runs), self._slots)
        self.progress.begin(self.recorder.run, len(queue))
        self.recorder.listener = self.progress.notice
        run_jobs(queue, self.host, self.options.jobs, self.recorder.emit)

    def _slots(self, demand: Demand) -> int:
        slots = self.host.slots(demand)
        return min(slots, self.options.jobs or slots)
