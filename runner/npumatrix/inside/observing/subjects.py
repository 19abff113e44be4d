"""The APIs that a test may be about, and whether there is still something to learn about them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .record import Evidence
from .shielded import shield

shield(globals())


class WatchedSubjects:
    def __init__(self, named: Iterable[str], entry: tuple[str, ...], home: str) -> None:
        """`home` is the place where the run's tests are meant to work."""
        self.apis = {*named, *entry}
        self.home = home
        # A test of "add" is about torch.add or Tensor.add, and one call of either settles which.
        self._alternatives: dict[str, list[str]] = {}
        if entry:
            self._alternatives[entry[0]] = list(entry)
            return
        for api in self.apis:
            self._alternatives.setdefault(api.rpartition(".")[2].strip("_").lower(), []).append(api)

    def are_proven(self, calls: Mapping[str, Evidence]) -> bool:
        """Return whether each has worked on the run's device. A later raise cannot then change its proof."""
        return all(self._is_settled(apis, calls) for apis in self._alternatives.values())

    def _is_settled(self, alternatives: list[str], calls: Mapping[str, Evidence]) -> bool:
        settled = False
        for api in alternatives:
            if api not in calls:
                continue
            if self.home in calls[api].returned_on:
                settled = True
            elif calls[api].direct:
                return False
        return settled
