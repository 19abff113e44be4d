"""Reading unified diffs as people leave them, and accounting for every line.

GNU patch passes over whatever it does not understand, so half a patch can read as applied. This reader refuses a patch
in which any line could mean a change that it would not make.
"""

import codecs
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from npumatrix.messages import Message
from npumatrix.messages import planning as messages
from npumatrix.sources import diff_names
from npumatrix.sources.diff_names import PatchError

__all__ = ["PATCH_SUFFIXES", "FileDiff", "Hunk", "Patch", "PatchError", "Reading", "patches_among", "targets_of"]

PATCH_SUFFIXES = (".patch", ".diff")

_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? ?@@")
_GIT_HEADER = b"diff --git "
_GIT_DETAIL = re.compile(
    rb"((?:old|new|deleted file|new file) mode|(?:rename|copy) (?:from|to)|(?:dis)?similarity index|index) (.+)"
)
_REGULAR_MODE = re.compile(rb"100[0-7]{3}")
# Lines that stand for a change in a form that we do not apply, and what each is.
_REFUSED = {
    re.compile(rb"GIT binary patch|(Binary files|Files) .* differ$"): "binary changes are not supported",
    re.compile(rb"Symbolic links .* differ$|File .* is a .* while file "): "a patch may not change a file's type",
    re.compile(rb"diff --(cc|combined) "): "the diff of a merge is not supported",
    re.compile(rb"[ \tX]*\*\*\* \d+(,\d+)? \*{4}"): "context diffs are not supported. Write it with `diff -u`",
    re.compile(rb"[ \tX]*\d+(,\d+)?[acd](\d+(,\d+)?)?$"): "only unified diffs are supported. Write it with `diff -u`",
    re.compile(rb"([ \tX>]|- )+(@@ -\d|diff --git )"): "this diff is indented or quoted. Remove the indentation",
    re.compile(rb"(old|new|deleted file|new file) mode \d+$|(rename|copy) (from|to) \S+$"): (
        "this line belongs directly below a `diff --git` line"
    ),
}
_NEXT_SECTION = (b"@@", b"diff ", b"--- ", b"Index: ", b"From ")
# What `git format-patch` writes above its version, at the end of a mail.
_SIGNATURE = b"--"
# GNU patch assumes that so many blank lines were chopped off the end of a file.
_CHOPPED_LINES = 3


@dataclass(frozen=True)
class Hunk:
    # Counted from 1 through the whole patch.
    number: int
    old_start: int
    new_start: int
    lines: tuple[bytes, ...]

    @property
    def counts(self) -> tuple[int, int]:
        """How many lines it has of the old file, and of the new one."""
        return _counts(self.lines)

    def __bytes__(self) -> bytes:
        old, new = self.counts
        header = f"@@ -{self.old_start},{old} +{self.new_start},{new} @@".encode()
        return b"\n".join([header, *self.lines, b""])


@dataclass
class FileDiff:
    """What a patch does to one file."""

    # None means that the file does not exist on that side.
    old: str | None
    new: str | None
    hunks: list[Hunk] = field(default_factory=list)
    mode: int | None = None
    transfer: str = ""  # "rename" or "copy"

    @property
    def names(self) -> list[str]:
        return [name for name in (self.old, self.new) if name]


class Reading(NamedTuple):
    diffs: list[FileDiff]
    # What was untidy, though not wrong.
    notes: list[Message]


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

    def read(self) -> Reading:
        """Return the changes to each file, or raise a PatchError."""
        return _Reader(self.content).read()

    def parse(self) -> tuple[list[FileDiff], list[str]]:
        """Like `read`, with the notes as text."""
        diffs, notes = self.read()
        return diffs, [note.text for note in notes]

    @cached_property
    def targets(self) -> list[str]:
        """The files that it changes. For a patch that cannot be read, those that its headers name."""
        names: list[str] = []
        try:
            for diff in self.read().diffs:
                names += reversed(diff.names) if diff.transfer else diff.names[-1:]
        except PatchError:
            names = list(map(os.fsdecode, re.findall(rb"^\+\+\+ [^/\s]+/(\S+)", self.content, re.MULTILINE)))
        return list(dict.fromkeys(names))

    @property
    def paths(self) -> set[str]:
        """Every file that applying it may look at."""
        try:
            return {name for diff in self.read().diffs for name in diff.names}
        except PatchError:
            return set()


def targets_of(patches: Iterable[Patch]) -> set[str]:
    """Return the files that any of the patches changes."""
    found: set[str] = set()
    for patch in patches:
        found.update(patch.targets)
    return found


