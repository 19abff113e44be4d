"""Remembers what each patch made of its files, so that a new tree need not apply hundreds of them again."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from npumatrix.base import files
from npumatrix.base.identity import code_digest
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch, PatchError
from npumatrix.sources.patching import Changes, PatchReport

# A digest of a patch and of the files that it was applied to -> its report, and those files' new contents.
_Applied = dict[str, tuple[PatchReport, dict[str, bytes | None]]]


class Reuse:
    def __init__(self, earlier: BinaryIO | None) -> None:
        """`earlier` is the file that `save` wrote for the last tree."""
        self._earlier: _Applied = {}
        self._applied: _Applied = {}
        with suppress(msgspec.DecodeError):
            code, applied = msgspec.msgpack.decode(earlier.read() if earlier else b"", type=tuple[str, _Applied])
            self._earlier = applied if code == code_digest() else {}

    def apply_to(self, root: Path, patch: Patch) -> PatchReport:
        """As `patching.apply_to`."""
        read = patching.reader_of(root)
        try:
            key = files.digest([patch.identity, [(path, _digest(read(path))) for path in sorted(patch.paths)]])
        except PatchError:
            return patching.apply_to(root, patch)
        before = self._earlier.get(key)
        report, changes = (before[0], Changes(before[1])) if before else patching.attempt(patch, read)
        patching.write_changes(root, changes)
        if not (report.error or changes.modes or changes.origins):
            self._applied[key] = report, changes.contents
        return report

    def save(self, file: Path) -> None:
        files.write(file, msgspec.msgpack.encode((code_digest(), self._applied)))


def _digest(content: bytes | None) -> str:
    return "" if content is None else hashlib.sha256(content).hexdigest()
