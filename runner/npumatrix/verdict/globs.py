"""Matching a name against tens of thousands of globs, in a time that hardly grows with their number."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from typing import Generic, TypeVar

T = TypeVar("T")

# For bytes.translate, which splits a name into words several times as fast as a pattern does.
_KEEP_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))
_WILDCARD_OR_SET = re.compile(r"[*?]|\[.*\]")
# Runs of a glob's text that touch no wildcard, and so are whole in every name that it matches.
_WHOLE_WORD = re.compile(rb"(?<![\w*])\w+(?![\w*])")


def has_wildcards(glob: str) -> bool:
    return "*" in glob or "?" in glob


def matches(glob: str, name: str) -> bool:
    """Whether a glob matches a name. Brackets match themselves, as in `test_x[float64]`, or a set of characters."""
    if "?" in glob:
        if fnmatch.fnmatchcase(name, glob.replace("[", "[[]")):
            return True
    elif matches_stars(glob, name):
        return True
    return "[" in glob and _fits_around_sets(glob, name) and fnmatch.fnmatchcase(name, glob)


def matches_stars(glob: str, text: str) -> bool:
    """Whether a glob matches a text, with "*" as the only wildcard. Unlike fnmatch, it compiles nothing."""
    if "*" not in glob:
        return glob == text
    first, *middle, last = glob.split("*")
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in middle:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return text.endswith(last, position)


def _fits_around_sets(glob: str, name: str) -> bool:
    """A quick test that spares most globs from being compiled."""
    return matches_stars(_WILDCARD_OR_SET.sub("*", glob), name)


class GlobIndex(Generic[T]):
    """Finds the values of the globs that match a name.

    Each glob is filed under the rarest word that a name must hold to match it, so that a name is tried only against
    the few globs that share a word with it. A word is a run of letters and digits, with or without its underscores.
    """

    def __init__(self, globs: Iterable[tuple[str, T]]) -> None:
        self._exact: dict[str, list[T]] = defaultdict(list)
        self._by_word: dict[bytes, list[tuple[str, T]]] = defaultdict(list)
        self._wordless: list[tuple[str, T]] = []
        # Splitting names at their underscores doubles the cost, and most lists of globs can do without it.
        self._needs_parts = False
        required = []
        frequency: Counter[bytes] = Counter()
        for glob, value in globs:
            if has_wildcards(glob) or "[" in glob:
                words, parts = _required_words(glob)
                required.append((glob, value, words, parts))
                frequency.update({*words, *parts})
            else:
                self._exact[glob].append(value)
        for glob, value, words, parts in required:
            if words or parts:
                rarest = min(words + parts, key=frequency.__getitem__)
                self._by_word[rarest].append((glob, value))
                self._needs_parts |= rarest not in words
            else:
                self._wordless.append((glob, value))

    def find(self, name: str) -> list[T]:
        found = list(self._exact.get(name, ()))
        candidates = list(self._wordless)
        if self._by_word:
            for word in self._by_word.keys() & self._words_in(name):
                candidates += self._by_word[word]
        for glob, value in candidates:
            if matches(glob, name):
                found.append(value)
        return found

    def candidates_among(self, names: Set[str]) -> set[str]:
        """Return the names for which `find` may find something."""
        if self._wordless:
            return set(names)
        found = self._exact.keys() & names
        if self._by_word:
            is_unrelated = self._by_word.keys().isdisjoint
            found.update(name for name in names if not is_unrelated(self._words_in(name)))
        return found

    def _words_in(self, name: str) -> list[bytes]:
        spaced = name.encode(errors="replace").translate(_KEEP_WORDS)
        if self._needs_parts:
            return spaced.split() + spaced.replace(b"_", b" ").split()
        return spaced.split()


def _required_words(glob: str) -> tuple[list[bytes], list[bytes]]:
    """Return the words that every match holds: those with their underscores, and the parts between underscores."""
    plain = _WILDCARD_OR_SET.sub("*", glob).encode(errors="replace")
    return _WHOLE_WORD.findall(plain), _WHOLE_WORD.findall(plain.replace(b"_", b" "))
