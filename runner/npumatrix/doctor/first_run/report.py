"""All that a first run has found so far, and what that amounts to."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from npumatrix.base.errors import Exit
from npumatrix.doctor.first_run.assumptions import ASSUMPTIONS, Assumption
from npumatrix.doctor.first_run.findings import Answer, Transcript
from npumatrix.messages.translation import tr_later


class AssumptionVerdict(StrEnum):
    CONFIRMED = tr_later("confirmed")
    REFUTED = tr_later("refuted")
    NOT_CHECKED = tr_later("not checked")


@dataclass
class CheckedAssumption:
    """One assumption, with what its check found."""

    assumption: Assumption
    finding: Answer = field(default=Answer(None, "The first run ended before this check did."))
    evidence: list[Transcript] = field(default_factory=list)


@dataclass
class FirstRunReport:
    command: str
    env: str
    started: str
    # Why no real chip was under the run. Empty if one was.
    why_not_hardware: str
    entries: list[CheckedAssumption] = field(default_factory=lambda: list(map(CheckedAssumption, ASSUMPTIONS)))
    # What the host and the environment say of themselves, and how many faults `doctor` found in them.
    host: list[Transcript] = field(default_factory=list)
    faults: int = 0
    debug_log: str = ""
    finished: bool = False

    def verdict(self, entry: CheckedAssumption) -> AssumptionVerdict:
        """Return the verdict on an assumption. Only hardware can confirm or refute one."""
        if self.why_not_hardware or entry.finding.holds is None:
            return AssumptionVerdict.NOT_CHECKED
        return AssumptionVerdict.CONFIRMED if entry.finding.holds else AssumptionVerdict.REFUTED

    @property
    def counts(self) -> Counter[AssumptionVerdict]:
        return Counter(map(self.verdict, self.entries))

    @property
    def exit_status(self) -> Exit:
        if not self.finished:
            return Exit.INCOMPLETE
        # Few hosts can check everything, so an unchecked assumption must not hide a refuted one.
        if self.counts[AssumptionVerdict.REFUTED]:
            return Exit.FAILED
        required = [entry for entry in self.entries if not entry.assumption.needs_a_fault]
        if self.faults or any(self.verdict(entry) != AssumptionVerdict.CONFIRMED for entry in required):
            return Exit.INCOMPLETE
        return Exit.GOOD
