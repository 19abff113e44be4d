"""Trying every patch on every version, without running a test or changing a file."""

import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import Exit, SetupError, UsageError
from npumatrix.config import starter
from npumatrix.config.models import SITE_PACKAGES
from npumatrix.envs import venv
from npumatrix.envs.recipe import Recipe
from npumatrix.inside import patterns
from npumatrix.messages import planning as messages
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.sources import git, patching, snapshots
from npumatrix.sources.blueprint import Blueprint
from npumatrix.sources.diffs import Patch, PatchError
from npumatrix.subjects import syntax

# What a patch that applied is marked with, the most serious first.
_MARKS = {
    messages.HUNK_FUZZY.code: "fuzz",
    messages.HUNK_MOVED.code: "offset",
}


@dataclass(frozen=True)
class Checked:
    """One patch, tried in one environment."""

    env: str
    report: patching.PatchReport
    # File -> the functions and classes that change in it.
    touches: dict[str, list[str]] = field(default_factory=dict)
    # False when the target was not available, so that the patch was only read.
    tried: bool = True

    def strays_from(self, names: Sequence[str]) -> list[str]:
        """Return the places that the patch changes outside the named tests and classes."""
        # A name may be a node id. The dots around it keep test_a from matching test_ab.
        wanted = [f".{name.rpartition('.py::')[2].replace('::', '.')}." for name in names]
        strays = []
        for file, places in self.touches.items():
            for place in places:
                if not any(name in f".{place}." for name in wanted):
                    strays.append(f"{file}: {place}")
        return strays

    def state(self, only: Sequence[str] = ()) -> str:
        """Return the word for this patch in the table. `only` names the tests that it may change."""
        if self.report.error:
            return "ERROR"
        if self.report.is_partial:
            return "PARTIAL"
        if only and self.strays_from(only):
            return "STRAYS"
        if not self.tried:
            return "only read"
        for code, mark in _MARKS.items():
            if code in self.report.codes:
                return f"ok ({mark})"
        return "ok"


@dataclass(frozen=True)
class _Step:
    patch: Patch
    # False for a patch that is only applied because a later one builds on it.
    shown: bool
    # The patch as it was at the ref to compare with.
    earlier: Patch | None = None


@dataclass(frozen=True)
class Chain:
    """Patches that touch the same files, in order."""

    env: str
    # Holds those files. None if they were not available.
    root: Path | None
    steps: list[_Step]


class Checker:
    """Finds the patches to check, and the files to try them on."""

    def __init__(self, checkouts: Checkouts, cache: Cache, wanted: Callable[[str], bool], since: str | None) -> None:
        self.problems: list[str] = []
        self._checkouts = checkouts
        self._config = checkouts.config
        self._cache = cache
        self._wanted = wanted
        self._since = since
        # For `since`: why a source could not be compared, and whether any could.
        self._not_compared: list[str] = []
        self._has_compared = False
        self._once = tools.Once()

    def chains(self, envs: Sequence[str], sets: Sequence[str]) -> Iterator[Chain]:
        for env in envs:
            for name in filter(sets.__contains__, self._config.patch_sets_in(env)):
                try:
                    yield from self._chains_of(name, env)
                except SetupError as error:
                    self.problems.append(f"{env}: {error}")
        # A ref belongs to one repository, so it is no mistake that the other sources lack it.
        reasons = list(dict.fromkeys(self._not_compared))
        if reasons and not self._has_compared:
            raise UsageError("--since: {reason}", reason=reasons[0])
        for reason in reasons:
            self._cache.say(f"--since: {reason} Its patches were left out.")

    def _chains_of(self, name: str, env: str) -> Iterator[Chain]:
        to = self._config.patches[name].to
        order = self._config.suite_of_patch_set(name).patches
        steps = [_Step(patch, shown=False) for patch in self._checkouts.patches(order[: order.index(name)], to, env)]
        steps += self._steps_of(name, env)
        groups = [group for group in _by_target(steps) if any(step.shown for step in group)]
        if groups:
            root = self._root(to, env, itertools.chain(*groups))
            for group in groups:
                yield Chain(env, root, group)

    def _steps_of(self, name: str, env: str) -> list[_Step]:
        patches = self._checkouts.patch_set(name, env)
        wanted = {patch.name for patch in patches if self._wanted(patch.name)}
        if self._since is None:
            return [_Step(patch, patch.name in wanted) for patch in patches]
        source = self._checkouts.pin(self._config.patches_at(name, env)[0], env)
        wanted = {path for path in wanted if not starter.is_untouched(Path(source.origin, path))}
        contents = self._contents_then(source, wanted, self._since) if wanted else None
        steps = []
        for patch in patches:
            if contents is None or patch.name not in wanted or contents.get(patch.name) == patch.content:
                steps.append(_Step(patch, shown=False))
            elif patch.name in contents:
                steps.append(_Step(patch, shown=True, earlier=Patch(patch.name, contents[patch.name])))
            else:
                steps.append(_Step(patch, shown=True))
        return steps

    def _contents_then(self, source: snapshots.Snapshot, paths: set[str], since: str) -> dict[str, bytes] | None:
        """Return what some files held at `since`, or None if this source cannot say."""
        if not source.repository:
            self._not_compared.append(f"{source.origin} is not in a git repository, so it has no history.")
            return None
        try:
            commit = source.repository.commit_at(since, source.commit)
        except git.UnknownRefError as error:
            self._not_compared.append(str(error))
            return None
        self._has_compared = True
        return Blueprint(snapshots.of_commit(source.repository, commit)).read(paths) if commit else {}

    def _root(self, to: str, env: str, steps: Iterable[_Step]) -> Path | None:
        """Return a folder with the files that the patches need. Of a source, only those are written."""
        paths: set[str] = set()
        for step in steps:
            paths |= step.patch.paths
            if step.earlier:
                paths |= step.earlier.paths
        try:
            if to == SITE_PACKAGES:
                return venv.obtain(Recipe.of(self._config, env, "cpu", "venv"), self._cache, self._once).site_packages
            root = self._cache.scratch()
            self._checkouts.with_submodules(self._checkouts.blueprint(to, env), paths).write(root, paths)
        except SetupError as error:
            self.problems.append(
                f"{env}: {to} is not available, so its patches were only read and not applied: {error}"
            )
            return None
        return root


