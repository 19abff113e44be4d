"""Keeps a million results small, by letting them share the values that they have in common."""

import sys
from collections.abc import Hashable, Iterator
from typing import Any, TypeVar

from npumatrix.store.events import Result

V = TypeVar("V")
K = TypeVar("K", bound=Hashable)


class Numbering(dict[K, int]):
    """Gives each new key the next number."""

    def __missing__(self, key: K) -> int:
        number = self[key] = len(self)
        return number

    def rows(self) -> Iterator[tuple[int, K]]:
        return enumerate(self)


class Sharing:
    """Holds one copy of each value. Whoever changes a result must replace such a value, and never edit it."""

    def __init__(self) -> None:
        self._values: dict[Any, Any] = {}
        self._durations: dict[float, float] = {}
        self._dicts: dict[tuple[Any, ...], dict[str, Any]] = {}

    def one(self, value: V) -> V:
        return self._values.setdefault(value, value)  # type: ignore[no-any-return]

    def share(self, result: Result) -> None:
        one = self._values.setdefault
        result.id = sys.intern(result.id)
        result.process = one(result.process, result.process)
        result.seconds = self._durations.setdefault(result.seconds, result.seconds)
        if result.message:
            result.message = one(result.message, result.message)
        if result.dtype:
            result.dtype = one(result.dtype, result.dtype)
        if result.entry:
            result.entry = one(result.entry, result.entry)
        if result.marks:
            result.marks = one(result.marks, result.marks)
        if result.calls is not None:
            result.calls = self._one_dict(result.calls)
        if result.checks is not None:
            result.checks = self._one_dict(result.checks)
        if result.values is not None:
            result.code, result.values = one(result.code, result.code), self._one_dict(result.values)

    def _one_dict(self, given: dict[str, V]) -> dict[str, V]:
        shared = self._dicts.get(tuple(given.items()))
        if shared is None:
            items = tuple(self.one((self.one(key), self.one(value))) for key, value in given.items())
            shared = self._dicts[items] = dict(items)
        return shared
