"""Merges one file three ways: `base` is where my change began, `mine` has the change, and `theirs` is to get it.

git merges by lines. Where it gives up on a Python file, the file is merged by statements, since two branches that each
append a test conflict for git though nothing is in doubt.
"""

import ast
import json
from collections import Counter
from dataclasses import dataclass, field, replace

from npumatrix.plan.merging import imports, lists, statements
from npumatrix.plan.merging.statements import DOCSTRING, HEADER, Block, Key, Statement
from npumatrix.sources import git
from npumatrix.subjects import syntax

_CRLF, _LF = b"\r\n", b"\n"


@dataclass(frozen=True)
class Merged:
    content: bytes
    # Both sides changed the same lines. A text file then has git's markers.
    is_conflict: bool = False
    # The tests and helpers that I edited, and that they do not have.
    absent: list[str] = field(default_factory=list)


class _UnclearError(Exception):
    """The statements of the two sides cannot be paired, so a merge by statements could be wrong."""


def merge(path: str, base: bytes, mine: bytes, theirs: bytes, *, mine_wins: bool = False) -> Merged:
    """Return `theirs` with my change. With `mine_wins`, a Python statement that we both changed is taken from me."""
    if theirs in (base, mine):
        return Merged(mine)
    if b"\0" in base + mine + theirs:
        return Merged(mine, is_conflict=True)
    # Branches differ in their line endings, which would make every line a conflict.
    sides = [side.replace(_CRLF, _LF) for side in (base, mine, theirs)]
    if path.endswith(".py"):
        merged = _merge_python(*sides, mine_wins=mine_wins)
    else:
        merged = _merge_json(*sides) if path.endswith(".json") else _merge_lines(*sides)
    return replace(merged, content=_with_endings_of(theirs, merged.content))


def in_conflict(mine: bytes, theirs: bytes) -> Merged:
    """Mark every difference between two sides, for a conflict that git does not see."""
    return Merged(*git.merge_with_markers(b"a line that neither side has\n", mine, theirs))


def _with_endings_of(original: bytes, content: bytes) -> bytes:
    if content == original.replace(_CRLF, _LF):
        return original
    return content.replace(_LF, _CRLF) if original.count(_CRLF) * 2 > original.count(_LF) else content


def _merge_lines(base: bytes, mine: bytes, theirs: bytes, *, is_prose: bool = False) -> Merged:
    content, is_conflict = git.merge_with_markers(base, mine, theirs)
    if is_conflict and (resolved := lists.merge(base, mine, theirs, is_prose=is_prose)) is not None:
        return Merged(resolved)
    return Merged(content, is_conflict)


def _merge_json(base: bytes, mine: bytes, theirs: bytes) -> Merged:
    merged = _merge_lines(base, mine, theirs)
    old, my_entries, their_entries = map(_entries, (base, mine, theirs))
    if merged.is_conflict or my_entries is None or their_entries is None:
        return merged
    # Branches keep their disabled tests in different orders, and a merge by lines misses an entry that has moved.
    removed = {name: value for name, value in (old or {}).items() if name not in my_entries}
    content = merged.content
    if removed.keys() & (_entries(content) or {}).keys():
        unchanged = [name for name, value in removed.items() if their_entries.get(name) == value]
        content = _without_entries(content, unchanged)
    entries = _entries(content)
    if entries is None or removed.keys() & entries.keys():
        return in_conflict(mine, theirs)
    return Merged(content)


def _without_entries(content: bytes, names: list[str]) -> bytes:
    """Drop the lines that begin these entries. The result may not be valid JSON."""
    starts = tuple(json.dumps(name).encode() + b":" for name in names)
    return b"".join(line for line in content.splitlines(keepends=True) if not line.lstrip().startswith(starts))


def _entries(content: bytes) -> dict[str, object] | None:
    """Return the entries of a JSON object. Other JSON has none, and for what is not JSON the answer is None."""
    try:
        value = json.loads(content)
    except ValueError:
        return None
    return value if isinstance(value, dict) else {}


