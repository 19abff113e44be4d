"""What our own JUnit carries beyond the standard, so that it imports back to the same table."""

from typing import Any

from msgspec import Struct

from npumatrix.store.events import Column, Outcome, SuitePlan

# The name of the first <testsuite>, and of its property.
ABOUT = "npumatrix"
# Starts a <system-out> that holds the fields of a result for which JUnit has no place.
EXTRAS = "npumatrix "
Extras = dict[str, Any]

ELEMENTS: dict[Outcome, str] = {
    "failed": "failure",
    "skipped": "skipped",
    "xfailed": "skipped",
    "error": "error",
    "crashed": "error",
    "timeout": "error",
    "not-run": "error",
}


class About(Struct):
    column: Column
    suites: dict[str, SuitePlan]
    missing: dict[str, str]
    problems: list[str]
    wanted_apis: tuple[str, ...] = ()


def dotted(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".")


def home_of(file: str, classname: str) -> str:
    """A test's id up to its name."""
    return file + classname[len(dotted(file)) :].replace(".", "::")
