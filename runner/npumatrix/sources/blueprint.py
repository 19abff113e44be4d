"""How a tree of tests is put together: a source, its submodules, files from other sources, an overlay and patches."""

import hashlib
import posixpath
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from npumatrix.base import files
from npumatrix.sources import lfs, patching
from npumatrix.sources.diffs import Patch
from npumatrix.sources.snapshots import Snapshot

# Applies a patch to the files below a folder.
Apply = Callable[[Path, Patch], patching.PatchReport]


@dataclass(frozen=True)
class Part:
    """Files that go into a tree."""

    snapshot: Snapshot
    # The folder of the tree that holds them: empty, or ending in "/".
    prefix: str = ""
    # None takes every file.
    only: frozenset[str] | None = None

    @property
    def is_included(self) -> bool:
        """Whether it is some files of a second source, rather than the whole of the first or of a submodule."""
        return self.only is not None

    @property
    def files(self) -> list[str]:
        """Their paths in the tree."""
        own = self.snapshot.files if self.only is None else self.only
        return [self.prefix + path for path in own]

    @property
    def submodules(self) -> dict[str, str]:
        """Each of its submodules' paths in the tree, with the path that it has in the snapshot."""
        if self.is_included:
            return {}
        return {self.prefix + path: path for path in self.snapshot.submodules}


@dataclass
class WrittenTree:
    """What became of a blueprint when it was written."""

    # The files whose content git lacks, and those for which it has only a Git LFS pointer.
    lacking: list[str] = field(default_factory=list)
    pointers: list[str] = field(default_factory=list)
    reports: list[patching.PatchReport] = field(default_factory=list)


@dataclass(frozen=True)
class Blueprint:
    """A tree's ingredients, in the order in which they are laid down."""

    base: Snapshot
    parts: tuple[Part, ...] = ()
    overlay: Mapping[str, bytes] = field(default_factory=dict)
    patches: tuple[Patch, ...] = ()
    # Files of an editable copy, which already hold what the patches do to them.
    edits: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def all_parts(self) -> list[Part]:
        return [Part(self.base), *self.parts]

    @property
    def files(self) -> set[str]:
        """The tree's files before the overlay and the patches."""
        found: set[str] = set()
        for part in self.all_parts:
            found.update(part.files)
        return found

    @property
    def submodules(self) -> dict[str, bool]:
        """The path of each submodule, and whether the tree holds it."""
        prefixes = {part.prefix for part in self.parts if not part.is_included}
        found = {}
        for part in self.all_parts:
            for path in part.submodules:
                found[path] = f"{path}/" in prefixes
        return found

    @cached_property
    def digest(self) -> str:
        """Names the tree's content, whatever the host."""
        changes: list[object] = []
        for part in self.parts:
            changes.append((part.prefix, part.snapshot.digest, sorted(part.only or ())))
        for path, content in sorted(self.overlay.items()):
            changes.append((path, hashlib.sha256(content).hexdigest()))
        for patch in self.patches:
            changes.append(patch.identity)
        for path, content in sorted(self.edits.items()):
            changes.append(("edited", path, hashlib.sha256(content).hexdigest()))
        return files.digest([self.base.digest, changes]) if changes else self.base.digest

    def write(self, root: Path, only: Collection[str] | None = None, apply: Apply = patching.apply_to) -> WrittenTree:
        """Write the tree, or `only` some of its files, below `root`."""
        written = WrittenTree()
        if only is not None and self.leads_through_link(only):
            only = None
        for part in self.all_parts:
            _write_part(part, root, only, written)
        for path, content in self.overlay.items():
            patching.require_inside(root, path)
            patching.write_file(root / path, content)
        for patch in self.patches:
            written.reports.append(apply(root, patch))
        for path, content in self.edits.items():
            patching.require_inside(root, path)
            patching.write_file(root / path, content)
        # A later part, the overlay or a patch may have supplied a file.
        written.lacking = [path for path in written.lacking if not (root / path).exists()]
        written.pointers = [path for path in written.pointers if not (root / path).exists()]
        return written

    def read(self, paths: Collection[str]) -> dict[str, bytes]:
        """Return the content of those of some files that the tree would have, without writing all of it."""
        wanted = set(paths)
        # A patch may build on another, so the files of each that is applied are needed too.
        patches: list[Patch] = []
        for patch in reversed(self.patches):
            if not wanted.isdisjoint(patch.targets):
                patches.insert(0, patch)
                wanted |= patch.paths
        with tempfile.TemporaryDirectory(prefix="npumatrix-read-") as name:
            root = Path(name)
            replace(self, patches=(), edits={}).write(root, wanted)
            # What a failed patch should have made of a file is not known.
            unknown = set()
            for patch in patches:
                if patching.apply_to(root, patch, check_syntax=False).error:
                    unknown.update(patch.targets)
            found = {path: (root / path).read_bytes() for path in set(paths) - unknown if (root / path).is_file()}
        return found | {path: self.edits[path] for path in paths if path in self.edits}

    def leads_through_link(self, paths: Collection[str]) -> bool:
        return any(f"{path}/".startswith(f"{link}/") for link in self.base.links for path in paths)


def _write_part(part: Part, root: Path, only: Collection[str] | None, written: WrittenTree) -> None:
    wanted = part.only
    if only is not None:
        wanted = frozenset(path.removeprefix(part.prefix) for path in set(part.files).intersection(only))
    if part.is_included:
        # The tree's own links must not lead another source's files out of it.
        for path in wanted or ():
            patching.require_inside(root, posixpath.dirname(path))
    folder = root / part.prefix
    lacking = part.snapshot.write(folder, wanted)
    pointers = lfs.replace_pointers(folder, part.snapshot.files if wanted is None else wanted, part.snapshot.repository)
    # No test must take a pointer for its data.
    for path in pointers:
        (folder / path).unlink()
    written.lacking += [part.prefix + path for path in lacking]
    written.pointers += [part.prefix + path for path in pointers]
