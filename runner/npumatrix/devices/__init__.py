"""What tests compute on: the CPU, Ascend chips, or the simulator.

The rest of the runner reaches `ascend` and `simulator` only through this package.
"""

import os
from collections.abc import Callable

from npumatrix.devices.ascend.cann import Cann
from npumatrix.devices.ascend.causes import explained as with_known_cause
from npumatrix.devices.ascend.host import VISIBLE, host_name, operating_system
from npumatrix.devices.ascend.leases import hold_fixed_ports, lease_ports, lock_folder
from npumatrix.devices.ascend.pool import JOBS_PER_PLACE, ChipHost, ChipPool
from npumatrix.devices.ascend.smi import Chip
from npumatrix.devices.base import ON_HOST, Check, ContainerAccess, Device, InstalledPair, Shell
from npumatrix.devices.cpu import Cpu
from npumatrix.devices.npu import Npu
from npumatrix.devices.sim import Simulator
from npumatrix.devices.simulator import faults
from npumatrix.store.events import Device as DeviceName

__all__ = [
    "CHOICES",
    "CPU",
    "JOBS_PER_PLACE",
    "NPU",
    "ON_HOST",
    "SIMULATOR",
    "VISIBLE",
    "Cann",
    "Check",
    "Chip",
    "ChipHost",
    "ChipPool",
    "ContainerAccess",
    "Device",
    "InstalledPair",
    "Shell",
    "choose",
    "hold_fixed_ports",
    "host_name",
    "lease_ports",
    "lock_folder",
    "named",
    "operating_system",
    "reported_name",
    "with_known_cause",
]

CHOICES = ("auto", "npu", "cpu", "sim")

CPU = Cpu()
NPU = Npu()
SIMULATOR = Simulator()
_BY_NAME: dict[str, Device] = {device.name: device for device in (CPU, NPU, SIMULATOR)}


def named(name: DeviceName) -> Device:
    return _BY_NAME[name]


def reported_name(name: DeviceName, is_simulated: bool) -> DeviceName:
    """Return what results call a device. Whatever has no real chip under it is "sim", so none takes it for hardware."""
    return SIMULATOR.name if is_simulated else name


def choose(asked: str, has_npu: Callable[[], bool]) -> DeviceName:
    """Return the device for one of CHOICES. "auto" never takes the simulator."""
    if asked == "auto":
        return NPU.name if has_npu() else CPU.name
    if asked == SIMULATOR.name:
        # A mistyped fault is refused before anything is built.
        faults.parse(os.environ.get(faults.VARIABLE, ""))
    return _BY_NAME[asked].name
