"""The CPU's copies of torch's device-generic tests. They say nothing about a chip, and take as long as the rest."""

from __future__ import annotations

from collections.abc import Sequence

import pytest

_GENERIC_BASE = "DeviceTypeTestBase"


def among(items: Sequence[pytest.Item]) -> set[type]:
    """Return the classes that torch made for the CPU from a class that it also made for an accelerator."""
    classes = {getattr(item, "cls", None) for item in items}
    generated = [owner for owner in classes if owner and _GENERIC_BASE in (base.__name__ for base in owner.__mro__)]
    for_accelerator = [owner.__name__ for owner in generated if _device_of(owner) not in ("cpu", "meta")]
    copies = set()
    for owner in generated:
        # torch names each copy after the written class and the device, as TestOptimCPU and TestOptimPRIVATEUSE1.
        written = owner.__name__.removesuffix("CPU")
        suffixes = [name.removeprefix(written) for name in for_accelerator if name.startswith(written)]
        if _device_of(owner) == "cpu" and any(suffix.isupper() for suffix in suffixes):
            copies.add(owner)
    return copies


def _device_of(owner: type) -> str:
    return str(getattr(owner, "device_type", ""))
