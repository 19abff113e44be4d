"""Tells whether the device did any work, from the number of tensors that torch_npu has allocated on it."""

from __future__ import annotations

from types import ModuleType

from .shielded import shield

shield(globals())


class Allocations:
    def __init__(self, npu: ModuleType) -> None:
        self._is_initialized = npu.is_initialized
        self._count_devices = npu.device_count
        self._statistics = getattr(npu, "memory_stats_as_nested_dict", None)
        self._devices = 0

    def count(self) -> int | None:
        """Return how many allocations this process has made so far, or None if its allocator does not say."""
        # Asking any sooner would start the device.
        if not self._is_initialized():
            return 0
        if self._statistics is None:
            return None
        total = 0
        try:
            if not self._devices:
                self._devices = self._count_devices()
            for device in range(self._devices):
                total += self._statistics(device)["allocation"]["all"]["allocated"]
        except Exception:  # A pluggable allocator keeps no statistics, and a failed device answers nothing.
            return None
        return total
