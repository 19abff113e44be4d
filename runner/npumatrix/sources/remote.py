"""The cache's shallow copy of a remote repository: the only place where git talks to a server."""

import logging
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npumatrix.base import files, stopping, tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError, UsageError, suggestion
from npumatrix.base.language import for_reader
from npumatrix.base.text import last_lines, slug
from npumatrix.messages import planning as messages
from npumatrix.sources import git

_COMMIT = re.compile("[0-9a-f]{40}")
_TIMEOUT_VARIABLE = "NPUMATRIX_GIT_TIMEOUT"
_SILENT_SECONDS = 60
# Each attempt waits for this share of the time limit, so that a dead server is given up within two minutes.
_ATTEMPTS = (0.25, 0.5, 1.0)
_PAUSE_SECONDS = 1.0
LONGEST_FETCH_SECONDS = 3 * 3600
# The server has answered, and would say the same again. Repeating a wrong password can also lock an account.
_REFUSAL = re.compile(r"Authentication failed|could not read Username|Permission denied|not found|not our ref")
# The commits that were used last stay. Older ones go, so that a year of nights takes no more room than a week.
_COMMITS_KEPT = 24
_GC_SETTINGS = ("-c", "gc.autoPackLimit=12", "-c", "gc.pruneExpire=now", "-c", "gc.autoDetach=false")

log = logging.getLogger(__name__)


def folder_for(url: str, cache: Cache) -> Path:
    return cache.place("git", f"{slug(url.rpartition('/')[2])}-{files.digest(url)[:12]}")


