"""`--watch`: one ordinary run after another, on a host that keeps its servers, and so torch, in between."""

import threading
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import watchfiles
from msgspec.structs import replace as replace_fields

from npumatrix.api.reading import RunReport
from npumatrix.api.request import RunRequest
from npumatrix.base import ownership, stopping, tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.config.models import Chips
from npumatrix.contribute import workspace
from npumatrix.execute.hosts import LocalHost
from npumatrix.plan.choosing import entries
from npumatrix.plan.scope import Scope
from npumatrix.plan.trees import clones
from npumatrix.plan.trees.kept import KeptSources
from npumatrix.sources import git
from npumatrix.sources.diffs import PATCH_SUFFIXES

# Anything else may be an editor's backup, or this command's own output.
_WATCHED = (".py", *PATCH_SUFFIXES, ".toml", ".ini", ".cfg", ".json", ".yaml", ".yml", ".csv", ".expect")
# An editor may save in several steps.
_MILLISECONDS_OF_QUIET = 30


class _LastingHost(LocalHost):
    def close(self) -> None:
        """End the processes only if the user has asked to stop, and not at the end of each run."""
        if stopping.flag().is_set():
            super().close()
        self.machine.forget_run()


class Watch:
    """What lasts from one run to the next. Take each of `rounds`, and carry out `request` with this."""

    def __init__(self, request: RunRequest, cache: Cache, policy: Chips) -> None:
        self._request = request
        self.cache = cache
        self.sources = KeptSources(cache)
        self.host = _LastingHost(cache, policy, request.jobs)
        self._saved: set[Path] = set()
        self._last: RunReport | None = None

    def rounds(self, on_idle: Callable[[], None]) -> Iterator[RunRequest]:
        """Yield the request now, and again whenever files are saved, until the user stops."""
        stop = stopping.flag()
        with closing(_saves(self._folders(), self._counts, stop)) as saves:
            next(saves, None)  # from now on no save is missed
            while not stop.is_set():
                yield replace(self._request)  # a copy reads the matrix again
                if not stop.is_set():
                    on_idle()
                self._saved = next(filter(None, saves), set())

    def keep_what_was_saved(self, scope: Scope) -> None:
        """If only test files were saved, narrow a scope to those, and to the files that did not pass last time."""
        last, self._last = self._last, None
        if last is None or any(pair not in scope.targets for pair in scope.pairs()):
            return
        states = last.stored.files.values()
        known = {state.unit.file for state in states}.union(*map(entries.paths_of, scope.targets.values()))
        saved = {file: [path for path in known if file.as_posix().endswith(f"/{path}")] for file in self._saved}
        if not all(saved.values()):
            return
        wanted = {test.file for test in last.stored.troubled}.union(*saved.values())
        wanted.update(state.unit.file for state in states if not state.complete)
        narrowed = {pair: _targets_within(targets, wanted) for pair, targets in scope.targets.items()}
        if any(narrowed.values()):
            scope.targets = narrowed

    def note(self, report: RunReport) -> RunReport:
        self._last = report
        return report

    def _folders(self) -> set[Path]:
        """Return the local folders that the run can take files from."""
        request, config = self._request, self._request.matrix
        places = [Path(entries.split(target)[0]).resolve() for target in request.selection.targets]
        places = [place if place.is_dir() else place.parent for place in places if place.exists()]
        folders = {git.top_of(place) or place for place in places}
        folders.update(filter(None, [git.top_of(Path.cwd())]))
        for name, source in config.source.items():
            folders.update(Path(config.location_of(name, env)) for env in config.env if source.path)
        ownership.make_shared(self.cache.root / workspace.KIND)
        return {self.cache.root / workspace.KIND, *filter(Path.is_dir, folders)}

    def _counts(self, file: Path) -> bool:
        if not file.name.endswith(_WATCHED) or file.is_relative_to(self._request.results.root.resolve()):
            return False
        return workspace.holds(self.cache, file) or not file.is_relative_to(self.cache.root)


@contextmanager
def watching(request: RunRequest, say: tools.Say) -> Iterator[Watch]:
    """Begin to watch. In a checkout, a request that names nothing is for the tests that its change affects."""
    selection, top = request.selection, git.top_of(Path.cwd())
    if top and not (selection.targets or selection.suites or selection.changed):
        of_change = replace(request, selection=replace_fields(selection, changed=clones.AUTO))
        if clones.source_cloned_at(of_change.matrix, top):
            request = of_change
    with Cache(say) as cache:
        watch = Watch(request, cache, request.matrix.chips)
        with closing(watch.host.machine):
            yield watch


def _saves(
    folders: Collection[Path], counts: Callable[[Path], bool], stop: threading.Event
) -> Generator[set[Path], None, None]:
    """Yield the files that were saved together, or none if a moment has passed without any."""
    by_default = watchfiles.DefaultFilter()
    try:
        for changes in watchfiles.watch(
            *folders,
            watch_filter=lambda change, path: by_default(change, path) and counts(Path(path)),
            step=_MILLISECONDS_OF_QUIET,
            stop_event=stop,
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            yield {Path(path) for _, path in changes}
    except OSError as error:
        raise SetupError(
            "--watch: {error}. Set WATCHFILES_FORCE_POLLING=1 to do without inotify.", error=error
        ) from None


def _targets_within(targets: list[str], wanted: Collection[str]) -> list[str]:
    within = []
    for target in targets:
        path, node = entries.split(target)
        within += [file + node for file in sorted(wanted) if entries.holds(path, file)]
    return within
