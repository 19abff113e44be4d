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

# A difference between what was tested and what will be released. The first three hold one of the rest.
DIFFERS = Template("signoff-differs", "{name}: {what}")
ACCEPTED = Template("signoff-accepted", "{name}: {what}")
ACCEPTED_BY_COMMIT = Template("signoff-accepted-by-commit", "{what} (--commit {commit})")
REPAIRED = Template("signoff-repaired", "{env} tested a wheel with the repair {repair}, which the released wheel lacks")
PACKAGES_PATCHED = Template("signoff-patched", "{env} tested packages that users will have without {patches}")
FUZZY = Template("signoff-fuzzy", "on {env}, patches applied only with fuzz or in part: {patches}")
LISTED_IN_NO_VERSION = Template(
    "listed-in-no-version", "suite {suite} lists files that no version has, so they did not run: {entries}"
)
OTHER_REPOSITORY = Template(
    "signoff-other-source", "source {source} came from {origin}, not from the matrix's location"
)
OTHER_REF = Template("signoff-ref-replaced", "source {source} was tested at {ref}, but the matrix names {matrix_ref}")
REF_MOVED = Template("signoff-ref-moved", "{ref} of source {source} has moved from {tested} to {now} since the run")
SOURCE_EDITED = Template("signoff-source-edited", "the files of source {source} ({origin}) have changed since the run")
SOURCE_UNCHECKED = Template("signoff-source-unchecked", "source {source} may have moved on from {tested} ({cause})")
SEVERAL_WHEELS = Template("signoff-several-wheels", "{env} ran some of its tests on each of {count} different wheels")
WHEEL_REPLACED = Template("signoff-wheel-replaced", "{env} tested the wheel with sha256 {tested}, but {file} has {now}")
WHEEL_GONE = Template(
    "signoff-wheel-gone", "the wheel of {env} is no longer at {file}. Name the one to be released with --wheel"
)
WHEEL_FROM_URL = Template(
    "signoff-wheel-from-url", "the wheel of {env} came from a URL, whose content may have changed"
)
WHEEL_FROM_COMMAND_LINE = Template(
    "signoff-wheel-given",
    "{env} tested {file}, not the matrix's wheel. If that is the one to be released, name it with --wheel",
)
WHEEL_OF_OTHER_REPOSITORY = Template(
    "signoff-wheel-of-other-source", "the wheel of {env} was not built from the matrix's location of source {source}"
)
WHEEL_OF_OTHER_COMMIT = Template(
    "signoff-wheel-of-other-commit", "the wheel of {env} was built from {tested}, but source {source} is at {now}"
)
WEAK_BASELINE = Template("signoff-weak-baseline", "run {run} of --since is {flaw}, so a loss may go unnoticed")

# A cell. The first two hold its reasons, which are the rest.
CELL_REFUSED = Template("signoff-cell", "{api} on {env}: {reasons}")
CELL_WAIVED = Template("signoff-cell-waived", "{api} on {env} ({reasons}), by: {waivers}")
FAILS = Template("signoff-fail", "{status}: {reason}", terms=("status",))
NOT_PASSING = Template("signoff-not-passing", "{status}: {reason}", terms=("status",))
NOT_OBSERVED = Template("signoff-not-observed", "it was not observed")
UNPROVEN = Template("signoff-unproven", "unproven on the NPU: {reason}")
UNCHECKED = Template("signoff-unchecked", "unchecked: {reason}")
FALLBACK = Template("signoff-fallback", "fallback to the CPU in {operators}")
UNDECLARED_REFUSAL = Template("signoff-raises", "it only raises, and no suite declares it `unsupported`")
EXPECTED_FAILURES = Template("signoff-xfailed", "{count} (xfailed)")
DISABLED_TESTS = Template("signoff-disabled", "{count}")
MOSTLY_SKIPPED = Template("signoff-mostly-skipped", "more skips than passes ({skips} to {passes})")
CPU_COPY_FAILED = Template("signoff-cpu-copy", "{test} failed on the CPU: {error}")
CRASHED_FIRST = Template("signoff-crashed-first", "{test} {message}")

# Against the last release
WORSE_THAN_BEFORE = Template(
    "signoff-since", "{subject} on {env}: {before} in run {run}, and now {after}", terms=("subject", "before", "after")
)

# Notes
FLAKY = Template("signoff-flaky", "{api} on {env} passed only on a retry")
WAIVER_UNUSED = Template("signoff-waiver-unused", "a waiver is no longer needed: {waiver}")
MATRIX_UNRECORDED = Template("signoff-matrix-unrecorded", "the run is too old to say what its matrix held")
ACCEPTS_NOTHING = Template("signoff-accepts-nothing", '--accept: this run has no difference named "{name}"')
WHEEL_CHECKED = Template("signoff-wheel-checked", "the wheel being signed on {env} is {file} (sha256 {digest})")

# The flaws of the run that --since names
FLAW_FILTERED = Template("flaw-filtered", "filtered")
FLAW_INCOMPLETE = Template("flaw-incomplete", "incomplete")
FLAW_WITHOUT_ENV = Template("flaw-without-env", "without {env}")
FLAW_CPU = Template("flaw-cpu", "a CPU run on {env}")
FLAW_SIMULATED = Template("flaw-simulated", "simulated on {env}")
