"""What our own JUnit carries beyond the standard, so that it imports back to the same table."""

from msgspec import Struct

from npumatrix.store.derived import extended, fields_of_result
from npumatrix.store.events import Claim, Column, Outcome, SuitePlan, Unit

# The name of the first <testsuite>, and of its property.
ABOUT = "npumatrix"
# Starts a <system-out> that holds a result's `Extras`.
EXTRAS = "npumatrix "

ELEMENTS: dict[Outcome, str] = {
    "failed": "failure",
    "skipped": "skipped",
    "xfailed": "skipped",
    "error": "error",
    "crashed": "error",
    "timeout": "error",
    "not-run": "error",
}


class About(Struct, omit_defaults=True):
    """All that a column's table needs apart from its results."""

    column: Column
    suites: dict[str, SuitePlan]
    missing: dict[str, str]
    problems: list[str]
    wanted_apis: tuple[str, ...] = ()
    units: list[Unit] = []
    surface: dict[str, Claim] = {}
    # What stands before each classname, to tell the column.
    class_prefix: str = ""


class _Corrections(Struct, omit_defaults=True, gc=False):
    """Given only where the test case's own attributes and elements do not show them."""

    id: str = ""
    outcome: Outcome | None = None


# The fields of a `Result` for which JUnit has no place. Its process is left out, as the logs stay with the run.
COPIED_FIELDS = fields_of_result(
    without=("env", "suite", "file", "id", "outcome", "message", "seconds", "flaky", "process", "links")
)
Extras = extended(_Corrections, "Extras", COPIED_FIELDS)


def dotted(file: str) -> str:
    """Return a file's path as the start of a classname."""
    return file.removesuffix(".py").replace("/", ".")


def home_of(file: str, classname: str) -> str:
    """Return a test's id up to its name."""
    return file + classname[len(dotted(file)) :].replace(".", "::")
