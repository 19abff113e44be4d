"""One API in one environment. `judging` fills it in."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Literal

from npumatrix import messages
from npumatrix.base.text import headline
from npumatrix.inside import input_kinds
from npumatrix.messages import Message, translation
from npumatrix.store.events import Claim, Device, Result
from npumatrix.verdict.cells import proof, words
from npumatrix.verdict.cells.dtypes import DtypeVerdict
from npumatrix.verdict.cells.inputs import InputVerdict
from npumatrix.verdict.cells.proof import Proof
from npumatrix.verdict.cells.words import Status, Word

Grade = Literal["compared", "tested", "exercised", "none"]

NO_REASON = Message("")


@dataclass(frozen=True, slots=True)
class Circumstances:
    """What bears on a cell apart from its own tests."""

    # The suites that observe calls.
    watching: Container[str] = ()
    # The run meant to test the API here, or the support docs list it.
    expected: bool = False
    # Passing tests of other APIs called it.
    exercised: bool = False
    # The run ended before it had a plan.
    unplanned: bool = False
    # The budget left out some tests of the environment, and those may be about it.
    out_of_time: bool = False
    # Some test, whatever it is about, saw it return on the column's device.
    returned: bool = False
    # The column is about the NPU, so the CPU's copies of device-generic tests say nothing there.
    about_npu: bool = False


@dataclass(slots=True)
class Cell:
    # For tests that are about no known API, their file.
    api: str
    env: str
    device: Device
    is_file: bool = False
    tests: Sequence[Result] = field(default_factory=list)
    circumstances: Circumstances = Circumstances()
    word: Word = words.NOT_APPLICABLE
    # Why it is not a plain pass.
    why: Message = NO_REASON
    proof: Proof | None = None
    # Its tests by outcome. Disabled and deselected tests are among the skipped.
    counts: Counter[str] = field(default_factory=Counter)
    flaky: int = 0
    # The API does not exist in this environment.
    missing: bool = False
    grade: Grade = "none"
    dtypes: dict[str, DtypeVerdict] = field(default_factory=dict)
    gradient_dtypes: dict[str, DtypeVerdict] = field(default_factory=dict)
    # By kind of input, such as "nan" or "out+non-contiguous".
    inputs: dict[str, InputVerdict] = field(default_factory=dict)
    gradient_inputs: dict[str, InputVerdict] = field(default_factory=dict)
    # The aten operators that torch_npu computed on the CPU for it.
    fallbacks: tuple[str, ...] = ()
    # A passing test asked for float64 and got float32.
    downcast: bool = False
    disabled: int = 0
    deselected: int = 0
    # Tests that crashed or hung, and then passed on a retry.
    recovered_crashes: int = 0
    # A suite names the API in `apis`, or in `unsupported`. Or the CPU is its right place.
    listed: bool = False
    declared: bool = False
    on_cpu: bool = False
    # What this version's support docs say of the API. None if they do not list it.
    claim: Claim | None = None
    # The run read this version's support docs.
    docs_were_read: bool = False
    # The conformance suite has a test of it.
    has_comparisons: bool = False
    # Were it not for `troubled`, its word would be that of a cell with proof.
    is_proven_but_for_troubles: bool = False
    # Those of its tests that failed, or could not be run.
    troubled: Sequence[Result] = ()
    # Of those, the failures that count against the API, and those of the CPU's copies, which never do.
    failures: Sequence[Result] = ()
    failures_on_cpu: Sequence[Result] = ()
    # Other tests that called it and failed, with no API known to be at fault.
    doubted_by: Sequence[Result] = ()

    @property
    def status(self) -> Status:
        return self.word.status

    @property
    def reason(self) -> str:
        """`why`, in English."""
        return self.why.text

    @property
    def skips(self) -> int:
        """How many tests were skipped, disabled or deselected, or failed as expected."""
        return self.counts["skipped"] + self.xfailed

    @property
    def xfailed(self) -> int:
        return self.counts["xfailed"]

    @property
    def limits(self) -> list[str]:
        """The kinds of input that the device refuses."""
        return [name for name, verdict in self.inputs.items() if verdict == "unsupported"]

    @property
    def untried_inputs(self) -> list[str]:
        """The kinds of input without a result. Empty if the conformance suite has no test of the API."""
        if not self.has_comparisons:
            return []
        return [kind for kind in input_kinds.KINDS if kind not in self.inputs and kind not in self.gradient_inputs]

    @property
    def proven(self) -> bool:
        return self.word.is_green

    @property
    def has_proof(self) -> bool:
        """Whether its passing tests prove the API, whatever became of the others."""
        return proof.is_proven(self.proof, self.device)

    @property
    def unsupported(self) -> bool:
        """Whether the API refuses, as its suite declares."""
        return self.status == "unsupported"


def message_of(test: Result) -> str:
    """Return a test's message, in today's words if it is one of ours."""
    if not test.code and translation.current() == translation.ENGLISH:
        return test.message
    return messages.word(test.code, test.values, test.message)


def headline_of(test: Result) -> Message:
    """Return the first line of a test's message."""
    line = headline(message_of(test))
    # Where our wording goes on after that line, its code would bring back what was cut off.
    if test.code and messages.word(test.code, test.values, "") == line:
        return Message(line, test.code, test.values)
    return Message(line)
