"""What is said about a run as a whole: why it is incomplete, and what became of its waivers."""

from npumatrix.messages import Template

# The journal
TORN_LINE = Template("torn-line", "line {number} of the journal was cut short")
DAMAGED_LINE = Template("damaged-line", "line {number} of the journal is damaged")
STRAY_LINES = Template("stray-lines", "the journal has lines of no known environment and suite")

# Results that are derived from the journal
NEVER_STARTED = Template("never-started", "the run ended before this could start")
CUT_SHORT = Template("cut-short", "the run ended while this test was running")
NO_TESTS = Template("no-tests", "no tests were collected")
PASSED_ON_RETRY = Template("passed-on-retry", "passed on attempt {attempt}, after: {earlier}")
PASSED_AFTER_CRASH = Template("passed-after-crash", "crashed or hung, then passed on attempt {attempt}: {earlier}")

# Why a run is incomplete, and its warnings
UNFINISHED = Template("unfinished", "the run did not finish; `npumatrix run --resume` runs the rest")
RESULTS_MISSING = Template("results-missing", "{results} missing or in error ({phase})", terms=("phase",))
EMPTY_COLUMN = Template("empty-column", "no test passed or failed: {why}")
MATCHES_NOWHERE = Template("matches-nowhere", 'suite {suite}: "{entry}" matches no test in any environment.{hint}')
MATCHES_NO_CHOSEN = Template(
    "matches-no-chosen", 'suite {suite}: "{entry}" matches no test in the chosen environments.{hint}'
)
HOSTS_DIFFER = Template("hosts-differ", "its hosts differ in packages or CANN; the journal lists each")
FILES_WITHOUT_TESTS = Template("files-without-tests", "no test was collected from {files}: {names}")
LEFT_OUT_TESTS = Template("left-out-tests", "{tests} of {files}")
LEFT_OUT_FILES = Template("left-out-files", "{files} that had no turn")
NOT_SHOWN_TO_PASS = Template(
    "not-shown-to-pass", "skipped or gone, and so not shown to pass: {tests} that had failed, such as {example}"
)

# Why no test passed or failed
NOTHING_COULD_RUN = Template("nothing-could-run", "no test could be run")
ALL_SKIPPED = Template("all-skipped", "everything was skipped or failed as expected, for example: {example}")
KEYWORD_MATCHES_NOTHING = Template("keyword-matches-nothing", '-k "{keyword}" matches no test')
BUDGET_TOO_SHORT = Template("budget-too-short", "the budget ended before any test did")
NOTHING_COLLECTED = Template("nothing-collected", "nothing was collected")

# Merging and importing
SHARD_MISSING = Template("shard-missing", "shard {number}/{count} is missing")
SHARD_UNFINISHED = Template("shard-unfinished", "{run} did not finish")
SLICE_MISSING = Template("slice-missing", "a shard could not run its share of the tests of {file}")
JUNIT_EMPTY = Template("junit-empty", "{file} holds no test case")
JUNIT_UNSEEN_FAILURES = Template("junit-unseen-failures", "{file} counts failures that none of its test cases shows")
JUNIT_STRAY_ERROR = Template("junit-stray-error", "{file} reports an error outside any test: {error}")
JUNIT_NAMELESS = Template("junit-nameless", "{file} has a nameless test case: its run was interrupted")

# Comparing
NO_COMPARABLE_RUN = Template(
    "no-comparable-run", "no earlier run is both complete and comparable with {new}, so the old run is {old}"
)

# Waivers
WAIVER = Template("waiver", "{subject} on {envs} ({owner}, until {expires}): {reason}")
WAIVER_EXPIRED = Template("waiver-expired", "a waiver has expired: {waiver}")
WAIVER_FOR_EVERYTHING = Template("waiver-for-everything", "a waiver covers everything, so it is not applied: {waiver}")
WAIVER_PASSES = Template("waiver-passes", "a waiver is no longer needed, as it now passes: {waiver}")
WAIVER_MATCHES_NOTHING = Template("waiver-matches-nothing", "a waiver matches nothing: {waiver}")
WAIVER_FAILS_DIFFERENTLY = Template("waiver-fails-differently", "a known failure now fails differently: {waiver}")
