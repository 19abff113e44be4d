"""A run from top to bottom: choose devices, open the journal, plan, prepare, execute."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import msgspec

from npumatrix import devices
from npumatrix.cache import Cache
from npumatrix.config.models import version_of
from npumatrix.envs.recipe import Recipe
from npumatrix.errors import SetupError, StoppedError
from npumatrix.execute import resume
from npumatrix.execute.hosts import Host, reported_device
from npumatrix.execute.scheduler import run_jobs
from npumatrix.plan import order
from npumatrix.plan.checkouts import Checkouts
from npumatrix.plan.jobs import Demand, Job
from npumatrix.plan.planner import make_plan
from npumatrix.plan.scope import Scope
from npumatrix.store.events import Column, Event, Selection
from npumatrix.store.recorder import Recorder, scrubbed
from npumatrix.store.results import Results
from npumatrix.store.run import Run
from npumatrix.text import Redactor

_RUNS_CONSULTED = 5


class Progress(Protocol):
    def begin(self, run: Run, jobs: int) -> None: ...

    def notice(self, event: Event) -> None: ...


@dataclass(frozen=True)
class Options:
    results: Results
    command: str = ""
    jobs: int | None = None
    resume: Path | None = None
    # Runs whose durations balance the shards.
    durations: Sequence[Path] = ()


def execute(scope: Scope, host: Host, cache: Cache, options: Options, progress: Progress) -> Run:
    recipes, refusals = choose_devices(scope, host)
    config = scope.config
    variables = [env.vars for env in config.env.values()] + [suite.vars for suite in config.suite.values()]
    redactor = Redactor([os.environ, *variables])
    header = _header(scope, recipes, host, options, redactor)
    recorder = Recorder.reopen(options.resume) if options.resume else Recorder.start(options.results, **header)
    with recorder:
        with closing(host), suppress(StoppedError):
            materials = Checkouts(config, cache, [options.results.root], scope.overlays)
            jobs, planned = _plan(scope, recorder.run, recipes, refusals, materials, options)
            jobs, planned = resume.unfinished(jobs, recorder.run), scrubbed(planned, redactor)
            if options.resume:
                resume.require_unchanged(recorder.run, header["columns"], planned)
                resume.require_unchanged(recorder.run, header["columns"], scrubbed(host.prepare(jobs), redactor))
                recorder.resume()
            recorder.emit(planned)
            recorder.emit(scrubbed(host.prepare(jobs), redactor))
            _run(jobs, host, recorder, options, progress)
        recorder.finish()
    return recorder.run


def _run(jobs: Sequence[Job], host: Host, recorder: Recorder, options: Options, progress: Progress) -> None:
    def slots(demand: Demand) -> int:
        return min(host.slots(demand), options.jobs or host.slots(demand))

    past = order.durations_in([*options.results.runs()[-_RUNS_CONSULTED:], *options.durations])
    queue = order.longest_first(jobs, past, slots)
    progress.begin(recorder.run, len(queue))
    recorder.listener = progress.notice
    run_jobs(queue, host, options.jobs, recorder.emit)
    recorder.emit(resume.drift(recorder.run))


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


def _column(recipe: Recipe, host: Host) -> Column:
    return Column(reported_device(recipe.device, host), recipe.isolation, recipe.torch, version_of(recipe.torch_npu))


def _header(
    scope: Scope, recipes: dict[str, Recipe], host: Host, options: Options, redactor: Redactor
) -> dict[str, Any]:
    config = scope.config
    return {
        "origin": "run",
        "columns": {name: _column(recipe, host) for name, recipe in recipes.items()},
        "suites": scope.suite_plans(),
        "config_digest": config.digest,
        "matrix": tuple(config.env),
        "selection": msgspec.convert(redactor.scrub(msgspec.to_builtins(scope.selection)), Selection),
        "config": redactor.scrub(str(config.file)),
        "command": redactor.scrub(options.command),
    }


def _plan(
    scope: Scope, run: Run, recipes: dict[str, Recipe], refusals: dict[str, str], materials: Checkouts, options: Options
) -> tuple[list[Job], list[Event]]:
    plan, planned = make_plan(scope, run.header, recipes, refusals, materials)
    if scope.selection.shard:
        dealt = order.shard(planned.units, *scope.selection.shard, order.durations_in(options.durations))
        mine = set(run.files) if run.plan else dealt
        plan = replace(
            plan,
            jobs=[job for job in plan.jobs if job.unit.key in mine],
            blocked=[line for line in plan.blocked if (line.env, line.suite, line.file) in mine],
        )
        planned.other_shards = [unit for unit in planned.units if unit.key not in mine]
        planned.units = [unit for unit in planned.units if unit.key in mine]
    return plan.jobs, [planned, *plan.blocked, *plan.notices]
