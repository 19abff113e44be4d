"""What our own JUnit carries beyond the standard, so that it imports back to the same table."""

from msgspec import Struct

from npumatrix.store.events import Call, Claim, Column, Comparison, Outcome, Phase, SuitePlan, Unit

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


class Extras(Struct, omit_defaults=True, gc=False):
    """The fields of a `Result` for which JUnit has no place."""

    # These two are given only where the test case's own attributes and elements do not show them.
    id: str = ""
    outcome: Outcome | None = None
    phase: Phase = "call"
    attempt: int = 1
    marks: tuple[str, ...] = ()
    calls: dict[str, Call] | None = None
    blind_spot: str = ""
    code: str = ""
    values: dict[str, str] | None = None
    entry: tuple[str, ...] = ()
    dtype: str = ""
    used_device: bool | None = None
    fallbacks: tuple[str, ...] = ()
    downcast: bool = False
    comparison: Comparison | None = None
    earlier: tuple[Outcome, ...] = ()


# The fields that are copied as they are, in their order in `Extras`.
COPIED_FIELDS = Extras.__struct_fields__[2:]


def dotted(file: str) -> str:
    """Return a file's path as the start of a classname."""
    return file.removesuffix(".py").replace("/", ".")


def home_of(file: str, classname: str) -> str:
    """Return a test's id up to its name."""
    return file + classname[len(dotted(file)) :].replace(".", "::")
