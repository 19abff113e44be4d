"""`--overlay`: carrying a contributor's change over to another branch, whose copy of the file may differ."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from npumatrix.base.errors import SetupError
from npumatrix.messages import planning as messages
from npumatrix.sources import git
from npumatrix.sources.repository import Repository
from npumatrix.sources.snapshots import Snapshot
from npumatrix.subjects import syntax


class Overlay(NamedTuple):
    """Files of a checkout to lay over a source."""

    folder: Path
    paths: list[str]
    # The commit at which the contributor's work began. With none, whole files are laid over the source.
    base: str = ""


class _Edit(NamedTuple):
    """Replaces the lines from `start` up to `end`, counted from 0."""

    start: int
    end: int
    lines: list[bytes]


def contents(overlay: Overlay, branch: Snapshot) -> dict[str, bytes]:
    """Return each file of the overlay as it would be on a branch."""
    found = {}
    for path in overlay.paths:
        mine = (overlay.folder / path).read_bytes()
        base = theirs = None
        if overlay.base and branch.repository:
            base = Repository(overlay.folder, "", branch.repository.cache).read(overlay.base, path)
            theirs = branch.repository.read(branch.commit, path)
        # A new file has no change to carry over, and neither has one that was named but not edited.
        if base is None or theirs is None or base in (mine, theirs):
            found[path] = mine
        elif (merged := merge(base, mine, theirs, is_python=path.endswith(".py"))) is not None:
            found[path] = merged
        else:
            raise SetupError(messages.CANNOT_OVERLAY(path=path, ref=branch.ref))
    return found


def merge(base: bytes, mine: bytes, theirs: bytes, *, is_python: bool) -> bytes | None:
    """Return `theirs` with the change from `base` to `mine`, or None if the change does not fit."""
    merged = git.merge(base, mine, theirs)
    if not is_python or (merged is not None and syntax.parse(merged)):
        return merged
    # Two branches that each append a test conflict for git, though nothing is in doubt.
    return _merge_statements(base, mine, theirs)


def _merge_statements(base: bytes, mine: bytes, theirs: bytes) -> bytes | None:
    base_tree, my_tree, their_tree = map(syntax.parse, (base, mine, theirs))
    if not (base_tree and my_tree and their_tree and their_tree.body):
        return None
    lines = theirs.splitlines()
    edits = _edits(base_tree.body, my_tree.body, their_tree.body, mine.splitlines())
    if edits is None:
        return None
    # From the bottom up, so that line numbers stay true. Insertions at one place keep their order.
    edits.sort(key=lambda edit: (edit.start, edit.end))
    for edit in reversed(edits):
        lines[edit.start : edit.end] = edit.lines
    merged = b"\n".join([*lines, b""])
    return merged if syntax.parse(merged) else None


def _edits(
    base: Sequence[ast.stmt], mine: Sequence[ast.stmt], theirs: Sequence[ast.stmt], my_lines: list[bytes]
) -> list[_Edit] | None:
    """Return what makes their module or class body hold my new and edited statements. Mine win over theirs."""
    if mine and mine[0].col_offset != theirs[0].col_offset:
        return None
    in_base, in_mine, in_theirs = _by_key(base), _by_key(mine), _by_key(theirs)
    edits = [_Edit(*_span(in_theirs[key]), []) for key in (in_base.keys() - in_mine.keys()) & in_theirs.keys()]
    # A new statement goes after the nearest one before it that they have too.
    place = _span(theirs[0])[0]
    for key, statement in in_mine.items():
        old, their = in_base.get(key), in_theirs.get(key)
        is_edited = old is None or ast.dump(old) != ast.dump(statement)
        if is_edited and isinstance(statement, ast.ClassDef) and isinstance(their, ast.ClassDef):
            inner = _edits(old.body if isinstance(old, ast.ClassDef) else [], statement.body, their.body, my_lines)
            if inner is None:
                return None
            edits += inner
            if not isinstance(old, ast.ClassDef) or _header_code(old) != _header_code(statement):
                edits.append(_Edit(*_header_span(their), my_lines[slice(*_header_span(statement))]))
        elif is_edited and their:
            edits.append(_Edit(*_span(their), my_lines[slice(*_span(statement))]))
        elif is_edited:
            edits.append(_Edit(place, place, [b"", *my_lines[slice(*_span(statement))]]))
        if their:
            place = _span(their)[1]
    return edits


def _by_key(statements: Sequence[ast.stmt]) -> dict[str, ast.stmt]:
    """Index statements by what stays the same when one is edited: the name that it defines, or else all its code."""
    found: dict[str, ast.stmt] = {}
    for statement in statements:
        if isinstance(statement, syntax.Definition):
            found[statement.name] = statement
        elif isinstance(statement, ast.Assign):
            found[ast.dump(statement.targets[0])] = statement
        elif isinstance(statement, ast.If):
            found[ast.dump(statement.test)] = statement
        else:
            found[ast.dump(statement)] = statement
    return found


def _span(statement: ast.stmt) -> tuple[int, int]:
    return syntax.first_line(statement) - 1, statement.end_lineno or statement.lineno


def _header_span(node: ast.ClassDef) -> tuple[int, int]:
    return syntax.first_line(node) - 1, syntax.first_line(node.body[0]) - 1


def _header_code(node: ast.ClassDef) -> list[str]:
    return list(map(ast.dump, [*node.decorator_list, *node.bases, *node.keywords]))
