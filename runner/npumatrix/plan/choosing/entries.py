"""Matching a suite's `tests` entries (files, folders, globs and node ids) against a source's files."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from wcmatch import glob

from npumatrix.config.models import PATCHED
from npumatrix.inside.linking import is_selected

IsTest = Callable[[str], bool]

_GLOB_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX


@dataclass
class Pick:
    """What to run of one file."""

    whole: bool = False
    # The entries that name this file, or tests in it.
    selectors: list[str] = field(default_factory=list)


def is_test_file(path: str) -> bool:
    """Return whether pytest takes a file for a test file by default."""
    name = posixpath.basename(path)
    return name.endswith("_test.py") or (name.startswith("test_") and name.endswith(".py"))


def split(entry: str) -> tuple[str, str]:
    """Return an entry's path, and the rest of a node id with its leading "::"."""
    path, separator, node = entry.partition("::")
    return posixpath.normpath(path), separator + node


def covers(entry: str, file: str, is_test: IsTest = is_test_file) -> bool:
    """Return whether an entry picks a file. Folders and wildcards pick only test files."""
    path = split(entry)[0]
    if path == file:
        return True
    names_the_file = path.endswith(".py") and not path.endswith("*.py")
    if names_the_file and _matches(path, file):
        return True
    return holds(path, file) and is_test(file)


def holds(entry: str, path: str) -> bool:
    """Return whether a path of any kind is one that an entry names, or lies in a folder that it names."""
    own = split(entry)[0]
    if own in (".", PATCHED, path) or path.startswith(f"{own}/"):
        return True
    return _matches(own, path) or _matches(f"{own}/**", path)


def reaches(entry: str, folder: str) -> bool:
    """Return whether an entry could pick a file below a folder whose content is not known yet."""
    if holds(entry, folder):
        return True
    pattern, names = split(entry)[0].split("/"), folder.split("/")
    for step, name in zip(pattern, names, strict=False):
        if "**" in step:
            return True
        if step != name and not _matches(step, name):
            return False
    return len(pattern) > len(names)


def any_holds(entries: Iterable[str], path: str) -> bool:
    return any(holds(entry, path) for entry in entries)


def any_reaches(entries: Iterable[str], folder: str) -> bool:
    return any(reaches(entry, folder) for entry in entries)


def paths_of(entries: Iterable[str]) -> list[str]:
    """Return the paths that some entries name, each once."""
    return list(dict.fromkeys(split(entry)[0] for entry in entries))


def pick(
    entries: Iterable[str], files: Sequence[str], is_test: IsTest = is_test_file
) -> tuple[dict[str, Pick], list[str]]:
    """Return what to run of each file, and the entries that match no file."""
    # A rerun can name a hundred thousand tests of one file, so each path is matched once.
    by_path: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        by_path[split(entry)[0]].append(entry)
    known = set(files)
    picks: dict[str, Pick] = defaultdict(Pick)
    absent = []
    for path, written in by_path.items():
        matched = [path] if path in known else [file for file in files if covers(path, file, is_test)]
        if not matched:
            absent += written
        nodes = [split(entry)[1] for entry in written]
        for file in matched:
            picks[file].whole |= "" in nodes
            picks[file].selectors += [file + node for node in nodes if node or file == path]
    for chosen in picks.values():
        chosen.selectors = list(dict.fromkeys(chosen.selectors))
    return dict(picks), absent


def narrow(picks: dict[str, Pick], targets: Iterable[str]) -> dict[str, Pick]:
    """Return what both a suite and the command line ask for."""
    narrowed = {}
    # The suite has already decided which files are tests.
    asked_for, _ = pick(targets, list(picks), is_test=lambda file: True)
    for file, asked in asked_for.items():
        own = picks[file]
        if asked.whole:
            narrowed[file] = own
        elif own.whole:
            narrowed[file] = asked
        elif shared := _shared(own.selectors, asked.selectors):
            narrowed[file] = Pick(False, shared)
    return narrowed


def _shared(own: list[str], asked: list[str]) -> list[str]:
    """Of each two selectors of which one holds the other, return the narrower."""
    shared = []
    for one in own:
        for other in asked:
            if is_selected(other, one):
                shared.append(other)
            elif is_selected(one, other):
                shared.append(one)
    return shared


def _matches(pattern: str, path: str) -> bool:
    compiled = _compiled(pattern)
    return bool(compiled and compiled.match(path))


@functools.lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str] | None:
    """Compile a glob as a shell reads it: only ** crosses folders. Return None for a plain path."""
    if not glob.is_magic(pattern, flags=_GLOB_FLAGS):
        return None
    # A shell takes the ** of `test/**.py` for a single star. Its writer means every folder.
    spelled_out = re.sub(r"\*\*(?=[^/*])", "**/*", pattern)
    (expression,), _ = glob.translate(spelled_out, flags=_GLOB_FLAGS)
    return re.compile(expression)
