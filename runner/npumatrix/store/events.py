"""The journal's lines. Stored runs must stay readable: add fields with defaults, and change nothing else."""

from datetime import date
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import astuple

from npumatrix.messages import Message
from npumatrix.store.facts import Call as Call
from npumatrix.store.facts import Comparison as Comparison
from npumatrix.store.facts import Place as Place

FORMAT = 1
# That of a journal with a `Packed` line, which the first releases could not read.
PACKED_FORMAT = 2

# "sim" is the NPU path without a real chip: the simulator, or a host that has no real Ascend device nodes.
Device = Literal["npu", "cpu", "sim"]
Outcome = Literal["passed", "failed", "error", "skipped", "xfailed", "crashed", "timeout", "not-run"]
Phase = Literal["setup", "call", "teardown", "environment", "source", "patch", "collection", "exit", "interrupted"]
Check = Literal["noticed", "unnoticed", "no-values", "unspecified", "inconclusive"]
Key = tuple[str, str, str]
# Each API that a test is about, with how that is known.
Links = tuple[tuple[str, str], ...]

TEST_PHASES = frozenset({"setup", "call", "teardown"})
FAILURES = frozenset({"failed", "error", "crashed", "timeout"})
TROUBLES = FAILURES | {"not-run"}
# The outcomes of a test whose process died or had to be ended.
CRASHES = frozenset({"crashed", "timeout"})


class Record(Struct, frozen=True, omit_defaults=True):
    pass


class Port(Record, frozen=True):
    """What `port` runs in one environment: the tests that differ between two commits, as they are at `head`."""

    env: str
    source: str
    # The contributor's repository.
    origin: str
    base: str
    head: str


class Selection(Record, frozen=True):
    """What the command line picked out of the matrix."""

    envs: tuple[str, ...] = ()
    suites: tuple[str, ...] = ()
    apis: tuple[str, ...] = ()
    keyword: str = ""
    targets: tuple[str, ...] = ()
    changed: str | None = None
    overlay: bool = False
    rerun_of: str = ""
    shard: tuple[int, int] | None = None
    device: str = ""
    isolation: str = ""
    # Each source's name, and the repository or ref that replaces its own.
    sources: tuple[tuple[str, str], ...] = ()
    refs: tuple[tuple[str, str], ...] = ()
    disabled_only: bool = False
    # The absolute paths of the candidate wheels of torch_npu.
    wheels: tuple[str, ...] = ()
    # These take the place of `changed`.
    ports: tuple[Port, ...] = ()


class Column(Record, frozen=True):
    device: Device
    isolation: str = ""
    torch: str = ""
    torch_npu: str = ""


class SuitePlan(Record, frozen=True):
    envs: tuple[str, ...]
    apis: tuple[str, ...] = ()
    map: dict[str, list[str]] = {}
    observe: bool = False
    # The suite has `apis = "auto"`, so each of its units carries its own subjects.
    infers_apis: bool = False
    # APIs that are known to refuse, and APIs whose right place is the CPU.
    unsupported: tuple[str, ...] = ()
    on_cpu: tuple[str, ...] = ()
    # The ref or date of `added_since` or `changed_since`.
    since: str = ""
    builtin: str = ""


class Unit(Record, frozen=True):
    """One file of one suite in one environment."""

    env: str
    suite: str
    file: str
    # The entries of `tests` that name this file or tests in it, each of which must match somewhere.
    selectors: tuple[str, ...] = ()
    # The APIs that the file was inferred to be about.
    subjects: tuple[str, ...] = ()
    # Each test function, as written (`Class.test_x`), with those of the subjects that it is about.
    subjects_by_test: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # The test functions that `changed_since` chose, as written (`Class.test_x`). Empty means all of them.
    functions: tuple[str, ...] = ()
    # Names the file's content, as patched.
    content: str = ""

    @property
    def key(self) -> Key:
        return self.env, self.suite, self.file


class SourceRecord(Record, frozen=True):
    env: str
    name: str
    origin: str
    digest: str
    committed: bool
    commit: str = ""
    ref: str = ""


class PatchRecord(Record, frozen=True):
    env: str
    name: str
    sha256: str
    error: str = ""
    notes: tuple[str, ...] = ()
    # A hunk landed although some of its context did not match, so it may have changed the wrong lines.
    fuzzy: bool = False
    # The files that it changes. Recorded for patches to site-packages.
    targets: tuple[str, ...] = ()


class HostFacts(Record, frozen=True):
    name: str
    os: str
    arch: str
    chips: str = ""
    driver: str = ""
    # It looks like an Ascend host, but has no real device nodes.
    simulated: bool = False


class Claim(Record, frozen=True):
    """What the support docs say of an API on the 910B."""

    supported: bool | None = None
    dtypes: tuple[str, ...] = ()
    falls_back: bool = False


