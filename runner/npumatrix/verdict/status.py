"""A run's exit status, and every reason why the run or one of its columns is incomplete.

A run is judged with the waivers that it was given, unless a function here is given others.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from npumatrix.base.errors import Exit
from npumatrix.messages import Message, parts, planning
from npumatrix.messages import results as messages
from npumatrix.store.events import Notice, Result, Selection, Waived
from npumatrix.store.run import Run, unmatched_notice
from npumatrix.verdict.cells.cell import headline_of
from npumatrix.verdict.waivers.known import Known

if TYPE_CHECKING:
    from npumatrix.verdict.waivers.waivers_file import Waiver

# Every report asks, and matching thousands of waivers once is enough.
_known_of_run: WeakKeyDictionary[Run, tuple[Waived | None, Known]] = WeakKeyDictionary()


def exit_status(run: Run, waivers: Sequence["Waiver"] = ()) -> Exit:
    accepted = known(run, waivers)
    if not is_complete(run, accepted):
        return Exit.INCOMPLETE
    return Exit.GOOD if all(map(accepted.covers, run.troubled)) else Exit.FAILED


def is_complete(run: Run, accepted: Known) -> bool:
    return not (problems(run, accepted) or emptiness(run))


def known(run: Run, waivers: Sequence["Waiver"] = ()) -> Known:
    """Return what is known to be wrong: by `waivers` as of today or, without any, by those that the run was given."""
    if waivers:
        return Known.today(run, waivers)
    if run not in _known_of_run or _known_of_run[run][0] is not run.waived:
        given = run.waived or Waived(date.today(), [])
        _known_of_run[run] = run.waived, Known(run, given.waivers, given.day)
    return _known_of_run[run][1]


def news(run: Run, accepted: Known | None = None) -> list[Result]:
    """Return the results that failed or could not be run, and that no waiver covers."""
    accepted = accepted or known(run)
    return [result for result in run.troubled if not accepted.covers(result)]


def problems(run: Run, accepted: Known | None = None) -> list[Notice]:
    """Return why the run is incomplete."""
    accepted = accepted or known(run)
    found = [notice for notice in run.notices if notice.problem]
    if not run.finished or not run.plan:
        found.append(Notice.of(messages.UNFINISHED(), problem=True))
    stuck = Counter((result.env, result.phase) for result in run.stuck if not accepted.covers(result))
    for (env, phase), count in stuck.items():
        found.append(
            Notice.of(messages.RESULTS_MISSING(results=parts.RESULTS.of(count), phase=phase), env, problem=True)
        )
    found += [notice for notice in _unmatched_selectors(run) if notice.problem]

    # An empty column is named only where nothing else explains it, and the run as a whole is not empty.
    explained = {notice.env for notice in found}
    if run.finished and not emptiness(run):
        for env in run.header.columns:
            why = emptiness(run, env)
            if why and env not in explained and not _may_be_empty(run, env, accepted):
                found.append(Notice.of(messages.EMPTY_COLUMN(why=why), env, problem=True))
    return found


def warnings(run: Run) -> list[Notice]:
    """Return what a reader should know about the run, though it does not make the run incomplete."""
    found = [notice for notice in (*run.notices, *_unmatched_selectors(run)) if not notice.problem]
    for env, builds in run.prepared.items():
        # Suites with different requirements have different builds, even on one host.
        kinds = {build.requirements for build in builds}
        if len({(build.requirements, build.cann, build.cann_ops, *build.packages) for build in builds}) > len(kinds):
            found.append(Notice.of(messages.HOSTS_DIFFER(), env))
    for env in run.header.columns:
        if empty := _files_without_tests(run, env):
            message = messages.FILES_WITHOUT_TESTS(files=parts.FILES.of(len(empty)), names=planning.listed(empty))
            found.append(Notice.of(message, env))
    return found


def left_out(run: Run) -> list[Message]:
    """Count what the budget left out: the tests of the files that had a turn, and the files that had none."""
    begun = [state for state in run.left_out if state.collections]
    found = []
    if tests := sum(len(state.unfinished()) for state in begun):
        found.append(messages.LEFT_OUT_TESTS(tests=parts.TESTS.of(tests), files=parts.FILES.of(len(begun))))
    if files := len(run.left_out) - len(begun):
        found.append(messages.LEFT_OUT_FILES(files=parts.FILES.of(files)))
    return found


def emptiness(run: Run, env: str | None = None) -> Message | None:
    """Return why no test passed or failed in the run, or in one column. None if one did."""
    envs = list(run.header.columns) if env is None else [env]
    if any(run.counts[name]["passed"] + run.counts[name]["flaky"] for name in envs):
        return None
    troubled = [result for result in run.troubled if result.env in envs]
    if any(result.failed for result in troubled):
        return None
    if troubled:
        return messages.NOTHING_COULD_RUN()
    for result in run.tests if env is None else run.tests_of(env):
        return messages.ALL_SKIPPED(example=headline_of(result))
    if any(state.unit.env in envs for state in run.left_out):
        return messages.BUDGET_TOO_SHORT()
    if run.header.selection.keyword and run.files:
        return messages.KEYWORD_MATCHES_NOTHING(keyword=run.header.selection.keyword)
    return messages.NOTHING_COLLECTED()


def filters_of(run: Run) -> list[str]:
    """Return the options that kept tests of an environment out of the run."""
    filters = list(filters_in(run.header.selection))
    return [*filters, "-x" if run.ended_on_request else "--budget"] if run.left_out else filters


def filters_in(chosen: Selection) -> dict[str, object]:
    """Return each option that keeps tests of an environment out of a run, with its value."""
    options = {
        "--suite": set(chosen.suites),
        "--api": set(chosen.apis),
        "-k": chosen.keyword,
        "named tests": set(chosen.targets),
        "--changed": chosen.changed is not None,
        "--rerun-failed": chosen.rerun_of,
        "--shard": chosen.shard and chosen.shard[1] > 1 and chosen.shard,
        "--disabled-only": chosen.disabled_only,
    }
    return {option: value for option, value in options.items() if value}


def is_narrower(chosen: Selection, other: Selection) -> bool:
    """Whether one selection may leave out, on purpose, tests that another took."""
    # What these two options take differs from run to run, even when they are given alike.
    if chosen.changed is not None or chosen.rerun_of:
        return True
    other_filters = filters_in(other)
    return any(other_filters.get(option) != value for option, value in filters_in(chosen).items())


def inherited_variables(run: Run, env: str) -> list[str]:
    """Return the variables that a column's tests got from the caller's shell, and that change what tests do."""
    names: set[str] = set()
    for build in run.prepared[env]:
        names.update(build.inherited)
    return sorted(names)


def _files_without_tests(run: Run, env: str) -> list[str]:
    """Return the files that ran without a fault, and yet gave no test: none at all, or none of their recent ones."""
    selection = run.header.selection
    chooses_tests = selection.keyword or selection.apis or selection.disabled_only or selection.shard
    empty = []
    for state in run.files.values():
        if state.unit.env != env or not (state.complete and state.collections) or state.results:
            continue
        was_filtered = state.unit.selectors or (chooses_tests and state.collections[-1].found)
        if not was_filtered:
            empty.append(state.unit.file)
    return empty


def _may_be_empty(run: Run, env: str, accepted: Known) -> bool:
    if run.plan and (run.plan.shared or any(unit.env == env for unit in run.plan.other_shards)):
        return True  # the merged run will tell
    results = list(run.tests_of(env))
    if results:
        return all(map(accepted.covers, results))
    if run.header.selection.disabled_only:
        return True  # this version disables nothing
    # A filter may leave a column no file, as when one version's patch has changed.
    has_files = any(unit_env == env for unit_env, _, _ in run.files)
    return bool(filters_of(run)) and not has_files


def _unmatched_selectors(run: Run) -> Iterator[Notice]:
    """Yield a notice for each entry of `tests` that names a test which no environment has."""
    matched: dict[tuple[str, str], bool] = {}
    for state in run.files.values():
        for selector in state.unit.selectors:
            # A file that was not collected may well hold the test.
            if not state.collections or selector not in state.collections[-1].unmatched or state.has_own_result:
                matched[state.unit.suite, selector] = True
            else:
                matched.setdefault((state.unit.suite, selector), False)
    if run.plan:
        for unit in run.plan.other_shards:
            for selector in unit.selectors:
                matched[unit.suite, selector] = True
    for (suite, selector), was_matched in matched.items():
        if not was_matched:
            yield unmatched_notice(run.header, suite, selector)
