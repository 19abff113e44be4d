"""What an Ascend host says of itself, uninterpreted, for someone who must debug it from afar."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from npumatrix.base.errors import SetupError
from npumatrix.devices.ascend import host, paths
from npumatrix.devices.ascend.smi import Chip


def smi_output(set_env: Sequence[str]) -> str:
    """Return all that npu-smi prints for the two questions that a run asks it."""
    ascend = host.AscendHost(set_env)
    if not ascend.smi:
        return "npu-smi was not found."
    # Reading the chips finds the variables that npu-smi needs. If it fails, the output below shows why.
    with suppress(SetupError):
        ascend.read_chips()
    transcript = []
    for arguments in (["info"], ["info", "-m"]):
        output = ascend.run_smi(*arguments)
        transcript.append(f"$ npu-smi {' '.join(arguments)}\n{output.stdout}{output.stderr}(status {output.status})")
    return "\n\n".join(transcript)


def device_nodes() -> str:
    """Return a line for each of the driver's nodes in /dev, and one for this process's user and groups."""
    lines: list[str] = []
    for pattern in ("davinci*", "devmm_svm", "hisi_hdc"):
        lines += map(_describe_node, sorted(paths.host_path("/dev").glob(pattern)))
    user = f"This process has the user {os.geteuid()} and the groups {sorted({os.getegid(), *os.getgroups()})}."
    return "\n".join([*(lines or ["There is no /dev/davinci*."]), user])


def has_character_device(chip: Chip) -> bool:
    return paths.host_path(f"/dev/davinci{chip.physical}").is_char_device()


def is_stand_in() -> bool:
    """Return whether NPUMATRIX_SYSROOT puts other files in the place of the host's own."""
    return paths.host_path("/") != Path("/")


def _describe_node(node: Path) -> str:
    found = node.lstat()
    numbers = f"{os.major(found.st_rdev)}, {os.minor(found.st_rdev)}"
    return f"{stat.filemode(found.st_mode)} {found.st_uid}:{found.st_gid} {numbers} {node}"
