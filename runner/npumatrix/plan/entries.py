"""Matching a suite's `tests` entries (files, folders, globs, node ids) against a source's files."""

import fnmatch
import functools
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from npumatrix.config.models import PATCHED
from npumatrix.inside.linking import is_selected


@dataclass
class Pick:
    whole: bool = False
    selectors: list[str] = field(default_factory=list)


def is_test_file(path: str) -> bool:
    name = posixpath.basename(path)
    return name.endswith("_test.py") or (name.startswith("test_") and name.endswith(".py"))


def split(entry: str) -> tuple[str, str]:
    """The path, and the rest of a node id with its leading "::"."""
    path, separator, node = entry.partition("::")
    return posixpath.normpath(path), separator + node


def covers(entry: str, file: str) -> bool:
    path = split(entry)[0]
    if path == file:
        return True
    if _glob(path).fullmatch(file):
        return is_test_file(file) or (path.endswith(".py") and not path.endswith("*.py"))
    below = path in (".", PATCHED) or file.startswith(f"{path}/") or _glob(f"{path}/**").fullmatch(file)
    return bool(below) and is_test_file(file)


def pick(entries: Iterable[str], files: Sequence[str]) -> tuple[dict[str, Pick], list[str]]:
    """What to run of each file, and the entries that match no file."""
    picks: dict[str, Pick] = {}
    absent, known = [], set(files)
    for entry in entries:
        path, node = split(entry)
        matched = [path] if path in known else [file for file in files if covers(entry, file)]
        if not matched:
            absent.append(entry)
        for file in matched:
            chosen = picks.setdefault(file, Pick())
            chosen.whole |= not node
            if (node or file == path) and file + node not in chosen.selectors:
                chosen.selectors.append(file + node)
    return picks, absent


def narrow(picks: dict[str, Pick], targets: Iterable[str]) -> dict[str, Pick]:
    """What both a suite and the command line ask for."""
    narrowed = {}
    for file, asked in pick(targets, list(picks))[0].items():
        own = picks[file]
        if asked.whole or own.whole:
            narrowed[file] = own if asked.whole else asked
        elif shared := [
            max(one, other, key=len)
            for one in own.selectors
            for other in asked.selectors
            if is_selected(one, other) or is_selected(other, one)
        ]:
            narrowed[file] = Pick(False, shared)
    return narrowed


@functools.cache
def _glob(pattern: str) -> re.Pattern[str]:
    """As in a shell: only ** crosses folders."""
    pieces = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.findall(r"\*\*/?|\[[^]/]+\]|.", pattern, re.DOTALL)
    classes = {part: fnmatch.translate(part)[:-2] for part in parts if part.startswith("[")}
    return re.compile("".join(pieces.get(part) or classes.get(part) or re.escape(part) for part in parts))
