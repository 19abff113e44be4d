"""Reading unified diffs as people leave them, and accounting for every line."""

import codecs
import hashlib
import os
import re
from dataclasses import dataclass, field
from functools import cached_property

from npumatrix.errors import SetupError

_HUNK = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? ?@@")
_GIT_HEADER = re.compile(rb'diff --git ("?a/.*?) ("?b/.*)')
_MODE = re.compile(rb"new (?:file )?mode (\d+)")
# GNU patch assumes that so many blank lines were chopped off the end of a file.
_CHOPPED_LINES = 3


class PatchError(SetupError):
    pass


@dataclass(frozen=True)
class Hunk:
    # Counted from 1 through the whole patch.
    number: int
    old_start: int
    new_start: int
    lines: tuple[bytes, ...]

    @property
    def counts(self) -> tuple[int, int]:
        return _counts(self.lines)

    def __bytes__(self) -> bytes:
        old, new = self.counts
        header = f"@@ -{self.old_start},{old} +{self.new_start},{new} @@".encode()
        return b"\n".join([header, *self.lines, b""])


@dataclass
class FileDiff:
    # None stands for /dev/null.
    old: str | None
    new: str | None
    hunks: list[Hunk] = field(default_factory=list)
    mode: int | None = None
    transfer: str = ""  # "rename" or "copy"


@dataclass(frozen=True)
class Patch:
    name: str
    content: bytes

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @property
    def identity(self) -> str:
        return f"{self.name}@{self.sha256[:16]}"

    def parse(self) -> tuple[list[FileDiff], list[str]]:
        """The changes to each file, and notes on what had to be mended."""
        reader = _Reader(self.content)
        return reader.read(), reader.notes

    @property
    def targets(self) -> list[str]:
        """The files that it touches. For a patch that cannot be read, those that its headers name."""
        try:
            names = [name for diff in self.parse()[0] for name in (diff.new or diff.old, diff.transfer and diff.old)]
        except PatchError:
            names = [os.fsdecode(name) for name in re.findall(rb"^\+\+\+ [^/\s]+/(\S+)", self.content, re.MULTILINE)]
        return list(dict.fromkeys(filter(None, names)))


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._lines = content.removeprefix(codecs.BOM_UTF8).split(b"\n")
        if not self._lines[-1]:
            self._lines.pop()
        self._at = 0
        self._hunks = 0
        self._strip_cr = False
        self.notes: list[str] = []

    def read(self) -> list[FileDiff]:
        diffs: list[FileDiff] = []
        in_git_header = False
        while self._at < len(self._lines):
            line = self._lines[self._at].rstrip(b"\r")
            if header := _GIT_HEADER.fullmatch(line):
                diffs.append(FileDiff(_path(header[1]), _path(header[2])))
                in_git_header = True
            elif self._at_file_header():
                if not in_git_header:
                    diffs.append(FileDiff(None, None))
                self._at += 1
                diffs[-1].old, diffs[-1].new = _path(line[4:]), _path(self._lines[self._at][4:])
                if not (diffs[-1].old or diffs[-1].new):
                    raise PatchError(f"line {self._at} names no file")
                # As in GNU patch: CRLF in the header means that the patch was converted, not its target.
                self._strip_cr = self._lines[self._at].endswith(b"\r")
                in_git_header = False
            elif line.startswith(b"@@"):
                if not diffs or in_git_header:
                    raise PatchError(f"hunk {self._hunks + 1} (line {self._at + 1}) has no ---/+++ lines before it")
                diffs[-1].hunks.append(self._hunk())
                continue
            elif line.startswith((b"GIT binary patch", b"Binary files ")):
                raise PatchError("binary changes are not supported")
            elif in_git_header:
                _read_git_header(line, diffs[-1])
            self._at += 1
        for diff in diffs:
            if not (diff.hunks or diff.mode or diff.transfer or diff.new is None):
                raise PatchError(f"it names {diff.new} but holds no hunk for it")
        if not diffs:
            raise PatchError("it holds no unified diff. Write it with `git diff` or `diff -u`")
        return diffs

    def _at_file_header(self) -> bool:
        return [line[:4] for line in self._lines[self._at : self._at + 2]] == [b"--- ", b"+++ "]

    def _hunk(self) -> Hunk:
        self._hunks += 1
        name = f"hunk {self._hunks} (line {self._at + 1})"
        header = _HUNK.match(self._lines[self._at])
        if not header:
            raise PatchError(f"{name} has an unreadable header")
        stated = int(header[2] or 1), int(header[4] or 1)
        self._at += 1
        body, surplus = self._body(stated, name)
        old, new = _counts(body)
        if any(line[:1] in b"+-" for line in surplus):
            body += surplus
            while body[-1] == b" ":
                body.pop()
        elif 0 < stated[0] - old == stated[1] - new <= _CHOPPED_LINES and self._at == len(self._lines):
            body += [b" "] * (stated[0] - old)
            self.notes.append(f"{name} is miscounted: it ends early, so blank lines were assumed")
        elif old < stated[0] or new < stated[1]:
            raise PatchError(
                f"{name} is miscounted or cut short: it has -{old} +{new} lines, not -{stated[0]} +{stated[1]}"
            )
        elif surplus:
            self.notes.append(f"{name} is miscounted: its surplus context was left out")
        if _counts(body) != stated:
            self.notes.append(f"{name} is miscounted: it was recounted")
        if not any(line[:1] in b"+-" for line in body):
            raise PatchError(f"{name} changes nothing")
        return Hunk(self._hunks, int(header[1]), int(header[3]), tuple(body))

    def _body(self, stated: tuple[int, int], name: str) -> tuple[list[bytes], list[bytes]]:
        """The lines that the header counts, and those after them, where GNU patch silently stops reading."""
        body: list[bytes] = []
        surplus: list[bytes] = []
        old, new = stated
        while self._at < len(self._lines):
            line = self._lines[self._at]
            line = line.removesuffix(b"\r") if self._strip_cr else line
            # Editors strip the space that marks a blank line, or one that starts with a tab.
            line = b" " + line if line[:1] in (b"", b"\t", b"\r") else line
            counted_out = old <= 0 and new <= 0
            if line[:1] not in b" +-\\" or (counted_out and (self._at_file_header() or line.rstrip() == b"--")):
                break
            (surplus if counted_out and (surplus or line[:1] != b"\\") else body).append(line)
            old, new = old - (line[:1] in b" -"), new - (line[:1] in b" +")
            self._at += 1
        self._refuse_stray_changes(name)
        return body, surplus

    def _refuse_stray_changes(self, name: str) -> None:
        for number, line in enumerate(self._lines[self._at :], self._at + 1):
            if line.startswith((b"@@", b"diff ", b"--- ", b"Index: ", b"From ")) or line.rstrip() == b"--":
                return
            if line.startswith((b"+", b"-")):
                raise PatchError(f"{name} is broken off at line {self._at + 1}, so line {number} would be dropped")


