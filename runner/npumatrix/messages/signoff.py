"""The reasons for which a sign-off is refused, and its notes."""

from npumatrix.messages import Template

# The run
IMPORTED = Template("signoff-imported", "the run was imported, so nothing shows where or on what it ran")
FILTERED = Template("signoff-filtered", "the run was filtered ({filters})")
INHERITED = Template(
    "signoff-inherited",
    "the run was filtered on {env} by inherited variables ({names}). Unset them, or set them in the matrix",
)
INCOMPLETE = Template("signoff-incomplete", "the run is incomplete: {problem}")
NARROWED_BY_DATE = Template("signoff-narrowed", 'suite {suite} was narrowed to what is new since "{since}"')
LISTED_NOWHERE = Template("signoff-listed-nowhere", "{notice} Correct the list, or run every environment")
MATRIX_CHANGED = Template("signoff-matrix-changed", "the matrix {file} has changed since the run")
MATRIX_NOT_FOUND = Template(
    "signoff-matrix-not-found", "the matrix {file} is gone, so it may have changed since the run. Name it with -c"
)
REPORTS_DISAGREE = Template("signoff-reports-disagree", "the journal disagrees with {file}: {difference}")
WAIVER_FOR_EVERYTHING = Template("signoff-waiver-for-everything", "a waiver covers everything: {waiver}")

# A column
NOT_IN_RUN = Template("signoff-not-in-run", "{env} was not in the run")
ON_CPU = Template("signoff-cpu", "{env} ran on the CPU, which is no evidence about the NPU")
SIMULATED = Template(
    "signoff-simulated", "{env} was simulated (device sim), which is no evidence about the NPU. Try --rehearsal"
)
NO_API = Template("signoff-no-api", "{env} plans no API, so nothing is proven there")
NOTHING_PASSED = Template("signoff-nothing-passed", "no test passed on {env}")
NOTHING_ON_DEVICE = Template("signoff-nothing-on-device", "nothing was seen to work on the NPU in {env}")
UNCOMMITTED = Template("signoff-uncommitted", "source {source} ({origin}) is not committed")
OTHER_COMMIT = Template("signoff-other-commit", "{env} did not run {source} {commit}, but {found}")
OTHER_WHEEL = Template(
    "signoff-other-wheel",
    "{env} did not test the code of {commit}: its torch_npu wheel was built from {built_from}. "
    "Build the wheel from that commit",
)

# A cell. The first two hold its reasons, which are the rest.
CELL_REFUSED = Template("signoff-cell", "{api} on {env}: {reasons}")
CELL_WAIVED = Template("signoff-cell-waived", "{api} on {env} ({reasons}), by: {waivers}")
FAILS = Template("signoff-fail", "{status}: {reason}", terms=("status",))
NOT_PASSING = Template("signoff-not-passing", "{status}: {reason}", terms=("status",))
NOT_OBSERVED = Template("signoff-not-observed", "it was not observed")
UNPROVEN = Template("signoff-unproven", "pass without proof on the NPU: {reason}")
FALLBACK = Template("signoff-fallback", "fallback to the CPU in {operators}")
UNDECLARED_REFUSAL = Template("signoff-raises", "it only raises, and no suite declares it `unsupported`")
EXPECTED_FAILURES = Template("signoff-xfailed", "{count} (xfailed)")
DISABLED_TESTS = Template("signoff-disabled", "{count}")
MOSTLY_SKIPPED = Template("signoff-mostly-skipped", "more skips than passes ({skips} to {passes})")
CRASHED_FIRST = Template("signoff-crashed-first", "{test} {message}")

# Against the last release
WORSE_THAN_BEFORE = Template(
    "signoff-since", "{subject} on {env}: {before} in run {run}, and now {after}", terms=("subject", "before", "after")
)

# Notes
FLAKY = Template("signoff-flaky", "{api} on {env} passed only on a retry")
WAIVER_UNUSED = Template("signoff-waiver-unused", "a waiver is no longer needed: {waiver}")
MATRIX_UNRECORDED = Template("signoff-matrix-unrecorded", "the run is too old to say what its matrix held")
OTHER_REPOSITORY = Template(
    "signoff-other-repository", "the command line replaced the matrix's repository of source {source}: {value}"
)
OTHER_REF = Template("signoff-other-ref", "the command line replaced the matrix's ref of source {source}: {value}")
WEAK_BASELINE = Template("signoff-weak-baseline", "run {run} of --since is {flaw}, so a loss may go unnoticed")

# The flaws of the run that --since names
FLAW_FILTERED = Template("flaw-filtered", "filtered")
FLAW_INCOMPLETE = Template("flaw-incomplete", "incomplete")
FLAW_WITHOUT_ENV = Template("flaw-without-env", "without {env}")
FLAW_CPU = Template("flaw-cpu", "a CPU run on {env}")
FLAW_SIMULATED = Template("flaw-simulated", "simulated on {env}")
