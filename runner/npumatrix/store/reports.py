"""report.json and tests.jsonl, as `report/data.py` writes them and as later runs read them back.

Stored reports must stay readable. A field that an earlier release did not write has a default.
"""

from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from npumatrix.store.derived import extended, fields_of_result
from npumatrix.store.events import Claim, HostFacts, PatchRecord, Selection, SourceRecord

SCHEMA = 1
REPORT, TESTS = "report.json", "tests.jsonl"


class CellOutline(Struct, kw_only=True, gc=False):
    """As much of a cell as is read back. Whole cells take several times as long to read."""

    api: str
    env: str
    status: str
    proof: str | None
    is_file: bool
    unsupported: bool = False


class CellEntry(CellOutline, kw_only=True, gc=False):
    reason: str
    flaky: int
    missing: bool
    counts: dict[str, int]
    grade: str
    proven: bool
    dtypes: dict[str, str]
    gradient_dtypes: dict[str, str]
    inputs: dict[str, str] = {}
    gradient_inputs: dict[str, str] = {}
    untried_inputs: list[str] = []
    fallbacks: tuple[str, ...]
    downcast: bool
    xfailed: int
    disabled: int
    deselected: int
    recovered_crashes: int
    claim: Claim | None
    known: bool
    label: str


class TotalsEntry(Struct):
    grades: dict[str, int]
    statuses: dict[str, int]
    proven: int


class SummaryEntry(TotalsEntry):
    modules: dict[str, TotalsEntry]


class EnvEntry(Struct, omit_defaults=True):
    device: str
    isolation: str
    torch: str
    torch_npu: str
    counts: dict[str, int]
    imported: bool
    hosts: list[HostFacts]
    tested: str | None = None
    # Those of its build with the most packages, if it was built.
    python: str | None = None
    cann: str | None = None
    cann_ops: str | None = None
    torch_build: str | None = None
    image: str | None = None
    packages: list[str] | None = None
    torch_npu_commit: str | None = None
    torch_npu_sha256: str | None = None
    repairs: tuple[str, ...] | None = None
    variables: dict[str, str] | None = None
    inherited: tuple[str, ...] | None = None


class CauseEntry(Struct, kw_only=True):
    id: str = ""
    origin: str = "unknown"
    summary: str
    count: int
    envs: list[str]
    apis: tuple[str, ...] = ()
    new: bool = True
    since: str | None = None
    waived: int = 0
    command: str | None = None
    joined: tuple[str, ...] = ()
    # The fields of `findings.Culprit`, and of `findings.Onset`.
    operator: str | None = None
    patch: str | None = None
    hunk: str | None = None
    after: str | None = None
    source: str | None = None
    commit: str | None = None
    subject: str | None = None
    between: tuple[str, str] | None = None
    suspects: tuple[tuple[str, str], ...] | None = None
    versions: tuple[tuple[str, str, str], ...] | None = None


class SuspectEntry(Struct):
    env: str
    operator: str
    dtypes: tuple[str, ...]
    forward: tuple[str, ...]
    gradient: tuple[str, ...]


class FlakyEntry(Struct):
    env: str
    id: str
    earlier: tuple[str, ...] = ()


class FileEntry(Struct):
    env: str
    suite: str
    file: str
    # How long it took in all, and within its tests.
    seconds: float
    test_seconds: float
    tests: int
    subjects: tuple[str, ...] = ()
    parts: int = 1
    # In bytes.
    peak_memory: int = 0
    chip_seconds: float = 0.0


class ChipTimeEntry(Struct, frozen=True):
    held: float = 0.0
    in_tests: float = 0.0
    in_checks: float = 0.0


class LeftOutEntry(Struct):
    """A file that the budget did not finish."""

    env: str
    suite: str
    file: str
    # How many of its tests are left. None if it had no turn.
    tests: int | None


C = TypeVar("C", bound=CellOutline)
R = TypeVar("R", bound=Struct)


class ReportJson(Struct, Generic[C], kw_only=True):
    schema: int
    # Names the code that judged the cells. Other code may judge the same facts otherwise.
    code_digest: str = ""
    run: str
    origin: str
    started: str
    finished: str | None
    command: str
    evidence: str
    verdict: str
    exit_status: int
    complete: bool
    filtered: bool
    selection: Selection = Selection()
    problems: list[str]
    warnings: list[str]
    waivers: list[str] = []
    summary: dict[str, SummaryEntry] = {}
    envs: dict[str, EnvEntry]
    cells: list[C]
    causes: list[CauseEntry]
    suspects: list[SuspectEntry] = []
    flaky: list[FlakyEntry]
    sources: list[SourceRecord]
    patches: list[PatchRecord]
    files: list[FileEntry]
    left_out: list[LeftOutEntry] = []
    chip_time: ChipTimeEntry = ChipTimeEntry()
    # See `verdict.release.consistency`.
    checksums: dict[str, int] = {}


class CausesOfReport(Struct):
    """As much of report.json as says which causes a run had, and where it could have had them."""

    causes: list[CauseEntry]
    files: list[FileEntry]


class ResultOutline(Struct, omit_defaults=True, gc=False):
    """The fields of a line of tests.jsonl that are not simply a result's own."""

    env: str
    suite: str
    id: str
    outcome: str
    message: str
    device: str
    seconds: float
    # API -> how it was linked.
    apis: dict[str, str]
    cause: str = ""
    attempts: int = 1
    host: str = ""
    chips: tuple[int, ...] = ()
    start: str = ""
    log: str = ""


# A line goes on with the result's other fields, apart from those that only serve to word and to link it.
COPIED_TO_LINE = fields_of_result(
    without=(*ResultOutline.__struct_fields__, "file", "attempt", "process", "values", "marks", "entry", "links")
)
ResultLine = extended(ResultOutline, "ResultLine", COPIED_TO_LINE)


def read_report(folder: Path) -> ReportJson[CellOutline] | None:
    """Return a run's report.json, or None if it is missing or damaged."""
    return _read(folder, ReportJson[CellOutline])


def read_causes(folder: Path) -> CausesOfReport | None:
    return _read(folder, CausesOfReport)


def _read(folder: Path, kind: type[R]) -> R | None:
    try:
        return msgspec.json.decode((folder / REPORT).read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