def named_by(globs: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether a patch's path ends in a match for one of the globs. With none, every path does."""
    return lambda path: not globs or any(patterns.matches(f"*/{glob}", f"/{path}") for glob in globs)


def check(chains: Sequence[Chain], jobs: int | None, advance: Callable[[int], object]) -> list[Checked]:
    """Try the chains in `jobs` processes. `advance` is told how many more patches are done."""
    found: list[Checked] = []
    with ProcessPoolExecutor(jobs, mp_context=multiprocessing.get_context("fork")) as pool:
        try:
            for future in as_completed([pool.submit(_check_chain, chain) for chain in chains]):
                found += future.result()
                advance(len(future.result()))
        finally:
            pool.shutdown(cancel_futures=True)
    return found


def exit_status(found: Sequence[Checked], problems: Sequence[str], only: Sequence[str]) -> Exit:
    if problems or not found or any(checked.report.error or checked.report.is_partial for checked in found):
        return Exit.INCOMPLETE
    if only and any(checked.strays_from(only) for checked in found):
        return Exit.FAILED
    return Exit.GOOD


def _by_target(steps: Sequence[_Step]) -> list[list[_Step]]:
    """Group the steps so that no two groups touch the same file."""
    groups: list[tuple[set[str], list[int]]] = []
    for place, step in enumerate(steps):
        targets, places = set(step.patch.targets), [place]
        for group in [group for group in groups if not targets.isdisjoint(group[0])]:
            groups.remove(group)
            targets |= group[0]
            places += group[1]
        groups.append((targets, places))
    return [[steps[place] for place in sorted(places)] for _, places in groups]


def _check_chain(chain: Chain) -> list[Checked]:
    if chain.root is None:
        return [Checked(chain.env, _only_read(step.patch), tried=False) for step in chain.steps if step.shown]
    landed = patching.Changes()
    read = landed.over(patching.reader_of(chain.root))
    found = []
    for step in chain.steps:
        report, changes = patching.attempt(step.patch, read)
        if step.shown:
            earlier = patching.Changes()
            if step.earlier and not report.error:
                _, earlier = patching.attempt(step.earlier, read, check_syntax=False)
            touches = {}
            for path in changes.contents | earlier.contents:
                touches[path] = syntax.touched(earlier.over(read)(path) or b"", changes.over(read)(path) or b"")
            found.append(Checked(chain.env, report, touches))
        landed.contents |= changes.contents
    return found


def _only_read(patch: Patch) -> patching.PatchReport:
    try:
        return patching.PatchReport.of(patch, patch.targets, patch.read().notes)
    except PatchError as error:
        return patching.PatchReport.of_failure(patch, error)
