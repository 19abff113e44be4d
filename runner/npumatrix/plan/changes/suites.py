"""Giving each chosen test a suite to run in: one of the matrix that lists it, or else one that is made for it."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from npumatrix.config.models import PATCHED, Suite
from npumatrix.config.names import is_api_name
from npumatrix.inside.node_ids import TestId
from npumatrix.plan.changes.affected import Functions
from npumatrix.plan.choosing import entries
from npumatrix.plan.scope import Scope, matching

# Environment -> each file, folder or node id, with the functions to run of it.
_Targets = dict[str, dict[str, Functions]]


class ChosenSuites:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._whole: set[str] = set()
        # By the suite that lists them, by their source if none does, and by the patch set that they run with.
        self._listed: dict[str, _Targets] = defaultdict(dict)
        self._unlisted: dict[str, _Targets] = defaultdict(dict)
        self._patched: dict[str, _Targets] = defaultdict(dict)

    def __bool__(self) -> bool:
        return any([self._whole, self._listed, self._unlisted, self._patched])

    def add(self, source: str, target: str, envs: Iterable[str], functions: Functions = ()) -> None:
        for env in envs:
            names = [name for name, suite in self._scope.suites.items() if self._lists(suite, source, target, env)]
            for targets in [self._listed[name] for name in names] or [self._unlisted[source]]:
                _add(targets, env, target, functions)

    def add_to(self, suite: str, target: str) -> None:
        for env in self._scope.envs:
            _add(self._listed[suite], env, target, ())

    def add_patched(self, patch_set: str, target: str, env: str, functions: Functions = ()) -> None:
        _add(self._patched[patch_set], env, target, functions)

    def add_users_of(self, patch_set: str) -> None:
        self._whole.update(self._users_of(patch_set))

    def apply(self) -> None:
        """Replace the scope's suites by these."""
        scope, taken = self._scope, self._scope.config.suite
        suites = {name: suite for name, suite in scope.suites.items() if name in self._whole or name in self._listed}
        for name in self._listed.keys() - self._whole:
            self._limit(name, self._listed[name])
            if scope.selection.changed is not None and not suites[name].builtin:
                # A new test may be about an API that the suite does not list yet.
                suites[name] = self._about_named_apis(suites[name])
        for source, targets in self._unlisted.items():
            name = unused(f"{source}-local", taken)
            suites[name] = self._made_for(Suite(source=source, tests=["."]), targets)
            self._limit(name, targets)
        for patch_set, targets in self._patched.items():
            if not any(
                self._scope.suites[user].tests == PATCHED for user in self._whole & {*self._users_of(patch_set)}
            ):
                name = unused(f"{patch_set}-changed", taken)
                suites[name] = self._made_for(self._suite_of_patch_set(patch_set, targets), targets)
                self._limit(name, targets)
        scope.suites = suites

    def _lists(self, suite: Suite, source: str, target: str, env: str) -> bool:
        """Return whether a suite would run all of a target, here and for the APIs that were named."""
        path, node = entries.split(target)
        if suite.source != source or suite.tests == PATCHED or entries.any_holds(suite.exclude, path):
            return False
        if env not in self._scope.config.envs_of(suite):
            return False
        if not all(matching(suite.apis, (glob,)) for glob in self._scope.selection.apis):
            return False
        return any(entries.covers(entry, path) and node.startswith(entries.split(entry)[1]) for entry in suite.tests)

    def _limit(self, suite: str, targets: _Targets) -> None:
        for env in self._scope.envs:
            own = targets.get(env, {})
            self._scope.targets[env, suite] = list(own)
            self._scope.functions[env, suite] = _functions_with_named_tests(own)

    def _users_of(self, patch_set: str) -> dict[str, Suite]:
        return {name: suite for name, suite in self._scope.suites.items() if patch_set in suite.patches}

    def _suite_of_patch_set(self, patch_set: str, targets: _Targets) -> Suite:
        """Return a suite that runs as the set's first does, with the APIs of those that list some of the files."""
        files = entries.paths_of(_all_of(targets))
        apis: list[str] = []
        unsupported: list[str] = []
        links: dict[str, list[str]] = {}
        for user in self._users_of(patch_set).values():
            if entries.pick(user.entries, files)[0]:
                apis += user.apis
                unsupported += user.unsupported
                links |= user.map
        own = {"envs": list(targets), "apis": apis, "unsupported": unsupported, "map": links}
        return self._scope.config.suite_of_patch_set(patch_set).model_copy(update=own)

    def _made_for(self, suite: Suite, targets: _Targets) -> Suite:
        tests = _all_of(targets)
        # Naming a test and an API says that the one is about the other.
        globs = [glob for target in tests if "::" in target for glob in (target, f"{target}::*")]
        named = filter(is_api_name, self._scope.selection.apis if globs else ())
        links = suite.map | dict.fromkeys(named, globs)
        return self._about_named_apis(suite.model_copy(update={"tests": tests, "map": links}))

    def _about_named_apis(self, suite: Suite) -> Suite:
        """Give a suite the APIs that `--api` names in full. Unless it names them all, infer the files' subjects."""
        asked = self._scope.selection.apis
        named = list(filter(is_api_name, asked))
        is_inferred = not asked or len(named) < len(asked)
        return suite.model_copy(update={"apis": [*suite.apis, *named], "infers_apis": is_inferred})


def _add(targets: _Targets, env: str, target: str, functions: Functions) -> None:
    own = targets.setdefault(env, {})
    earlier = own.get(target, functions)
    own[target] = tuple(dict.fromkeys(earlier + functions)) if earlier and functions else ()


def _all_of(targets: _Targets) -> list[str]:
    return list(dict.fromkeys(target for own in targets.values() for target in own))


def _functions_with_named_tests(targets: dict[str, Functions]) -> dict[str, Functions]:
    """Return the files of which only some functions are to run. What is named as well must not be left out."""
    named = [TestId.parse(target) for target, functions in targets.items() if not functions]
    found = {}
    for file, functions in targets.items():
        tests = [test for test in named if entries.holds(test.file, file)]
        if functions and not any(test.is_file for test in tests):
            found[file] = (*functions, *(test.as_written for test in tests))
    return found


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "+"
    return name
