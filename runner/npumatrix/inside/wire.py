"""Everything that the runner and a test process say to each other. Both sides import this one definition.

Down go a `Request`, as a line on the server's standard input, and its task, as a file. Up come events, as lines of JSON
that name their class in "kind". Only the runner checks what it receives, because only that side can have been
disturbed by a test: see `execute/servers/decoding.py`.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Union

from .observing.facts import Comparison, Observation

TestOutcome = Literal["passed", "xfailed", "skipped", "failed", "error"]
TestPhase = Literal["setup", "call", "teardown", "patch"]
# "memory": the task passed its own limit. "host-memory": it was within that, but the host was about to run out.
ExitCause = Literal["exit", "timeout", "memory", "host-memory", "poisoned", "lost"]
# Whether a passing test would notice a wrong result of an API: see docs/proof.md.
Check = Literal["noticed", "unnoticed", "no-values", "unspecified", "inconclusive"]
# How `triage` has some tests run again: see examining/plugin.py. With "plain", they only run.
Procedure = Literal["plain", "examine", "on-cpu"]
# Among what the CPU could not take over: the tensors that a file made on the device before its first test.
THE_IMPORT = "the file's import"
# The file in a task's folder with which the runner answers `ReadyToCheck`.
CHECKS_FILE = "checks.json"
# Likewise for `InputWanted`: a line that the user has typed, or nothing at the end of the input.
INPUT_FILE = "input"
# Likewise for `ChipsWanted`. It is empty.
CHIPS_FILE = "chips"
# Starts each line that a server writes, and is followed by the number of the request that the line belongs to.
LINE_MARK = b"npumatrix "
# A file with fewer tests than this is never shared among shards.
FEWEST_TESTS_SHARED = 100
# Limits on dividing a long file among idle chips.
FEWEST_TESTS_IN_PART = 4
MOST_PARTS = 32
# Seconds for which a process that has finished waits for the children that its tests left behind.
GRACE_FOR_CHILDREN = 5


# What the runner asks for.


@dataclass
class Request:
    """How to start one task."""

    number: int
    task_file: str
    cwd: str
    variables: dict[str, str]
    # Seconds for the collection, and for each test.
    timeout: float
    # The bytes that the task may use, together with its children.
    memory: int
    on_device: bool
    # The steps to take before forking: see process/steps.py. With none, a fresh interpreter starts.
    preload: list[str]
    # The sets of libraries whose complete teardown has already been seen to go well: see process/leaving.py.
    torn_down: list[str]
    # A shorter limit for each test, in a file's turn within a budget. A test that overruns it is not to blame.
    patience: float | None = None
    # The chips are not leased yet: see device/gate.py.
    must_ask_for_chips: bool = False


@dataclass
class Task:
    """What a process is to do."""


@dataclass
class RunTests(Task):
    """Run the tests of one file."""

    root: str
    # A folder of the process's own.
    work: str
    file: str
    on_device: bool
    # The folder through which the file was found. None if the file itself was named, which overrides ignore rules.
    found_in: str | None

    # Which of the file's tests the run is about.
    whole: bool
    selectors: list[str]
    functions: list[str]
    keyword: str
    # The globs of `--api`.
    wanted_apis: list[str]
    # Which of those this process runs: its part of a split file, without what is done, or just some after a restart.
    part: int
    parts: int
    done: list[str]
    only: list[str]
    # What the numbered parameters of those ids stood for in an earlier process: see testing/identity.py.
    identities: dict[str, str]

    # The APIs that a test's name may refer to, and others that are only watched for.
    apis: list[str]
    also_watched: list[str]
    map: dict[str, list[str]]
    aliases: dict[str, str]
    observe: bool
    # Test files whose patch failed, and why.
    unpatched: dict[str, str]
    # The `DisabledGroup`s that may name tests of this file. `chip` decides which apply.
    disabled: Sequence[Sequence[Any]]
    chip: str
    disabled_only: bool

    # The shard that runs the file if it has too few tests to share. `part` of `parts` is this shard's place.
    home_part: int = 0
    # It begins at the first of `begin_at` that the file has, and ends before the next of `part_starts`.
    begin_at: list[str] = field(default_factory=list)
    part_starts: list[str] = field(default_factory=list)
    # If there are any, it runs just those of these tests that the file still has.
    failed_before: list[str] = field(default_factory=list)
    # It hands back its remaining tests after `turn` seconds, or once they are expected to take over `divide_above`.
    turn: float | None = None
    divide_above: float | None = None
    # After its tests, it asks which to run again with spoiled results. A process may be there for that alone.
    check_values: bool = False
    run_tests: bool = True
    # As pytest's -x, -s and --pdb. Only if somebody attends does `breakpoint()` wait, and never in a mere repeat.
    exit_first: bool = False
    show_output: bool = False
    pdb: bool = False
    is_attended: bool = False
    is_repeat: bool = False
    # For `triage`: what to do with each test, and the files that are to differ from the tree's. None removes one.
    procedure: Procedure = "plain"
    edits: dict[str, str | None] = field(default_factory=dict)


@dataclass
class CheckValues(Task):
    """For each API, run these tests again in turn, until one notices that its results are spoiled."""

    tests: dict[str, list[str]]
    # Test id -> the time limit of each of its reruns.
    seconds: dict[str, float]


@dataclass
class ProbeChips(Task):
    """Have each visible chip compute."""

    chips: int


@dataclass
class LookUpApis(Task):
    """Find out which of these APIs do not exist."""

    apis: list[str]
    aliases: dict[str, str]


# What comes back.


@dataclass
class Reason:
    """One of our own messages, as the code and values of a template in `messages/testing.py`."""

    code: str
    values: dict[str, str] = field(default_factory=dict)


@dataclass
class Preloaded:
    """The task is about to be forked from a server that has taken these steps."""

    steps: list[str]
    # Why the rest were not taken first, if any were left.
    obstacle: str = ""


@dataclass
class Printed:
    """Part of the task's output."""

    text: str


