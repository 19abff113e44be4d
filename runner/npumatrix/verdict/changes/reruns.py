"""`--rerun-failed`: what it has to run again, and whether it showed the failures to be gone."""

from collections.abc import Collection, Sequence
from datetime import date

from npumatrix.base.errors import UsageError
from npumatrix.messages import parts
from npumatrix.messages import results as messages
from npumatrix.store.events import Notice, Result, Selection, WaiverRecord
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.waivers.known import Known

# An environment and a suite.
Pair = tuple[str, str]


def to_run_again(earlier: Run, waivers: Sequence[WaiverRecord]) -> list[Result]:
    """Return what failed or did not run, unless these waivers say that it is known."""
    return status.news(earlier, Known(earlier, list(waivers), date.today()))


def never_planned(earlier: Run) -> set[Pair]:
    """Return the suites whose files a run never got to know, because it ended while it waited for their source."""
    if earlier.finished or (earlier.plan and earlier.plan.digest):
        return set()
    header = earlier.header
    meant = {(env, name) for name, suite in header.suites.items() for env in suite.envs if env in header.columns}
    return meant - {(env, suite) for env, suite, _ in earlier.files}


def require_place_for(failures: Sequence[Result], earlier: Run, pairs: Collection[Pair], given: Selection) -> None:
    """Raise UsageError if a failure is in no suite and environment of today, unless the user has left it out."""
    if given.targets or given.apis or given.wheels or given.changed is not None:
        return
    needed = {(test.env, test.suite) for test in failures} | never_planned(earlier)
    for env, suite in sorted(needed.difference(pairs)):
        if env in (given.envs or [env]) and suite in (given.suites or [suite]):
            raise UsageError(
                "run {run} has failures of suite {suite} on {env}, which is no longer chosen there. "
                "If either was renamed, start a new run. To rerun only the others, name them with --suite or --env.",
                run=earlier.header.id,
                suite=suite,
                env=env,
            )


def not_shown_to_pass(rerun: Run, earlier: Run) -> list[Notice]:
    """Return a problem for each column in which a test that failed in the earlier run was now skipped, or is gone."""
    now = {(result.env, result.suite, result.id): result for result in rerun.tests}
    unproven: dict[str, list[str]] = {}
    for before in to_run_again(earlier, rerun.waived.waivers if rerun.waived else ()):
        # A file that skips itself takes its tests with it.
        after = now.get((before.env, before.suite, before.id)) or now.get((before.env, before.suite, before.file))
        if after is None:
            is_unproven = before.failed and _was_chosen(before, rerun, earlier)
        else:
            had_failed = before.failed or (before.id == before.file and before.outcome != "not-run")
            is_unproven = had_failed and after.outcome in ("skipped", "xfailed")
        if is_unproven:
            unproven.setdefault(before.env, []).append(before.id)

    notices = []
    for env, tests in unproven.items():
        message = messages.NOT_SHOWN_TO_PASS(tests=parts.TESTS.of(len(tests)), example=tests[0])
        notices.append(Notice.of(message, env, problem=True))
    return notices


def _was_chosen(test: Result, rerun: Run, earlier: Run) -> bool:
    """Whether a rerun was meant to run a test, so that nothing but the test's removal explains a missing result."""
    if test.env not in rerun.header.columns or test.suite not in rerun.header.suites:
        return False
    now, before = rerun.header.selection, earlier.header.selection
    if (now.keyword, now.apis, now.targets) != (before.keyword, before.apis, before.targets):
        return False
    elsewhere = rerun.plan.other_shards if rerun.plan else []
    left_out = [*elsewhere, *(state.unit for state in rerun.left_out)]
    return all(unit.key != (test.env, test.suite, test.file) for unit in left_out)