def patches_among(paths: Iterable[str], folder: str) -> list[str]:
    """Return the patches in a folder and below it, in the order in which they apply."""
    prefix = "" if folder == "." else f"{folder}/"
    return sorted(path for path in paths if path.startswith(prefix) and path.endswith(PATCH_SUFFIXES))


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._lines = content.removeprefix(codecs.BOM_UTF8).split(b"\n")
        if not self._lines[-1]:
            self._lines.pop()
        self._at = 0
        self._hunks_read = 0
        self._strips_cr = False
        self._notes: list[Message] = []

    def read(self) -> Reading:
        diffs: list[FileDiff] = []
        while self._at < len(self._lines):
            if self._line().startswith(_GIT_HEADER):
                diffs.append(self._git_section())
            elif self._at_file_header():
                diffs.append(self._plain_section())
            elif self._line().startswith(b"@@"):
                # GNU patch stops reading a file's hunks at the first other line, and would drop this one.
                if not diffs or not diffs[-1].hunks:
                    raise PatchError(f"{self._next_hunk()} has no ---/+++ lines before it")
                diffs[-1].hunks.append(self._hunk())
            else:
                self._pass_over_text()
        if not diffs:
            raise PatchError("it holds no unified diff. Write it with `git diff` or `diff -u`")
        return Reading(diffs, self._notes)

    def _line(self) -> bytes:
        """Return the present line without its ending, or b"" at the end of the patch."""
        return self._lines[self._at].rstrip(b"\r") if self._at < len(self._lines) else b""

    def _at_file_header(self) -> bool:
        return [line[:4] for line in self._lines[self._at : self._at + 2]] == [b"--- ", b"+++ "]

    def _pass_over_text(self) -> None:
        line = self._line()
        for pattern, reason in _REFUSED.items():
            if pattern.match(line):
                raise PatchError(f"line {self._at + 1}: {reason}")
        if line.startswith(b"Only in "):
            self._notes.append(messages.PATCH_LEAVES_OUT(line=self._at + 1, text=os.fsdecode(line)))
        self._at += 1

    def _plain_section(self) -> FileDiff:
        old, new = self._file_header()
        hunks = self._hunks(old.path or new.path)
        diff = FileDiff(old.path, new.path, hunks)
        if old.dated_at_epoch and hunks[0].old_start == 0:
            diff.old = None
        if new.dated_at_epoch and hunks[0].new_start == 0:
            diff.new = None
        if not diff.names:
            raise PatchError(f"hunk {hunks[0].number} belongs to no file")
        if diff.new is None and hunks[0].new_start != 0:
            raise PatchError(f"it deletes {diff.old}, so its hunk must end in +0,0")
        if new.is_ambiguous and hunks[0].old_start == 0:
            raise PatchError(f'the name "{new.path}" has spaces, so it needs a tab after it')
        return diff

    def _git_section(self) -> FileDiff:
        names = self._line().removeprefix(_GIT_HEADER)
        self._at += 1
        details = {}
        while detail := _GIT_DETAIL.fullmatch(self._line()):
            details[detail[1].decode()] = detail[2]
            self._at += 1
        diff = _git_diff(names, details)
        if self._at_file_header():
            old, new = self._file_header()
            if old.path not in (diff.old, None) or new.path not in (diff.new, None):
                raise PatchError(f"lines {self._at - 1} and {self._at} name another file than the `diff --git` above")
            diff.hunks = self._hunks(diff.names[-1])
            diff.old, diff.new = old.path, new.path
            if diff.transfer and len(diff.names) < 2:
                raise PatchError(f"its {diff.transfer} of {diff.names[0]} has /dev/null on one side")
            if diff.new is None and diff.hunks[0].new_start != 0:
                raise PatchError(f"it deletes {diff.old}, so its hunk must end in +0,0")
            return diff
        if self._line().startswith((b"@@", b"GIT binary patch", b"Binary files ")):
            return diff  # the main loop says what is wrong
        if not (diff.mode or diff.transfer or diff.new is None) or _content_changes(details):
            raise PatchError(f"it names {diff.names[-1]} but holds no hunk for it")
        return diff

    def _file_header(self) -> tuple[diff_names.Side, diff_names.Side]:
        old_line, new_line = self._lines[self._at : self._at + 2]
        old, new = diff_names.read_side(old_line[4:]), diff_names.read_side(new_line[4:])
        if old.path is None and new.path is None:
            raise PatchError(f"line {self._at + 1} names no file")
        # As in GNU patch: CRLF in the header means that the patch was converted, not its target.
        self._strips_cr = new_line.endswith(b"\r")
        self._at += 2
        return old, new

    def _hunks(self, path: str | None) -> list[Hunk]:
        while self._at < len(self._lines) and not self._line().strip():
            self._at += 1
        hunks = []
        while self._line().startswith(b"@@"):
            hunks.append(self._hunk())
        if not hunks:
            raise PatchError(f"it names {path} but holds no hunk for it")
        return hunks

    def _next_hunk(self) -> str:
        return f"hunk {self._hunks_read + 1} (line {self._at + 1})"

    def _hunk(self) -> Hunk:
        name = self._next_hunk()
        self._hunks_read += 1
        header = _HUNK.match(self._line())
        if not header:
            raise PatchError(f"{name} has an unreadable header")
        old_start, old_count, new_start, new_count = map(int, header.groups(default=b"1"))
        self._at += 1
        counted, surplus = self._body(old_count, new_count)
        self._refuse_dropped_changes(name)
        body = self._recounted(name, counted, surplus, (old_count, new_count))
        if not _has_changes(body):
            raise PatchError(f"{name} changes nothing")
        return Hunk(self._hunks_read, old_start, new_start, tuple(body))

    def _body(self, old_left: int, new_left: int) -> tuple[list[bytes], list[bytes]]:
        """Return the lines that a hunk's header counts, and those after them, which GNU patch would silently drop."""
        counted: list[bytes] = []
        surplus: list[bytes] = []
        while self._at < len(self._lines):
            line = self._body_line()
            is_counted_out = old_left <= 0 and new_left <= 0
            if line[:1] not in b" +-\\":
                break
            if is_counted_out and (self._at_file_header() or line.rstrip() == _SIGNATURE):
                break
            # "\ No newline at end of file" belongs to the line before it.
            if is_counted_out and (surplus or not line.startswith(b"\\")):
                surplus.append(line)
            else:
                counted.append(line)
            old, new = _counts([line])
            old_left, new_left = old_left - old, new_left - new
            self._at += 1
        return counted, surplus

    def _body_line(self) -> bytes:
        line = self._lines[self._at]
        if self._strips_cr:
            line = line.removesuffix(b"\r")
        # Editors strip the space that marks a blank line, or one that starts with a tab.
        if line[:1] in (b"", b"\t", b"\r"):
            return b" " + line
        return line

    def _recounted(self, name: str, counted: list[bytes], surplus: list[bytes], stated: tuple[int, int]) -> list[bytes]:
        """Return a hunk's true lines, which an edit by hand may have put out of step with its header."""
        old, new = _counts(counted)
        old_short, new_short = stated[0] - old, stated[1] - new
        body = counted
        if _has_changes(surplus):
            body = counted + surplus
            while body[-1] == b" ":
                body.pop()
        elif 0 < old_short == new_short <= _CHOPPED_LINES and self._at == len(self._lines):
            body = counted + [b" "] * old_short
            self._note_miscount(name, "it ends early, so blank lines were assumed")
        elif old_short > 0 or new_short > 0:
            raise PatchError(
                f"{name} is miscounted or cut short: it has -{old} +{new} lines, not -{stated[0]} +{stated[1]}"
            )
        elif surplus:
            self._refuse_other_diffs(surplus)
            self._note_miscount(name, "its extra context lines were ignored")
        if _counts(body) != stated:
            self._note_miscount(name, "it was recounted")
        return body

    def _note_miscount(self, hunk: str, remedy: str) -> None:
        self._notes.append(messages.HUNK_MISCOUNTED(hunk=hunk, remedy=remedy))

    def _refuse_other_diffs(self, surplus: list[bytes]) -> None:
        """Raise a PatchError for an indented diff after a hunk, which would pass for more of that hunk's context."""
        for number, line in enumerate(surplus, self._at - len(surplus) + 1):
            if re.match(rb"\s+(@@ -\d|diff --git )", line):
                raise PatchError(f"line {number}: this diff is indented or quoted. Remove the indentation")

    def _refuse_dropped_changes(self, name: str) -> None:
        for place in range(self._at, len(self._lines)):
            line = self._lines[place]
            if line.startswith(_NEXT_SECTION) or line.rstrip() == _SIGNATURE:
                return
            if line.startswith((b"+", b"-")):
                raise PatchError(
                    f"{name} is broken off at line {self._at + 1}, so line {place + 1} would be dropped. "
                    "Generate the patch again"
                )


