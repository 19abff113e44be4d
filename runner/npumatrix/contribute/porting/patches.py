"""Carries the edit that some patches make to PyTorch's files, and exports it as the other version's patch.

A patch's text rarely fits another version: its context and line numbers are those of one tag. So the merge is of the
patched files.
"""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath

from npumatrix.base import tools
from npumatrix.base.errors import SetupError
from npumatrix.contribute import exporting
from npumatrix.contribute.porting.carrying import Carried
from npumatrix.contribute.porting.change import CommitRange, EditedPath, File, file_at
from npumatrix.messages import porting as messages
from npumatrix.plan.merging import imports
from npumatrix.sources import git, patching
from npumatrix.sources.diffs import PATCH_SUFFIXES, Patch
from npumatrix.sources.repository import Repository


@dataclass(frozen=True)
class Upstream:
    """Where one version keeps a patch set, and the files that those patches are for."""

    folder: str
    read: patching.Reader

    def holds(self, path: str) -> bool:
        return path.endswith(PATCH_SUFFIXES) and PurePosixPath(path).is_relative_to(self.folder)


@dataclass(frozen=True)
class PatchedTree:
    """The upstream files as the patches of one commit leave them."""

    repository: Repository
    commit: str
    upstream: Upstream
    _once: tools.Once = field(default_factory=tools.Once)

    def patch(self, name: str) -> Patch | None:
        file = file_at(self.repository, self.commit, name)
        return file and Patch(name, file.content)

    def patches_of(self, path: str) -> list[Patch]:
        """Return the patches that change a file, in the order in which they apply."""
        return self._once(path, lambda: self._search(path))

    def read(self, path: str, before: str | None = None) -> bytes | None:
        """Return a file with all its patches, or with those that apply `before` the one of that name."""
        patches = [patch for patch in self.patches_of(path) if before is None or patch.name < before]
        if not patches:
            return self.upstream.read(path)
        last = patches[-1]
        read_earlier = partial(self.read, before=last.name)
        report, changes = patching.attempt(last, read_earlier, check_syntax=False)
        if report.error or report.is_partial:
            cause = report.error or report.notes[0]
            raise SetupError(messages.BROKEN_PATCH(patch=last.name, commit=self.commit[:12], cause=cause))
        return changes.over(read_earlier)(path)

    def _search(self, path: str) -> list[Patch]:
        found = git.answer(self.repository.folder, "grep", "-lzF", "-e", path, self.commit, "--", self.upstream.folder)
        names = sorted(filter(self.upstream.holds, (name.partition(":")[2] for name in found.split("\0"))))
        return [patch for patch in map(self.patch, names) if patch and path in patch.targets]


class PatchCarrier:
    """Carries the edits of one patch set to one commit."""

    def __init__(self, change: CommitRange, own: Upstream, theirs: PatchedTree, carried: Carried) -> None:
        self._base = PatchedTree(change.repository, change.base, own)
        self._mine = PatchedTree(change.repository, change.head, own)
        self._theirs = theirs
        self._carried = carried

    def carry(self, edits: Iterable[EditedPath]) -> None:
        # Each of their patches that must be written again, and what it is to make of which files.
        wanted: dict[str, dict[str, bytes | None]] = {}
        for path, my_patch in self._targets_of(edits).items():
            theirs = self._theirs.read(path)
            merged = self._merge(path, theirs)
            if merged != theirs:
                wanted.setdefault(self._their_patch_for(path, my_patch), {})[path] = merged
        for name, contents in wanted.items():
            self._carried.files[name] = self._export(name, contents)

    def _targets_of(self, edits: Iterable[EditedPath]) -> dict[str, str]:
        """Return each upstream file that the edited patches change, or used to, with the name of its patch."""
        targets: dict[str, str] = {}
        for edit in edits:
            for patch in filter(None, [self._base.patch(edit.old_path), self._mine.patch(edit.path)]):
                targets |= dict.fromkeys(patch.targets, edit.path)
        return targets

    def _merge(self, path: str, theirs: bytes | None) -> bytes | None:
        base, mine = self._base.read(path), self._mine.read(path)
        if base == mine:
            self._carried.left_out.append(messages.SAME_EFFECT(path=path))
            return theirs
        merged = self._carried.merge(path, base, mine, theirs)
        if merged and mine and merged != theirs and not self._theirs.patches_of(path):
            # My version's patch had these before I came, and without them the tests do not see the NPU.
            return imports.with_those_of(merged, mine, _is_of_torch_npu)
        return merged

    def _their_patch_for(self, path: str, my_patch: str) -> str:
        if patches := self._theirs.patches_of(path):
            return patches[-1].name
        below = PurePosixPath(my_patch).relative_to(self._mine.upstream.folder)
        return str(self._theirs.upstream.folder / below)

    def _export(self, name: str, contents: dict[str, bytes | None]) -> File | None:
        """Return their patch of this name, written again so that it gives these contents. None if it has no use."""
        read_earlier = partial(self._theirs.read, before=name)
        description = b""
        if present := self._theirs.patch(name):
            description = exporting.description_of(present.content)
            _, changes = patching.attempt(present, read_earlier, check_syntax=False)
            contents = changes.contents | contents
        diffs = b"".join(exporting.difference(path, read_earlier(path), wanted) for path, wanted in contents.items())
        return File(description + diffs) if diffs else None


def _is_of_torch_npu(module: str, _: ast.alias) -> bool:
    return module.partition(".")[0] == "torch_npu"
