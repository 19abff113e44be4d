"""A contributor's change: what two commits differ in. Uncommitted work is first made a commit that is on no branch."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from npumatrix.base import files
from npumatrix.base.errors import SetupError, UsageError
from npumatrix.base.language import for_reader
from npumatrix.messages import planning
from npumatrix.messages.translation import tr_later
from npumatrix.plan.choosing.entries import is_test_file
from npumatrix.sources import git
from npumatrix.sources.diffs import PATCH_SUFFIXES
from npumatrix.sources.repository import SUBMODULE_MODE, Repository

# It may stand in a patch, as a line that the patch adds.
_MARKER = rf"^\+?<<<<<<< {git.THEIR_LABEL}"
_UNRESOLVED = tr_later("a conflict is still open in {paths}. Resolve it first.")
_VERSION_TAG = re.compile(r"(?<=[\[(【])v?\d+\.\d+(?:\.\d+)?(?=[])】])")


class File(NamedTuple):
    content: bytes
    mode: str = "100644"


class EditedPath(NamedTuple):
    path: str
    # Another path if the file was renamed.
    old_path: str


@dataclass(frozen=True)
class CommitRange:
    repository: Repository
    base: str
    head: str
    # False if `head` was made from uncommitted work.
    is_committed: bool = field(default=True, kw_only=True)

    @cached_property
    def edits(self) -> list[EditedPath]:
        return list(edits_between(self.repository, self.base, self.head))

    @cached_property
    def messages(self) -> list[str]:
        """The messages of its commits, oldest first. That of uncommitted work is empty, and is left out."""
        listed = git.paths(self.repository.folder, "log", "--reverse", "--no-merges", "--format=%B", self._range)
        return [message.strip() for message in listed if message.strip()]

    @property
    def _range(self) -> str:
        return f"{self.base}..{self.head}"

    @cached_property
    def digest(self) -> str:
        """Names what it does and says, however often its uncommitted work is made a commit."""
        tree = git.answer(self.repository.folder, "rev-parse", f"{self.head}^{{tree}}")
        return files.digest([self.base, tree, self.messages])

    def message_for(self, ref: str) -> str:
        """Return its commit message for a version's branch. A tag in the title, such as [v2.7.1], names that branch."""
        if not self.messages:
            names = [Path(edit.path).name for edit in self.edits]
            return f"test: update {planning.listed(names)}"
        title, newline, body = "\n\n".join(self.messages).partition("\n")
        return _VERSION_TAG.sub(lambda _: ref, title) + newline + body

    def conflicts(self) -> list[str]:
        """Return the files in which it leaves the markers of a conflict."""
        paths = [_literally(edit.path) for edit in self.edits]
        found = git.answer(self.repository.folder, "grep", "-lzE", _MARKER, self.head, "--", *paths)
        return [name.partition(":")[2] for name in found.split("\0")[:-1]]


def edits_between(repository: Repository, old: str, new: str, only: Sequence[str] = ()) -> Iterator[EditedPath]:
    options = ("-r", "--name-status", "--find-renames")
    words = iter(git.paths(repository.folder, "diff-tree", *options, old, new, "--", *map(_literally, only)))
    for status in words:
        old_path = next(words)
        yield EditedPath(next(words) if status.startswith("R") else old_path, old_path)


def _literally(path: str) -> str:
    return f":(literal){path}"


def file_at(repository: Repository, commit: str, path: str) -> File | None:
    """Return a file of a commit, or None if it has none. A file whose content git lacks is an error."""
    item = repository.items(commit).get(path)
    if item is None:
        return None
    if item.mode == SUBMODULE_MODE:
        return File(b"", item.mode)
    content = repository.read(commit, path)
    if content is None:
        raise SetupError(planning.CONTENT_LACKING(path=path, origin=repository.folder))
    return File(content, item.mode)


def of_checkout(repository: Repository, base: str) -> CommitRange:
    """Return all that a checkout has changed since `base`, committed or not. Its files and index are only read."""
    top = repository.folder
    if unmerged := git.paths(top, "ls-files", "--unmerged"):
        raise UsageError(_UNRESOLVED, paths=unmerged[0].partition("\t")[2])
    head = git.resolve(top, "HEAD")
    tree = _tree_of_working_files(repository)
    is_committed = tree == git.answer(top, "rev-parse", "HEAD^{tree}")
    if not is_committed:
        head = commit(top, tree, head, message="")
    change = CommitRange(repository, base, head, is_committed=is_committed)
    if not change.edits:
        raise SetupError("nothing has changed in {folder}, so there is nothing to port.", folder=top)
    if conflicts := change.conflicts():
        raise UsageError(_UNRESOLVED, paths=planning.listed(conflicts))
    return change


def commit(top: Path, tree: str, parent: str, message: str) -> str:
    output = git.git(top, "commit-tree", tree, "-p", parent, given=os.fsencode(f"{message}\n"))
    return output.checked("git commit-tree").strip()


def _tree_of_working_files(repository: Repository) -> str:
    top = repository.folder
    with tempfile.TemporaryDirectory(prefix="npumatrix-index-") as scratch:
        # A copy of the user's index knows which files are new, and which need not be read again.
        index = shutil.copy2(top / git.answer(top, "rev-parse", "--git-path", "index"), scratch)

        def run(*arguments: str, given: bytes = b"") -> str:
            output = git.git(top, "-c", "core.splitIndex=false", *arguments, given=given, GIT_INDEX_FILE=index)
            return output.checked(f"git {arguments[0]} in {top}")

        # A submodule differs after every switch of branches, and that is nobody's change.
        edited = run("diff", "-z", "--name-only", "--no-renames", "--ignore-submodules=all").split("\0")[:-1]
        listing = "".join(f"{path}\0" for path in [*edited, *_new_tests_and_patches(repository)])
        run("update-index", "--add", "--remove", "-z", "--stdin", given=os.fsencode(listing))
        return run("write-tree", "--missing-ok").strip()


def _new_tests_and_patches(repository: Repository) -> list[str]:
    """Return the untracked files that belong to the change. Any other may be a log, or hold a secret."""
    untracked = git.paths(repository.folder, "ls-files", "--others", "--exclude-standard")
    folders = {path.partition("/")[0] for path in repository.items("HEAD") if "/" in path}

    def belongs(path: str) -> bool:
        if "/" not in path:
            return is_test_file(path)
        return path.partition("/")[0] in folders and path.endswith((".py", *PATCH_SUFFIXES))

    if others := [path for path in untracked if not belongs(path)]:
        names = planning.listed(others)
        repository.cache.say(for_reader("These files are not carried, unless you `git add` them: {names}", names=names))
    return list(filter(belongs, untracked))
