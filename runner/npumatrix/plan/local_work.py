"""Running what a contributor points at, or has changed, whether or not a suite was written for it."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from npumatrix.base import language, tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError, UsageError
from npumatrix.config.models import SITE_PACKAGES, Suite
from npumatrix.messages import choosing as messages
from npumatrix.messages import parts
from npumatrix.messages.planning import listed
from npumatrix.plan.changes import change as changes
from npumatrix.plan.changes import repatched
from npumatrix.plan.changes.affected import AffectedTests
from npumatrix.plan.changes.change import Change
from npumatrix.plan.changes.local_sources import LocalSources
from npumatrix.plan.changes.references import is_installed
from npumatrix.plan.changes.repatched import OldPatches
from npumatrix.plan.changes.suites import ChosenSuites
from npumatrix.plan.choosing import entries
from npumatrix.plan.choosing.python_files import PythonFiles
from npumatrix.plan.scope import Scope
from npumatrix.plan.trees import clones
from npumatrix.plan.trees.checkouts import EditableCopy
from npumatrix.sources import git
from npumatrix.sources.diffs import PATCH_SUFFIXES, patches_among
from npumatrix.store.events import Notice

_PROSE = (".md", ".rst", ".png", ".jpg", ".gitignore")


def focus(scope: Scope, say: tools.Say = lambda text: None, copies: Sequence[EditableCopy] = ()) -> None:
    """Replace a scope's suites by those that the named files and the changes call for.

    The edits in `copies` are run if a file of theirs is named, or under `--watch`.
    """
    selection = scope.selection
    if scope.kept:
        scope.copies += [copy for copy in copies if copy.edits]
    if not scope.is_local_work:
        if selection.overlay:
            raise UsageError("--overlay needs files to apply to each branch. Name them, or add --changed.")
        return
    with Cache(say) as cache:
        work = _Work(scope, cache, copies)
        for target in selection.targets:
            work.add_target(target)
        for port in selection.ports:
            if port.env in scope.envs:
                work.add_commits(port.source, port.env, port.base)
        if selection.changed is not None and not selection.ports:
            work.add_changes(selection.changed)
        work.suites.apply()
    scope.notices += _on_copies(scope, copies)


def _on_copies(scope: Scope, copies: Sequence[EditableCopy]) -> Iterator[Notice]:
    """Say which edits a run has that no patch holds, or lacks although its user may count on them."""
    for copy in copies:
        uses_its_source = any(suite.source == copy.source for suite in scope.suites.values())
        if copy.edits and copy.env in scope.envs and (uses_its_source or scope.selection.changed):
            is_used = any(used.root == copy.root for used in scope.copies)
            template = messages.EDITS_USED if is_used else messages.EDITS_NOT_USED
            yield Notice.of(template(files=listed(list(copy.edits))), copy.env)


class _Work:
    def __init__(self, scope: Scope, cache: Cache, copies: Sequence[EditableCopy]) -> None:
        self._scope = scope
        self._copies = copies
        self._selection = scope.selection
        self._cache = cache
        self._refs = dict(scope.selection.refs)
        # A checkout is about to take the place of its source.
        self._matrix = scope.config
        self._config = scope.config = scope.config.model_copy(update={"source": dict(scope.config.source)})
        self._local = LocalSources(scope)
        self._checkouts = scope.checkouts(cache)
        self.suites = ChosenSuites(scope)

    # What is named.

    def add_target(self, target: str) -> None:
        """Add a file, folder, node id or patch: one on this machine, or else one of a source."""
        path, node = entries.split(target)
        file = Path(path).resolve()
        source, _, in_source = path.partition(":")
        if file.exists() and file.is_relative_to(self._cache.root):
            self._add_of_copy(file, node)
        elif file.exists() and self._means_local_file(file):
            self._add_local(file, node)
        elif in_source and source in self._config.source:
            self._add_of_source(source, posixpath.normpath(in_source), node)
        elif names := [name for name, suite in self._scope.suites.items() if self._may_have(suite, path)]:
            for name in names:
                self.suites.add_to(name, path + node)
        elif len(self._refs) == 1 and not self._selection.suites:
            self._add_of_source(next(iter(self._refs)), path, node)
        else:
            raise UsageError('"{target}" is not a local file, and no suite has it. Check its spelling.', target=target)

    def _means_local_file(self, file: Path) -> bool:
        """With `--suite`, a path is one of that suite's source, unless it is the user's own work."""
        if not self._selection.suites or self._local.in_path_source(file):
            return True
        top = git.top_of(file if file.is_dir() else file.parent)
        sources = {suite.source for suite in self._scope.suites.values()}
        if top is None or clones.source_cloned_at(self._matrix, top) not in sources:
            return False
        return _differs(file, top, clones.base_of(self._matrix, top).commit)

    def _add_local(self, file: Path, node: str) -> None:
        top = git.top_of(file if file.is_dir() else file.parent)
        cloned = clones.source_cloned_at(self._matrix, top) if top else ""
        if top and cloned in self._refs and not self._selection.overlay:
            if _differs(file, top, "HEAD"):
                raise UsageError(
                    "{file} has uncommitted changes, which --ref would leave out. "
                    "Remove --ref to run your file, or add --overlay to run your change on that ref.",
                    file=file,
                )
            self._add_of_source(cloned, file.relative_to(top).as_posix(), node)
            return
        source, path = self._local.locate(file)
        if not self._add_patches(source, path):
            self._local.lay_over(source, file)
            self.suites.add(source, path + node, self._scope.envs)

    def _add_of_copy(self, file: Path, node: str) -> None:
        copy = next((copy for copy in self._copies if file.is_relative_to(copy.root)), None)
        if copy is None:
            raise UsageError(
                "{file} is in no editable copy of this matrix and these environments. Check -c and --env.", file=file
            )
        path = file.relative_to(copy.root).as_posix()
        # It may differ from what the patches give even if it was not edited, or has been exported.
        own = {path: file.read_bytes()} if file.is_file() else {}
        self._scope.copies.append(copy._replace(edits={**copy.edits, **own}))
        self._scope.envs = [copy.env]
        if copy.patch_sets:
            self._use_patches_of_checkout(copy.patch_sets[0])
            self.suites.add_patched(copy.patch_sets[0], path + node, copy.env)
        else:
            self.suites.add(copy.source, path + node, [copy.env])

    def _use_patches_of_checkout(self, patch_set: str) -> None:
        """Take a set's patches from the checkout that the user is in, if it is of that source and this version."""
        top, envs = git.top_of(Path.cwd()), self._scope.envs
        origin = self._config.patches_at(patch_set, envs[0])[0]
        if top and origin not in self._refs and clones.source_cloned_at(self._matrix, top) == origin:
            own = clones.envs_of(self._matrix, top, envs)
            if own == envs or (own and not self._selection.envs):
                self._local.locate(top, top)

    def _add_of_source(self, source: str, path: str, node: str) -> None:
        """Add a target as a source has it, with the patches that go to that source."""
        if source in self._refs:
            self._keep_envs_of_ref(source)
        if self._add_patches(source, path):
            return
        patch_set = next((name for name, own in self._config.patches.items() if own.to == source), None)
        if patch_set is None:
            self.suites.add(source, path + node, self._scope.envs)
            return
        self._use_patches_of_checkout(patch_set)
        for env in self._scope.envs:
            self.suites.add_patched(patch_set, path + node, env)

    def _add_patches(self, source: str, path: str) -> bool:
        """Add the tests that a patch, or a folder of patches, affects. Return whether the path is one."""
        found = False
        for env in self._scope.envs:
            if self._sets_holding(source, path, env):
                held = self._checkouts.pin(source, env).files
                names = [path] if path in held and path.endswith(PATCH_SUFFIXES) else patches_among(held, path)
                found |= bool(self._add_repatched(source, dict.fromkeys(names), env))
        if found and self._selection.overlay:
            raise UsageError(
                "--overlay applies only test files to the branches. To carry a patch, use `npumatrix port`."
            )
        if not found and path.endswith(PATCH_SUFFIXES):
            raise UsageError("{path} is in no patch set of the chosen environments, or affects no test.", path=path)
        return found

    def _may_have(self, suite: Suite, path: str) -> bool:
        """Return whether a path may be one of a suite's files, or a folder with some."""
        for entry in suite.entries:
            if entries.covers(entry, path) or entries.covers(path, entries.split(entry)[0]):
                return True
            # Any typing mistake would pass for a folder below ".", so that takes a --suite.
            if self._selection.suites and entries.holds(entry, path):
                return True
        return False

    def _keep_envs_of_ref(self, source: str, branch: str = "") -> None:
        """Unless environments are named, keep those of the version that a ref is for."""
        if self._selection.envs:
            return
        envs = self._scope.envs
        now = self._checkouts.pin(source, envs[0])
        version = now.repository.read(now.commit, "version.txt") if now.repository else None
        hints = [(version or b"").decode(errors="replace"), branch, now.ref]
        self._scope.envs = clones.envs_named_in(hints, self._config, envs) or envs

    # What has changed.

    def add_changes(self, ref: str) -> None:
        """Add the tests that a change can affect: that of the ref under review, or else that of the checkout."""
        top = git.top_of(Path.cwd()) or git.top_of(self._config.file.parent)
        if source := self._source_under_review(top):
            self._keep_envs_of_ref(source, ref)
            change = changes.under_review(self._checkouts, source, self._scope.envs, ref)
        elif top:
            change = changes.in_checkout(self._matrix, top, ref, self._cache)
        else:
            raise UsageError("--changed needs a git checkout. Run it from one, or name a pull request with --ref.")
        self._announce(change)
        self._add_change(change)
        self._add_edits_of_copies()
        if not self.suites:
            notices = [*self._scope.notices, *_on_copies(self._scope, self._copies)]
            with language.of_reader():
                reasons = "".join(f"\n{notice.message}" for notice in notices)
            raise SetupError("the change affects no test, so there is nothing to run.{reasons}", reasons=reasons)

    def add_commits(self, source: str, env: str, base: str) -> None:
        """Add the tests that differ between a commit and an environment's own ref of a source."""
        self._add_change(changes.between(self._checkouts, source, env, clones.Base(base, base)), [env])

    def _add_edits_of_copies(self) -> None:
        for copy in self._scope.copies:
            for patch_set in copy.patch_sets[:1]:
                self._use_patches_of_checkout(patch_set)
                if copy.env in self._scope.envs:
                    tests, _ = repatched.affected_by({}, self._checkouts, patch_set, copy.env)
                    for file, functions in tests.items():
                        self.suites.add_patched(patch_set, file, copy.env, functions)

    def _source_under_review(self, top: Path | None) -> str:
        """Return the source whose `--ref` is the change. Beside a checkout of another source, a ref is only a ref."""
        cloned = clones.source_cloned_at(self._matrix, top) if top else ""
        if self._selection.overlay or not self._refs:
            return ""
        if cloned:
            return cloned if cloned in self._refs else ""
        # A source that is patched is somebody else's release.
        names = self._refs.keys() - {patch_set.to for patch_set in self._config.patches.values()}
        if len(names) > 1:
            raise UsageError(
                "--changed: cannot tell which of {names} to review. Give one --ref.", names=listed(sorted(names))
            )
        return next(iter(names or (() if top else self._refs)), "")

    def _announce(self, change: Change) -> None:
        files, since = parts.FILES.of(len(change.before)), f"{change.base.name} ({change.base.commit[:9]})"
        with language.of_reader():
            self._cache.say(str(messages.CHANGE(name=change.name, files=files, since=since)))

    def _add_change(self, change: Change, envs: Sequence[str] = ()) -> None:
        """Add a change's tests in some environments. By default, in those that its source turns out to be for."""
        changed = [path for path in change.before if not path.endswith(_PROSE)]
        installed = list(filter(is_installed, changed))
        patches = [path for path in changed if path.endswith(PATCH_SUFFIXES) and path not in installed]
        others = {path: change.before[path] for path in changed if path not in patches and path not in installed}

        affected = AffectedTests(change.tree, others, PythonFiles(change.tree.root))
        tests = affected.by_file()
        for path, functions in tests.items():
            self.suites.add(*self._locate(change, path), envs or self._scope.envs, functions)
        if self._selection.overlay:
            self._lay_over(change, others, tests)
        else:
            patches = self._add_changed_patches(change, patches, envs)

        if unused := [*affected.unused(), *patches]:
            self._scope.notices.append(Notice.of(messages.CHANGES_UNTESTED(files=listed(unused))))
        if installed:
            self._scope.notices.append(Notice.of(messages.CHANGES_NOT_INSTALLED(files=listed(installed))))

    def _locate(self, change: Change, path: str) -> tuple[str, str]:
        if change.source:
            return change.source, path
        return self._local.locate(change.tree.root / path, change.tree.root)

    def _add_changed_patches(self, change: Change, patches: list[str], envs: Sequence[str]) -> list[str]:
        """Return those of the patches that led to no test."""
        by_source: dict[str, dict[str, bytes | None]] = defaultdict(dict)
        for path in patches:
            source, in_source = self._locate(change, path)
            by_source[source][in_source] = change.before[path]
        idle: list[str] = []
        for source, old in by_source.items():
            used = set().union(*(self._add_repatched(source, old, env) for env in envs or self._scope.envs))
            idle += [path for path in old if path not in used]
        return idle

    def _lay_over(self, change: Change, changed: Collection[str], tests: Collection[str]) -> None:
        """Lay the changed tests over the branches, and the files beside them, since they may need those."""
        folders = set(map(_top_folder, tests))
        for path in changed:
            file = change.tree.root / path
            if file.is_file() and _top_folder(path) in folders:
                self._local.lay_over(self._local.locate(file)[0], file)

    def _add_repatched(self, source: str, old: OldPatches, env: str) -> set[str]:
        """Add the tests that a change to some of a source's patches affects. Return the patches that led to any."""
        used: set[str] = set()
        for name, patch_set in self._config.patches.items():
            own = {path: content for path, content in old.items() if name in self._sets_holding(source, path, env)}
            if not own:
                continue
            if patch_set.to == SITE_PACKAGES and self._config.users_of(name):
                # Any test may depend on an installed package.
                self.suites.add_users_of(name)
                used.update(own)
            if of_tests := repatched.set_of_tests(self._config, name):
                tests, idle = repatched.affected_by(own, self._checkouts, of_tests, env)
                for file, functions in tests.items():
                    self.suites.add_patched(of_tests, file, env, functions)
                used.update(own.keys() - idle)
        return used

    def _sets_holding(self, source: str, path: str, env: str) -> list[str]:
        places = {name: self._config.patches_at(name, env) for name in self._config.patches}
        return [name for name, (own, folder) in places.items() if own == source and Path(path).is_relative_to(folder)]


def _top_folder(path: str) -> str:
    return posixpath.dirname(path).partition("/")[0]


def _differs(file: Path, top: Path, commit: str) -> bool:
    return any((top / path).is_relative_to(file) for path in clones.changed_files(top, commit))
