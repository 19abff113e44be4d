"""What is recorded about devices, the simulator and environments."""

from npumatrix.messages import Template

NO_COMPILER = Template(
    "no-compiler",
    "the simulator is built with a C++ compiler, and none was found (tried {tried}). "
    "Install one, for example with `apt install g++` or `dnf install gcc-c++`, or name it in CXX.",
)
WHEEL_NOT_SIMULATED = Template(
    "wheel-not-simulated",
    "the simulator cannot serve {env}: {reason}. It needs real torch and torch_npu wheels, from 2.7.1 on. "
    "Choose such a pair, or use --device npu or --device cpu.",
)
SIMULATOR_NOT_BUILT = Template(
    "simulator-not-built",
    "the simulator cannot serve {env}: {compiler} did not compile it. Name a compiler for C++20 in CXX, "
    "choose another torch, or use --device npu or --device cpu.\n{detail}",
)
SIMULATOR_SOURCED = Template(
    "simulator-sourced",
    "{script} is the simulator's, and not a real CANN's. Use --device sim, or name a real one in the key set_env.",
)

NO_CANN = Template("no-cann", "CANN was not found at {places}. Name its set_env.sh in the key set_env.")
SOURCING_FAILED = Template("sourcing-failed", "sourcing {scripts} failed with status {status}:\n{output}")
SCRIPT_HAS_CRLF = Template(
    "script-has-crlf", "{scripts} has Windows line ends (CRLF), which bash cannot read. Save it with LF."
)
NOT_A_CANN = Template(
    "not-a-cann", "sourcing {scripts} did not set ASCEND_HOME_PATH. Name CANN's own set_env.sh in the key set_env."
)
NO_SMI = Template(
    "no-npu-smi",
    "no working NPU: npu-smi is not on PATH. Install the Ascend driver, rehearse with --device sim, "
    "or make a reference run with --device cpu.",
)
CHIPS_WITHOUT_SMI = Template(
    "chips-without-npu-smi",
    "no working NPU: {sign} shows that this is an Ascend host, but npu-smi cannot be found or run. "
    "Repair the driver, put npu-smi on PATH, or ask for a reference run with --device cpu.",
)
SMI_FAILED = Template("npu-smi-failed", "`npu-smi info` failed with status {status}:\n{output}")
SMI_UNREADABLE = Template("npu-smi-unreadable", "cannot read the output of `npu-smi info`:\n{output}")
BAD_VISIBLE_DEVICES = Template(
    "bad-visible-devices",
    'ASCEND_RT_VISIBLE_DEVICES="{value}" is not a list that CANN accepts. '
    "Give ascending ids from 0 to {last} with commas only, or unset it.",
)
NO_DEVICE_NODE = Template(
    "no-device-node", "npu-smi lists a chip whose device {node} does not exist. Check the driver."
)

NO_WORKING_CHIP = Template("no-working-chip", "no working NPU: {survey}")
NO_FREE_CHIP = Template("no-free-chip", "no free chip after {seconds} s ({survey}). Try later, or raise chips.wait.")
TOO_FEW_CHIPS = Template("too-few-chips", "this job needs {needed}, and the host has too few: {survey}.")
PROBE_FAILED = Template("probe-failed", "the NPU probe failed: {failure}")
NO_CHIP_PASSED_PROBE = Template("no-chip-passed-probe", "the NPU probe failed: {failure}\n\n{shortage}")
CHIP_FAILED_PROBE = Template("chip-failed-probe", "chip {chips} of {host} failed the probe: {failure}")
CHIP_RETIRED = Template(
    "chip-retired", "chip {chips} of {host} left the pool: {suspicion}, and a new check failed: {fault}"
)