class Process(Record, frozen=True):
    host: str = ""
    chips: tuple[int, ...] = ()
    start: Literal["forked", "fresh", ""] = ""
    log: str = ""


class ChipTime(Record, frozen=True):
    """In seconds of one chip. A job that shares a chip counts for its fraction."""

    held: float = 0.0
    # Of that, the time of the tests themselves, and that of running them again for the value check.
    in_tests: float = 0.0
    in_checks: float = 0.0

    def __add__(self, other: "ChipTime") -> "ChipTime":
        return ChipTime(*(round(own + its, 3) for own, its in zip(astuple(self), astuple(other), strict=True)))


class WaiverRecord(Record, frozen=True):
    """One entry of a waivers file. It names its subject by exactly one of `api`, `apis`, `test` and `tests`."""

    envs: tuple[str, ...]
    reason: str
    owner: str
    expires: date
    api: str = ""
    test: str = ""
    tests: tuple[str, ...] = ()
    outcome: str = ""
    message: str = ""
    apis: tuple[str, ...] = ()
    # The one failure that it covers: see `verdict.causes.identity`.
    error: str = ""
    statement: str = ""
    subtests: tuple[str, ...] = ()
    # The one way in which its APIs' cells may fall short at sign-off.
    shortfall: str = ""


class Line(Struct, omit_defaults=True, tag_field="event", tag=str.lower, gc=False):
    pass


class Started(Line):
    format: int
    id: str
    time: str
    tool: str
    origin: Literal["run", "import", "merge"]
    columns: dict[str, Column]
    suites: dict[str, SuitePlan]
    # Every environment of the matrix, chosen or not.
    matrix: tuple[str, ...] = ()
    selection: Selection = Selection()
    config: str = ""
    command: str = ""
    # Names the content of the matrix, so that sign-off can tell whether it has changed since.
    config_digest: str = ""

    def apis_listed_for(self, env: str) -> set[str]:
        """Return the APIs that the suites of an environment name in `apis`."""
        listed: set[str] = set()
        for suite in self.suites.values():
            if env in suite.envs:
                listed.update(suite.apis)
        return listed


class Planned(Line):
    digest: str
    units: list[Unit]
    other_shards: list[Unit] = []
    sources: list[SourceRecord] = []
    patches: list[PatchRecord] = []
    # Environment -> each API in that version's support docs.
    surface: dict[str, dict[str, Claim]] = {}
    # Environment -> the test files that exist there, but that `added_since` or `changed_since` left out.
    too_old: dict[str, list[str]] = {}
    # The files of which every shard runs a slice, each with the shard that runs it alone if it has few tests.
    shared: list[tuple[Key, int]] = []


class Prepared(Line):
    """An environment is ready on a host."""

    env: str
    host: HostFacts
    fingerprint: str
    python: str
    packages: list[str]
    cann: str = ""
    # CANN's ops package, which holds the kernels and is upgraded apart from the toolkit.
    cann_ops: str = ""
    torch_build: str = ""
    image: str = ""
    patches: list[PatchRecord] = []
    # The commit that the installed torch_npu was built from, and its wheel's digest.
    torch_npu_commit: str = ""
    torch_npu_sha256: str = ""
    # The known faults of the wheel that were repaired after installing it.
    repairs: tuple[str, ...] = ()
    # The requirements files, as SOURCE:FILE, whose packages were added for some suites.
    requirements: tuple[str, ...] = ()
    # The variables that bear on torch or CANN, and the names of the inherited ones that change what tests do.
    variables: dict[str, str] = {}
    inherited: tuple[str, ...] = ()


class FileLine(Line):
    env: str
    suite: str
    file: str


class Blocked(FileLine):
    """The file was not started. `--resume` tries it again."""

    outcome: Outcome
    phase: Phase
    message: str
    # The APIs that its text mentions, if it could be read.
    marks: tuple[str, ...] | None = None
    # What the text says, for programs: see `npumatrix.messages`. Empty for a text that is not ours.
    code: str = ""
    values: dict[str, str] | None = None


class Collected(FileLine):
    tests: list[str]
    found: int
    marks: dict[str, list[str]] = {}
    unmatched: list[str] = []
    # In a run of `--disabled-only`: each test's key in the list of disabled tests.
    disabled_entries: dict[str, str] = {}
    # What the numbered parameters of the ids stand for, by which another process finds the same tests.
    identities: dict[str, str] = {}
    # In a shard: names all the chosen tests of the file, of which `tests` may be only this shard's.
    digest: str = ""


class Began(FileLine):
    id: str


