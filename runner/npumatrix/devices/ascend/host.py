"""What this machine has: chips, a driver, an operating system."""

import logging
import os
import platform
import re
import shutil
import stat
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from npumatrix.base import tools
from npumatrix.base.errors import SetupError
from npumatrix.devices.ascend import cann, smi
from npumatrix.devices.ascend.causes import explained
from npumatrix.devices.ascend.leases import lock_folder
from npumatrix.devices.ascend.paths import host_path
from npumatrix.messages import devices as messages

VISIBLE = "ASCEND_RT_VISIBLE_DEVICES"

_LONGEST_SMI = 60
# npu-smi fails now and then on a busy host.
_SMI_ATTEMPTS = 3
_SECONDS_BETWEEN_ATTEMPTS = 0.5
_DRIVER_LIBRARIES = ("lib64", "lib64/common", "lib64/driver")
_INSTALL_INFO = "/etc/ascend_install.info"
# The 310, 310P and 910 families. Huawei's id alone would also match its network cards and Kunpeng's own devices.
_ASCEND_PCI_IDS = re.compile(r"0x19e5:0xd[158]0[0-9a-f]")
# The major number of /dev/null, /dev/zero and their like.
_MEMORY_DEVICES = 1

log = logging.getLogger(__name__)


class AscendHost:
    """This machine's Ascend chips, as npu-smi shows them."""

    def __init__(self, set_env: Sequence[str] = ()) -> None:
        self.smi = _find_smi()
        self.name = host_name()
        self._set_env = set_env
        self._smi_variables = dict(os.environ)

    @property
    def driver(self) -> str:
        return driver_version()

    @property
    def lease_folder(self) -> Path:
        return lock_folder()

    @cached_property
    def chips(self) -> list[smi.Chip]:
        """The chips that this process may use, as they were when first read."""
        return self.read_chips()

    def read_chips(self) -> list[smi.Chip]:
        """Return the chips that this process may use, as they are now."""
        if not self.smi:
            sign = sign_of_chips()
            raise SetupError(messages.CHIPS_WITHOUT_SMI(sign=sign) if sign else messages.NO_SMI())
        for _ in range(_SMI_ATTEMPTS - 1):
            try:
                chips = self._ask_smi()
            except SetupError as error:
                log.debug("npu-smi will be asked again: %s", error)
                self._smi_variables = self._variables_with_cann
                time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
            else:
                return _visible(chips)
        return _visible(self._ask_smi())

    def describe_chips(self) -> str:
        counts = Counter(chip.name for chip in self.chips)
        return ", ".join(f"{count} × {name}" for name, count in counts.items())

    def _ask_smi(self) -> list[smi.Chip]:
        output = self.run_smi("info")
        if output.status:
            said = explained(f"{output.stdout}{output.stderr}".strip())
            raise SetupError(messages.SMI_FAILED(status=output.status, output=said))
        return smi.with_logic_ids(smi.parse_info(output.stdout or output.stderr), self._logic_ids)

    @cached_property
    def _logic_ids(self) -> dict[tuple[int, int], int]:
        """Each chip's logic id. Old drivers cannot list them, so two failures in a row give an empty map."""
        output = self.run_smi("info", "-m")
        if output.status:
            output = self.run_smi("info", "-m")
        return smi.parse_map(output.stdout)

    def run_smi(self, *arguments: str) -> tools.Output:
        return tools.run([str(self.smi), *arguments], variables=self._smi_variables, timeout=_LONGEST_SMI)

    @cached_property
    def _variables_with_cann(self) -> dict[str, str]:
        """The variables for another try at npu-smi.

        On many hosts it finds its libraries only after set_env.sh, and that of CANN 8.1 leaves out the driver's.
        """
        variables = dict(os.environ)
        with suppress(SetupError):
            variables = cann.source(self._set_env, cann.run_on_host).variables
        folders = [variables.get("LD_LIBRARY_PATH"), *(str(driver_folder() / name) for name in _DRIVER_LIBRARIES)]
        return variables | {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def _visible(chips: list[smi.Chip]) -> list[smi.Chip]:
    """Return the chips that an inherited ASCEND_RT_VISIBLE_DEVICES leaves."""
    inherited = os.environ.get(VISIBLE)
    if inherited is None:
        return chips
    refusal = SetupError(messages.BAD_VISIBLE_DEVICES(value=inherited, last=len(chips) - 1))
    if not re.fullmatch(r"\d+(,\d+)*", inherited):
        raise refusal
    ids = list(map(int, inherited.split(",")))
    if ids != sorted(set(ids)) or ids[-1] >= len(chips):
        raise refusal
    return [chip for chip in chips if chip.runtime in ids]


def _find_smi(mode: int = os.X_OK) -> str | None:
    places = [os.environ.get("PATH", ""), host_path("/usr/local/bin"), host_path("/usr/local/sbin")]
    return shutil.which("npu-smi", mode, os.pathsep.join(map(str, places)))


def sign_of_chips() -> str | None:
    """Return a path that only an Ascend host has. A broken one counts, so that it never makes a quiet CPU run."""
    signs = [*host_path("/dev").glob("davinci*"), driver_folder() / "version.info", host_path(_INSTALL_INFO)]
    signs += _pci_devices()
    return _find_smi(os.F_OK) or next(map(str, filter(os.path.lexists, signs)), None)


def _pci_devices() -> list[Path]:
    """Return the Ascend chips on the PCI bus, which shows them even without a driver."""
    found = []
    for device in sorted(host_path("/sys/bus/pci/devices").glob("*")):
        with suppress(OSError):
            ids = ":".join((device / name).read_text().strip() for name in ("vendor", "device"))
            if _ASCEND_PCI_IDS.fullmatch(ids):
                found.append(device)
    return found


def _device_nodes() -> list[Path]:
    return list(host_path("/dev").glob("davinci[0-9]*"))


def has_real_nodes() -> bool:
    """Return whether a chip's device node is a driver's, and not a file, a link or a folder of NPUMATRIX_SYSROOT."""
    for node in _device_nodes():
        with suppress(OSError):
            found, in_real_dev = node.lstat(), Path("/dev", node.name).lstat()
            is_of_a_driver = stat.S_ISCHR(found.st_mode) and os.major(found.st_rdev) != _MEMORY_DEVICES
            if is_of_a_driver and found.st_rdev == in_real_dev.st_rdev:
                return True
    return False


def driver_folder() -> Path:
    prefix = _value_in(host_path(_INSTALL_INFO), "Driver_Install_Path_Param")
    return host_path(prefix or "/usr/local/Ascend") / "driver"


def driver_version() -> str:
    return _value_in(driver_folder() / "version.info", "Version")


def host_name() -> str:
    return os.environ.get("NPUMATRIX_HOST_NAME") or platform.node()


def operating_system() -> str:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return platform.system()


def _value_in(file: Path, key: str) -> str:
    with suppress(OSError):
        if found := re.search(rf"^{key}=(.*)$", file.read_text(errors="replace"), re.MULTILINE | re.IGNORECASE):
            return found[1].strip()
    return ""
