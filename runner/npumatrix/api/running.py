"""Running the matrix."""

import logging
import os
import platform
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from datetime import date
from typing import TYPE_CHECKING, Protocol

from npumatrix import __version__, devices
from npumatrix.api.pipeline import run_matrix
from npumatrix.api.reading import RunReport
from npumatrix.api.request import RunRequest, parse_budget
from npumatrix.base import language, redaction, stopping
from npumatrix.base.cache import Cache
from npumatrix.base.debug_log import DebugLog
from npumatrix.base.errors import UsageError, require_known
from npumatrix.config import overrides
from npumatrix.config.models import Config
from npumatrix.config.project import PathLike, Project, optional_path, refuse_empty
from npumatrix.execute.hosts import Host, LocalHost
from npumatrix.execute.steps import RunObserver, RunOptions, choose_devices
from npumatrix.plan import preview
from npumatrix.store.events import Event, Key, Selection, Waived
from npumatrix.store.run import Run

if TYPE_CHECKING:
    from npumatrix.api.watching import Watch

log = logging.getLogger(__name__)


class Listener(RunObserver, Protocol):
    """Is told how a run goes."""

    def say(self, text: str) -> None: ...


class _Silence:
    def say(self, text: str) -> None:
        pass

    def begin(self, run: Run, seconds: Mapping[Key, float]) -> None:
        pass

    def notice(self, event: Event) -> None:
        pass


def run(
    config: PathLike | None = None,
    *,
    results: PathLike | None = None,
    targets: Sequence[PathLike] | None = None,
    envs: Sequence[str] | None = None,
    suites: Sequence[str] | None = None,
    apis: Sequence[str] | None = None,
    keyword: str = "",
    changed: str | None = None,
    overlay: bool = False,
    disabled_only: bool = False,
    device: str | None = None,
    isolation: str | None = None,
    sources: Mapping[str, PathLike] | None = None,
    refs: Mapping[str, str] | None = None,
    wheels: Sequence[PathLike] | None = None,
    rerun_failed: PathLike | None = None,
    resume: PathLike | None = None,
    waivers: PathLike | None = None,
    jobs: int | None = None,
    budget: str | None = None,
    triage: bool = False,
    shard: tuple[int, int] | None = None,
    durations: Sequence[PathLike] = (),
    ray: str | None = None,
    stop: threading.Event | None = None,
) -> RunReport:
    """Run the matrix and write its reports, as `npumatrix run` does, whose options these are. Prints nothing.

    Failing tests are no exception: see the result's `exit_status`. Bad arguments or input raise NpumatrixError.
    Setting `stop`, from any thread, ends the run early with the results so far.
    """
    _require_lists(targets=targets, envs=envs, suites=suites, apis=apis, wheels=wheels, durations=durations or None)
    refuse_empty(changed=changed, device=device, isolation=isolation, rerun_failed=rerun_failed, resume=resume, ray=ray)
    refuse_empty(**{f"sources[{name!r}]": place for name, place in (sources or {}).items()})
    refuse_empty(**{f"refs[{name!r}]": ref for name, ref in (refs or {}).items()})
    _check_arguments(device, isolation, jobs, shard)
    repositories = {name: overrides.absolute(os.fspath(place)) for name, place in (sources or {}).items()}
    selection = Selection(
        envs=tuple(envs or ()),
        suites=tuple(suites or ()),
        apis=tuple(apis or ()),
        keyword=keyword,
        targets=tuple(map(str, targets or ())),
        changed=changed,
        overlay=overlay,
        shard=shard,
        device=device or "",
        isolation=isolation or "",
        sources=tuple(repositories.items()),
        refs=tuple((refs or {}).items()),
        wheels=tuple(overrides.absolute(os.fspath(wheel)) for wheel in wheels or ()),
        disabled_only=disabled_only,
    )
    request = RunRequest(
        selection,
        Project.of(config, results),
        rerun_failed=os.fspath(rerun_failed or ""),
        resume=os.fspath(resume or ""),
        waivers_file=optional_path("waivers", waivers),
        jobs=jobs,
        budget=None if budget is None else parse_budget(budget),
        triage=triage,
        durations=tuple(map(str, durations)),
        ray_address=ray or "",
        command="npumatrix.run() from Python",
    )
    with stopping.using(stop or threading.Event()):
        return carry_out(request, _Silence())