class Result(FileLine):
    """A test's outcome or, when `id` is the file, the file's."""

    id: str
    outcome: Outcome
    message: str = ""
    phase: Phase = "call"
    seconds: float = 0.0
    attempt: int = 1
    flaky: bool = False
    # The APIs of the test's markers; for a file, those that its text mentions.
    marks: tuple[str, ...] = ()
    calls: dict[str, Call] | None = None
    blind_spot: str = ""
    process: Process = Process()
    # What the text says, for programs: see `npumatrix.messages`. Empty for a text that is not ours.
    code: str = ""
    values: dict[str, str] | None = None
    # For a test generated from op_db, module_db or optim_db: the APIs of its entry.
    entry: tuple[str, ...] = ()
    # The dtype that the test was generated for, such as "float16".
    dtype: str = ""
    # Whether the NPU or simulator did any work during the test. None if that was not watched.
    used_device: bool | None = None
    # Every operator that fell back to the CPU during the test, and whether any float64 became float32.
    fallbacks: tuple[str, ...] = ()
    downcast: bool = False
    comparison: Comparison | None = None
    # API -> what running the test again with that API's results spoiled showed. None if the test is not held to that.
    checks: dict[str, Check] | None = None
    # How it ended on the attempts before this one.
    earlier: tuple[Outcome, ...] = ()
    # The last lines that a failing test printed.
    output: str = ""
    # Not in this line of the journal, but in `Linked`, since it can depend on any result of the run.
    links: Links = ()

    @property
    def could_not_run(self) -> bool:
        return self.phase not in TEST_PHASES and self.outcome != "skipped"

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES and self.phase in TEST_PHASES

    @property
    def troubled(self) -> bool:
        """Whether it failed, or could not be run."""
        return self.outcome in TROUBLES

    @property
    def crashed_before_passing(self) -> bool:
        """Whether it passed only on a retry, after it had crashed or hung."""
        return self.outcome == "passed" and not CRASHES.isdisjoint(self.earlier)


class Checked(FileLine):
    """A passing test has been run again, to see whether it would notice a wrong result of an API."""

    id: str
    api: str
    check: Check


class Examined(FileLine):
    """What further runs of a test showed in a job of `triage`, which keeps its conclusions and not these lines."""

    id: str
    repeats: list[Result] = []
    # None if it is not known.
    is_device_started: bool | None = None
    # How it ended with its operators computed on the CPU, and what the device may have computed all the same.
    on_cpu: Result | None = None
    out_of_reach: tuple[str, ...] | None = None
    # The operator without which it passes. Empty if the device is at fault, but no one operator was shown to be.
    operator: str | None = None


class Paused(FileLine):
    """A part of the file has ended, and more of its tests are still to run."""

    seconds: float
    # The first test of each part that was handed out with this one's end.
    starts: list[str] = []
    peak_memory: int = 0
    chip_time: ChipTime = ChipTime()


class LeftOut(FileLine):
    """The budget ended before the file did. Its remaining tests have no result, as if a filter had dropped them."""

    # It was not the budget that ended the run, but `-x` or the user's quitting the debugger.
    on_request: bool = False


class Ended(FileLine):
    """The file's last part has ended."""

    seconds: float
    # The first releases wrote this line for each part.
    part: int = 0
    parts: int = 1
    # The most memory that one of the part's processes used together with its children, in bytes.
    peak_memory: int = 0
    chip_time: ChipTime = ChipTime()


class Linked(FileLine):
    """Which APIs each test of a file was found to be about, kept so that a later release does not redraw the table."""

    # Test id -> API -> how it was linked.
    links: dict[str, dict[str, str]]


class Missing(Line):
    """APIs that do not exist in an environment, each with the nearest name that does."""

    env: str
    apis: dict[str, str]


class Notice(Line):
    text: str
    env: str = ""
    # A problem makes the run incomplete.
    problem: bool = False
    # What the text says, for programs: see `npumatrix.messages`. Empty for a text that is not ours.
    code: str = ""
    values: dict[str, str] | None = None

    @classmethod
    def of(cls, message: Message, env: str = "", *, problem: bool = False) -> Self:
        return cls(message.text, env, problem, message.code, message.values)

    @property
    def message(self) -> Message:
        return Message(self.text, self.code, self.values)


class Waived(Line):
    """The waivers that the run was given, and the day on which they were applied."""

    day: date
    waivers: list[WaiverRecord]


class Resumed(Line):
    time: str


class Finished(Line):
    time: str


class Packed(Line):
    """Stands for the journal's earlier lines, which have been moved to a compressed file."""

    # How many bytes they have, with the header.
    size: int
    # The CRC-32 of those bytes.
    checksum: int


Event = (
    Started
    | Planned
    | Prepared
    | Blocked
    | Collected
    | Began
    | Result
    | Checked
    | Examined
    | Paused
    | LeftOut
    | Ended
    | Linked
    | Missing
    | Notice
    | Waived
    | Resumed
    | Finished
    | Packed
)


class Log(Struct):
    """Text for a file below the run's folder. It travels with the events but stays out of the journal."""

    path: str
    text: str