NO_PYTHON = Template(
    "no-python",
    "no Python {request} was found. Install it, for example with `uv python install {request}`, "
    "or change the key python.\n{output}",
)
PYTHON_TOO_OLD = Template(
    "python-too-old", "Python {version} is too old: tests need 3.9 or later. Change the key python."
)
IMAGE_LACKS_PYTHON = Template("image-lacks-python", "{image} has no Python {python}. Change image or python.\n{output}")
DOCKER_FAILED = Template("docker-failed", "{what}: {error}")
DISK_TOO_FULL = Template(
    "disk-too-full",
    "this torch needs up to {needed} GB, and {folder} has {free} GB free. "
    "Run `npumatrix clean`, move NPUMATRIX_CACHE, or point NPUMATRIX_TORCH_INDEX at a CPU index.",
)
CPU_BUILD_NEEDED = Template(
    "cpu-build-needed",
    "torch_npu {torch_npu} aborts beside the ordinary build of torch, and the CPU build cannot be had: {obstacle}. "
    "Point NPUMATRIX_TORCH_INDEX at an index or a folder that has the CPU build, or choose an older torch_npu.",
)
WRONG_VERSION = Template("wrong-version", "{wanted} is needed, but {installed} was installed. Check packages.")
PIP_CONF_UNREADABLE = Template(
    "pip-conf-unreadable", "pip's settings in {file} cannot be read: {error}. Correct that file, and save it as UTF-8."
)
NO_REQUIREMENTS_FILE = Template(
    "no-requirements-file",
    "there is no requirements file {file}. Name the right one in the suite's requirements, or set requirements = [].",
)
REQUIREMENTS_NOT_UTF8 = Template("requirements-not-utf8", "{file} is not UTF-8. Save it as UTF-8.")
DOWNLOAD_UNCHECKED = Template(
    "download-unchecked",
    "cannot tell whether {file} has been replaced: {error}. "
    "Check its URL in packages, or pin its content by ending the URL with #sha256=DIGEST.",
)

BUILD_FAILED = Template(
    "wheel-build-failed",
    "the command that builds torch_npu failed with status {status}. debug.log has all its output.\n{output}",
)
BUILD_TIMED_OUT = Template(
    "wheel-build-timed-out",
    "the command that builds torch_npu was ended after {seconds} s. Raise its timeout if it needs longer.\n{output}",
)
NO_WHEEL_BUILT = Template(
    "no-wheel-built", "the command that builds torch_npu left no wheel at {glob}. Check the keys build and wheel."
)
SEVERAL_WHEELS_BUILT = Template(
    "several-wheels-built", "{glob} matches more than one wheel ({wheels}). Make the key wheel name only torch_npu's."
)
WHEEL_OUTSIDE_SOURCE = Template(
    "wheel-outside-source", 'wheel = "{glob}" leads out of the source. Have the command leave the wheel inside it.'
)

# Warnings.

CANN_MISMATCH = Template(
    "cann-mismatch",
    "torch_npu {torch_npu} was released for CANN {expected}, and this is CANN {cann}. "
    "If operators fail or are missing, try that CANN, or the torch_npu that goes with this one.",
)
CANN_TOO_OLD = Template(
    "cann-too-old",
    "torch_npu {torch_npu} is newer than {earlier}, which was released for CANN {needed}, and this is CANN {cann}. "
    "If operators fail or are missing, upgrade CANN.",
)
CANN_PAIR_UNKNOWN = Template(
    "cann-pair-unknown",
    "npumatrix does not know whether torch_npu {torch_npu} goes with CANN {cann}. "
    "If operators fail or are missing, look them up in torch_npu's COMPATIBILITY.md.",
)
PACKAGE_PAST_LIMIT = Template(
    "package-past-limit",
    "{package} {version} is installed, as packages asks, but torch_npu or CANN needs {package}{limit}.",
)
REQUIREMENT_NOT_INSTALLED = Template(
    "requirement-not-installed",
    "{file} asks for {requirement}, which was not installed: {reason}. "
    "Tests that import it will fail or skip. To supply it, add a wheel or a version to packages.",
)
REQUIREMENT_ON_OTHER_INDEX = Template(
    "requirement-on-other-index",
    "{file} asks for {requirement}, which was not installed: {reason}. "
    "The file also names {indexes}, which npumatrix does not use unless it is in pip's or uv's settings.",
)
REQUIREMENT_OTHER_VERSION = Template(
    "requirement-other-version",
    "{file} asks for {requirement}, but {version} was installed instead: {reason}. "
    "To choose a version, add it to packages.",
)
VARIABLES_INHERITED = Template(
    "variables-inherited",
    "inherited variables change what tests do: {assignments}. "
    "Unset them, or set them in the matrix's vars if they are meant.",
)
FAULTS_IGNORED = Template("faults-ignored", "NPUMATRIX_SIM_FAULTS is set, but only --device sim plants faults.")
FAULTS_PLANTED = Template("faults-planted", "faults are planted in the simulator: {faults}")