@dataclass
class Shown:
    """Output that the user is to see at once."""

    text: str


@dataclass
class PrintedByFailure:
    """The last lines that were printed by the test whose failure is the next event."""

    text: str


@dataclass
class InputWanted:
    """The process waits for a line from the user. No time limit applies until `Answered`."""


@dataclass
class ChipsWanted:
    """The process waits for its chips to be leased. No time limit applies until `Answered`."""


@dataclass
class Answered:
    pass


@dataclass
class DebuggerEntered:
    pass


@dataclass
class DebuggerQuit:
    """The user wants no more tests. The process ends in the midst of the running one."""


@dataclass
class NeedsFreshProcess:
    """The file changed something that the preloaded modules have already read. The process has ended itself."""

    why: str


@dataclass
class FileEnded:
    """The file, or a part of it, has an outcome of its own: it could not be collected, or skipped itself."""

    outcome: Literal["skipped", "error"]
    phase: Literal["collection", "patch"] = "collection"
    reason: Reason | None = None
    details: str = ""


@dataclass
class TestsFound:
    # Every chosen test of the file, and those that this process will report.
    tests: list[str]
    mine: list[str]
    # How many tests the file has, chosen or not, and the selectors that match none of them.
    found: int
    unmatched: list[str]
    # Test id -> the APIs of its markers.
    marks: dict[str, list[str]]
    identities: dict[str, str]
    # In a run of only the disabled tests: test id -> its key in the list.
    disabled_entries: dict[str, str]
    # In a shard: names all the chosen tests, of which `tests` may be only this shard's.
    digest: str = ""


@dataclass
class TestBegan:
    id: str


@dataclass
class Seen:
    """What the running test has been seen to do so far, sent in case its process dies."""

    observation: Observation


@dataclass
class Failing:
    """The running test has failed in one phase or subtest, sent in case its process dies."""

    message: str


@dataclass
class TestEnded:
    id: str
    outcome: TestOutcome
    phase: TestPhase = "call"
    reason: Reason | None = None
    details: str = ""
    seconds: float = 0.0
    # It passed only when a plug-in of the source ran it again.
    flaky: bool = False
    observation: Observation = field(default_factory=Observation)
    comparison: Comparison | None = None


