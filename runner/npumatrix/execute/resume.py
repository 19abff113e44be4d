"""Going on with a run, as long as it would still be the same run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from npumatrix.errors import UsageError
from npumatrix.plan.jobs import Job
from npumatrix.store.events import Column, Event, Notice, Planned, Prepared
from npumatrix.store.run import Run


def unfinished(jobs: Sequence[Job], run: Run) -> list[Job]:
    states = ((job, run.files.get(job.unit.key)) for job in jobs)
    return [
        replace(job, done=frozenset(state.results)) if state else job
        for job, state in states
        if not (state and state.complete)
    ]


def require_unchanged(run: Run, columns: Mapping[str, Column], events: Sequence[Event]) -> None:
    changes = [] if columns == run.header.columns else ["the environments or their devices have changed"]
    for event in events:
        if isinstance(event, Planned) and run.plan and event.digest != run.plan.digest:
            changes += _plan_changes(run.plan, event)
        elif isinstance(event, Prepared):
            changes += [change for before in run.prepared[event.env] for change in _environment_changes(before, event)]
    if changes:
        reasons = "; ".join(dict.fromkeys(changes))
        raise UsageError(f"cannot resume {run.header.id}: {reasons}. Undo that, or start a new run.")


def drift(run: Run) -> list[Notice]:
    """Remote hosts build only when a job arrives, so their changes show after the fact."""
    return [
        Notice(f"{change} during the run, on {now.host.name}", env, problem=True)
        for env, builds in run.prepared.items()
        for place, now in enumerate(builds)
        for before in builds[:place]
        for change in _environment_changes(before, now)
        if before.host.name == now.host.name
    ]


def _plan_changes(before: Planned, now: Planned) -> list[str]:
    known = {(source.env, source.name, source.commit, source.digest) for source in before.sources}
    moved = [s.name for s in now.sources if (s.env, s.name, s.commit, s.digest) not in known]
    return [f"source {name} has changed" for name in moved] or ["the environments, suites or chosen tests have changed"]


def _environment_changes(before: Prepared, now: Prepared) -> Iterator[str]:
    if (before.fingerprint, before.packages) != (now.fingerprint, now.packages):
        packages = sorted(set(now.packages) - set(before.packages))
        yield f"environment {now.env} has changed" + (f" ({', '.join(packages[:5])})" if packages else "")
