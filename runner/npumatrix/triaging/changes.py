"""What has changed between a run and the one before it: the commits of each source, and all else that was recorded."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from npumatrix.base import tools
from npumatrix.base.errors import SetupError
from npumatrix.sources.diffs import PATCH_SUFFIXES
from npumatrix.sources.repository import LogEntry
from npumatrix.store.events import Result, SourceRecord
from npumatrix.store.findings import Onset
from npumatrix.store.run import Run
from npumatrix.triaging.replanning import Replanner
from npumatrix.verdict.changes import surroundings

_MOST_SUSPECTS = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Move:
    """A source's way from one run's commit to the next run's."""

    source: str
    old: str
    new: str
    # Oldest first, and without `old`. Empty if one commit does not lead to the other, or the history cannot be had.
    commits: Sequence[LogEntry]


class Changes:
    def __init__(self, run: Run, earlier: Run, replanner: Replanner) -> None:
        self._run = run
        self._earlier = earlier
        self._replanner = replanner
        self._once = tools.Once()

    def covers(self, failure: Result) -> bool:
        return failure.env in self._earlier.header.columns

    def had_run(self, failure: Result) -> bool:
        """Whether the earlier run got to this test. If not, what has changed since then may have no part in it."""
        state = self._earlier.files.get((failure.env, failure.suite, failure.file))
        if state is None:
            return False
        return failure.id in state.results or (failure.id == failure.file and bool(state.collections))

    def versions(self, env: str) -> tuple[tuple[str, str, str], ...]:
        """Return what has changed apart from the sources, such as a package or CANN."""
        # An environment that could not be built has no packages to compare.
        if not (self._earlier.prepared[env] and self._run.prepared[env]):
            return ()
        changed = surroundings.changes(self._earlier, env, self._run, env)
        return tuple(
            (name.removeprefix("package "), before, after)
            for name, before, after in changed
            if not name.startswith(("source ", "patch "))
        )

    def moves(self, failure: Result) -> list[Move]:
        """Return the moves of the sources of a failure's suite."""
        env = failure.env
        before = {source.name: source for source in self._earlier.sources_of(env)}
        moved = [now for now in self._run.sources_of(env) if now.name in before and _has_moved(before[now.name], now)]
        if not moved:
            return []
        used = self._replanner.sources_of(failure.suite)
        return [self._move(env, now.name, before[now.name].commit, now.commit) for now in moved if now.name in used]

    def move_of_wheel(self, env: str) -> Move | None:
        """Return the move of the source from which the wheel is built, if it is built."""
        build = self._replanner.config.env[env].wheel_build
        old, new = ({each.torch_npu_commit for each in run.prepared[env]} for run in (self._earlier, self._run))
        if build is None or len(old) != 1 or len(new) != 1 or old == new or "" in old | new:
            return None
        return self._move(env, build.source, min(old), min(new))

    def _move(self, env: str, source: str, old: str, new: str) -> Move:
        def read() -> Move:
            try:
                return Move(source, old, new, self._replanner.repository(source, env).log(old, new))
            except SetupError as error:
                log.debug("no history of %s: %s", source, error)
                return Move(source, old, new, ())

        return self._once((self._replanner.config.location_of(source, env), source, old, new), read)

    def without_experiments(self, failure: Result) -> Onset:
        """Return all that may have brought a failure, with the commits that changed its file or its patch."""
        versions = self.versions(failure.env) if self.had_run(failure) else ()
        onsets = [within(move, failure, move.commits) for move in self.moves(failure)]
        onset = max(onsets, key=lambda onset: len(onset.suspects), default=Onset())
        return Onset(onset.source, between=onset.between, suspects=onset.suspects, versions=versions)


def within(move: Move, failure: Result, commits: Sequence[LogEntry], good: str = "") -> Onset:
    """Return the onset of a failure that came with one of some commits, which follow `good`."""
    own = [(commit.id, commit.subject) for commit in commits if changes_file_of(failure, commit)]
    between = good or move.old, commits[-1].id if commits else move.new
    return Onset(move.source, between=between, suspects=tuple(own) if len(own) <= _MOST_SUSPECTS else ())


def changes_tests_of(failure: Result, commit: LogEntry) -> bool:
    """Whether a commit touches the top folder of a failure's file, or any patch."""
    folder = failure.file.rpartition("/")[0].partition("/")[0]
    return any(path.endswith(PATCH_SUFFIXES) or path.startswith(folder) for path in commit.paths)


def changes_file_of(failure: Result, commit: LogEntry) -> bool:
    """Whether a commit changes a failure's file, a patch that is named after that, or the patch that failed."""
    file = PurePosixPath(failure.file)
    for path in map(PurePosixPath, commit.paths):
        if path.suffix not in PATCH_SUFFIXES:
            if path == file:
                return True
        elif str(path) in failure.message or (path.stem in (file.name, file.stem) and _lies_like(path, file)):
            return True
    return False


def _lies_like(patch: PurePosixPath, file: PurePosixPath) -> bool:
    """Tell nn/test_init.py's patch from that of fsdp/test_init.py. A top folder, such as test/, is often left out."""
    return len(file.parts) <= 2 or patch.parent.name == file.parent.name


def _has_moved(before: SourceRecord, now: SourceRecord) -> bool:
    return before.committed and now.committed and before.commit != now.commit
