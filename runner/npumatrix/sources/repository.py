"""Reading the commits of a repository, whether it is local or remote."""

import os
import posixpath
import re
import tempfile
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.config import names
from npumatrix.messages import planning as messages
from npumatrix.sources import git, partial_clones, remote

SUBMODULE_MODE = "160000"
LINK_MODE = "120000"

_AS_STORED = ("-c", "core.autocrlf=false", "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
_ANCESTOR_OF_HEAD = re.compile(r"HEAD([~^]\d*)*")
_FIRST_DEPTH = 64
# A branch that was rewritten never leads to its old commit, so a log must not fetch all its history.
_DEPTHS_OF_LOG = (_FIRST_DEPTH, 512)


class Item(NamedTuple):
    """A file, link or submodule of a commit."""

    mode: str
    # The id of its content or, for a submodule, of its commit.
    id: str


class LogEntry(NamedTuple):
    id: str
    subject: str
    # The files in which it differs from its first parent.
    paths: list[str]


def is_repository(folder: Path) -> bool:
    """Return whether a folder is the top of a checkout, or a bare repository."""
    return (folder / ".git").exists() or (folder / "objects").is_dir()


@dataclass(frozen=True)
class Repository:
    """A local repository, read in place, or the cache's shallow copy of a remote one.

    `folder` may lie below the top of a checkout. Paths are then relative to it.
    """

    folder: Path
    url: str
    cache: Cache

    @classmethod
    def at(cls, location: str, cache: Cache) -> Self:
        """Return the repository at a URL or a local path."""
        location = location.removeprefix("file://")
        if names.is_url(location):
            return cls(remote.folder_for(location, cache), location, cache)
        folder = Path(location)
        if not is_repository(folder):
            raise SetupError(messages.NOT_A_REPOSITORY(folder=folder))
        return cls(folder, "", cache)

    @cached_property
    def _remote(self) -> remote.Remote:
        return remote.Remote(self.url, self.folder, self.cache)

    @cached_property
    def _once(self) -> tools.Once:
        return tools.Once()

    @cached_property
    def git_folder(self) -> Path:
        """The folder that holds its objects, which all its worktrees share."""
        output = git.git(self.folder, "rev-parse", "--git-common-dir")
        return (self.folder / output.checked(f"reading {self.folder}").rstrip("\n")).resolve()

    @cached_property
    def prefix(self) -> str:
        """The way from the top of the checkout to `folder`: empty, or ending in "/"."""
        return git.answer(self.folder, "rev-parse", "--show-prefix")

    def pin(self, ref: str) -> str:
        """Return the commit that a ref names now, fetched if need be."""
        if self.url:
            return self._remote.pin(ref)
        return git.local_commit(self.folder, ref)

    def tip(self, ref: str) -> str:
        """Return the commit that a ref names now. A server is asked even about a tag, and nothing is fetched."""
        if self.url:
            return self._remote.tip(ref)
        return git.local_commit(self.folder, ref)

    def items(self, commit: str) -> dict[str, Item]:
        """Return what a commit holds, by path."""
        return self._once(commit, lambda: self._list(commit))

    def _list(self, commit: str) -> dict[str, Item]:
        items = {}
        for line in git.paths(self.folder, "ls-tree", "-r", commit):
            details, _, path = line.partition("\t")
            mode, _, content = details.split()
            items[path] = Item(mode, content)
        return items

    def read(self, commit: str, path: str) -> bytes | None:
        """Return a file's content at a commit, or None if it is not there."""
        output = git.git(self.folder, "cat-file", "blob", f"{commit}:{self.prefix}{path}")
        return None if output.status else os.fsencode(output.stdout)

    def complete(self, commit: str, only: Collection[str] | None = None) -> list[str]:
        """Fetch what a partial clone lacks of a commit's files, or of `only` some. Return those that it still lacks."""
        items = self.items(commit)
        wanted = self._files_among(items, only)
        # git reads these whenever it writes a file.
        attributes = [path for path in items if posixpath.basename(path) == ".gitattributes"]
        missing = partial_clones.missing_from(self.folder, commit) & {items[path].id for path in wanted + attributes}
        if missing:
            try:
                partial_clones.fetch(self.folder, missing)
            except SetupError as error:
                # The files that are there may be all that the tests need.
                self.cache.say(str(error))
            missing = partial_clones.missing_from(self.folder, commit)
        return [path for path in wanted if items[path].id in missing]

    def export(self, commit: str, target: Path, only: Collection[str] | None = None) -> list[str]:
        """Write a commit's files, or `only` some of them, below `target`. Return those whose content git lacks."""
        lacking = self.complete(commit, only)
        available = set(self._files_among(self.items(commit), only)).difference(lacking)
        target.mkdir(parents=True, exist_ok=True)
        if not available:
            return lacking
        settings = (*_AS_STORED, *git.without_foreign_filters(self.folder))
        there = (*settings, f"--git-dir={self.git_folder}", f"--work-tree={target}")
        listing = b"".join(os.fsencode(f"{path}\0") for path in sorted(available))
        # An index of our own leaves the user's untouched.
        with tempfile.TemporaryDirectory(prefix="npumatrix-index-") as scratch:
            index = f"{scratch}/index"
            read = git.git(target, *there, "read-tree", f"{commit}:{self.prefix}", GIT_INDEX_FILE=index)
            read.checked(f"reading {commit}")
            arguments = (*there, "checkout-index", "--force", "-z", "--stdin")
            git.git(target, *arguments, given=listing, GIT_INDEX_FILE=index).checked(f"checking out {commit}")
        return lacking

    @staticmethod
    def _files_among(items: dict[str, Item], only: Collection[str] | None) -> list[str]:
        paths = items.keys() if only is None else items.keys() & only
        return sorted(path for path in paths if items[path].mode != SUBMODULE_MODE)

    def commit_at(self, since: str, commit: str, now: float | None = None) -> str:
        """Return the commit that `since` means for the branch whose tip is `commit`.

        `since` is a ref, in which HEAD stands for `commit`, or a date. A date such as "7 days ago" counts back from
        `now`. The result is empty if the branch is younger than that.
        """
        if names.is_date(since):
            search = ["rev-list", "-1", "--first-parent", f"--min-age={self._timestamp(since, now)}", commit]
        elif _ANCESTOR_OF_HEAD.fullmatch(since):
            search = ["rev-parse", "--verify", "--quiet", since.replace("HEAD", commit)]
        else:
            return self.pin(since)
        depth = _FIRST_DEPTH
        while not (found := git.answer(self.folder, *search)):
            have = self._depth_if_shallow(commit)
            if have is None:
                return ""
            # A server whose own history is cut short sends nothing more, however deep we ask.
            if not self.url or depth > _FIRST_DEPTH + have * 4:
                raise SetupError(messages.TOO_SHALLOW(folder=self.url or self.folder, since=since))
            depth = max(depth, have * 2)
            self._remote.deepen(commit, depth)
            depth *= 4
        return found

    def merge_base(self, one: str, other: str) -> str:
        """Return the last commit that two have in common, or "" if there is none."""
        depth = _FIRST_DEPTH
        while not (found := git.answer(self.folder, "merge-base", one, other)):
            cut_short = {commit: have for commit in (one, other) if (have := self._depth_if_shallow(commit))}
            if not cut_short:
                return ""
            if not self.url or depth > _FIRST_DEPTH + max(cut_short.values()) * 4:
                raise SetupError(messages.TOO_SHALLOW(folder=self.url or self.folder, since=one))
            for commit, have in cut_short.items():
                self._remote.deepen(commit, max(depth, have * 2))
            depth *= 4
        return found

    def log(self, old: str, new: str) -> list[LogEntry]:
        """Return the commits of a branch that lead from `old` to `new`, oldest first. A merge counts as one."""

        def is_known() -> bool:
            return not git.git(self.folder, "merge-base", "--is-ancestor", old, new).status

        self.pin(new)
        for depth in _DEPTHS_OF_LOG if self.url else ():
            if not is_known():
                self._remote.deepen(new, depth)
        if not is_known():
            return []
        options = ("--first-parent", "--ancestry-path", "--reverse", "--no-show-signature", "--format=%x01%H %s", "-z")
        listing = ("-m", "--name-only", "--no-renames", "--relative")
        output = git.git(self.folder, "log", *options, *listing, f"{old}..{new}").checked("git log")
        entries = []
        for text in output.split("\x01")[1:]:
            heading, *paths = text.split("\0")
            commit, _, subject = heading.partition(" ")
            entries.append(LogEntry(commit, subject, [path.lstrip("\n") for path in paths if path]))
        return entries

    def _timestamp(self, date: str, now: float | None) -> int:
        if re.fullmatch(r"[\d-]+", date):
            date += " 00:00"  # git would take the present time of day
        seconds = int(git.git(self.folder, "rev-parse", f"--before={date}").checked("reading a date").partition("=")[2])
        if now is not None and names.RELATIVE_DATE.fullmatch(date):
            seconds -= int(time.time() - now)
        return seconds

    def _depth_if_shallow(self, commit: str) -> int | None:
        """Return how many commits of a branch we have, or None if we have them all."""
        history = git.git(self.folder, "rev-list", "--first-parent", commit).checked("git rev-list").split()
        header = git.answer(self.folder, "cat-file", "commit", history[-1]).partition("\n\n")[0]
        return len(history) if "\nparent " in header else None
