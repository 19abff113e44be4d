"""Reading the file names in a diff's headers, as `patch -p1` does."""

import codecs
import os
import re

from npumatrix.base.errors import SetupError

_QUOTED = rb'"(?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*"'


class PatchError(SetupError):
    """A patch cannot be read, or does not apply."""


def read_side(field: bytes) -> str | None:
    """Return the path that follows `--- ` or `+++ `, or None for /dev/null."""
    name, tab, _ = field.strip(b" \r").partition(b"\t")
    if quoted := re.match(_QUOTED, name):
        name = quoted[0]
    elif not tab:
        # As in GNU patch, only a tab after a name protects the spaces in it.
        name = name.partition(b" ")[0]
    name = name.rstrip()
    return None if name == b"/dev/null" else _strip_first_folder(name)


def read_git_names(field: bytes, moved_to: bytes | None) -> tuple[str, str]:
    """Read the two names that follow `diff --git `, whatever their prefixes.

    Names may hold spaces. They are then told apart by being equal, or by the name in `rename to` or `copy to`.
    """
    if two := re.fullmatch(rb"(%s|[^\s\"]+) (%s|[^\s\"]+)" % (_QUOTED, _QUOTED), field):
        return _strip_first_folder(two[1]), _strip_first_folder(two[2])
    for space in re.finditer(b" ", field):
        old, new = field[: space.start()], field[space.end() :]
        expected = _unquoted(old).partition(b"/")[2] if moved_to is None else _unquoted(moved_to)
        prefix, _, rest = _unquoted(new).partition(b"/")
        if expected and rest == expected and b" " not in prefix:
            return _strip_first_folder(old), _strip_first_folder(new)
    raise PatchError(f'cannot tell the two names in "diff --git {os.fsdecode(field)}" apart')


def _unquoted(name: bytes) -> bytes:
    if re.fullmatch(_QUOTED, name):
        return codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return name


def _strip_first_folder(written: bytes) -> str:
    name = os.fsdecode(_unquoted(written))
    path = name.partition("/")[2]
    if name.startswith("/") or path.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise PatchError(f"{name} leaves the target folder. Write a relative path without '..'")
    if not path:
        raise PatchError(f'"{name}" has no leading folder to strip. Write paths as a/FILE and b/FILE')
    return os.path.normpath(path)
