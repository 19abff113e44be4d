"""Triaging a stored run."""

import os
import threading

from npumatrix.api.reading import RunReport, results_for
from npumatrix.api.request import RunRequest, parse_budget
from npumatrix.api.running import host_for
from npumatrix.base import stopping, tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import UsageError
from npumatrix.base.language import for_reader
from npumatrix.base.locks import try_lock
from npumatrix.config.project import PathLike, Project, refuse_empty
from npumatrix.report import folder as reports
from npumatrix.store import journal
from npumatrix.store.results import LATEST
from npumatrix.store.run import Run
from npumatrix.triaging.session import Triage


def triage(
    run: RunReport | PathLike = LATEST,
    *,
    results: PathLike | None = None,
    config: PathLike | None = None,
    budget: str | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    stop: threading.Event | None = None,
) -> RunReport:
    """Find the origins and commits of a run's failures, as `npumatrix triage` does, and write its reports again.

    Prints nothing. Setting `stop`, from any thread, ends it early with the findings so far.
    """
    with stopping.using(stop or threading.Event()):
        return carry_out(run, results, config, budget, jobs, ray, lambda _: None)


def carry_out(
    run: RunReport | PathLike,
    results: PathLike | None,
    config: PathLike | None,
    budget: str | None,
    jobs: int | None,
    ray: str | None,
    say: tools.Say,
) -> RunReport:
    """Triage a run under the current stop flag."""
    refuse_empty(ray=ray)
    if jobs is not None and jobs < 1:
        raise UsageError("jobs must be at least 1.")
    seconds = None if budget is None else parse_budget(budget)
    folder = run.folder if isinstance(run, RunReport) else results_for(config, results).find(os.fspath(run))
    # The lock keeps the run from being resumed or pruned meanwhile.
    lock = try_lock(folder / journal.NAME)
    if lock is None:
        raise UsageError("run {name} is still going. Wait for it to finish, or name another run.", name=folder.name)
    with lock:
        report = RunReport(Run.load(folder))
        if report.stored.header.origin == "import":
            say(for_reader("triage: imported tests cannot be run again, so only their text shows their origins"))
        elif report.stored.troubled:
            request = RunRequest.of_stored(folder, Project.of(config, results), jobs, ray or "")
            scope = request.scope()
            with Cache(say) as cache, host_for(request, scope.config, cache) as host:
                Triage(report.stored, scope, host, cache).experiment(jobs, seconds)
        reports.write_all(report.table, report.history)
    return report
