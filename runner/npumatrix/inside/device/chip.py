"""Asking the chip to compute, since only a right answer shows that it works."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from . import simulator


def import_torch() -> None:
    importlib.import_module("torch")
    importlib.import_module("torch_npu")


def is_started() -> bool:
    """Whether this process has initialised the NPU. Asking does not initialise it."""
    npu = _npu()
    return npu is not None and bool(npu.is_initialized())


def probe(chips: int) -> None:
    """Raise unless exactly this many chips are visible, and each multiplies two matrices correctly."""
    torch = sys.modules["torch"]
    if torch.npu.device_count() != chips:
        raise RuntimeError(f"no chip computes: torch_npu counts {torch.npu.device_count()} devices, not {chips}")
    for index in range(chips):
        matrix = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).to(f"npu:{index}")
        product = matrix @ matrix
        if product.device.type != "npu" or product.cpu().tolist() != [[7.0, 10.0], [15.0, 22.0]]:
            raise RuntimeError(f"npu:{index} computed a wrong result: {product!r}")


class Checkup:
    """The checks that follow each test, on every chip of the job."""

    def __init__(self) -> None:
        self._synchronize: Any = None
        self._ones: Any = None
        self._chips = 0

    def find_functions(self) -> None:
        """Call it before the tests run: they may replace torch's functions with mocks."""
        npu = _npu()
        if npu is not None and self._ones is None:
            self._is_started = npu.is_initialized
            self._count_chips = npu.device_count
            self._synchronize = getattr(npu, "synchronize", None)
            self._ones = sys.modules["torch"].ones

    def is_due(self) -> bool:
        self.find_functions()
        return self._ones is not None and bool(self._is_started())

    def late_error(self) -> str:
        """Wait for the operators that are still running, and return the error that one of them reports, if any."""
        if self._synchronize is None:
            return ""
        try:
            self._synchronize()
            for device in self._devices_if_several():
                self._synchronize(device)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return ""

    def health_fault(self) -> str:
        """Return why this process can no longer compute. After a fatal error, torch_npu drops operators silently."""
        try:
            with simulator.without_faults():
                totals = [self._ones(4, device=name).sum().item() for name in self._devices_if_several() or ["npu"]]
        except Exception as error:
            return f"the chip no longer computes: {error}"
        for total in totals:
            if total != 4:
                return f"the health check's sum came out as {total}, not 4"
        return ""

    def _devices_if_several(self) -> list[str]:
        self._chips = self._chips or self._count_chips()
        return [f"npu:{index}" for index in range(self._chips)] if self._chips > 1 else []


def _npu() -> Any:
    """Return the module `torch.npu`, if torch_npu has been imported."""
    if "torch_npu" not in sys.modules:
        return None
    return getattr(sys.modules.get("torch"), "npu", None)