def _merge_python(base: bytes, mine: bytes, theirs: bytes, *, mine_wins: bool) -> Merged:
    merged = _merge_lines(base, mine, theirs)
    if merged.is_conflict or not _is_sound(merged.content, mine, theirs):
        try:
            merged = _StatementMerger(mine_wins).merge_files(base, mine, theirs)
        except _UnclearError:
            if not merged.is_conflict and syntax.parse(mine) and syntax.parse(theirs):
                return in_conflict(mine, theirs)
    return replace(merged, content=imports.with_needed(merged.content, mine, theirs))


def _is_sound(merged: bytes, mine: bytes, theirs: bytes) -> bool:
    """Return whether a merge by lines is valid Python, and defines nothing more often than either side does."""
    if syntax.parse(merged) is None:
        return False
    return _definitions(merged) <= _definitions(mine) | _definitions(theirs)


def _definitions(source: bytes) -> Counter[str]:
    return Counter(name for name, _ in syntax.definitions(syntax.parse(source) or ast.Pass()))


class _StatementMerger:
    def __init__(self, mine_wins: bool) -> None:
        self._mine_wins = mine_wins
        self._is_conflict = False
        self._absent: list[str] = []

    def merge_files(self, base: bytes, mine: bytes, theirs: bytes) -> Merged:
        base_block, my_block, their_block = map(statements.of_file, (base, mine, theirs))
        if base_block is None or my_block is None or their_block is None:
            raise _UnclearError
        content = self._merge_blocks(base_block, my_block, their_block, "")
        if not self._is_conflict and syntax.parse(content) is None:
            raise _UnclearError
        # Without the tests that they were for, my imports and settings are of no use.
        if self._absent and not self._is_conflict and set(syntax.touched(theirs, content)) <= {syntax.MODULE_LEVEL}:
            content = theirs
        return Merged(content, self._is_conflict, self._absent)

    def _merge_blocks(self, base: Block, mine: Block, theirs: Block, owner: str) -> bytes:
        if not self._mine_wins and not _can_be_paired(base, mine, theirs):
            raise _UnclearError
        merged = dict(theirs)
        for key in (base.keys() - mine.keys()) & theirs.keys():
            merged[key] = self._merge_statement(key, base[key], Statement(b""), theirs[key], owner)
        for key, statement in mine.items():
            if key in base and base[key].code == statement.code:
                continue
            if key in theirs:
                merged[key] = self._merge_statement(key, base.get(key), statement, theirs[key], owner)
            elif key not in base or self._mine_wins:
                merged = statements.inserted(merged, key, statement, mine)
            elif key.kind == "definition":
                self._absent.append(owner + key.name)
            elif key.kind != "import":  # those that are needed are added later
                conflict = self._merge_texts(base[key].text, statement.text, b"")
                merged = statements.inserted(merged, key, conflict, mine)
        return statements.joined(merged.values())

    def _merge_statement(
        self, key: Key, base: Statement | None, mine: Statement, theirs: Statement, owner: str
    ) -> Statement:
        if theirs.code == mine.code:
            return theirs
        if base and theirs.code == base.code:
            return mine
        if key.kind == "import":
            return imports.merged(base, mine, theirs) if mine.node else theirs
        if mine.members and theirs.members:
            # Of a class that we both added, the headers must agree.
            base_members = base.members if base and base.members else {HEADER: Statement(b"")}
            return Statement(self._merge_blocks(base_members, mine.members, theirs.members, f"{owner}{key.name}."))
        return self._merge_texts(
            base.text if base else b"", mine.text, theirs.text, is_prose=key == DOCSTRING and bool(base)
        )

    def _merge_texts(self, base: bytes, mine: bytes, theirs: bytes, *, is_prose: bool = False) -> Statement:
        merged = _merge_lines(base, mine, theirs, is_prose=is_prose)
        if merged.is_conflict and self._mine_wins:
            return Statement(mine)
        self._is_conflict |= merged.is_conflict
        return Statement(merged.content)


def _can_be_paired(base: Block, mine: Block, theirs: Block) -> bool:
    """Return False if I moved a statement, or if we may each have rewritten the same one under a new key."""
    kept = [key for key in mine if key in base and key.kind != "import"]
    if kept != [key for key in base if key in mine and key.kind != "import"]:
        return False
    rewritten = {key.kind for key in base if key not in mine and key not in theirs} - {"import"}
    return not any(key.kind in rewritten and key not in base and key not in theirs for key in mine)
