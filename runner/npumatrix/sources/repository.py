"""Reading the commits of a repository, whether it is local or remote."""

import os
import re
import tempfile
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.config import names
from npumatrix.messages import planning as messages
from npumatrix.sources import git, remote

SUBMODULE_MODE = "160000"
LINK_MODE = "120000"

_AS_STORED = ("-c", "core.autocrlf=false", "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
_ANCESTOR_OF_HEAD = re.compile(r"HEAD([~^]\d*)*")
_PATHS_PER_COMMAND = 500
_FIRST_DEPTH = 64


class Item(NamedTuple):
    """A file, link or submodule of a commit."""

    mode: str
    # The id of its content or, for a submodule, of its commit.
    id: str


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

    def export(self, commit: str, target: Path, only: Collection[str] | None = None) -> list[str]:
        """Write a commit's files, or `only` some of them, below `target`. Return those whose content git lacks."""
        wanted = [path for path, item in self.items(commit).items() if item.mode != SUBMODULE_MODE]
        choices = [["--all"]]
        if only is not None:
            wanted = sorted(set(wanted).intersection(only))
            starts = range(0, len(wanted), _PATHS_PER_COMMAND)
            choices = [["--", *wanted[start : start + _PATHS_PER_COMMAND]] for start in starts]
        target.mkdir(parents=True, exist_ok=True)
        if not wanted:
            return []
        there = (*_AS_STORED, f"--git-dir={self.git_folder}", f"--work-tree={target}")
        # An index of our own leaves the user's untouched.
        with tempfile.TemporaryDirectory(prefix="npumatrix-index-") as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            git.git(target, *there, "read-tree", f"{commit}:{self.prefix}", **index).checked(f"reading {commit}")
            for choice in choices:
                output = git.git(target, *there, "checkout-index", "--force", *choice, **index)
                if any("unable to read sha1 file" not in line for line in output.stderr.splitlines()):
                    output.checked(f"checking out {commit}")
        return [path for path in wanted if not os.path.lexists(target / path)]

    def files_at(self, since: str, commit: str) -> set[str]:
        """Return the files that existed at a ref, or at a date in the history of `commit`."""
        earlier = self.commit_at(since, commit)
        return set(self.items(earlier)) if earlier else set()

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
