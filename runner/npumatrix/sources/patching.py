"""Applying a patch with GNU patch, whole or not at all, and proving that it landed."""

import os
import re
import tempfile
import threading
import warnings
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from npumatrix import files, tools
from npumatrix.sources.diffs import FileDiff, Hunk, Patch, PatchError

Reader = Callable[[str], bytes | None]
_VERDICT = re.compile(r"^Hunk #(\d+) (\w+) at \d+(.*)\.$", re.MULTILINE)
_warning_filters = threading.Lock()


@dataclass(frozen=True)
class Report:
    name: str
    sha256: str
    targets: list[str]
    error: str = ""
    notes: list[str] = field(default_factory=list)

    def as_list(self) -> list[Any]:
        return list(astuple(self))

    @classmethod
    def from_list(cls, values: list[Any]) -> "Report":
        return cls(*values)


@dataclass
class Changes:
    # None deletes the file.
    contents: dict[str, bytes | None] = field(default_factory=dict)
    modes: dict[str, int] = field(default_factory=dict)

    def over(self, read: Reader) -> Reader:
        """Reads the files as they are with these changes, later ones included."""
        return lambda path: self.contents[path] if path in self.contents else read(path)


def attempt(patch: Patch, read: Reader) -> tuple[Report, Changes]:
    """What the patch would make of the files. Nothing is written, and a failed patch has no changes."""
    changes = Changes()
    try:
        diffs, notes = patch.parse()
        for diff in diffs:
            _apply_diff(diff, changes.over(read), changes, notes)
        for path, content in changes.contents.items():
            if content and path.endswith(".py") and (fault := _syntax_error(content, path)):
                if not _syntax_error(read(path) or b"", path):
                    raise PatchError(f"it leaves {path} with a SyntaxError: {fault}")
                notes.append(f"{path} could not be checked: this Python does not compile its original either")
    except PatchError as error:
        return Report(patch.name, patch.sha256, patch.targets, error=str(error)), Changes()
    return Report(patch.name, patch.sha256, list(changes.contents), notes=notes), changes


def apply_to(root: Path, patch: Patch) -> Report:
    report, changes = attempt(patch, reader_of(root))
    for name, content in changes.contents.items():
        path = root / name
        for bytecode in path.parent.glob(f"__pycache__/{path.stem}.*"):
            bytecode.unlink()
        if content is None:
            path.unlink(missing_ok=True)
            continue
        mode = changes.modes.get(name) or (path.stat().st_mode if path.exists() else 0o644)
        files.write(path, content)
        path.chmod(mode & 0o777)
    return report


def reader_of(root: Path) -> Reader:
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
    if (root / path).is_symlink() or not Path(os.path.realpath(root / path)).is_relative_to(root.resolve()):
        raise PatchError(f"{path} is a link, or leaves the target through one")


def _apply_diff(diff: FileDiff, current: Reader, changes: Changes, notes: list[str]) -> None:
    names = [name for name in (diff.old, diff.new) if name]
    # `diff -u x.orig x` names two files, and means whichever exists.
    source = diff.old if diff.transfer else next((name for name in reversed(names) if current(name) is not None), None)
    before = current(source) if source else None
    creates = diff.old is None or [(hunk.old_start, hunk.counts[0]) for hunk in diff.hunks] == [(0, 0)]
    if before is None and not creates:
        raise PatchError(f"{names[0]} does not exist")
    if before and diff.old is None:
        raise PatchError(f"it creates {diff.new}, which exists")
    target = names[-1] if diff.transfer or not source else source
    after = _apply_hunks(before or b"", diff.hunks, target, notes)
    if diff.new is None and after:
        raise PatchError(f"it deletes {target}, which holds more than it expects")
    if diff.transfer == "rename":
        changes.contents[names[0]] = None
    changes.contents[target] = None if diff.new is None else after
    if diff.mode:
        changes.modes[target] = diff.mode


def _apply_hunks(content: bytes, hunks: list[Hunk], path: str, notes: list[str]) -> bytes:
    # GNU patch cannot go back up a file, so a hunk that was appended out of order gets a pass of its own.
    passes: list[list[Hunk]] = []
    for hunk in hunks:
        if not passes or hunk.old_start < passes[-1][-1].old_start:
            passes.append([])
        passes[-1].append(hunk)
    for group in passes:
        content = _gnu_patch(content, group, path, notes)
    return content


def _gnu_patch(content: bytes, hunks: list[Hunk], path: str, notes: list[str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="npumatrix-patch-") as name:
        folder = Path(name)
        (folder / "old").write_bytes(content)
        (folder / "diff").write_bytes(b"--- old\n+++ old\n" + b"".join(map(bytes, hunks)))
        command = [
            "patch",
            "--force",
            "--verbose",
            "--binary",
            "--reject-file=-",
            "--output=new",
            "--input=diff",
            "old",
        ]
        output = tools.run(command, cwd=folder, variables={"PATH": os.environ.get("PATH", ""), "LC_ALL": "C"})
        patched = (folder / "new").read_bytes() if (folder / "new").exists() else b""
    verdicts = {int(place): (word, detail) for place, word, detail in _VERDICT.findall(output.stdout)}
    for place, hunk in enumerate(hunks, 1):
        word, detail = verdicts.get(place, ("", f" ({output.stderr.strip() or 'patch passed over it'})"))
        if word != "succeeded":
            raise PatchError(f"hunk {hunk.number} does not apply to {path} at line {hunk.old_start}{detail}")
        if detail:
            notes.append(f"hunk {hunk.number} applied{detail}")
    growth = sum(new - old for old, new in (hunk.counts for hunk in hunks))
    if output.status or _line_count(patched) != _line_count(content) + growth:
        raise PatchError(f"patch did not change {path} as hunks {hunks[0].number} to {hunks[-1].number} say")
    return patched


def _line_count(content: bytes) -> int:
    return content.count(b"\n") + (content[-1:] not in (b"", b"\n"))


def _syntax_error(content: bytes, path: str) -> str:
    with _warning_filters, warnings.catch_warnings(action="ignore"):
        try:
            compile(content, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            return str(error)
    return ""