@dataclass
class FailedLater:
    """Something has failed that a test left behind when it ended, or, if `id` is empty, that belongs to no test."""

    id: str
    reason: Reason
    details: str


@dataclass
class HandedBack:
    """The process will end before its remaining tests, which are for another to run."""


@dataclass
class ReadyToCheck:
    """Every test has its result, and the process waits for `CheckValues`."""


@dataclass
class RerunBegan:
    """From the first of these on, whatever goes wrong in the process may be the doing of a rerun."""

    id: str
    api: str
    # Its time limit.
    seconds: float


@dataclass
class RerunsEnded:
    id: str
    api: str
    check: Check


@dataclass
class Repeated:
    """A test that has its result has been run a few more times."""

    id: str
    results: list[TestEnded]
    is_device_started: bool


@dataclass
class RanOnCpu:
    """A test has been run with its operators computed on the CPU. For the file's import, there is no result."""

    id: str
    result: TestEnded | None
    # What the device may have computed all the same.
    out_of_reach: list[str]


@dataclass
class OperatorBlamed:
    """The last of these stands, also if the process dies. "" blames the device alone, and None nothing."""

    id: str
    operator: str | None


@dataclass
class Poisoned:
    """The process can no longer be trusted to compute. Its supervisor ends it."""

    why: str


@dataclass
class Unresolved:
    """APIs that are in no module that the tests loaded."""

    apis: list[str]


@dataclass
class InterfaceMissing:
    """A private interface is absent: see `private/`."""

    name: str
    consequence: str


@dataclass
class TorchImported:
    """A probe has imported torch and torch_npu, so any failure after this lies with the chip."""


@dataclass
class ProbeFailed:
    text: str


@dataclass
class ApisMissing:
    """The APIs that do not exist, each with the nearest name that does."""

    apis: dict[str, str]


@dataclass
class TaskFinished:
    """The task is done, and its process is about to exit."""

    # pytest's exit status.
    status: int
    # Names the set of libraries that the process has loaded.
    libraries: str


@dataclass
class Malformed:
    """Stands for a line that could not be read as an event."""

    text: str


@dataclass
class MemoryUse:
    """In bytes: what a task was allowed, the most that it used, and the least that its host had left meanwhile."""

    limit: int = 0
    peak: int = 0
    least_available: int = 0


@dataclass
class Exited:
    """The task's process has ended. This is the last event of every request."""

    # The exit status, or minus the signal. None if the process was ended, or lost with its server.
    status: int | None
    cause: ExitCause = "exit"
    stacks: str = ""
    output: str = ""
    memory: MemoryUse = field(default_factory=MemoryUse)


Event = Union[
    Preloaded,
    Printed,
    Shown,
    PrintedByFailure,
    InputWanted,
    ChipsWanted,
    Answered,
    DebuggerEntered,
    DebuggerQuit,
    NeedsFreshProcess,
    FileEnded,
    TestsFound,
    TestBegan,
    Seen,
    Failing,
    TestEnded,
    FailedLater,
    HandedBack,
    ReadyToCheck,
    RerunBegan,
    RerunsEnded,
    Repeated,
    RanOnCpu,
    OperatorBlamed,
    Poisoned,
    Unresolved,
    InterfaceMissing,
    TorchImported,
    ProbeFailed,
    ApisMissing,
    TaskFinished,
    Malformed,
    Exited,
]

_to_json = json.JSONEncoder(default=vars, separators=(",", ":")).encode


def encode(message: Request | Task | Event) -> bytes:
    """Return a message as JSON on one line, without the line's end."""
    return _to_json({"kind": type(message).__name__, **vars(message)}).encode()


def decode_request(line: bytes) -> Request:
    fields = json.loads(line)
    del fields["kind"]
    return Request(**fields)


def decode_task(content: bytes) -> Task:
    fields = json.loads(content)
    kinds = {kind.__name__: kind for kind in Task.__subclasses__()}
    return kinds[fields.pop("kind")](**fields)
