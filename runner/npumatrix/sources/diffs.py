"""Finding the files that a unified diff names, and the changes in it that GNU patch would pass over in silence.

GNU patch applies the diff itself. It takes whatever it does not understand for a comment, so half a patch can read as
applied.
"""

import codecs
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from npumatrix.base import files
from npumatrix.messages import Message
from npumatrix.messages import patches as messages
from npumatrix.messages.planning import PATCH_LEAVES_OUT
from npumatrix.sources import diff_names
from npumatrix.sources.diff_names import PatchError

__all__ = ["PATCH_SUFFIXES", "FileDiff", "Patch", "PatchError", "Reading", "patches_among", "targets_of"]

PATCH_SUFFIXES = (".patch", ".diff")

# Raise this when the same patch could now have another result, so that what is cached is patched anew.
_RULES_VERSION = 2
_HUNK = re.compile(rb"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? ?@@")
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
_NEXT_SECTION = (b"@@", b"diff ", b"*** ", b"Index: ", b"From ")
# What `git format-patch` writes above its version, at the end of a mail.
_SIGNATURE = b"--"
# GNU patch assumes that so many blank lines were chopped off the end of a file.
_CHOPPED_LINES = 3
_REMEDY = "Generate the patch again"


@dataclass
class FileDiff:
    """What a patch does to one file."""

    # None means that the file does not exist on that side.
    old: str | None
    new: str | None
    hunk_count: int = 0
    mode: int | None = None
    transfer: str = ""  # "rename" or "copy"

    @property
    def names(self) -> list[str]:
        return [name for name in (self.old, self.new) if name]


class Reading(NamedTuple):
    diffs: list[FileDiff]
    # What the patch mentions, but `patch -p1` does not do.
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
        return f"{self.name}@{files.digest([self.sha256, _RULES_VERSION])[:16]}"

    def read(self) -> Reading:
        """Return the changes to each file, or raise a PatchError."""
        return _DiffReader(self.content).read()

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


class _DiffReader:
    def __init__(self, content: bytes) -> None:
        self._lines = content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n").split(b"\n")
        self._at = 0
        self._notes: list[Message] = []

    def read(self) -> Reading:
        diffs: list[FileDiff] = []
        while self._at < len(self._lines):
            if self._line().startswith(_GIT_HEADER):
                diffs.append(self._git_section())
            elif self._at_file_header():
                diffs.append(self._with_hunks(FileDiff(*self._file_header())))
            else:
                self._pass_over_text()
        if not diffs:
            raise PatchError("it holds no unified diff with ---/+++ lines. Write it with `git diff` or `diff -u`")
        return Reading(diffs, self._notes)

    def _line(self) -> bytes:
        """Return the present line without its ending, or b"" at the end of the patch."""
        return self._lines[self._at].rstrip(b"\r") if self._at < len(self._lines) else b""

    def _at_file_header(self) -> bool:
        return self._is_file_header(self._at)

    def _is_file_header(self, place: int) -> bool:
        return [line[:4] for line in self._lines[place : place + 2]] == [b"--- ", b"+++ "]

    def _pass_over_text(self) -> None:
        line = self._line()
        for pattern, reason in _REFUSED.items():
            if pattern.match(line):
                raise PatchError(f"line {self._at + 1}: {reason}")
        if line.startswith(b"@@"):
            self._notes.append(messages.HUNK_LEFT_OUT(line=self._at + 1))
        elif line.startswith(b"Only in "):
            self._notes.append(PATCH_LEAVES_OUT(line=self._at + 1, text=os.fsdecode(line)))
        self._at += 1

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
            if old not in (diff.old, None) or new not in (diff.new, None):
                raise PatchError(f"lines {self._at - 1} and {self._at} name another file than the `diff --git` above")
            return self._with_hunks(diff)
        if self._line().startswith((b"GIT binary patch", b"Binary files ")):
            return diff  # the main loop says what is wrong
        if not (diff.mode or diff.transfer or diff.new is None) or _content_changes(details):
            raise PatchError(f"it names {diff.names[-1]} but holds no hunk for it below ---/+++ lines")
        return diff

    def _file_header(self) -> tuple[str | None, str | None]:
        old, new = (diff_names.read_side(line[4:]) for line in self._lines[self._at : self._at + 2])
        if old is None and new is None:
            raise PatchError(f"line {self._at + 1} names no file")
        self._at += 2
        return old, new

    def _with_hunks(self, diff: FileDiff) -> FileDiff:
        while self._at < len(self._lines) and not self._line().strip():
            self._at += 1
        while self._line().startswith(b"@@"):
            name = f"the hunk at line {self._at + 1}"
            self._pass_over_hunk(name)
            self._refuse_dropped_changes(name)
            diff.hunk_count += 1
        if not diff.hunk_count:
            raise PatchError(f"it names {diff.names[-1]} but holds no hunk for it")
        return diff

    def _pass_over_hunk(self, name: str) -> None:
        """Move past the lines that a hunk's header counts."""
        header = _HUNK.match(self._line())
        if not header:
            raise PatchError(f"{name} has an unreadable header")
        old_left, new_left = map(int, header.groups(default=b"1"))
        self._at += 1
        while self._at < len(self._lines) and (old_left or new_left or self._line().startswith(b"\\")):
            # Editors strip the space that marks a blank line, or one that starts with a tab.
            mark = self._line()[:1].strip() or b" "
            old_left -= mark in b" -"
            new_left -= mark in b" +"
            if mark not in b" +-\\" or min(old_left, new_left) < 0:
                raise PatchError(f"{name} is malformed: line {self._at + 1} does not fit its header. {_REMEDY}")
            self._at += 1
        if old_left != new_left or old_left > _CHOPPED_LINES:
            raise PatchError(f"{name} is malformed: it has fewer lines than its header says. {_REMEDY}")

    def _refuse_dropped_changes(self, name: str) -> None:
        """Raise a PatchError if changes follow a hunk's counted lines. Half a hunk is code that nobody wrote."""
        for place in range(self._at, len(self._lines)):
            line = self._lines[place]
            is_file_header = self._is_file_header(place)
            if line.startswith(_NEXT_SECTION) or is_file_header or line.rstrip() == _SIGNATURE:
                return
            if line.startswith((b"+", b"-")):
                raise PatchError(f"{name} ends at line {self._at}, so line {place + 1} would be dropped. {_REMEDY}")


def _git_diff(names: bytes, details: dict[str, bytes]) -> FileDiff:
    """Return what the lines from `diff --git` up to `---` say."""
    transfer = next((kind for kind in ("rename", "copy") if f"{kind} from" in details), "")
    old, new = diff_names.read_git_names(names, details.get(f"{transfer} to"))
    if (old != new or transfer) and {"new file mode", "deleted file mode"} & details.keys():
        raise PatchError(f"it creates or deletes one file, but names both {old} and {new}")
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
