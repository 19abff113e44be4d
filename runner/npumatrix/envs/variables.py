"""Which environment variables a test process inherits, and which of them a run records."""

import functools
from collections.abc import Mapping
from fnmatch import fnmatchcase

# These would change what is imported, what is selected, or whether `assert` runs at all.
_NOT_INHERITED = (
    *("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONOPTIMIZE", "PYTHONINSPECT", "PYTHONWARNINGS"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONUSERBASE", "PYTEST_*", "DISABLED_TESTS_FILE"),
    *("TORCH_DEVICE_BACKEND_AUTOLOAD", "HCCL_HOST_SOCKET_PORT_RANGE", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"),
    # A `shell` sets these for itself, and a run may be started from one.
    *("NPUMATRIX_SIMULATED", "NPUMATRIX_SIMULATOR", "NPUMATRIX_SIM_LIMIT_LOG"),
)

# These change which tests exist, which are skipped, or what they accept.
_CHANGE_TESTS = (
    *("PYTORCH_TEST*", "EXPECTTEST_ACCEPT", "PYTORCH_OPINFO_SAMPLE_INPUT_INDEX", "OPINFO_RESTRICT_TO_DSL"),
    *("PYTORCH_RUN_DISABLED_TESTS", "PYTORCH_RETRY_TEST_CASES", "PYTORCH_OVERRIDE_FLAKY_SIGNAL", "SLOW_TESTS_FILE"),
    *("PYTORCH_JIT", "TORCHDYNAMO_DISABLE", "TORCHDYNAMO_SUPPRESS_ERRORS", "TORCH_COMPILE_DISABLE"),
    *("TORCH_TEST_DEVICES", "TORCH_TRANSFER_TO_NPU", "SET_NPU_DEVICE"),
)
# These do so only in torch's own test utilities.
_CHANGE_TORCH_TESTS = ("CI", "SANDCASTLE")

_BEAR_ON_RESULTS = (
    *("TORCH*", "PYTORCH*", "TRITON_*", "INDUCTOR_*", "EXPECTTEST_*", "HYPOTHESIS_*", "OMP_*", "MKL_*"),
    *("ASCEND*", "ACL_*", "ACLNN_*", "ATB_*", "HCCL_*", "NPU_*", "NPUMATRIX_SIM_FAULTS"),
    *("COMBINED_ENABLE", "CPU_AFFINITY_CONF", "INF_NAN_MODE_*", "MULTI_STREAM_MEMORY_REUSE", "PER_STREAM_QUEUE"),
    *("STREAMS_PER_DEVICE", "TASK_QUEUE_ENABLE"),
)
# These say only where something is, which differs between jobs and hosts. CANN's version is recorded by itself.
_PLACES = ("ASCEND_*VISIBLE_DEVICES", "ASCEND_HOME_PATH", "ASCEND_OPP_PATH", "ASCEND_AICPU_PATH", "ASCEND_*_HOME")
# The runner sets this one itself.
_OURS = ("TORCH_DEVICE_BACKEND_AUTOLOAD",)


def inheritable(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that a test process may inherit."""
    return {name: value for name, value in variables.items() if not _is_among(name, _NOT_INHERITED)}


def to_record(variables: Mapping[str, str], *, has_torch: bool) -> dict[str, str]:
    """Return the variables that bear on torch or CANN."""
    recorded = {}
    for name in sorted(variables):
        if _is_among(name, _PLACES + _OURS):
            continue
        if _is_among(name, _BEAR_ON_RESULTS) or _changes_tests(name, has_torch):
            recorded[name] = variables[name]
    return recorded


def changing_tests(inherited: Mapping[str, str], own: Mapping[str, str], *, has_torch: bool) -> tuple[str, ...]:
    """Return the names of the inherited variables that change what tests do, unless the matrix sets them itself."""
    names = []
    for name in sorted(inherited):
        if inherited[name] and name not in own and _changes_tests(name, has_torch):
            names.append(name)
    return tuple(names)


def _changes_tests(name: str, has_torch: bool) -> bool:
    if has_torch and name in _CHANGE_TORCH_TESTS:
        return True
    return _is_among(name, _CHANGE_TESTS)


@functools.cache
def _is_among(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