def carry_out(
    request: RunRequest, listener: Listener, *, verbose: bool = False, watch: "Watch | None" = None
) -> RunReport:
    """Run what a request asks for, under the current stop flag. `verbose` also shows the listener the debug log."""
    with DebugLog(listener.say if verbose else None) as debug_log:
        log.debug("npumatrix %s on Python %s, %s", __version__, platform.python_version(), platform.platform())
        redaction.learn({"URLS": " ".join(repository for _, repository in request.selection.sources)})
        with _noting_failure(request):
            # A mistake in the language or the waivers must show before the hours of work, and not after.
            language.chosen()
            log.debug("the matrix is %s", request.matrix.file)
            waivers = request.waivers
        if waivers and request.debugging.exit_first:
            raise UsageError("-x would stop at a failure that is waived, and hide the others. Remove it.")
        # What goes wrong here is a typing mistake, which starts nothing, unless the same choice has run before.
        with _noting_failure(request) if request.is_routine() else nullcontext():
            scope, durations = request.scope(listener.say, watch.sources if watch else None), request.duration_runs()
        log.debug("%s", request.command)
        options = RunOptions(
            request.results,
            request.command,
            request.jobs,
            resume=request.earlier if request.resume else None,
            durations=durations,
            debug_log=debug_log,
            budget=request.budget,
            triage=request.triage,
            waived=Waived(date.today(), waivers) if waivers else None,
            debugging=request.debugging,
        )
        if watch:
            watch.keep_what_was_saved(scope)
            return watch.note(run_matrix(scope, watch.host, watch.cache, options, listener))
        with _noting_failure(request), Cache(listener.say) as cache, host_for(request, scope.config, cache) as host:
            return run_matrix(scope, host, cache, options, listener)


@contextmanager
def _noting_failure(request: RunRequest) -> Iterator[None]:
    """If a new run ends in an error before it is in the results folder, keep the run before it from being `latest`."""
    results = request.results
    runs_before = results.runs()
    try:
        yield
    except Exception as error:
        is_new_run = not (request.resume or request.rerun_failed)
        if is_new_run and results.runs() == runs_before:
            results.note_failed_start(request.project.matrix_file, redaction.redactor().scrub(str(error)))
        raise


def dry_run(request: RunRequest, listener: Listener) -> preview.Preview:
    """Describe what a request would run, without building an environment or recording a run."""
    scope = request.scope(listener.say)
    with Cache(listener.say) as cache, host_for(request, scope.config, cache) as host, closing(host):
        recipes, _ = choose_devices(scope, host)
        checkouts = scope.checkouts(cache, [request.results.root])
        return preview.dry_run(scope, recipes, checkouts, request.duration_runs(), request.results.runs())


def host_for(request: RunRequest, config: Config, cache: Cache) -> AbstractContextManager[Host]:
    if not request.ray_address:
        return nullcontext(LocalHost(cache, config.chips, request.jobs))
    try:
        from npumatrix.execute.ray.host import connected
    except ModuleNotFoundError as error:
        raise UsageError(
            "--ray needs {name}. Install npumatrix[ray], here and on every node.", name=error.name
        ) from None
    return connected(request.ray_address, config.chips)


def _require_lists(**lists: object) -> None:
    for name, value in lists.items():
        if isinstance(value, str | os.PathLike):
            raise UsageError("{name} must be a list. Write [{path!r}].", name=name, path=os.fspath(value))
        if value is not None:
            if not isinstance(value, Collection):
                raise UsageError("{name} must be a list.", name=name)
            refuse_empty(**{name: list(value)}, **{f"{name}[{place}]": item for place, item in enumerate(value)})


def _check_arguments(
    device: str | None, isolation: str | None, jobs: int | None, shard: tuple[int, int] | None
) -> None:
    """Make the checks that the command line's parser would."""
    if device:
        require_known("device", [device], devices.CHOICES, "device")
    if isolation:
        require_known("isolation", [isolation], ("venv", "container"), "isolation")
    if jobs is not None and jobs < 1:
        raise UsageError("jobs must be at least 1.")
    if shard and not 1 <= shard[0] <= shard[1]:
        raise UsageError("shard must be (I, N) with I from 1 to N, as in (2, 4).")
