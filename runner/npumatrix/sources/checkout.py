"""Disposable trees of sources, in the cache. Tests run on these, never on the user's files."""

import os
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import msgspec

from npumatrix.base import files
from npumatrix.base.cache import Build, Cache, Entry, Facts, Fingerprint
from npumatrix.base.errors import SetupError
from npumatrix.base.language import for_reader
from npumatrix.config import limits
from npumatrix.messages import Message, parts
from npumatrix.messages import planning as messages
from npumatrix.sources import lfs, patching
from npumatrix.sources.blueprint import Blueprint, WrittenTree
from npumatrix.sources.diffs import Patch, patches_among
from npumatrix.sources.repository import Repository
from npumatrix.sources.reuse import Reuse

# Raise this when the same blueprint would now give another tree, so that cached trees are written anew.
_TREE_FORMAT = 2
# Beside a tree: what its patches did.
_APPLIED = "applied.msgpack"


@dataclass(frozen=True)
class Checkout:
    """A tree in the cache, and where it came from."""

    root: Path
    # Names the content, whatever the host.
    digest: str
    origin: str
    repository: Repository | None = None
    ref: str = ""
    commit: str = ""
    committed: bool = False
    # Files that the source has, but whose content is not available.
    lacking: frozenset[str] = frozenset()
    patches: tuple[patching.PatchReport, ...] = ()
    # Those of `lacking` that are kept in Git LFS.
    pointers: frozenset[str] = frozenset()

    @cached_property
    def files(self) -> list[str]:
        """The sorted paths of its files, including those in linked folders and those that are lacking."""
        found = {*self.lacking}
        for path in files.walk(self.root):
            found.add(path)
            if os.path.isdir(f"{self.root}/{path}"):
                found.update(f"{path}/{below}" for below in files.walk(self.root / path))
        return sorted(found)

    def read(self, path: str) -> bytes:
        """Return the content of a list, a patch or a test file."""
        if path in self.lacking:
            raise SetupError(self.explain_lacking(path))
        try:
            limits.check_size((self.root / path).stat().st_size, f"{path} of {self.origin}")
            return (self.root / path).read_bytes()
        except OSError as error:
            raise SetupError(messages.UNREADABLE(path=path, origin=self.origin, reason=error.strerror)) from None

    def explain_lacking(self, path: str) -> Message:
        template = messages.LFS_POINTER if path in self.pointers else messages.CONTENT_LACKING
        return template(path=path, origin=self.origin)

    def patches_below(self, folder: str) -> list[Patch]:
        """Return the patches in a folder and below it, in the order in which they apply."""
        return [Patch(name, self.read(name)) for name in patches_among(self.files, folder)]


def obtain(cache: Cache, blueprint: Blueprint, user: str = "", label: str = "") -> Checkout:
    """Return a blueprint's tree, written now unless the cache has it.

    Each `user` gets a tree of its own. It replaces the one that this user had under the same `label`.
    """
    base, lineage = blueprint.base, lineage_of(blueprint, user, label)

    def fill(root: Path) -> Facts:
        if blueprint.patches:
            patches = parts.PATCHES.of(len(blueprint.patches))
            cache.say(for_reader("{name}: applying {patches}", name=label or base.origin, patches=patches))
        reuse = Reuse(earlier)
        written = blueprint.write(root, apply=reuse.apply_to)
        reuse.save(root.with_name(_APPLIED))
        return dict(msgspec.to_builtins(written))

    pulled = [lfs.count_pulled(part.snapshot.repository) for part in blueprint.all_parts]
    lacking = [len(part.snapshot.lacking(part.only)) for part in blueprint.all_parts]
    fingerprint = {"content": blueprint.digest, "format": _TREE_FORMAT, "lfs": pulled, "lacking": lacking}
    # A tree that a test has written to is removed before it is filled again, and this file with it.
    with _open_applied(cache.last_used("trees", _name_of(lineage))) as earlier:
        entry = tree(cache, lineage, fingerprint, fill)
    return of_written(blueprint, entry.path, msgspec.convert(entry.facts, WrittenTree))


def _open_applied(entry: Path | None) -> AbstractContextManager[BinaryIO | None]:
    if entry:
        with suppress(OSError):
            return (entry / _APPLIED).open("rb")
    return nullcontext()


def _name_of(lineage: str) -> str:
    return files.digest(lineage)[:8]


def lineage_of(blueprint: Blueprint, user: str, label: str) -> str:
    """Name the trees that replace each other. Whether content is lacking depends on the repository, so that counts."""
    base = blueprint.base
    return f"{base.origin} {base.ref} {user} {label} {[part.prefix for part in blueprint.parts]}"


def of_written(blueprint: Blueprint, root: Path, written: WrittenTree) -> Checkout:
    base = blueprint.base
    return Checkout(
        root=root,
        digest=blueprint.digest,
        origin=base.origin,
        repository=base.repository,
        ref=base.ref,
        commit=base.commit,
        committed=base.committed and not blueprint.overlay and not blueprint.edits,
        lacking=frozenset([*written.lacking, *written.pointers]),
        patches=tuple(written.reports),
        pointers=frozenset(written.pointers),
    )


def tree(cache: Cache, lineage: str, fingerprint: Fingerprint, fill: Build) -> Entry:
    """Return a tree that `fill` creates.

    It replaces the older trees of its lineage, and is created again if a test has written to it.
    """

    def build(entry: Path) -> Facts:
        fence(entry)
        return fill(entry / "tree")

    entry = cache.obtain("trees", _name_of(lineage), fingerprint, build, state=_state, replace_older=True)
    return Entry(entry.path / "tree", entry.facts)


def fence(folder: Path) -> None:
    """Keep pytest, which looks upwards for its settings, from looking above this folder."""
    files.write(folder / "pytest.ini", "[pytest]\n")


def _state(entry: Path) -> str:
    root = entry / "tree"
    if not root.is_dir():
        return ""
    state = []
    for path in files.walk(root):
        stat = os.lstat(f"{root}/{path}")
        state.append((path, stat.st_size, stat.st_mtime_ns, stat.st_mode))
    return files.digest(state)
