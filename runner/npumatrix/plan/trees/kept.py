"""What `--watch` keeps of the sources from one run to the next.

A server's imports last only while its tree stays in one place, and copying a whole checkout takes longer than a small
test. So each tree is written once, and then only the files that differ are written again.
"""

import importlib.util
import os
from dataclasses import dataclass, replace
from pathlib import Path

from npumatrix.base import files, tools
from npumatrix.base.cache import Cache
from npumatrix.sources import checkout
from npumatrix.sources.blueprint import Blueprint, WrittenTree
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import Patch
from npumatrix.sources.snapshots import Folder


@dataclass(frozen=True)
class _Tree:
    blueprint: Blueprint
    written: WrittenTree
    # They show what a test has written to.
    stamps: dict[str, tuple[int, int, int]]


class KeptSources:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        # A branch stays at its commit, and no server is asked again.
        self.pins = tools.Once()
        self._roots = tools.Once()
        self._trees: dict[Path, _Tree] = {}

    def tree(self, blueprint: Blueprint, user: str, label: str) -> Checkout:
        """As `checkout.obtain`, but in the place of the last tree of its lineage."""
        root = self._roots(checkout.lineage_of(blueprint, user, label), self._new_root)
        # If the update fails, nothing is known of the tree.
        old = self._trees.pop(root, None)
        stale = _stale_files(old, blueprint, root) if old else None
        if old and stale is not None:
            written = _rewrite(stale, blueprint, root, old.written)
            stamps = _stamps(root) if stale else old.stamps
        else:
            files.remove(root)
            written, stamps = blueprint.write(root), _stamps(root)
        self._trees[root] = _Tree(blueprint, written, stamps)
        return checkout.of_written(blueprint, root, written)

    def _new_root(self) -> Path:
        folder = self.cache.scratch()
        checkout.fence(folder)
        return folder / "tree"


def _stale_files(old: _Tree, new: Blueprint, root: Path) -> set[str] | None:
    """Return the files to write again, or None if that is all of them."""
    then, now = old.blueprint.base, new.base
    if [(part.snapshot.digest, part.only) for part in old.blueprint.parts] != [
        (part.snapshot.digest, part.only) for part in new.parts
    ]:
        return None
    stale = {path for path, _ in old.stamps.items() ^ _stamps(root).items()}
    if isinstance(then, Folder) and isinstance(now, Folder):
        stale.update(path for path, _ in then.stamps.items() ^ now.stamps.items())
    elif then.digest != now.digest:
        return None
    for patch in set(old.blueprint.patches) ^ set(new.patches):
        stale |= _files_of(patch)
    if stale or old.blueprint.digest != new.digest:
        stale.update(old.blueprint.overlay, new.overlay, old.blueprint.edits, new.edits)
    # A patch is applied whole, to files that are as their source has them.
    while more := {path for patch in new.patches if _files_of(patch) & stale for path in _files_of(patch)} - stale:
        stale |= more
    is_unknown = any(not _files_of(patch) for patch in set(old.blueprint.patches) ^ set(new.patches))
    return None if is_unknown or new.leads_through_link(stale) else stale


def _rewrite(stale: set[str], blueprint: Blueprint, root: Path, old: WrittenTree) -> WrittenTree:
    if not stale:
        return old
    for path in stale:
        files.remove(root / path)
        # Python tells edits apart only by their size and their second.
        files.remove(Path(importlib.util.cache_from_source(root / path)).parent)
    patches = tuple(patch for patch in blueprint.patches if _files_of(patch) & stale)
    new = replace(blueprint, patches=patches).write(root, stale)
    reports = {report.name: report for report in [*old.reports, *new.reports]}
    return WrittenTree(
        lacking=[path for path in old.lacking if path not in stale] + new.lacking,
        pointers=[path for path in old.pointers if path not in stale] + new.pointers,
        reports=[reports[patch.name] for patch in blueprint.patches],
    )


def _files_of(patch: Patch) -> set[str]:
    return {*patch.paths, *patch.targets}


def _stamps(root: Path) -> dict[str, tuple[int, int, int]]:
    stats = {path: os.lstat(f"{root}/{path}") for path in files.walk(root)}
    return {path: (stat.st_size, stat.st_mtime_ns, stat.st_mode) for path, stat in stats.items()}
