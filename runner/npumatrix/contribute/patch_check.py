"""Trying every patch on every version, without running a test or writing a file."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from pathlib import Path

from npumatrix import tools
from npumatrix.cache import Cache
from npumatrix.config.models import SITE_PACKAGES, split_location
from npumatrix.envs import venv
from npumatrix.envs.recipe import Recipe
from npumatrix.errors import SetupError, UsageError
from npumatrix.plan.checkouts import Checkouts
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch, PatchError
from npumatrix.subjects import syntax


@dataclass(frozen=True)
class Checked:
    env: str
    report: patching.Report
    # File -> the functions and classes that change in it.
    touches: dict[str, list[str]] = field(default_factory=dict)
    # False when the target could not be had, so that the patch was only read.
    tried: bool = True

    def strays_from(self, names: Sequence[str]) -> list[str]:
        wanted = [f".{name.rpartition('.py::')[2].replace('::', '.')}." for name in names]
        places = ((file, place) for file, own in self.touches.items() for place in own)
        return [f"{file}: {place}" for file, place in places if not any(name in f".{place}." for name in wanted)]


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
    root: Path | None
    steps: list[_Step]


class Checker:
    def __init__(self, materials: Checkouts, cache: Cache, wanted: Callable[[str], bool], since: str | None) -> None:
        self.problems: list[str] = []
        self._materials = materials
        self._config = materials.config
        self._cache = cache
        self._wanted = wanted
        self._since = since
        self._once = tools.Once()

    def chains(self, envs: Sequence[str], sets: Sequence[str]) -> Iterator[Chain]:
        for env in envs:
            for name in filter(sets.__contains__, self._config.patch_sets_in(env)):
                order = next((suite.patches for suite in self._config.suite.values() if name in suite.patches), [name])
                try:
                    yield from self._chains_of(name, order[: order.index(name)], env)
                except SetupError as error:
                    self.problems.append(f"{env}: {error}")

    def _chains_of(self, name: str, before: Sequence[str], env: str) -> Iterator[Chain]:
        to = self._config.patches[name].to
        steps = [_Step(patch, False) for patch in self._materials.patches(before, to, env)]
        steps += [self._step(name, patch, env) for patch in self._materials.patch_set(name, env)]
        if any(step.shown for step in steps):
            root = self._root(to, env)
            yield from (Chain(env, root, group) for group in _by_target(steps) if any(step.shown for step in group))

    def _step(self, name: str, patch: Patch, env: str) -> _Step:
        if not self._wanted(patch.name) or self._since is None:
            return _Step(patch, self._wanted(patch.name))
        source = self._materials.source(split_location(self._config.patches[name].origin)[0], env)
        if not (repository := source.repository):
            raise UsageError(f"--since needs git's history, and {source.origin} is not in a repository.")
        commit = self._once(repository.folder, lambda: repository.pin(str(self._since)))
        content = repository.read(commit, patch.name)
        return _Step(patch, content != patch.content, None if content is None else Patch(patch.name, content))

    def _root(self, to: str, env: str) -> Path | None:
        try:
            if to != SITE_PACKAGES:
                return self._materials.source(to, env).root
            return venv.obtain(Recipe.of(self._config, env, "cpu", "venv"), self._cache, self._once).site_packages
        except SetupError as error:
            self.problems.append(f"{env}: {to} could not be had, so its patches were only read: {error}")
            return None


def check(chains: Sequence[Chain], jobs: int | None, advance: Callable[[int], object]) -> list[Checked]:
    found: list[Checked] = []
    with ProcessPoolExecutor(jobs, mp_context=multiprocessing.get_context("fork")) as pool:
        try:
            for future in as_completed([pool.submit(_check_chain, chain) for chain in chains]):
                found += future.result()
                advance(len(future.result()))
        finally:
            pool.shutdown(cancel_futures=True)
    return found


def _by_target(steps: Sequence[_Step]) -> list[list[_Step]]:
    groups: list[tuple[set[str], list[int]]] = []
    for place, step in enumerate(steps):
        targets, places = set(step.patch.targets), [place]
        for group in [group for group in groups if group[0] & targets]:
            groups.remove(group)
            targets, places = targets | group[0], places + group[1]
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
            earlier = (
                patching.attempt(step.earlier, read)[1] if step.earlier and not report.error else patching.Changes()
            )
            touches = {
                path: syntax.touched(earlier.over(read)(path) or b"", changes.over(read)(path) or b"")
                for path in changes.contents | earlier.contents
            }
            found.append(Checked(chain.env, report, touches))
        landed.contents |= changes.contents
    return found


def _only_read(patch: Patch) -> patching.Report:
    report = patching.Report(patch.name, patch.sha256, patch.targets)
    try:
        return replace(report, notes=patch.parse()[1])
    except PatchError as error:
        return replace(report, error=str(error))