def _counts(lines: "list[bytes] | tuple[bytes, ...]") -> tuple[int, int]:
    return sum(line[:1] in b" -" for line in lines), sum(line[:1] in b" +" for line in lines)


def _read_git_header(line: bytes, diff: FileDiff) -> None:
    if mode := _MODE.fullmatch(line):
        diff.mode = int(mode[1], 8) if mode[1] in (b"100644", b"100755") else None
        if diff.mode is None:
            raise PatchError(f"{diff.new} is not a regular file, and a patch may not make links")
    if line.startswith(b"new file"):
        diff.old = None
    elif line.startswith(b"deleted file"):
        diff.new = None
    elif line.startswith((b"rename from", b"copy from")):
        diff.transfer = line.split()[0].decode()


def _path(field: bytes) -> str | None:
    """As `patch -p1` reads it."""
    raw = field.rstrip(b"\r").partition(b"\t")[0].rstrip()
    if raw.startswith(b'"'):
        raw = re.sub(rb"\\([0-3][0-7]{2})", lambda escape: bytes([int(escape[1], 8)]), raw.strip(b'"'))
    name = os.fsdecode(raw)
    if name == "/dev/null":
        return None
    path = name.partition("/")[2]
    if name.startswith("/") or path.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise PatchError(f"{name} leaves the target")
    if not path:
        raise PatchError(f'"{name}" has no leading folder to strip. Write paths as a/FILE and b/FILE')
    return os.path.normpath(path)
