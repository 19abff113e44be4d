"""A source's content at one moment: a commit, or a folder as it is.

Taking a snapshot writes nothing. Every tree is then written from the snapshot itself, never from another tree, in
which a test may have left something.
"""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from npumatrix.base import files
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.base.language import for_reader
from npumatrix.messages import planning as messages
from npumatrix.sources import git
from npumatrix.sources.repository import LINK_MODE, SUBMODULE_MODE, Item, Repository, is_repository

_PACKAGE = Path(__file__).resolve().parent.parent
_GENERATED_FOLDERS = (".nox", ".tox", ".hypothesis")
# These mark a venv, a cache and a run's results.
_MARKS_OF_GENERATED_FOLDERS = ("pyvenv.cfg", "CACHEDIR.TAG", "journal.jsonl")


@dataclass(frozen=True, kw_only=True, eq=False)
class Snapshot(ABC):
    # Names the content, whatever the host.
    digest: str
    origin: str
    repository: Repository | None = None
    ref: str = ""
    commit: str = ""
    # The content is exactly that of `commit`.
    committed: bool = False

    @property
    @abstractmethod
    def files(self) -> Collection[str]:
        """The paths of its files and links."""

    @property
    @abstractmethod
    def submodules(self) -> dict[str, str]:
        """The submodules whose files it does not hold, each with its commit."""

    @property
    @abstractmethod
    def links(self) -> dict[str, str]:
        """Its symbolic links, each with what it points to."""

    def lacking(self, only: Collection[str] | None = None) -> list[str]:
        """Return those of its files, or of `only` some of them, whose content cannot be had."""
        return []

    @abstractmethod
    def write(self, root: Path, only: Collection[str] | None = None) -> list[str]:
        """Write its files, or `only` some of them, below `root`. Return those whose content is not available."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Commit(Snapshot):
    repository: Repository

    @cached_property
    def items(self) -> dict[str, Item]:
        return self.repository.items(self.commit)

    @cached_property
    def files(self) -> Collection[str]:
        return self.items.keys() - self.submodules.keys()

    @cached_property
    def submodules(self) -> dict[str, str]:
        return {path: item.id for path, item in self.items.items() if item.mode == SUBMODULE_MODE}

    @cached_property
    def links(self) -> dict[str, str]:
        paths = [path for path, item in self.items.items() if item.mode == LINK_MODE]
        lacking = self.lacking(paths) if paths else []
        read = partial(self.repository.read, self.commit)
        return {path: "" if path in lacking else os.fsdecode(read(path) or b"") for path in paths}

    def lacking(self, only: Collection[str] | None = None) -> list[str]:
        return self.repository.complete(self.commit, only)

    def write(self, root: Path, only: Collection[str] | None = None) -> list[str]:
        return self.repository.export(self.commit, root, only)


@dataclass(frozen=True, kw_only=True, eq=False)
class Folder(Snapshot):
    path: Path
    # Each file's size and time of change, when the digest was taken.
    stamps: dict[str, tuple[int, int]]

    @property
    def files(self) -> Collection[str]:
        return self.stamps.keys()

    @cached_property
    def submodules(self) -> dict[str, str]:
        if not self.repository:
            return {}
        not_checked_out = {}
        for line in git.paths(self.path, "ls-files", "--stage"):
            details, _, path = line.partition("\t")
            mode, commit, _ = details.split()
            if mode == SUBMODULE_MODE and not any(file.startswith(f"{path}/") for file in self.files):
                not_checked_out[path] = commit
        return not_checked_out

    @cached_property
    def links(self) -> dict[str, str]:
        return {path: os.readlink(self.path / path) for path in self.files if os.path.islink(f"{self.path}/{path}")}

    def write(self, root: Path, only: Collection[str] | None = None) -> list[str]:
        root.mkdir(parents=True, exist_ok=True)
        for path in self.stamps.keys() if only is None else self.stamps.keys() & only:
            original = self.path / path
            try:
                self._copy(original, root / path)
                is_unchanged = _stamp(original) == self.stamps[path]
            except FileNotFoundError:
                is_unchanged = False
            if not is_unchanged:
                raise SetupError(messages.CHANGED_WHILE_COPIED(folder=self.path))
        return []

    def _copy(self, original: Path, copy: Path) -> None:
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        if not original.is_symlink():
            shutil.copy(original, copy)
            return
        target = Path(os.path.realpath(original))
        # A link into the folder must lead into the copy, and any other must still lead where it did.
        copy.symlink_to(os.path.relpath(target, original.parent) if target.is_relative_to(self.path) else target)


@dataclass(frozen=True, kw_only=True, eq=False)
class Received(Snapshot):
    """A whole checkout that another host has made of its snapshot, with git's own files."""

    path: Path

    @property
    def files(self) -> Collection[str]:
        return ()

    @property
    def submodules(self) -> dict[str, str]:
        return {}

    @property
    def links(self) -> dict[str, str]:
        return {}

    def write(self, root: Path, only: Collection[str] | None = None) -> list[str]:
        shutil.copytree(self.path, root, symlinks=True)
        return []


