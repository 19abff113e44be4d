"""Applying a patch as `patch -p1` would, whole or not at all, and proving that it landed.

GNU patch places each file's hunks, in a scratch folder. What happens to the files themselves is decided here, in
memory, so that a patch can be tried without writing anything.
"""

import glob
import os
import re
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any, Self

from npumatrix.base import files, tools
from npumatrix.base.text import counted
from npumatrix.messages import Message
from npumatrix.messages import planning as messages
from npumatrix.sources.diffs import FileDiff, Hunk, Patch, PatchError

# Gives a file's content, or None if there is no such file.
Reader = Callable[[str], bytes | None]

_GNU_PATCH = ["patch", "--force", "--verbose", "--binary", "--reject-file=-", "--output=new", "--input=diff", "old"]
_GNU_PATCH_SECONDS = 120
_VERDICT = re.compile(r"^Hunk #(\d+) (\w+) at \d+(.*)\.$", re.MULTILINE)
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
        """Report a patch that has no error."""
        texts, codes = [note.text for note in notes], [note.code for note in notes]
        return cls(patch.name, patch.sha256, targets, notes=texts, codes=codes)

    @classmethod
    def of_failure(cls, patch: Patch, error: PatchError) -> Self:
        return cls(patch.name, patch.sha256, patch.targets, error=str(error))

    @property
    def is_fuzzy(self) -> bool:
        """Whether a hunk landed although some of its context did not match."""
        return messages.HUNK_FUZZY.code in self.codes

    # These two are kept for the released API.
    def as_list(self) -> list[Any]:
        return list(astuple(self))

    @classmethod
    def from_list(cls, values: list[Any]) -> Self:
        return cls(*values)


Report = PatchReport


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


def attempt(patch: Patch, read: Reader, *, check_syntax: bool = True) -> tuple[Report, Changes]:
    """Work out what a patch would make of the files. Nothing is written, and a failed patch has no changes."""
    changes = Changes()
    try:
        diffs, notes = patch.read()
        for diff in diffs:
            _apply_diff(diff, changes.over(read), changes, notes)
        _refuse_file_as_folder(changes)
        if check_syntax:
            notes += _check_syntax(changes, read)
    except PatchError as error:
        return Report.of_failure(patch, error), Changes()
    return Report.of(patch, list(changes.contents), notes), changes


def apply_to(root: Path, patch: Patch, *, check_syntax: bool = True) -> Report:
    """Apply a patch to the files below `root`. A failed patch changes nothing."""
    report, changes = attempt(patch, reader_of(root), check_syntax=check_syntax)
    # Modes are read first, since a renamed file takes its mode from one that is about to go.
    modes = {name: _mode(root / changes.origins.get(name, name)) for name in changes.contents} | changes.modes
    for name, content in changes.contents.items():
        path = root / name
        for bytecode in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*"):
            bytecode.unlink()
        if content is None:
            _delete(root, path)
        else:
            write_file(path, content, modes[name])
    return report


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


def fuzz_warning(reports: Iterable[Report]) -> Message | None:
    """Return a warning that names the patches that applied only with fuzz, if any did."""
    names = [report.name for report in reports if report.is_fuzzy]
    if not names:
        return None
    return messages.PATCHES_FUZZY(count=counted(len(names), "patch"), patches=messages.listed(names))


def _mode(path: Path) -> int:
    return path.stat().st_mode if path.exists() else _DEFAULT_MODE


def _delete(root: Path, path: Path) -> None:
    """Delete a file and, as GNU patch does, the folders that this leaves empty. Python would import one of those."""
    path.unlink(missing_ok=True)
    for folder in path.parents:
        if folder == root or folder.is_symlink() or not folder.is_dir():
            return
        if set(os.listdir(folder)) - {"__pycache__"}:
            return
        files.remove(folder)


def _apply_diff(diff: FileDiff, current: Reader, changes: Changes, notes: list[Message]) -> None:
    if diff.transfer:
        _transfer(diff, current, changes)
    target = _target_of(diff, current)
    before = current(target)
    starts_empty = [(hunk.old_start, hunk.counts[0]) for hunk in diff.hunks] == [(0, 0)]
    if before is None and diff.old is not None and not starts_empty:
        raise PatchError(f"{target} does not exist")
    if before and diff.old is None:
        raise PatchError(f"it creates {target}, which exists")
    after = _apply_hunks(before or b"", diff.hunks, target, notes)
    if diff.new is None and after:
        raise PatchError(f"it deletes {target}, which holds more than it expects")
    changes.contents[target] = None if diff.new is None else after
    if diff.mode:
        changes.modes[target] = diff.mode


