"""Recognises the copies of a test that were generated for each device. The CPU's says nothing about the NPU."""

import re

from npumatrix.inside.node_ids import TestId
from npumatrix.store.events import Result
from npumatrix.verdict.cells import proof

_NPU = frozenset({"npu", "privateuse1"})
_DEVICE_OF_CLASS = re.compile(r"(?:CPU|NPU|PRIVATEUSE1)$")
_BETWEEN_PARAMETERS = re.compile(r"[-:,=\[\] ]")


def is_for_cpu(test: Result) -> bool:
    """Return whether a test is the CPU's copy, and kept to the CPU. Patches move some of them to the NPU."""
    if "cpu" not in test.id or test.used_device:
        return False
    devices = _devices_of(test.id)
    if "cpu" not in devices or not _NPU.isdisjoint(devices):
        return False
    for call in (test.calls or {}).values():
        returned_on, raised_on = proof.places(call)
        if "device" in returned_on + raised_on:
            return False
    return True


def is_for_npu(test: Result) -> bool:
    return ("npu" in test.id or "privateuse1" in test.id) and not _NPU.isdisjoint(_devices_of(test.id))


def _devices_of(test: str) -> set[str]:
    """Return the words of an id that may name the device for which it was generated."""
    parts = TestId.parse(test)
    devices = set(_BETWEEN_PARAMETERS.split(parts.parameters))
    # torch appends the device to both names, as in TestOpsCPU::test_add_cpu_float32.
    if parts.classes and (suffix := _DEVICE_OF_CLASS.search(parts.classes[-1])):
        device = suffix[0].lower()
        if (_NPU if device in _NPU else {device}) & set(parts.name.split("_")):
            devices.add(device)
    return devices
