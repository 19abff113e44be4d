"""Resolves the conflicts within a list of names that both sides add to, such as torch_npu's disabled tests."""

import ast
import re

from npumatrix.sources import git
from npumatrix.subjects import syntax

_CONFLICT = re.compile(rb"^<{7} .*?\n(.*?)^\|{7} .*?\n(.*?)^={7}\n(.*?)^>{7} .*?\n", re.MULTILINE | re.DOTALL)
_NAME = re.compile(rb"""\s*("[^"]*"|'[^']*')""")

# Each line, without its comma, by the name that it starts with.
Items = dict[bytes, bytes]


def merge(base: bytes, mine: bytes, theirs: bytes, *, is_prose: bool = False) -> bytes | None:
    """Return a text with both sides' changes, or None if some conflict is more than that.

    In prose, such as the list of APIs in a docstring, any line is an item.
    """
    marked, _ = git.merge_with_markers(base, mine, theirs, showing_base=True)
    conflicts = _CONFLICT.findall(marked)
    resolve = _resolve_prose if is_prose else _resolve_code
    resolved = [resolve(base_lines, my_lines, their_lines) for their_lines, base_lines, my_lines in conflicts]
    if not conflicts or None in resolved:
        return None
    return _CONFLICT.sub(lambda _: resolved.pop(0) or b"", marked)


def _resolve_prose(*sides: bytes) -> bytes | None:
    if any(b'"""' in side for side in sides):
        return None
    lines = _merge_items(*({line.strip(): line for line in side.splitlines(keepends=True)} for side in sides))
    return None if lines is None else b"".join(lines)


def _resolve_code(base_lines: bytes, my_lines: bytes, their_lines: bytes) -> bytes | None:
    base, mine, theirs = map(_items, (base_lines, my_lines, their_lines))
    if base is None or mine is None or theirs is None or b"," not in my_lines + their_lines:
        return None
    lines = _merge_items(base, mine, theirs)
    if lines is None:
        return None
    last_comma = b"," if (their_lines or my_lines).rstrip().endswith(b",") else b""
    return b",\n".join(lines) + last_comma + b"\n" if lines else b""


def _merge_items(base: Items, mine: Items, theirs: Items) -> list[bytes] | None:
    i_added, they_added = mine.keys() - base.keys(), theirs.keys() - base.keys()
    if base.keys() - mine.keys() - theirs.keys() and i_added - they_added and they_added - i_added:
        return None  # we each replaced the same line
    merged = dict(theirs)
    for name in base | mine:
        was, my_line, their_line = (side.get(name, b"").strip() for side in (base, mine, theirs))
        if my_line in (was, their_line):
            continue
        if their_line != was:
            return None
        merged[name] = mine.get(name, b"")
    return list(filter(None, merged.values()))


def _items(text: bytes) -> Items | None:
    """Return the lines of a part of a list or a dictionary, or None unless each is one item with a name of its own."""
    items = {}
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    for line in lines:
        name = _NAME.match(line)
        lacks_comma = not line.endswith(b",") and line is not lines[-1]
        if not name or name[1] in items or lacks_comma or not _is_one_item(line):
            return None
        items[name[1]] = line.removesuffix(b",")
    return items


def _is_one_item(line: bytes) -> bool:
    match syntax.parse(b"{%s}" % line):
        case ast.Module(body=[ast.Expr(value=ast.Set(elts=[ast.Constant()]) | ast.Dict(keys=[_]))]):
            return True
    return False
