"""The journal's lines. Stored runs must stay readable: add fields with defaults, and change nothing else."""

from typing import Literal

from msgspec import Struct

FORMAT = 1

Device = Literal["npu", "cpu"]
Outcome = Literal["passed", "failed", "error", "skipped", "xfailed", "crashed", "timeout", "not-run"]
Phase = Literal["setup", "call", "teardown", "environment", "source", "patch", "collection", "exit", "interrupted"]
Key = tuple[str, str, str]

TEST_PHASES = frozenset({"setup", "call", "teardown"})
FAILURES = frozenset({"failed", "error", "crashed", "timeout"})


class Record(Struct, frozen=True, omit_defaults=True):
    pass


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


class Unit(Record, frozen=True):
    """One file of one suite in one environment."""

    env: str
    suite: str
    file: str
    # The entries of `tests` that name this file or tests in it, each of which must match somewhere.
    selectors: tuple[str, ...] = ()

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


class HostFacts(Record, frozen=True):
    name: str
    os: str
    arch: str
    chips: str = ""
    driver: str = ""


class Call(Record, frozen=True):
    device: Literal["npu", "cpu", ""] = ""
    direct: bool = False
    raised: bool = False


class Process(Record, frozen=True):
    host: str = ""
    chips: tuple[int, ...] = ()
    start: Literal["forked", "fresh", ""] = ""
    log: str = ""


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


class Planned(Line):
    digest: str
    units: list[Unit]
    other_shards: list[Unit] = []
    sources: list[SourceRecord] = []
    patches: list[PatchRecord] = []


class Prepared(Line):
    """An environment is ready on a host."""

    env: str
    host: HostFacts
    fingerprint: str
    python: str
    packages: list[str]
    cann: str = ""
    torch_build: str = ""
    image: str = ""
    patches: list[PatchRecord] = []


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


class Collected(FileLine):
    tests: list[str]
    found: int
    marks: dict[str, list[str]] = {}
    unmatched: list[str] = []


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

    @property
    def could_not_run(self) -> bool:
        return self.phase not in TEST_PHASES and self.outcome != "skipped"

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES and self.phase in TEST_PHASES


class Ended(FileLine):
    seconds: float
    part: int = 0
    parts: int = 1


class Missing(Line):
    """APIs that do not exist in an environment, each with the nearest name that does."""

    env: str
    apis: dict[str, str]


class Notice(Line):
    text: str
    env: str = ""
    # A problem makes the run incomplete.
    problem: bool = False


class Resumed(Line):
    time: str


class Finished(Line):
    time: str


Event = (
    Started | Planned | Prepared | Blocked | Collected | Began | Result | Ended | Missing | Notice | Resumed | Finished
)


class Log(Struct):
    """Text for a file below the run's folder. It travels with the events but stays out of the journal."""

    path: str
    text: str
