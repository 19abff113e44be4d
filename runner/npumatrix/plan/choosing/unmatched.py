"""Saying so when something that the matrix or the command line names is not there."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from npumatrix.base.errors import SetupError, suggestion
from npumatrix.config.models import PATCHED, Suite
from npumatrix.messages import planning as messages
from npumatrix.messages import results as run_messages
from npumatrix.messages import signoff as signoff_messages
from npumatrix.plan.choosing import entries
from npumatrix.plan.scope import Pair, Scope
from npumatrix.plan.suite_planner import Plan
from npumatrix.plan.trees import assembly
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.sources.diffs import targets_of
from npumatrix.store.events import Notice, Started
from npumatrix.store.run import unmatched_notice


def notices(scope: Scope, header: Started, parts: Mapping[Pair, Plan], checkouts: Checkouts) -> list[Notice]:
    """Return what can be said only when every suite has been planned in every environment."""
    by_suite: dict[str, dict[str, Plan]] = defaultdict(dict)
    for env, suite in scope.pairs():
        by_suite[suite][env] = parts[env, suite]
    found: list[Notice] = []
    for suite, by_env in by_suite.items():
        found += _absent_entries(scope, header, suite, by_env, checkouts)
        found += _absent_from_lists(suite, by_env)
        found += _unused_excludes(suite, list(by_env.values()))
    # A suite that could not be planned may hold what was asked for.
    if any(part.blocked for part in parts.values()):
        return found
    files: set[str] = set()
    for part in parts.values():
        files.update(unit.file for unit in part.units)
    if scope.selection.apis and not files:
        return [*found, *_unmatched_apis(scope)]
    return [*found, *_unmatched_targets(scope, files)]


def _absent_entries(
    scope: Scope, header: Started, suite: str, by_env: Mapping[str, Plan], checkouts: Checkouts
) -> Iterator[Notice]:
    hints: dict[str, str] = {}
    for plan in by_env.values():
        hints = plan.absent | hints
    for entry, hint in hints.items():
        lacking = [env for env, plan in by_env.items() if entry in plan.absent]
        if len(lacking) < len(by_env):
            for env in lacking:
                yield Notice.of(messages.ENTRY_ABSENT(suite=suite, entry=entry), env)
            continue
        # A misspelt name must be told from a file that only another branch has, also in a run of one environment.
        others = [env for env in scope.config.envs_of(scope.suites[suite]) if env not in by_env]
        try:
            holder = next((env for env in others if _has(checkouts, suite, scope.suites[suite], env, entry)), None)
        except SetupError:
            yield unmatched_notice(header, suite, entry, hint)
            continue
        if holder:
            yield Notice.of(messages.ENTRY_ELSEWHERE(suite=suite, entry=entry, env=holder))
        else:
            yield Notice.of(run_messages.MATCHES_NOWHERE(suite=suite, entry=entry, hint=hint), problem=True)


def _has(checkouts: Checkouts, name: str, suite: Suite, env: str, entry: str) -> bool:
    """Return whether an entry matches a file in an environment that is not part of this run."""
    files = targets_of(checkouts.patches(suite.patches, suite.source, env))
    if entry != PATCHED:
        files |= assembly.assemble(checkouts, name, suite, env).blueprint.files
    return any(entries.covers(entry, file) for file in files)


def _absent_from_lists(suite: str, by_env: Mapping[str, Plan]) -> Iterator[Notice]:
    """Versions may share a list, so an entry for which another has a file is no typo."""
    files = {unit.file for plan in by_env.values() for unit in plan.units}
    for env, plan in by_env.items():
        absent = dict.fromkeys(plan.absent_from_lists)
        if nowhere := [entry for entry in absent if not any(entries.holds(entry, file) for file in files)]:
            yield Notice.of(signoff_messages.LISTED_IN_NO_VERSION(suite=suite, entries=", ".join(nowhere)), env)


def _unused_excludes(suite: str, plans: list[Plan]) -> Iterator[Notice]:
    for entry, hint in plans[0].unused_excludes.items():
        if all(entry in plan.unused_excludes for plan in plans):
            yield Notice.of(messages.EXCLUDE_UNMATCHED(suite=suite, entry=entry, hint=hint))


def _unmatched_targets(scope: Scope, files: set[str]) -> Iterator[Notice]:
    asked: set[str] = set().union(*scope.targets.values())
    _, absent = entries.pick(sorted(asked), sorted(files), is_test=lambda file: True)
    # A file that is gone takes all its tests with it, and is named once.
    for path in entries.paths_of(absent):
        yield Notice.of(messages.TARGET_UNMATCHED(target=path), problem=True)


def _unmatched_apis(scope: Scope) -> Iterator[Notice]:
    for glob in scope.selection.apis:
        listed = scope.listed_apis()
        hint = "" if glob in listed else suggestion(glob, listed)
        yield Notice.of(messages.API_UNMATCHED(glob=glob, hint=hint), problem=True)
