"""`added_since` and `changed_since`: the tests that a commit or a patch has added or edited since a ref or a date.

Each file is compared with what the suite would have run then: the file as it was, with the patches as they were.
"""

import ast
from collections.abc import Collection
from contextlib import suppress
from itertools import chain
from pathlib import Path

from npumatrix.base.errors import SetupError
from npumatrix.config.models import PATCHED, Suite
from npumatrix.inside.node_ids import TestId
from npumatrix.messages import planning as messages
from npumatrix.plan.changes.affected import Functions
from npumatrix.plan.changes.edited_tests import edited_tests
from npumatrix.plan.past import FilePast
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.sources import git, snapshots
from npumatrix.sources.blueprint import Blueprint, Part
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import Patch, patches_among, targets_of
from npumatrix.sources.snapshots import Commit, Snapshot
from npumatrix.subjects import syntax


class SuiteHistory:
    """What one suite was in one environment, at the ref or date that narrows it."""

    def __init__(self, checkouts: Checkouts, suite: Suite, env: str, blueprint: Blueprint, now: float | None) -> None:
        self._checkouts = checkouts
        self._suite = suite
        self._env = env
        self._blueprint = blueprint
        self._since = checkouts.config.fill(suite.since, env)
        self._now = now
        self._sets = checkouts.config.sets_for_tree(suite)
        self._then = self._look_back()

    def recent(self, files: Collection[str], tree: Checkout) -> dict[str, Functions]:
        """Return those of the files that are recent enough, each with the functions to run."""
        if self._suite.added_since:
            return dict.fromkeys(self._added(files), ())
        return self._changed(files, tree)

    def _added(self, files: Collection[str]) -> list[str]:
        then = self._then[self._suite.source]
        older = Blueprint(then, self._parts_then(then)).files if then else set()
        return [file for file in files if file not in older]

    def _changed(self, files: Collection[str], tree: Checkout) -> dict[str, Functions]:
        patches_then = self._patches_then()
        repatched = targets_of(set(patches_then) ^ set(self._blueprint.patches))
        candidates = sorted(repatched.intersection(files) | self._edited(files))
        before = self._contents_then(candidates, patches_then)
        # These are chosen so that their errors show.
        unusable = set(tree.lacking)
        for report in tree.patches:
            if report.error:
                unusable.update(report.targets)
        found: dict[str, Functions] = {}
        for file in candidates:
            if file not in before or file in unusable:
                found[file] = ()
                continue
            old, new = before[file], tree.read(file)
            tests = [] if old == new else edited_tests(old, new)
            if tests:
                found[file] = tuple(tests)
            elif tests is None or (file in repatched and _changes_imports(old, new)):
                found[file] = ()
        return found

    def _look_back(self) -> dict[str, Snapshot | None]:
        """Return each source whose history counts, as it was. None means that it did not exist yet."""
        of_patches = [self._checkouts.config.patches_at(name, self._env)[0] for name in self._sets]
        if self._suite.added_since:
            names = [self._suite.source]
        elif self._suite.tests == PATCHED:
            names = of_patches  # the source is a release of somebody else's, and only the patches move
        else:
            names = [self._suite.source, *of_patches]
        then: dict[str, Snapshot | None] = {}
        unknown: list[SetupError] = []
        for name in dict.fromkeys(names):
            try:
                then[name] = self._source_then(self._checkouts.pin(name, self._env))
            except git.UnknownRefError as error:
                unknown.append(error)
        # A ref belongs to one repository. The others are taken not to have changed.
        if unknown and not then:
            raise unknown[0]
        return then

    def _source_then(self, now: Snapshot) -> Snapshot | None:
        if not now.repository:
            key = "added_since" if self._suite.added_since else "changed_since"
            raise SetupError(messages.NO_HISTORY(key=key, origin=now.origin))
        commit = now.repository.commit_at(self._since, now.commit, self._now)
        return snapshots.of_commit(now.repository, commit) if commit else None

    def _edited(self, files: Collection[str]) -> set[str]:
        """Return the files whose unpatched content may differ from what it was."""
        if self._suite.source not in self._then:
            return set()
        now, then = self._blueprint.base, self._then[self._suite.source]
        unedited = set()
        if isinstance(now, Commit) and isinstance(then, Commit):
            for path, item in now.items.items():
                # What a link leads to may have changed, though the link has not.
                if then.items.get(path) == item and path not in now.links:
                    unedited.add(path)
        for part in self._blueprint.parts:
            if part.is_included:
                unedited.update(part.files)  # they have no history in this source
        return set(files) - (unedited - self._blueprint.overlay.keys())

    def _patches_then(self) -> list[Patch]:
        patches = []
        for name in dict.fromkeys(self._sets):
            source, folder = self._checkouts.config.patches_at(name, self._env)
            if source not in self._then:
                patches += self._checkouts.patch_set(name, self._env)
            elif then := self._then[source]:
                paths = patches_among(then.files, folder)
                contents = Blueprint(then).read(paths)
                patches += [Patch(path, contents.get(path, b"")) for path in paths]
        return patches

    def _contents_then(self, files: list[str], patches: list[Patch]) -> dict[str, bytes]:
        then = self._then.get(self._suite.source, self._blueprint.base)
        if then is None:
            return {}
        return Blueprint(then, self._parts_then(then), patches=tuple(patches)).read(files)

    def _parts_then(self, then: Snapshot) -> tuple[Part, ...]:
        parts = []
        for part in self._blueprint.parts:
            folder = part.prefix.removesuffix("/")
            if part.is_included or then is self._blueprint.base:
                parts.append(part)
            elif folder in then.submodules:
                # If the earlier commit cannot be fetched, the submodule's files count as new.
                with suppress(SetupError):
                    parts.append(self._checkouts.submodule(Part(then), folder))
        return tuple(parts)


def with_unsettled(recent: Functions | None, past: FilePast, file: Path) -> Functions | None:
    """Add to a file's recent tests those that still fail or were left out, however old. None means no test."""
    wanted = [] if recent is None else [recent]
    if past.is_unfinished:
        wanted.append(past.functions)
    if past.failing:
        wanted.append(_functions_of(past.failing, file))
    if not wanted:
        return None
    if () in wanted:
        return ()
    return tuple(dict.fromkeys(chain.from_iterable(wanted)))


def _functions_of(tests: Collection[str], file: Path) -> Functions:
    """Return the functions that these tests come from, or the whole file if one of them cannot be traced."""
    tree = syntax.parse(file.read_bytes()) if file.is_file() else None
    written = [name for name, node in syntax.definitions(tree) if not isinstance(node, ast.ClassDef)] if tree else []
    found = []
    for test in tests:
        own = [function for function in written if TestId.parse(test).comes_from(function)]
        if not own:
            return ()
        found.append(max(own, key=len))
    return tuple(found)


def _changes_imports(old: bytes, new: bytes) -> bool:
    """Return whether the imports differ. A patch may run a whole file on the NPU by changing nothing else."""
    before, after = syntax.parse(old), syntax.parse(new)
    if before is None or after is None:
        return False
    return syntax.imported_names(before) != syntax.imported_names(after)