def of_git(cache: Cache, location: str, ref: str) -> Commit:
    """Pin a ref of the repository at a URL or a local path."""
    return of_ref(Repository.at(location, cache), ref)


def of_ref(repository: Repository, ref: str) -> Commit:
    return of_commit(repository, repository.pin(ref), ref)


def of_commit(repository: Repository, commit: str, ref: str = "") -> Commit:
    origin = repository.url or str(repository.folder)
    return Commit(digest=commit, origin=origin, repository=repository, ref=ref, commit=commit, committed=True)


def of_folder(cache: Cache, folder: Path, leave_out: Collection[Path] = ()) -> Folder:
    """Pin a folder as it is, excluding `leave_out` and the folders that tools generate."""
    if not folder.is_dir():
        raise SetupError(messages.NOT_A_FOLDER(folder=folder))
    folder = folder.resolve()
    top = _checkout_around(folder, cache)
    unwanted = {cache.root, *map(Path.resolve, leave_out)}
    if top == folder:  # build output can dwarf a checkout
        ignored = git.paths(folder, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
        unwanted.update(map(folder.joinpath, ignored))
    paths = files.walk(folder, lambda below: below in unwanted or is_generated(below))
    stamps = {path: _stamp(folder / path) for path in paths}
    commit = git.resolve(folder, "HEAD") if top else ""
    return Folder(
        digest=content_digest(folder, paths),
        origin=str(folder),
        repository=Repository(folder, "", cache) if commit else None,
        commit=commit,
        committed=bool(commit) and _is_committed(folder, paths),
        path=folder,
        stamps=stamps,
    )


def _checkout_around(folder: Path, cache: Cache) -> Path | None:
    """Return the top of the checkout that holds a folder. One that git refuses is an error if it is the folder."""
    try:
        return git.top_of(folder)
    except git.ForeignCheckoutError as error:
        if is_repository(folder):
            raise
        # npumatrix itself may be installed from an administrator's checkout.
        if not folder.is_relative_to(_PACKAGE):
            cache.say(
                for_reader(
                    "warning: the files of {folder} are used without their commit and history. {error}",
                    folder=folder,
                    error=error,
                )
            )
        return None


def is_generated(folder: Path) -> bool:
    """Return whether a folder is a venv, a cache or a run's results."""
    if folder.name in _GENERATED_FOLDERS:
        return True
    return any((folder / mark).exists() for mark in _MARKS_OF_GENERATED_FOLDERS)


def content_digest(folder: Path, paths: Iterable[str]) -> str:
    contents: list[object] = []
    for path in paths:
        file = folder / path
        try:
            if file.is_file():
                contents.append((path, (files.file_digest(file), os.access(file, os.X_OK))))
            else:
                contents.append((path, os.readlink(file)))
        except OSError as error:
            raise SetupError(messages.UNREADABLE(path=path, origin=folder, reason=error.strerror)) from None
    return files.digest(contents)


def _is_committed(folder: Path, paths: list[str]) -> bool:
    tracked = git.paths(folder, "ls-files", "--recurse-submodules")
    if not set(paths).issubset(tracked):
        return False
    return not git.paths(folder, "status", "--untracked-files=no", ".")


def _stamp(file: Path) -> tuple[int, int]:
    stat = file.lstat()
    return stat.st_size, stat.st_mtime_ns