def _git_diff(names: bytes, details: dict[str, bytes]) -> FileDiff:
    """Return what the lines from `diff --git` up to `---` say."""
    transfer = next((kind for kind in ("rename", "copy") if f"{kind} from" in details), "")
    old, new = diff_names.read_git_names(names, details.get(f"{transfer} to"))
    if old != new and not transfer and {"new file mode", "deleted file mode"} & details.keys():
        raise PatchError(f"it names both {old} and {new} for one file")
    diff = FileDiff(old, new, transfer=transfer)
    modes = [value for key, value in details.items() if key.endswith("mode")] + details.get("index", b"").split()[1:]
    if not all(map(_REGULAR_MODE.fullmatch, modes)):
        raise PatchError(f"{new} is not a regular file, and a patch may not make links")
    if mode := details.get("new file mode", details.get("new mode")):
        diff.mode = int(mode, 8)
    if "new file mode" in details:
        diff.old = None
    elif "deleted file mode" in details:
        diff.new = None
    return diff


def _content_changes(details: dict[str, bytes]) -> bool:
    """Return whether git's header promises hunks, by the ids of the old and the new content."""
    empty = (b"0000000", b"e69de29", b"473a0f4")  # no file, and the empty file in SHA-1 and SHA-256
    ids = details.get("index", b"").partition(b" ")[0].split(b"..")
    return len(set(ids)) > 1 and not all(own.startswith(empty) for own in ids)


def _counts(lines: Iterable[bytes]) -> tuple[int, int]:
    old = new = 0
    for line in lines:
        old += line[:1] in b" -"
        new += line[:1] in b" +"
    return old, new


def _has_changes(lines: Iterable[bytes]) -> bool:
    return any(line[:1] in b"+-" for line in lines)
