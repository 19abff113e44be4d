"""Why a cell of the table reads as it does."""

from npumatrix.messages import Template

NOT_PLANNED_YET = Template("cell-before-plan", "the run ended before it had found its tests")
NO_TEST = Template("cell-no-test", "no test is about it, or its file is absent on this branch")
OUT_OF_TIME = Template("cell-out-of-time", "no test of it ran before the budget ended")
ONLY_EXERCISED = Template("cell-exercised", "no test is about it; other tests only called it on the way")
NO_WORKING_DTYPE = Template("cell-no-working-dtype", "no dtype that was tried works on the device")
NOT_REACHED = Template("cell-not-reached", "a test failed before it was seen to call the API: {error}")
FAILED_IN_TEARDOWN = Template("cell-failed-in-teardown", "the clean-up after a test failed: {error}")
ONLY_CPU_COPY_FAILED = Template("cell-cpu-copy-failed", "only the CPU's copy of its test ran, and that failed: {error}")
IN_DOUBT = Template("cell-in-doubt", "{test} called it and failed, and no other API is known to be at fault")

FALLBACK = Template("proof-fallback", "torch_npu computed {operators} on the CPU")
BACKWARD_FALLBACK = Template(
    "proof-backward-fallback", "in the backward pass, torch_npu computed {operators} on the CPU"
)
ONLY_RAISES = Template("proof-raises", "on this device it only ever raised, and no suite lists it in `unsupported`")
DECLARED_UNSUPPORTED = Template("proof-unsupported", "it only ever raised, as its suite declares in `unsupported`")
ONLY_ON_CPU = Template("proof-cpu", "it was called only with objects on the CPU")
ONLY_CPU_COPIES = Template("proof-cpu-copies", "only the CPU's copies of its tests ran to their end")
UNNOTICED = Template("proof-unnoticed", "no test notices when its results are made wrong")
CHECK_INCONCLUSIVE = Template(
    "proof-check-inconclusive", "its tests could not be run again to see whether they notice a wrong result"
)
NOT_YET_CHECKED = Template("proof-not-checked", "the run ended before its tests were tried with a wrong result")
ONLY_ERRORS_TESTED = Template("proof-only-errors", "its tests only check its errors, though it returned in other tests")
DOWNCAST = Template("proof-downcast", "a test asked for float64 and got float32")
DOES_NOT_EXIST = Template("proof-missing", "it does not exist in this version")
ONLY_META = Template("proof-meta", "not observed: it was called only with meta or fake tensors")
STUBBED = Template("proof-stub", "not observed: it had been replaced by a stub that does nothing")
UNINSPECTED = Template("proof-unknown", "not observed: its arguments could not be inspected")
BLIND_SPOT = Template("proof-blind-spot", "not observed: {blind_spot}")
NEVER_CALLED = Template(
    "proof-never-called",
    "not observed: no successful test called it from Python; "
    "calls inside TorchScript, from C or in child processes are invisible",
)
DEVICE_UNUSED = Template("file-device-unused", "the NPU did no work in these tests")

EXISTS_NOWHERE = Template("api-exists-nowhere", "{api} exists in no environment.")
MISSPELT = Template("api-misspelt", '{api} exists in no environment. Did you mean "{nearest}"?')
WORKS_AFTER_ALL = Template("api-works-after-all", "{api} is listed in `unsupported`, but it worked")
