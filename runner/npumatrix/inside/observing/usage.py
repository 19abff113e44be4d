"""Tells whether the device did any work, from the number of tensors that torch_npu has allocated on it."""

from __future__ import annotations

from types import ModuleType

from .shielded import IgnoringErrors, shield

shield(globals())


class Allocations:
    def __init__(self, npu: ModuleType) -> None:
        # A test may have given torch an `npu` of its own, with only what that test needs.
        self._is_initialized = getattr(npu, "is_initialized", lambda: False)
        self._count_devices = getattr(npu, "device_count", lambda: 0)
        self._statistics = getattr(npu, "memory_stats_as_nested_dict", None)
        self._devices = 0

    def count(self) -> int | None:
        """Return how many allocations this process has made so far, or None if its allocator does not say."""
        # A pluggable allocator keeps no statistics, and a failed device answers nothing.
        with IgnoringErrors():
            # Asking any sooner would start the device.
            if not self._is_initialized():
                return 0
            if self._statistics is None:
                return None
            self._devices = self._devices or self._count_devices()
            return sum(self._statistics(device)["allocation"]["all"]["allocated"] for device in range(self._devices))
        return None
