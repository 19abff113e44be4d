"""Running what a contributor points at, or has changed, whether or not a suite was written for it."""

from collections.abc import Collection
from pathlib import Path

from npumatrix.config.load import is_api_name
from npumatrix.config.models import PATCHED, SITE_PACKAGES, Source, Suite, split_location
from npumatrix.errors import SetupError, UsageError
from npumatrix.plan import clones, entries
from npumatrix.plan.scope import Scope
from npumatrix.sources import git
from npumatrix.sources.diffs import Patch
from npumatrix.text import slug


def focus(scope: Scope) -> None:
    """Replace the scope's suites by those that the targets and changes call for."""
    selection = scope.selection
    if selection.overlay and not selection.targets and selection.changed is None:
        raise UsageError("--overlay needs files to lay over the branches. Name them, or add --changed.")
    if not selection.targets and selection.changed is None:
        return
    work = _Work(scope)
    for target in selection.targets:
        work.add_target(target)
    if selection.changed is not None:
        work.add_changes(selection.changed)
    scope.suites = work.suites


class _Work:
    def __init__(self, scope: Scope) -> None:
        scope.config = scope.config.model_copy(update={"source": dict(scope.config.source)})
        self._scope = scope
        self._config = scope.config
        self.suites: dict[str, Suite] = {}

    def add_target(self, target: str) -> None:
        path, node = entries.split(target)
        on_disk = Path(path).exists()
        if on_disk and (not self._scope.selection.suites or self._in_path_source(Path(path).resolve())):
            source, relative = self._locate(Path(path).resolve())
            self._add_tests(source, relative + node)
        elif not self._add_to_suites(None, path + node, loosely=True):
            raise UsageError(f'"{target}" is no file here, and no suite has it. Check its spelling.')

    def add_changes(self, ref: str) -> None:
        top = git.top_of(Path.cwd()) or git.top_of(self._config.file.parent)
        if top is None:
            raise UsageError("--changed needs a git checkout. Run it from one.")
        for path in clones.changed_files(top, ref):
            if path.endswith((".patch", ".diff")):
                self._add_patch(top / path)
            elif entries.is_test_file(path):
                self._add_tests(*self._locate(top / path))
        if not self.suites:
            raise SetupError(f"no test file or patch has changed in {top}, so there is nothing to run.")

    def _add_tests(self, source: str, target: str) -> None:
        if not self._add_to_suites(source, target):
            names = [api for api in self._scope.selection.apis if is_api_name(api)]
            suite = self._own_suite(
                _unused(f"{source}-local", self._config.suite), Suite(source=source, tests=[target], apis=names), target
            )
            # Naming a test and an API says that the one is about the other.
            for api in names if "::" in target else ():
                suite.map.setdefault(api, []).extend([target, f"{target}::*"])

    def _add_to_suites(self, source: str | None, target: str, *, loosely: bool = False) -> bool:
        """`loosely`: the target may also hold a suite's entry, rather than lie inside one."""
        path, node = entries.split(target)
        found = False
        for name, suite in self._scope.suites.items():
            if source not in (None, suite.source) or (
                self._scope.selection.apis and not self._scope.wanted_apis(suite)
            ):
                continue
            own = [PATCHED] * loosely if suite.tests == PATCHED else suite.tests
            inside = any(entries.covers(entry, path) and node.startswith(entries.split(entry)[1]) for entry in own)
            if inside or (loosely and any(entries.covers(target, entries.split(entry)[0]) for entry in own)):
                self.suites[name], found = suite, True
                self._scope.limit(name, target)
        return found

    def _add_patch(self, file: Path) -> None:
        source, relative = self._locate(file, overlay=False)
        for name, patches in self._config.patches.items():
            origin, folder = split_location(patches.origin)
            envs = [env for env in self._scope.envs if Path(relative).is_relative_to(self._config.fill(folder, env))]
            if origin != source or not envs:
                continue
            users = {title: suite for title, suite in self._scope.suites.items() if name in suite.patches}
            tests = [path for path in Patch(relative, file.read_bytes()).targets if entries.is_test_file(path)]
            if patches.to == SITE_PACKAGES or not tests:
                self.suites |= users
                continue
            model = next(iter(users.values()), Suite(source=patches.to, tests=tests, patches=[name]))
            for test in tests:
                blank: dict[str, object] = {"apis": [], "map": {}, "added_since": None, "case_paths": None}
                fresh = model.model_copy(update={**blank, "tests": [test], "envs": envs})
                suite = self._own_suite(_unused(f"{name}-changed", self._config.suite), fresh, test)
                for user in users.values():
                    if any(
                        entries.covers(entry, test) for entry in ([PATCHED] if user.tests == PATCHED else user.tests)
                    ):
                        suite.apis.extend(api for api in user.apis if api not in suite.apis)
                        suite.map.update(user.map)
                assert suite.envs is not None
                suite.envs.extend(env for env in envs if env not in suite.envs)

    def _own_suite(self, name: str, fresh: Suite, target: str) -> Suite:
        suite = self.suites.setdefault(name, fresh)
        if isinstance(suite.tests, list) and target not in suite.tests:
            suite.tests.append(target)
        return suite

    def _in_path_source(self, file: Path) -> tuple[str, str] | None:
        roots = [
            (self._config.path(self._config.fill(source.path, env)).resolve(), name)
            for name, source in self._config.source.items()
            for env in self._scope.envs
            if source.path
        ]
        root, name = max((root for root in roots if file.is_relative_to(root[0])), default=(None, ""))
        return (name, file.relative_to(root).as_posix()) if root else None

    def _locate(self, file: Path, *, overlay: bool = True) -> tuple[str, str]:
        """The source that a local file belongs to, and its path there."""
        if found := self._in_path_source(file):
            return found
        folder = file if file.is_dir() else file.parent
        project = self._config.file.parent.resolve()
        root = git.top_of(folder) or (project if file.is_relative_to(project) else folder)
        name, relative = clones.source_cloned_at(self._config, root), file.relative_to(root).as_posix()
        if name and self._scope.selection.overlay:
            laid = list(file.rglob("*.py")) if file.is_dir() else [file] * overlay
            self._scope.overlays.setdefault(name, (root, []))[1].extend(str(path.relative_to(root)) for path in laid)
            return (name, relative) if overlay else ("", relative)
        if name and not self._scope.selection.envs:
            self._scope.envs = clones.envs_of(self._config, root, self._scope.envs) or self._scope.envs
        name = name or _unused(slug(root.name), self._config.source)
        self._config.source[name] = Source(path=str(root))
        return name, relative


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"{name}+", taken) if name in taken else name
