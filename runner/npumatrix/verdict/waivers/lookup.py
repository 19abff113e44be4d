"""Finding the patterns that match a name, among the tens of thousands that a waivers file may have."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from npumatrix.inside import patterns
from npumatrix.inside.node_ids import TestId

T = TypeVar("T")
_ANYTHING = ""


class PatternLookup(Generic[T]):
    """Files each pattern under a part of an id that it spells out, so that a name is tried against only a few."""

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._filed: dict[str, list[tuple[str, T]]] = defaultdict(list)
        for pattern, value in entries:
            key = next(filter(patterns.is_plain, _keys_of(pattern)), _ANYTHING)
            self._filed[key].append((pattern, value))

    def find(self, name: str) -> list[T]:
        if not self._filed:
            return []
        found = []
        for key in dict.fromkeys([*_keys_of(name), _ANYTHING]):
            found += [value for pattern, value in self._filed.get(key, ()) if patterns.matches(pattern, name)]
        return found


def _keys_of(text: str) -> Iterator[str]:
    """Yield an id, its last part, and its file."""
    yield text
    if "::" in text:
        yield text.rpartition("::")[2]
        yield TestId.parse(text).file