def _transfer(diff: FileDiff, current: Reader, changes: Changes) -> None:
    """Rename or copy a file."""
    if len(diff.names) < 2:
        raise PatchError(f"it both creates or deletes {diff.names[0]}, and makes a {diff.transfer} of it")
    old, new = diff.names
    # git means the file as it was before this commit, GNU patch as it was before the whole series.
    if old in changes.contents:
        raise PatchError(f"it changes {old} and also makes a {diff.transfer} of it. Write it with --no-renames")
    if current(old) is None:
        raise PatchError(f"{old} does not exist")
    if current(new) is not None:
        raise PatchError(f"it creates {new}, which exists")
    changes.contents[new] = current(old)
    changes.origins[new] = old
    if diff.transfer == "rename":
        changes.contents[old] = None


def _target_of(diff: FileDiff, current: Reader) -> str:
    if diff.transfer or len(set(diff.names)) == 1:
        return diff.names[-1]
    # `diff -u x.orig x` names two files, and means the one that exists.
    existing = [name for name in diff.names if current(name) is not None]
    if len(existing) != 1:
        how_many = "both exist" if existing else "neither exists"
        raise PatchError(f"it names {diff.old} and {diff.new} for one file, and {how_many}")
    return existing[0]


def _refuse_file_as_folder(changes: Changes) -> None:
    for name in changes.contents:
        for folder in map(str, Path(name).parents):
            if folder in changes.contents:
                raise PatchError(f"it uses {folder} both for a file and for a folder")


def _apply_hunks(content: bytes, hunks: list[Hunk], path: str, notes: list[Message]) -> bytes:
    # GNU patch cannot go back up a file, so a hunk that was appended out of order starts another pass.
    passes: list[list[Hunk]] = []
    for hunk in hunks:
        if not passes or hunk.old_start < passes[-1][-1].old_start:
            passes.append([])
        passes[-1].append(hunk)
    for group in passes:
        content = _apply_pass(content, group, path, notes)
    return content


def _apply_pass(content: bytes, hunks: list[Hunk], path: str, notes: list[Message]) -> bytes:
    output, patched = _run_gnu_patch(content, hunks)
    verdicts = {int(place): (word, detail) for place, word, detail in _VERDICT.findall(output.stdout)}
    growth = 0
    for place, hunk in enumerate(hunks, 1):
        word, detail = verdicts.get(place, ("", f" ({output.stderr.strip() or 'patch passed over it'})"))
        if word != "succeeded":
            raise PatchError(f"hunk {hunk.number} does not apply to {path} at line {hunk.old_start}{detail}")
        if "fuzz" in detail:
            notes.append(messages.HUNK_FUZZY(number=hunk.number, detail=detail))
        elif detail:
            notes.append(messages.HUNK_MOVED(number=hunk.number, detail=detail))
        old, new = hunk.counts
        growth += new - old
    if output.status or _line_count(patched) != _line_count(content) + growth:
        raise PatchError(f"patch did not change {path} as hunks {hunks[0].number} to {hunks[-1].number} say")
    return patched


def _run_gnu_patch(content: bytes, hunks: list[Hunk]) -> tuple[tools.Output, bytes]:
    variables = {"PATH": os.environ.get("PATH", ""), "LC_ALL": "C"}
    with tempfile.TemporaryDirectory(prefix="npumatrix-patch-") as name:
        folder = Path(name)
        (folder / "old").write_bytes(content)
        (folder / "diff").write_bytes(b"--- old\n+++ old\n" + b"".join(map(bytes, hunks)))
        output = tools.run(_GNU_PATCH, cwd=folder, variables=variables, timeout=_GNU_PATCH_SECONDS)
        result = folder / "new"
        return output, result.read_bytes() if result.exists() else b""


def _line_count(content: bytes) -> int:
    has_unended_line = content[-1:] not in (b"", b"\n")
    return content.count(b"\n") + has_unended_line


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
