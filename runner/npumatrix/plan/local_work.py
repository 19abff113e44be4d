"""Running what a contributor points at, or has changed, whether or not a suite was written for it."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from npumatrix.base.errors import SetupError, UsageError
from npumatrix.base.text import slug
from npumatrix.config import starter
from npumatrix.config.models import PATCHED, SITE_PACKAGES, Source, Suite
from npumatrix.config.names import is_api_name
from npumatrix.plan.choosing import entries
from npumatrix.plan.choosing.python_files import PythonFiles
from npumatrix.plan.scope import Scope, matching
from npumatrix.plan.trees import clones
from npumatrix.plan.trees.overlay import Overlay
from npumatrix.sources import git
from npumatrix.sources.diffs import PATCH_SUFFIXES, Patch


def focus(scope: Scope) -> None:
    """Replace a scope's suites by those that the named files and the changes call for."""
    selection = scope.selection
    if not scope.is_local_work:
        if selection.overlay:
            raise UsageError("--overlay needs files to apply to each branch. Name them, or add --changed.")
        return
    work = _Work(scope)
    for target in selection.targets:
        work.add_target(target)
    if selection.changed is not None:
        work.add_changes(selection.changed)
    work.apply()


class _Work:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._selection = scope.selection
        self._config = scope.config = scope.config.model_copy(update={"source": dict(scope.config.source)})
        # Configured suites to run whole, and those to run for some targets only.
        self._whole: set[str] = set()
        self._limited: dict[str, list[str]] = defaultdict(list)
        # Source -> targets that no suite lists.
        self._unlisted: dict[str, list[str]] = defaultdict(list)
        # Patch set -> environment -> the test files whose patches changed.
        self._repatched: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        # The top of each checkout that has been met, and its source.
        self._sources: dict[Path, str] = {}

    def add_target(self, target: str) -> None:
        """Add a file, folder or node id: one on this machine, or else one of a suite's source."""
        path, node = entries.split(target)
        file = Path(path).resolve()
        if file.exists() and (not self._selection.suites or self._in_path_source(file)):
            self._add_tests(file, node)
            return
        names = [name for name, suite in self._scope.suites.items() if self._may_have(suite, path)]
        if not names:
            raise UsageError('"{target}" is not a local file, and no suite has it. Check its spelling.', target=target)
        for name in names:
            self._limited[name].append(path + node)

    def add_changes(self, ref: str) -> None:
        """Add the test files and patches that have changed since the branch left `ref`."""
        top = git.top_of(Path.cwd()) or git.top_of(self._config.file.parent)
        if top is None:
            raise UsageError("--changed needs a git checkout. Run it from one.")
        changed = [path for path in clones.changed_files(top, ref) if not starter.is_untouched(top / path)]
        tests = list(filter(PythonFiles(top), changed))
        for path in tests:
            self._add_tests(top / path)
        for path in changed:
            if self._selection.overlay:
                self._lay_helper(top, path, tests)
            elif path.endswith(PATCH_SUFFIXES):
                self._add_patch(top / path)
        if not any([self._whole, self._limited, self._unlisted, self._repatched]):
            hint = " --overlay applies only test files to the branches, not patches." if self._selection.overlay else ""
            raise SetupError(
                "no test file or patch has changed in {top}, so there is nothing to run.{hint}", top=top, hint=hint
            )

    def apply(self) -> None:
        """Give the scope the suites that were found or made."""
        scope = self._scope
        suites = {name: suite for name, suite in scope.suites.items() if name in self._whole or name in self._limited}
        for name in self._limited.keys() - self._whole:
            for env in scope.envs:
                scope.targets[env, name] = self._limited[name]
        for source, targets in self._unlisted.items():
            suites[_unused(f"{source}-local", self._config.suite)] = self._suite_for_unlisted(source, targets)
        for patch_set, by_env in self._repatched.items():
            name = _unused(f"{patch_set}-changed", self._config.suite)
            suites[name] = self._suite_for_repatched(patch_set, by_env)
            for env, tests in by_env.items():
                scope.targets[env, name] = tests
        scope.suites = suites

    def _may_have(self, suite: Suite, path: str) -> bool:
        """Return whether a path may be one of a suite's files, or a folder with some."""
        for entry in suite.entries:
            if entries.covers(entry, path) or entries.covers(path, entries.split(entry)[0]):
                return True
            # Any typing mistake would pass for a folder below ".", so that takes a --suite.
            if self._selection.suites and entries.holds(entry, path):
                return True
        return False

    def _add_tests(self, file: Path, node: str = "") -> None:
        source, path = self._locate(file)
        names = [name for name, suite in self._scope.suites.items() if self._lists(suite, source, path, node)]
        for name in names:
            self._limited[name].append(path + node)
        if not names:
            self._unlisted[source].append(path + node)

    def _lists(self, suite: Suite, source: str, path: str, node: str) -> bool:
        """Return whether a suite would run all of a target, here and for the APIs that were named."""
        if suite.source != source or suite.tests == PATCHED or entries.any_holds(suite.exclude, path):
            return False
        if set(self._config.envs_of(suite)).isdisjoint(self._scope.envs):
            return False
        if not all(matching(suite.apis, (glob,)) for glob in self._selection.apis):
            return False
        return any(entries.covers(entry, path) and node.startswith(entries.split(entry)[1]) for entry in suite.tests)

    def _lay_helper(self, top: Path, path: str, tests: list[str]) -> None:
        """Lay a changed file that lives beside the changed tests over the branches too, since they may need it."""
        if top not in self._sources or path in tests or not (top / path).is_file():
            return
        folder = path.partition("/")[0]
        if any(test.startswith(f"{folder}/") for test in tests):
            self._scope.overlays[self._sources[top]].paths.append(path)

    def _add_patch(self, file: Path) -> None:
        source, path = self._locate(file)
        targets = Patch(path, file.read_bytes()).targets
        tests = list(filter(entries.is_test_file, targets))
        for name, patch_set in self._config.patches.items():
            for env in self._scope.envs:
                origin, folder = self._config.patches_at(name, env)
                if origin != source or not Path(path).is_relative_to(folder):
                    continue
                patches_tests = bool(tests) and patch_set.to != SITE_PACKAGES
                if patches_tests:
                    self._repatched[name][env] += tests
                # Any test may depend on a helper or on an installed package.
                if not patches_tests or tests != targets:
                    self._whole.update(self._users_of(name))

    def _users_of(self, patch_set: str) -> dict[str, Suite]:
        return {name: suite for name, suite in self._scope.suites.items() if patch_set in suite.patches}

    def _suite_for_unlisted(self, source: str, targets: list[str]) -> Suite:
        suite = self._about_named_apis(Suite(source=source, tests=targets))
        # Naming a test and an API says that the one is about the other.
        globs = []
        for target in targets:
            if "::" in target:
                globs += [target, f"{target}::*"]
        return suite.model_copy(update={"map": dict.fromkeys(suite.apis, globs)}) if globs else suite

    def _suite_for_repatched(self, patch_set: str, by_env: dict[str, list[str]]) -> Suite:
        """Return a suite of whole files, run as the set's first suite would, with the APIs of those that list them."""
        tests = sorted({test for own in by_env.values() for test in own})
        apis: list[str] = []
        unsupported: list[str] = []
        links: dict[str, list[str]] = {}
        for user in self._users_of(patch_set).values():
            if entries.pick(user.entries, tests)[0]:
                apis += user.apis
                unsupported += user.unsupported
                links |= user.map
        own = {"tests": tests, "envs": list(by_env), "apis": apis, "unsupported": unsupported, "map": links}
        return self._about_named_apis(self._config.suite_of_patch_set(patch_set).model_copy(update=own))

    def _about_named_apis(self, suite: Suite) -> Suite:
        """Give a suite the APIs that `--api` names in full. Unless it names them all, infer the files' subjects."""
        asked = self._selection.apis
        named = list(filter(is_api_name, asked))
        is_inferred = not asked or len(named) < len(asked)
        return suite.model_copy(update={"apis": [*suite.apis, *named], "infers_apis": is_inferred})

    def _in_path_source(self, file: Path) -> tuple[str, str] | None:
        """Return the innermost path source that holds a file, and the file's path there."""
        holders = []
        for name, source in self._config.source.items():
            for env in self._scope.envs if source.path else ():
                root = Path(self._config.location_of(name, env))
                if file.is_relative_to(root):
                    holders.append((root, name))
        if not holders:
            return None
        root, name = max(holders)
        return name, file.relative_to(root).as_posix()

    def _locate(self, file: Path) -> tuple[str, str]:
        """Return the source that a local file belongs to, made up if need be, and its path there."""
        if found := self._in_path_source(file):
            return found
        root = self._root_of(file)
        if root not in self._sources:
            self._sources[root] = self._begin_overlay(root) if self._selection.overlay else self._adopt(root)
        source = self._sources[root]
        if self._selection.overlay:
            laid = sorted(file.rglob("*.py")) if file.is_dir() else [file]
            self._scope.overlays[source].paths.extend(str(each.relative_to(root)) for each in laid)
        return source, file.relative_to(root).as_posix()

    def _root_of(self, file: Path) -> Path:
        """Return the folder to copy for a file: its checkout, or else the project, or else its own folder."""
        folder = file if file.is_dir() else file.parent
        project = self._config.file.parent.resolve()
        if top := git.top_of(folder):
            return top
        return project if file.is_relative_to(project) else folder

    def _begin_overlay(self, root: Path) -> str:
        name = clones.source_cloned_at(self._config, root)
        if not name:
            raise UsageError(
                "--overlay: {root} is not a clone of any git source of the matrix. Put the file in such a clone.",
                root=root,
            )
        has_commits = bool(git.resolve(root, "HEAD"))
        base = clones.base_commit(root, self._selection.changed or clones.UPSTREAM) if has_commits else ""
        self._scope.overlays[name] = Overlay(root, [], base)
        return name

    def _adopt(self, root: Path) -> str:
        """Make a folder a source. A clone of one stands for it, in the environments of its own version."""
        scope, config = self._scope, self._config
        name = clones.source_cloned_at(config, root)
        if name and not self._selection.envs:
            scope.envs = clones.envs_of(config, root, scope.envs) or scope.envs
        name = name or _unused(slug(root.name), config.source)
        config.source[name] = Source(path=str(root))
        return name


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "+"
    return name
