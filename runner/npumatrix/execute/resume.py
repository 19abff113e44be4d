"""Going on with a run, as long as it would still be the same run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from npumatrix.base.errors import UsageError
from npumatrix.base.language import for_reader
from npumatrix.messages import testing
from npumatrix.plan.jobs import Job
from npumatrix.store.events import Column, Event, Notice, Planned, Prepared
from npumatrix.store.run import Run

_MOST_PACKAGES_NAMED = 5


def unfinished(jobs: Sequence[Job], run: Run) -> list[Job]:
    """Return the jobs that the run has not completed, each knowing which of its tests are done."""
    left = []
    for job in jobs:
        state = run.files.get(job.unit.key)
        results = state.results.values() if state else ()
        done = [test for test in results if test.code != testing.CHIP_LOST.code]
        if state is None or not state.complete or len(done) < len(results):
            passed = tuple(test for test in done if test.outcome == "passed" and test.checks is not None)
            left.append(replace(job, done=frozenset(test.id for test in done), passed=passed))
    return left


def require_unchanged(run: Run, columns: Mapping[str, Column], events: Sequence[Event]) -> None:
    """Raise UsageError if today's columns, plan or environments are not those that the run began with."""
    changes = []
    if columns != run.header.columns:
        changes.append(for_reader("the environments or their devices have changed"))
    for event in events:
        if isinstance(event, Planned) and run.plan:
            changes += _plan_changes(run.plan, event)
        elif isinstance(event, Prepared):
            for before in run.prepared[event.env]:
                if change := _environment_change(before, event):
                    changes.append(change)
    if changes:
        reasons = "; ".join(dict.fromkeys(changes))
        raise UsageError(
            "cannot resume {run}: {reasons}. Undo that, or start a new run.", run=run.header.id, reasons=reasons
        )


def drift(run: Run) -> list[Notice]:
    """Return a problem for each environment that changed on a host. Remote hosts show that only after the fact."""
    problems = []
    for env, builds in run.prepared.items():
        first_on_host: dict[tuple[str, ...], Prepared] = {}
        for build in builds:
            first = first_on_host.setdefault((build.host.name, *build.requirements), build)
            if change := _environment_change(first, build):
                message = testing.ENVIRONMENT_DRIFTED(change=change, host=build.host.name)
                problems.append(Notice.of(message, env, problem=True))
    return problems


def unstable_ids(run: Run) -> list[Notice]:
    """Return a problem for each file whose parts, or whose runs before and after a resume, found different tests."""
    problems = []
    for state in run.files.values():
        if len({frozenset(collection.tests) for collection in state.collections if collection.found}) > 1:
            problems.append(Notice.of(testing.UNSTABLE_IDS(file=state.unit.file), state.unit.env, problem=True))
    return problems


def _plan_changes(before: Planned, now: Planned) -> list[str]:
    if now.digest == before.digest:
        return []
    known = {(source.env, source.name): (source.commit, source.digest) for source in before.sources}
    changes = []
    for source in now.sources:
        content = (source.commit, source.digest)
        if known.get((source.env, source.name), content) != content:
            changes.append(for_reader("source {name} has changed", name=source.name))
    # A run that was stopped while it still waited for a source has no digest, and only its sources can be compared.
    if before.digest and not changes:
        changes.append(for_reader("the environments, suites or chosen tests have changed"))
    return changes


def _environment_change(before: Prepared, now: Prepared) -> str:
    if before.requirements != now.requirements:
        return ""  # they are the builds of different suites
    if (before.fingerprint, before.packages) == (now.fingerprint, now.packages):
        return ""
    new_packages = sorted(set(now.packages) - set(before.packages))
    if not new_packages:
        return f"environment {now.env} has changed"
    return f"environment {now.env} has changed ({', '.join(new_packages[:_MOST_PACKAGES_NAMED])})"
