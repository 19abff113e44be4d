"""What is recorded about a test or a file, beyond what the test itself said."""

from npumatrix.messages import Template
from npumatrix.messages.translation import tr_later

# Why it was skipped.
DISABLED = Template("disabled", "disabled by {list}{reason}")
DESELECTED = Template("deselected", "deselected by the source's conftest.py, settings or plug-ins")
IGNORED = Template("ignored", "ignored by the source's conftest.py or pytest settings")
SWITCHED_OFF = Template("switched-off", 'switched off: its `if __name__ == "__main__"` block does not run the tests')
NOT_LOADED = Template("not-loaded", "unittest does not load this test, so `python FILE` does not run it")
SECOND_SUITE = Template("second-suite", "the file starts unittest more than once, and only its first suite was run")
CLASS_NOT_COLLECTED = Template("class-not-collected", "pytest cannot collect the class {name}: it has a constructor")
SIMULATOR_LIMIT = Template("simulator-limit", "the simulator cannot do this: {limit}")
IMPORTS_TORCH_NPU = Template("imports-torch-npu", "imports torch_npu, and this is a CPU run")
NEEDS_SOURCE_BUILD = Template("needs-source-build", "needs {part}, which only a source build of PyTorch has")

# A remark on a pass.
STATE_RESTORED = Template("state-restored", "left changed after this test, and restored for the next: {settings}")

# Why it is an expected failure, although pytest saw a pass.
EXPECTED_TO_FAIL = Template("expected-to-fail", "its test framework took a failure as expected: {error}")

# Why it failed, although pytest saw no failure.
LATE_DEVICE_ERROR = Template("late-device-error", "the device reported an error after the test returned: {error}")
FAILED_IN_THREAD = Template("failed-in-thread", "a thread of the test failed: {error}")
FAILED_IN_DESTRUCTOR = Template("failed-in-destructor", "a destructor of the test failed: {error}")
FAILED_IN_CHILD = Template("failed-in-child", "a child process of the test failed: {error}")
FAILED_IN_CLEANUP = Template("failed-in-cleanup", "an exit handler or a module's clean-up failed: {error}")
RETURNED_FALSE = Template("returned-false", "the test returned False. Use `assert`, or its result goes unchecked")
BODY_NEVER_AWAITED = Template("body-never-awaited", "the test is a coroutine or a generator, and nothing ran its body")
BODY_NEVER_RAN = Template("body-never-ran", "pytest never ran the test's body")
IMPORTS_UNPATCHED = Template("imports-unpatched", "imports {file}, whose patch failed: {failure}")

# How its process ended. `when` is one of the four phrases after these.
TIMED_OUT = Template("timed-out", "timed out after {seconds} s {when}", terms=("when",))
OUT_OF_MEMORY = Template(
    "out-of-memory",
    "the process passed its memory limit of {limit} {when}, and was stopped. If it needs more, raise `memory`",
    terms=("when",),
)
HOST_OUT_OF_MEMORY = Template(
    "host-out-of-memory",
    "the host ran out of memory {when}, and the process was stopped at {used}. Run fewer jobs at once",
    terms=("when",),
)
LOST = Template("process-lost", "the process was lost with its server {when}", terms=("when",))
KILLED = Template("process-killed", "the process was killed by {signal} {when}", terms=("when",))
EXITED = Template("process-exited", "the process exited with status {status} {when}", terms=("when",))
DURING_THE_TEST = tr_later("during the test")
BETWEEN_TESTS = tr_later("between tests")
DURING_COLLECTION = tr_later("while the file was being collected")
AT_EXIT = tr_later("at interpreter exit")
PYTEST_FAILED = Template("pytest-failed", "pytest ended with status {status}")

# Why it has no result.
NOT_COLLECTED_AGAIN = Template(
    "not-collected-again", "a new process did not collect this test again. Its id may differ from process to process"
)
NOT_REACHED = Template("not-reached", "a new process did not get as far as this test")
TOO_MANY_RESTARTS = Template("too-many-restarts", "the file was given up after its process was replaced {count} times")
TOO_MANY_TIMEOUTS = Template("too-many-timeouts", "the file was given up after {count} of its tests had timed out")
CHIP_LOST = Template(
    "chip-lost", "chip {chips} of {host} died while this ran, and it has not been run again on a sound chip: {failure}"
)
MALFORMED_EVENT = Template("malformed-event", "the test process sent something that npumatrix cannot read: {text}")
DEBUGGER_USED = Template("debugger-used", "{test} ran under a debugger, which may have changed its result")
DEBUGGER_QUIT = Template("debugger-quit", "the debugger was quit, which ended the run")
INTERNAL_ERROR = Template("internal-error", "an internal error of npumatrix, with its traceback in debug.log: {error}")

# For `run --disabled-only`.
DISABLED_NOW_PASS = Template("disabled-now-pass", "{count} of the disabled list's entries now pass: see {file}")
DISABLED_NAME_NO_TEST = Template(
    "disabled-name-no-test", "{count} of the disabled list's entries name no test in the files that ran: see {file}"
)

# Warnings and problems of the run.
INTERFACE_MISSING = Template("interface-missing", "{name} is missing in this environment, so {consequence}")
FAILURES_WITHDRAWN = Template(
    "failures-withdrawn", "{file}: what failed on chip {chips} of {host} does not count, as that chip died: {tests}"
)
KILLS_CHIPS = Template("kills-chips", "{test} failed on two chips, and each of them died. Its failure stands")
FORKING_FAILED = Template("forking-failed", "files start in fresh processes, as forking failed: {failure}")
FIXED_PORT = Template(
    "fixed-port",
    "suite {suite}: {variable} is fixed in vars, so its jobs run one at a time on each host. "
    "Leave it out, and each job gets ports of its own.",
)
UNSTABLE_IDS = Template(
    "unstable-ids",
    "{file} was split or resumed, but its test ids differ from process to process. "
    "Give its parameters stable ids, or set split = false",
)
ENVIRONMENT_DRIFTED = Template("environment-drifted", "{change} during the run, on {host}")
RAY_NODE_LOST = Template("ray-node-lost", "Ray node {node} was lost during the run")