class Remote:
    """Fetches commits of one URL into a bare repository, which runs share."""

    def __init__(self, url: str, folder: Path, cache: Cache) -> None:
        self._url = url
        self._folder = folder
        self._cache = cache
        self._within_run = threading.Lock()
        # Once the server has stalled, the refs that were queued behind that fetch do not each wait for it again.
        self._stalled: SetupError | None = None

    def pin(self, ref: str) -> str:
        """Return the commit that a ref names now, and fetch it if need be."""
        with self._exclusively():
            self._create()
        name, commit = self._look_up(ref)
        with self._exclusively():
            if not git.resolve(self._folder, f"refs/pinned/{commit}"):
                self._cache.say(for_reader("fetching {ref} of {url}", ref=ref, url=self._url))
                self._fetch(name, depth=1)
                commit = git.local_commit(self._folder, "FETCH_HEAD")
                self._git("update-ref", f"refs/pinned/{commit}", commit)
            if name.startswith("refs/tags/"):
                self._git("update-ref", name, commit)
            self._forget_all_but_latest(commit)
        return commit

    def tip(self, ref: str) -> str:
        """Ask the server which commit a ref names. A tag that has moved is forgotten, so the next run fetches it."""
        with self._exclusively():
            self._create()
        if _COMMIT.fullmatch(ref):
            return ref
        _, commit = self._ask_about(ref)
        with self._exclusively():
            if git.resolve(self._folder, _as_tag(ref)) not in ("", commit):
                self._git("update-ref", "-d", _as_tag(ref))
        return commit

    def deepen(self, commit: str, depth: int) -> None:
        """Fetch a commit's history to this depth."""
        with self._exclusively():
            self._cache.say(for_reader("fetching the last {depth} commits of {url}", depth=depth, url=self._url))
            self._fetch(commit, depth)

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        # This run's own threads queue first, or each would report that it waits for another run.
        with self._within_run, self._cache.exclusively(f"git-{self._folder.name}", self._url):
            yield

    def _create(self) -> None:
        self._cache.occupy(self._folder)
        # We hold the lock, so git's own lock files can only be those of a run that was killed.
        for stale in [*self._folder.glob("*.lock"), *self._folder.glob("refs/**/*.lock")]:
            stale.unlink()
        for stale in self._folder.glob("objects/pack/tmp_*"):
            stale.unlink()
        self._git("init", "--bare", "--quiet")

    def _look_up(self, ref: str) -> tuple[str, str]:
        """Return a ref's full name and its commit. Tags do not move, so no server is asked about one that we have."""
        if _COMMIT.fullmatch(ref):
            return ref, ref
        if commit := git.resolve(self._folder, _as_tag(ref)):
            return _as_tag(ref), commit
        return self._ask_about(ref)

    def _ask_about(self, ref: str) -> tuple[str, str]:
        commits = self._list("--", self._url, ref, f"{ref}^{{}}")
        for name in (f"refs/heads/{ref}", _as_tag(ref), ref, f"refs/{ref}"):
            if name in commits:
                # An annotated tag has a second line, with the commit that it points to.
                return name, commits.get(f"{name}^{{}}", commits[name])
        known = [name.split("/", 2)[2] for name in self._list("--heads", "--tags", "--refs", "--", self._url)]
        raise git.UnknownRefError(messages.NO_REMOTE_REF(url=self._url, ref=ref, hint=suggestion(ref, known)))

    def _list(self, *arguments: str) -> dict[str, str]:
        commits = {}
        for line in self._ask_server("ls-remote", *arguments).splitlines():
            commit, _, name = line.partition("\t")
            commits[name] = commit
        return commits

    def _fetch(self, wanted: str, depth: int) -> None:
        # Progress is what tells a slow transfer from a stalled one. Keeping each pack makes git report it.
        options = ("--progress", "--keep", "--no-tags", "--no-auto-gc", f"--depth={depth}")
        self._ask_server("fetch", *options, "--", self._url, wanted)

    def _ask_server(self, *arguments: str) -> str:
        """Run a git command that needs the server, and try again if it fails or falls silent."""
        if self._stalled:
            raise self._stalled
        limit = silent_seconds()
        for attempt, share in enumerate(_ATTEMPTS):
            time.sleep(attempt * min(_PAUSE_SECONDS, limit / 10))
            stopping.check_not_stopping()
            try:
                output = git.run(self._folder, arguments, {}, timeout=LONGEST_FETCH_SECONDS, silence=limit * share)
            except tools.NoAnswerError as error:
                cause, is_silent = f"{error}. {_TIMEOUT_VARIABLE} sets how long it may take.", True
            else:
                if not output.status:
                    return output.stdout
                cause, is_silent = last_lines(output.stderr, 5), False
            log.debug("attempt %d to reach %s failed: %s", attempt + 1, self._url, cause)
            if _REFUSAL.search(cause):
                break
        failure = SetupError(messages.UNREACHABLE(url=self._url, cause=cause))
        if is_silent:
            self._stalled = failure
        raise failure

    def _forget_all_but_latest(self, commit: str) -> None:
        """Note that a commit was used, and drop those that have not been for longest."""
        record = self._folder / "used"
        earlier = record.read_text().split() if record.exists() else []
        kept = list(dict.fromkeys([commit, *earlier]))[:_COMMITS_KEPT]
        files.write(record, "\n".join(kept))
        pinned = self._git("for-each-ref", "--format=%(objectname)", "refs/pinned").split()
        if len(pinned) > _COMMITS_KEPT:
            for old in set(pinned).difference(kept):
                self._git("update-ref", "-d", f"refs/pinned/{old}")
            self._git(*_GC_SETTINGS, "gc", "--auto")

    def _git(self, *arguments: str) -> str:
        return git.git(self._folder, *arguments).checked(f"git in {self._folder}")


def _as_tag(ref: str) -> str:
    return f"refs/tags/{ref.removeprefix('refs/tags/')}"


def silent_seconds() -> float:
    """Return how long a server may send nothing."""
    written = os.environ.get(_TIMEOUT_VARIABLE) or str(_SILENT_SECONDS)
    try:
        seconds = float(written)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise UsageError(
            '{timeout_variable}: "{written}" is not a number of seconds. Write one like 60.',
            timeout_variable=_TIMEOUT_VARIABLE,
            written=written,
        )
    return seconds
