"""The small parts that other messages and the reports are made of: counts, joints and fixed words."""

from collections.abc import Iterable

from npumatrix.messages import Count, Several, Template
from npumatrix.messages.translation import tr, tr_later

APIS = Count("n-apis", "{count} API", "{count} APIs")
CAUSES = Count("n-causes", "{count} cause", "{count} causes")
CELLS = Count("n-cells", "{count} cell", "{count} cells")
CHIPS = Count("n-chips", "{count} chip", "{count} chips")
DISABLED_TESTS = Count("n-disabled-tests", "{count} disabled test", "{count} disabled tests")
ENVIRONMENTS = Count("n-environments", "{count} environment", "{count} environments")
EXPECTED_FAILURES = Count("n-expected-failures", "{count} expected failure", "{count} expected failures")
FAULTS = Count("n-faults", "{count} fault", "{count} faults")
FILES = Count("n-files", "{count} file", "{count} files")
JOBS = Count("n-jobs", "{count} job", "{count} jobs")
KNOWN_FAILURES = Count("n-known-failures", "{count} known failure", "{count} known failures")
MORE_CAUSES = Count("n-more-causes", "{count} more cause", "{count} more causes")
MORE_ENVIRONMENTS = Count("n-more-environments", "{count} more environment", "{count} more environments")
MORE_PROBLEMS = Count("n-more-problems", "{count} more problem", "{count} more problems")
MORE_SUSPECTS = Count("n-more-suspects", "{count} more suspect", "{count} more suspects")
NOTES = Count("n-notes", "{count} note", "{count} notes")
PATCHES = Count("n-patches", "{count} patch", "{count} patches")
REASONS = Count("n-reasons", "{count} reason", "{count} reasons")
RESULTS = Count("n-results", "{count} result", "{count} results")
ROWS = Count("n-rows", "{count} row", "{count} rows")
RUNS = Count("n-runs", "{count} run", "{count} runs")
TEST_FUNCTIONS = Count("n-test-functions", "{count} test function", "{count} test functions")
TESTS = Count("n-tests", "{count} test", "{count} tests")
WARNINGS = Count("n-warnings", "{count} warning", "{count} warnings")

TITLED = Template("titled", "{title}: {text}")
AND_MORE = Template("and-more", "{names} and {count} more")
SEVERAL = Several("several", "; ")

# The values of statuses, outcomes, grades and the like. Reports look them up with `tr`.
_TERMS = (
    # A cell's status, and a dtype's verdict
    *(tr_later("pass"), tr_later("fail"), tr_later("error"), tr_later("skip"), tr_later("untested"), tr_later("n/a")),
    *(tr_later("unproven"), tr_later("unsupported"), tr_later("downcast"), tr_later("not measured")),
    tr_later("no-error"),
    # The mark of a file's row, which the legend explains without its brackets
    tr_later("(fallback)"),
    # Grades and proofs
    *(tr_later("compared"), tr_later("tested"), tr_later("exercised"), tr_later("none")),
    *(tr_later("npu"), tr_later("sim"), tr_later("cpu"), tr_later("called"), tr_later("fallback")),
    *(tr_later("raises"), tr_later("not-observed"), tr_later("unchecked")),
    # What became of a test
    *(tr_later("passed"), tr_later("failed"), tr_later("skipped"), tr_later("xfailed"), tr_later("not-run")),
    *(tr_later("crashed"), tr_later("timeout"), tr_later("flaky"), tr_later("disabled"), tr_later("deselected")),
    *(tr_later("crashed, then passed"), tr_later("absent"), tr_later("gone"), tr_later("every test")),
    # Phases
    *(tr_later("environment"), tr_later("source"), tr_later("patch"), tr_later("collection"), tr_later("setup")),
    *(tr_later("call"), tr_later("teardown"), tr_later("exit"), tr_later("interrupted")),
)


def titled(title: object, text: object) -> str:
    """Return a text after its title and the language's colon."""
    return tr("{title}: {text}", title=title, text=text)


def sentences(*texts: str) -> str:
    """Return texts as one paragraph, each with the language's full stop."""
    return "".join(tr("{sentence}. ", sentence=text) for text in texts).rstrip()


def with_commas(phrases: Iterable[object]) -> str:
    return tr(", ").join(map(str, phrases))


def with_semicolons(phrases: Iterable[object]) -> str:
    return tr("; ").join(map(str, phrases))


def with_and(phrases: Iterable[object]) -> str:
    return tr(" and ").join(map(str, phrases))
