"""Applying a patch as `patch -p1` would, whole or not at all, and proving that it landed.

The changes are worked out on copies and held in memory, so that a patch can be tried without writing anything.
"""

import glob
import os
import threading
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from npumatrix.base import files
from npumatrix.base.text import counted
from npumatrix.messages import Message
from npumatrix.messages import planning as messages
from npumatrix.messages.patches import HUNK_LEFT_OUT, PATCHES_INEXACT
from npumatrix.sources import gnu_patch
from npumatrix.sources.diffs import FileDiff, Patch, PatchError
from npumatrix.sources.gnu_patch import Contents

# Gives a file's content, or None if there is no such file.
Reader = Callable[[str], bytes | None]

_DEFAULT_MODE = 0o644
# Python's warning filters belong to the whole process.
_warning_filters = threading.Lock()


@dataclass(frozen=True)
class PatchReport:
    """What became of one patch."""

    name: str
    sha256: str
    targets: list[str]
    error: str = ""
    notes: list[str] = field(default_factory=list)
    # The code of each note: see `npumatrix.messages`.
    codes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, patch: Patch, targets: list[str], notes: list[Message]) -> Self:
        """PatchReport a patch that has no error."""
        texts, codes = [note.text for note in notes], [note.code for note in notes]
        return cls(patch.name, patch.sha256, targets, notes=texts, codes=codes)

    @classmethod
    def of_failure(cls, patch: Patch, error: PatchError) -> Self:
        return cls(patch.name, patch.sha256, patch.targets, error=str(error))

    @property
    def is_fuzzy(self) -> bool:
        """Whether it did not apply exactly: a hunk landed although its context did not match, or was left out."""
        return messages.HUNK_FUZZY.code in self.codes or self.is_partial

    @property
    def is_partial(self) -> bool:
        return HUNK_LEFT_OUT.code in self.codes


@dataclass
class Changes:
    """What patches make of the files."""

    # None deletes the file.
    contents: dict[str, bytes | None] = field(default_factory=dict)
    modes: dict[str, int] = field(default_factory=dict)
    # Each file that was renamed or copied, and the file whose mode it takes unless it has its own.
    origins: dict[str, str] = field(default_factory=dict)

    def over(self, read: Reader) -> Reader:
        """Return a reader of the files as they are with these changes, later ones included."""
        return lambda path: self.contents[path] if path in self.contents else read(path)


def attempt(patch: Patch, read: Reader, *, check_syntax: bool = True) -> tuple[PatchReport, Changes]:
    """Work out what a patch would make of the files. Nothing is written, and a failed patch has no changes."""
    try:
        diffs, notes = patch.read()
        before = {name: read(name) for diff in diffs for name in diff.names}
        _refuse_unsound_transfers(diffs, before)
        after, remarks = gnu_patch.apply(patch.content, before, hunk_count=sum(diff.hunk_count for diff in diffs))
        changes = _changes(diffs, before, after)
        notes += remarks
        if check_syntax:
            notes += _check_syntax(changes, read)
    except PatchError as error:
        return PatchReport.of_failure(patch, error), Changes()
    return PatchReport.of(patch, list(changes.contents), notes), changes


def apply_to(root: Path, patch: Patch, *, check_syntax: bool = True) -> PatchReport:
    """Apply a patch to the files below `root`. A failed patch changes nothing."""
    report, changes = attempt(patch, reader_of(root), check_syntax=check_syntax)
    write_changes(root, changes)
    return report


def write_changes(root: Path, changes: Changes) -> None:
    # Modes are read first, since a renamed file takes its mode from one that is about to go.
    modes = {name: _mode(root / changes.origins.get(name, name)) for name in changes.contents} | changes.modes
    for name, content in changes.contents.items():
        path = root / name
        for bytecode in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*"):
            bytecode.unlink()
        if content is None:
            delete_file(root, path)
        else:
            write_file(path, content, modes[name])


def write_file(path: Path, content: bytes, mode: int | None = None) -> None:
    """Replace a file without writing through a hard link. It keeps its mode unless another is given."""
    mode = mode or _mode(path)
    files.write(path, content)
    path.chmod(mode & 0o777)


def reader_of(root: Path) -> Reader:
    """Return a reader of the files below `root`, which follows no link out of it."""

    def read(path: str) -> bytes | None:
        require_inside(root, path)
        try:
            return (root / path).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise PatchError(f"cannot read {path}: {error.strerror}") from None

    return read


def require_inside(root: Path, path: str) -> None:
    """Raise a PatchError if a path is a link, or leaves `root` through one."""
    if os.path.islink(root / path) or not Path(os.path.realpath(root / path)).is_relative_to(root.resolve()):
        raise PatchError(f"{path} is a link, or leaves the target through one")


def fuzz_warning(reports: Iterable[PatchReport]) -> Message | None:
    """Return a warning that names the patches that applied only with fuzz or in part, if any did."""
    inexact = [report for report in reports if report.is_fuzzy]
    if not inexact:
        return None
    names = [report.name for report in inexact]
    template = PATCHES_INEXACT if any(report.is_partial for report in inexact) else messages.PATCHES_FUZZY
    return template(count=counted(len(names), "patch"), patches=messages.listed(names))


def _mode(path: Path) -> int:
    return path.stat().st_mode if path.exists() else _DEFAULT_MODE


def delete_file(root: Path, path: Path) -> None:
    """Delete a file and, as GNU patch does, the folders that this leaves empty. Python would import one of those."""
    path.unlink(missing_ok=True)
    for folder in path.parents:
        if folder == root or folder.is_symlink() or not folder.is_dir():
            return
        if set(os.listdir(folder)) - {"__pycache__"}:
            return
        files.remove(folder)


def _refuse_unsound_transfers(diffs: list[FileDiff], before: Contents) -> None:
    """Raise a PatchError for a rename or copy that GNU patch would not carry out as git means it."""
    changed: set[str] = set()
    for diff in diffs:
        if diff.transfer:
            old, new = diff.names
            if old in changed:
                raise PatchError(f"it changes {old} and also makes a {diff.transfer} of it. Write it with --no-renames")
            if before[new] is not None:
                raise PatchError(f"it creates {new}, which exists")
        changed.update(diff.names[-1:] if diff.transfer == "copy" else diff.names)


def _changes(diffs: list[FileDiff], before: Contents, after: Contents) -> Changes:
    modes = {diff.new: diff.mode for diff in diffs if diff.new and diff.mode}
    origins = {diff.names[1]: diff.names[0] for diff in diffs if diff.transfer}
    contents = {name: content for name, content in after.items() if content != before[name] or name in modes}
    return Changes(contents, modes, origins)


def _check_syntax(changes: Changes, read: Reader) -> list[Message]:
    """Raise a PatchError if a Python file no longer compiles. Return notes on those that never did."""
    notes = []
    for path, content in changes.contents.items():
        if content and path.endswith(".py") and (fault := _syntax_error(content, path)):
            if not _syntax_error(read(changes.origins.get(path, path)) or b"", path):
                raise PatchError(f"it leaves {path} with a SyntaxError: {fault}")
            notes.append(messages.NOT_COMPILED(path=path))
    return notes


def _syntax_error(content: bytes, path: str) -> str:
    with _warning_filters, warnings.catch_warnings(action="ignore"):
        try:
            compile(content, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return str(error) or type(error).__name__
    return ""
