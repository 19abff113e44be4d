"""Which environment variables a test process inherits, and which of them a run records.

Hosts and tests need variables that we cannot list: CANN's, HCCL's, proxies, the locale and the tests' own. So those
pass. But Python, pytest and torch add switches with every release, so of theirs only the harmless ones do.
"""

import functools
import os
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from npumatrix.inside.hiding import HIDDEN

# These change which tests exist, which are skipped, or what they accept.
_CHANGE_TESTS = (
    *("PYTORCH_TEST*", "EXPECTTEST_ACCEPT", "PYTORCH_OPINFO_SAMPLE_INPUT_INDEX", "OPINFO_RESTRICT_TO_DSL"),
    *("PYTORCH_RUN_DISABLED_TESTS", "PYTORCH_RETRY_TEST_CASES", "PYTORCH_OVERRIDE_FLAKY_SIGNAL", "SLOW_TESTS_FILE"),
    *("PYTORCH_JIT", "TORCHDYNAMO_DISABLE", "TORCHDYNAMO_SUPPRESS_ERRORS", "TORCH_COMPILE_DISABLE"),
    *("TORCH_TEST_DEVICES", "TORCH_TRANSFER_TO_NPU", "SET_NPU_DEVICE", "DISABLED_TESTS_FILE", "TRITON_INTERPRET"),
    *("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTHONOPTIMIZE", "SNAPSHOT_UPDATE", "UPDATE_SNAPSHOTS"),
)
# These do so only in the test utilities of torch and torch_npu. Build servers set them for their own ends.
_CHANGE_TORCH_TESTS = (
    *("CI", "IN_CI", "TRAVIS", "CIRCLECI", "SANDCASTLE", "TW_JOB_USER", "INSIDE_RE_WORKER", "BUILD_ENVIRONMENT"),
    *("TEST_CONFIG", "BACKEND", "INIT_METHOD", "WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
)
# These may change what is computed. A user who sets one means it for the tests, and is told that it was withheld.
_SWITCHES = (
    *("TORCH*", "PYTORCH*", "INDUCTOR_*", "EXPECTTEST_*", "HYPOTHESIS_*", "INF_NAN_MODE_*", "NPU_INDUCTOR_*"),
    *("ATEN_CPU_CAPABILITY", "NPY_PROMOTION_STATE"),
)
# These change what is imported or selected, or else the runner sets them itself.
_RUNNERS_BUSINESS = (
    *("PYTHON*", "PYTEST_*", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"),
    *("TORCH_DEVICE_BACKEND_AUTOLOAD", "HCCL_HOST_SOCKET_PORT_RANGE"),
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"),
    # A `shell` sets these for itself, and a run may be started from one.
    *("NPUMATRIX_SIMULATED", "NPUMATRIX_SIMULATOR", "NPUMATRIX_SIM_LIMIT_LOG"),
)
# These say where caches are, how much is logged, or how the host is tuned.
_HARMLESS_SWITCHES = (
    *("PYTHONUTF8", "PYTHONIOENCODING", "PYTHONUNBUFFERED", "PYTHONFAULTHANDLER", "PYTORCH_NPU_ALLOC_CONF"),
    *("TORCH_HOME", "TORCH_HUB", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_HCCL_*", "TORCH_LOGS"),
    *("TORCH_NPU_LOGS*", "TORCH_CPP_LOG_LEVEL", "TORCH_SHOW_CPP_STACKTRACES", "TORCH_NPU_COMPACT_ERROR_OUTPUT"),
)

_BEAR_ON_RESULTS = (
    *_SWITCHES,
    *("TRITON_*", "OMP_*", "MKL_*", "ASCEND*", "ACL_*", "ACLNN_*", "ATB_*", "HCCL_*", "NPU_*", "NPUMATRIX_SIM_FAULTS"),
    *("COMBINED_ENABLE", "CPU_AFFINITY_CONF", "MULTI_STREAM_MEMORY_REUSE", "PER_STREAM_QUEUE"),
    *("STREAMS_PER_DEVICE", "TASK_QUEUE_ENABLE"),
)
# These say only where something is, which differs between jobs and hosts. CANN's version is recorded by itself.
_PLACES = ("ASCEND_*VISIBLE_DEVICES", "ASCEND_HOME_PATH", "ASCEND_OPP_PATH", "ASCEND_AICPU_PATH", "ASCEND_*_HOME")
# The runner sets this one itself.
_OURS = ("TORCH_DEVICE_BACKEND_AUTOLOAD",)
# A value is stored only if it is a flag or a small number, or if its variable is known to hold a setting.
_FLAG = re.compile(r"-?\d{0,5}|true|false|on|off|yes|no", re.IGNORECASE)
_SETTINGS = (
    *("PYTORCH_NPU_ALLOC_CONF", "CPU_AFFINITY_CONF", "NPU_ASD_CONFIG", "NPUMATRIX_SIM_FAULTS", "HCCL_ALGO"),
    *("HCCL_SOCKET_IFNAME", "HCCL_SOCKET_FAMILY", "HCCL_OP_EXPANSION_MODE", "HCCL_DETERMINISTIC", "ACLNN_CACHE_LIMIT"),
    *("ACL_OP_COMPILER_CACHE_MODE", "ASCEND_CUSTOM_OPP_PATH", "ASCEND_MODULE_LOG_LEVEL", "ATEN_CPU_CAPABILITY"),
    *("PYTORCH_TESTING_DEVICE_ONLY_FOR", "PYTORCH_TESTING_DEVICE_EXCEPT_FOR", "PYTORCH_TESTING_DEVICE_FOR_CUSTOM"),
    *("TORCH_LOGS", "TORCH_NPU_LOGS", "TORCH_CPP_LOG_LEVEL", "TORCHINDUCTOR_NPU_BACKEND", "HYPOTHESIS_PROFILE"),
    *("OMP_PROC_BIND", "OMP_PLACES", "OMP_WAIT_POLICY", "MKL_THREADING_LAYER", "BACKEND", "TEST_CONFIG"),
)


def inheritable(variables: Mapping[str, str], pass_env: Collection[str] = ()) -> dict[str, str]:
    """Return those of a host's or an image's variables that tests inherit, and those of ours that `pass_env` names."""
    inherited = {name: value for name, value in variables.items() if not _is_withheld(name)}
    return inherited | {name: value for name, value in os.environ.items() if _is_among(name, tuple(pass_env))}


def withheld(of_tests: Mapping[str, str]) -> list[str]:
    """Return the names of the variables that the user seems to have set for the tests, and that they do not get."""
    names = []
    for name, value in sorted(os.environ.items()):
        is_for_tests = _is_among(name, _SWITCHES + _CHANGE_TESTS) and not _is_among(name, _RUNNERS_BUSINESS)
        if value and is_for_tests and _is_withheld(name) and name not in of_tests:
            names.append(name)
    return names


def to_record(variables: Mapping[str, str], *, has_torch: bool) -> dict[str, str]:
    """Return the variables that bear on torch or CANN, with the values that are known to be no secret."""
    recorded = {}
    for name, value in sorted(variables.items()):
        if _is_among(name, _PLACES + _OURS):
            continue
        if _is_among(name, _BEAR_ON_RESULTS) or _changes_tests(name, has_torch):
            recorded[name] = value if name in _SETTINGS or _FLAG.fullmatch(value) else HIDDEN
    return recorded


def changing_tests(inherited: Mapping[str, str], own: Mapping[str, str], *, has_torch: bool) -> tuple[str, ...]:
    """Return the names of the variables that `pass_env` let through, and that change what tests do."""
    names = []
    for name in sorted(inherited):
        if inherited[name] and name not in own and _changes_tests(name, has_torch):
            names.append(name)
    return tuple(names)


def _is_withheld(name: str) -> bool:
    is_risky = _is_among(name, _CHANGE_TESTS + _CHANGE_TORCH_TESTS + _SWITCHES + _RUNNERS_BUSINESS)
    return is_risky and not _is_among(name, _HARMLESS_SWITCHES)


def _changes_tests(name: str, has_torch: bool) -> bool:
    if has_torch and name in _CHANGE_TORCH_TESTS:
        return True
    return _is_among(name, _CHANGE_TESTS)


@functools.cache
def _is_among(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
