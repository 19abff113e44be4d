"""What this machine has: chips, a driver, an operating system."""

import os
import platform
import re
import shutil
from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from npumatrix import tools
from npumatrix.ascend import smi
from npumatrix.ascend.causes import explained
from npumatrix.errors import SetupError

VISIBLE = "ASCEND_RT_VISIBLE_DEVICES"


def host_path(path: str) -> Path:
    """NPUMATRIX_SYSROOT moves the places where CANN, the driver and the device nodes are looked for."""
    return Path(os.environ.get("NPUMATRIX_SYSROOT", "/"), path.lstrip("/"))


class AscendHost:
    def __init__(self) -> None:
        places = [os.environ.get("PATH", ""), host_path("/usr/local/bin"), host_path("/usr/local/sbin")]
        self.smi = shutil.which("npu-smi", path=os.pathsep.join(map(str, places)))
        self.name = os.environ.get("NPUMATRIX_HOST_NAME") or platform.node()

    @property
    def has_npu(self) -> bool:
        """True even when it is broken, so that a broken host never makes a quiet CPU run."""
        return bool(self.smi) or any(host_path("/dev").glob("davinci[0-9]*"))

    def read_chips(self) -> list[smi.Chip]:
        """The chips that this process may use, as they are now."""
        if not self.smi:
            raise SetupError(
                "no working NPU: npu-smi is not on PATH. Install the Ascend driver, "
                "or make a reference run with --device cpu."
            )
        output = tools.run([self.smi, "info"], timeout=60)
        try:
            if output.status:
                raise SetupError(f"`npu-smi info` failed with status {output.status}:\n{output.stdout}{output.stderr}")
            chips = smi.with_logic_ids(smi.parse_info(output.stdout or output.stderr), self._logic_ids)
        except SetupError as error:
            raise SetupError(explained(str(error).strip())) from None
        return _visible(chips)

    @cached_property
    def chips(self) -> list[smi.Chip]:
        return self.read_chips()

    @cached_property
    def _logic_ids(self) -> dict[tuple[int, int], int]:
        return smi.parse_map(tools.run([str(self.smi), "info", "-m"], timeout=60).stdout)

    def describe_chips(self) -> str:
        return ", ".join(f"{count} × {name}" for name, count in Counter(chip.name for chip in self.chips).items())


def _visible(chips: list[smi.Chip]) -> list[smi.Chip]:
    inherited = os.environ.get(VISIBLE)
    if inherited is None:
        return chips
    ids = [int(number) for number in inherited.split(",")] if re.fullmatch(r"\d+(,\d+)*", inherited) else []
    if not ids or ids != sorted(set(ids)) or ids[-1] >= len(chips):
        raise SetupError(
            f'{VISIBLE}="{inherited}" is not a list that CANN would take whole. '
            f"Give ascending ids from 0 to {len(chips) - 1} with commas only, or unset it."
        )
    return [chip for chip in chips if chip.runtime in ids]


def driver_folder() -> Path:
    prefix = _value_in(host_path("/etc/ascend_install.info"), "Driver_Install_Path_Param")
    return host_path(prefix or "/usr/local/Ascend") / "driver"


def driver_version() -> str:
    return _value_in(driver_folder() / "version.info", "Version")


def operating_system() -> str:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return platform.system()


def _value_in(file: Path, key: str) -> str:
    with suppress(OSError):
        if found := re.search(rf"^{key}=(.*)$", file.read_text(errors="replace"), re.MULTILINE | re.IGNORECASE):
            return found[1].strip()
    return ""
