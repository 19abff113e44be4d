"""Takes what a patch made of its files from the last tree, so that editing one patch does not apply hundreds again."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from npumatrix.base import files
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch, PatchError
from npumatrix.sources.patching import Changes, PatchReport


@dataclass(frozen=True)
class Applied:
    """What one patch did to some contents."""

    report: PatchReport
    # The digest of each file that it changed.
    contents: dict[str, str]


@dataclass
class Reuse:
    """Whatever has happened to the earlier tree since, a file of it is taken only if it has the expected digest."""

    earlier_root: Path | None = None
    # Both are by a digest of the patch, and of the files that it was applied to.
    earlier: dict[str, Applied] = field(default_factory=dict)
    applied: dict[str, Applied] = field(default_factory=dict)

    def apply_to(self, root: Path, patch: Patch) -> PatchReport:
        """As `patching.apply_to`."""
        read = patching.reader_of(root)
        try:
            key = files.digest([patch.identity, [(path, _digest(read(path))) for path in sorted(patch.paths)]])
        except PatchError:
            return patching.apply_to(root, patch)
        report, changes = self._as_before(key) or patching.attempt(patch, read)
        patching.write_changes(root, changes)
        if not (report.error or changes.modes or changes.origins or None in changes.contents.values()):
            self.applied[key] = Applied(report, {path: _digest(content) for path, content in changes.contents.items()})
        return report

    def _as_before(self, key: str) -> tuple[PatchReport, Changes] | None:
        applied = self.earlier.get(key)
        if not (applied and self.earlier_root):
            return None
        try:
            contents = {path: patching.reader_of(self.earlier_root)(path) for path in applied.contents}
        except PatchError:
            return None
        is_intact = {path: _digest(content) for path, content in contents.items()} == applied.contents
        return (applied.report, Changes(contents)) if is_intact else None


def _digest(content: bytes | None) -> str:
    return "" if content is None else hashlib.sha256(content).hexdigest()
