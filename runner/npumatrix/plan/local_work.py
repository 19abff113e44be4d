"""Running what a contributor points at, or has changed, whether or not a suite was written for it."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from npumatrix.config.load import is_api_name
from npumatrix.config.models import PATCHED, SITE_PACKAGES, Source, Suite, split_location
from npumatrix.errors import SetupError, UsageError
from npumatrix.plan import clones, entries
from npumatrix.plan.scope import Scope, matching
from npumatrix.sources import git
from npumatrix.sources.diffs import Patch
from npumatrix.text import slug


def focus(scope: Scope) -> None:
    """Replace the scope's suites by those that the targets and changes call for."""
    selection = scope.selection
    if not selection.targets and selection.changed is None:
        if selection.overlay:
            raise UsageError("--overlay needs files to lay over the branches. Name them, or add --changed.")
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
        self._config = scope.config = scope.config.model_copy(update={"source": dict(scope.config.source)})
        # Configured suites to run whole, and those to run for some targets only.
        self._whole: set[str] = set()
        self._limited: dict[str, list[str]] = defaultdict(list)
        # Source -> targets that no suite lists.
        self._unlisted: dict[str, list[str]] = defaultdict(list)
        # Patch set -> environment -> the test files whose patches changed.
        self._repatched: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    def add_target(self, target: str) -> None:
        path, node = entries.split(target)
        file = Path(path).resolve()
        if file.exists() and (not self._scope.selection.suites or self._in_path_source(file)):
            self._add_tests(file, node)
            return
        names = [name for name, suite in self._scope.suites.items() if _overlaps(suite, target)]
        if not names:
            raise UsageError(f'"{target}" is no file here, and no suite has it. Check its spelling.')
        for name in names:
            self._limited[name].append(path + node)

    def add_changes(self, ref: str) -> None:
        top = git.top_of(Path.cwd()) or git.top_of(self._config.file.parent)
        if top is None:
            raise UsageError("--changed needs a git checkout. Run it from one.")
        for path in clones.changed_files(top, ref):
            if entries.is_test_file(path):
                self._add_tests(top / path)
            elif path.endswith((".patch", ".diff")) and not self._scope.selection.overlay:
                self._add_patch(top / path)
        if not (self._whole or self._limited or self._unlisted or self._repatched):
            raise SetupError(f"no test file or patch has changed in {top}, so there is nothing to run.")

    def apply(self) -> None:
        scope = self._scope
        suites = {name: suite for name, suite in scope.suites.items() if name in self._whole or name in self._limited}
        for name in self._limited.keys() - self._whole:
            scope.targets |= {(env, name): self._limited[name] for env in scope.envs}
        for source, targets in self._unlisted.items():
            suites[_unused(f"{source}-local", self._config.suite)] = self._suite_for_unlisted(source, targets)
        for patch_set, by_env in self._repatched.items():
            name = _unused(f"{patch_set}-changed", self._config.suite)
            suites[name] = self._suite_for_repatched(patch_set, by_env)
            scope.targets |= {(env, name): tests for env, tests in by_env.items()}
        scope.suites = suites

    def _add_tests(self, file: Path, node: str = "") -> None:
        source, path = self._locate(file)
        names = [name for name, suite in self._scope.suites.items() if self._lists(suite, source, path, node)]
        for name in names:
            self._limited[name].append(path + node)
        if not names:
            self._unlisted[source].append(path + node)

    def _lists(self, suite: Suite, source: str, path: str, node: str) -> bool:
        """Whether the suite would run all of this target, here and for the APIs that were named."""
        return (
            suite.source == source
            and suite.tests != PATCHED
            and not set(self._config.envs_of(suite)).isdisjoint(self._scope.envs)
            and all(matching(suite.apis, (glob,)) for glob in self._scope.selection.apis)
            and any(entries.covers(entry, path) and node.startswith(entries.split(entry)[1]) for entry in suite.tests)
        )

    def _add_patch(self, file: Path) -> None:
        source, path = self._locate(file)
        targets = Patch(path, file.read_bytes()).targets
        tests = list(filter(entries.is_test_file, targets))
        for name, patch_set in self._config.patches.items():
            for env in self._scope.envs:
                origin, folder = split_location(self._config.fill(patch_set.origin, env))
                if origin != source or not Path(path).is_relative_to(folder):
                    continue
                if tests and patch_set.to != SITE_PACKAGES:
                    self._repatched[name][env] += tests
                if not tests or tests != targets or patch_set.to == SITE_PACKAGES:
                    self._whole.update(self._users_of(name))  # any of their tests may depend on it

    def _users_of(self, patch_set: str) -> dict[str, Suite]:
        return {name: suite for name, suite in self._scope.suites.items() if patch_set in suite.patches}

    def _suite_for_unlisted(self, source: str, targets: list[str]) -> Suite:
        apis = list(filter(is_api_name, self._scope.selection.apis))
        # Naming a test and an API says that the one is about the other.
        globs = [glob for target in targets if "::" in target for glob in (target, f"{target}::*")]
        return Suite(source=source, tests=targets, apis=apis, map=dict.fromkeys(apis, globs) if globs else {})

    def _suite_for_repatched(self, patch_set: str, by_env: dict[str, list[str]]) -> Suite:
        """Whole files, run as the set's first suite would run them, with the APIs of the suites that list them."""
        tests = sorted({test for own in by_env.values() for test in own})
        users = list(self._users_of(patch_set).values())
        model = (
            users[0] if users else Suite(source=self._config.patches[patch_set].to, tests=tests, patches=[patch_set])
        )
        about = [suite for suite in users if entries.pick(suite.entries, tests)[0]]
        apis = [api for suite in about for api in suite.apis]
        links = {api: globs for suite in about for api, globs in suite.map.items()}
        unfiltered = {"added_since": None, "case_paths": None}
        return model.model_copy(update={"tests": tests, "envs": list(by_env), "apis": apis, "map": links, **unfiltered})

    def _in_path_source(self, file: Path) -> tuple[str, str] | None:
        roots = [
            (self._config.path(self._config.fill(source.path, env)).resolve(), name)
            for name, source in self._config.source.items()
            for env in self._scope.envs
            if source.path
        ]
        root, name = max((root for root in roots if file.is_relative_to(root[0])), default=(None, ""))
        return (name, file.relative_to(root).as_posix()) if root else None

    def _locate(self, file: Path) -> tuple[str, str]:
        """The source that a local file belongs to, made up if need be, and its path there."""
        if found := self._in_path_source(file):
            return found
        scope, config = self._scope, self._config
        folder, project = file if file.is_dir() else file.parent, config.file.parent.resolve()
        root = git.top_of(folder) or (project if file.is_relative_to(project) else folder)
        name, path = clones.source_cloned_at(config, root), file.relative_to(root).as_posix()
        if scope.selection.overlay:
            if not name:
                raise UsageError(f"--overlay: {root} is not a clone of any git source. Put the file in one.")
            laid = [str(each.relative_to(root)) for each in file.rglob("*.py")] if file.is_dir() else [path]
            scope.overlays.setdefault(name, (root, []))[1].extend(laid)
            return name, path
        if name and not scope.selection.envs:
            scope.envs = clones.envs_of(config, root, scope.envs) or scope.envs
        name = name or _unused(slug(root.name), config.source)
        config.source[name] = Source(path=str(root))
        return name, path


def _overlaps(suite: Suite, target: str) -> bool:
    paths = [entries.split(entry)[0] for entry in suite.entries]
    return any(entries.covers(path, entries.split(target)[0]) or entries.covers(target, path) for path in paths)


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"{name}+", taken) if name in taken else name
