"""Reading the file names in a diff's headers, as `patch -p1` does."""

import codecs
import os
import re
from typing import NamedTuple

from npumatrix.base.errors import SetupError

_QUOTED = rb'"(?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*"'
_TIME_AFTER_SPACE = re.compile(rb"(\S+) +(\d{4}-\d\d-\d\d .*|[A-Z][a-z]{2} [A-Z][a-z]{2} .*|\(.*\))")
# `diff -N` dates a file that does not exist at the start of 1970, in the local time zone.
_EPOCH = re.compile(rb"(1969-12-31|1970-01-01) [\d:.]+( [+-]\d{4})?|(Wed Dec 31 [\d:]+ 1969|Thu Jan +1 [\d:]+ 1970)")
_NEAR_EPOCH = re.compile(rb"(?<![\d.])(1969|1970)(?!\d)")


class PatchError(SetupError):
    """A patch cannot be read, or does not apply."""


class Side(NamedTuple):
    """A `---` or `+++` line."""

    # None stands for /dev/null.
    path: str | None
    dated_at_epoch: bool = False
    # It has spaces that no tab or quotes protect. GNU patch would read it only up to the first.
    is_ambiguous: bool = False


def read_side(field: bytes) -> Side:
    """Read what follows `--- ` or `+++ `."""
    name, tab, time = field.strip(b" \r").partition(b"\t")
    if quoted := re.match(_QUOTED, name):
        name, time = quoted[0], name[quoted.end() :] + time
    elif not tab and (dated := _TIME_AFTER_SPACE.fullmatch(name)):
        name, time = dated.groups()
    at_epoch = bool(_EPOCH.fullmatch(time.strip()))
    if _NEAR_EPOCH.search(time) and not at_epoch:
        raise PatchError(f'the date "{os.fsdecode(time.strip())}" may mean that the file is absent. Write /dev/null')
    name = name.rstrip()
    if name == b"/dev/null":
        return Side(None)
    return Side(_strip_first_folder(name), at_epoch, is_ambiguous=b" " in name and not tab and not quoted)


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
