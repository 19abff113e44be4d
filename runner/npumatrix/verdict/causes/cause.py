"""A cause: the failures that one fix would end."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from npumatrix.store.events import Result
from npumatrix.store.findings import Culprit, Onset, Origin


@dataclass(frozen=True)
class Cause:
    # It is the same in every run and version. A part that `triage` has split off has a suffix after a "-".
    id: str
    # One line of the error, as it was written.
    summary: str
    # The best example comes first.
    tests: Sequence[Result]
    origin: Origin = "unknown"
    culprit: Culprit = field(default_factory=Culprit)
    onset: Onset = field(default_factory=Onset)
    # The APIs whose cells it turns red, those with the most failures first.
    apis: tuple[str, ...] = ()
    # The earlier run since which it has been there. Empty if the run before did not have it.
    since: str = ""
    # How many of its results waivers cover.
    waived: int = 0
    # The ids of other causes that are counted in this one, since they have the same culprit.
    joined: tuple[str, ...] = ()

    @property
    def envs(self) -> list[str]:
        return list(dict.fromkeys(test.env for test in self.tests))

    @property
    def is_known(self) -> bool:
        return self.waived == len(self.tests)

    @property
    def is_new(self) -> bool:
        return not self.since and not self.is_known
