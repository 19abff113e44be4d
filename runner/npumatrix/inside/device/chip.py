"""Asking the chip to compute, since only a right answer shows that it works."""

from __future__ import annotations

import importlib
import sys
import traceback
from contextlib import ExitStack
from typing import Any

from ..observing.shielded import IgnoringErrors
from ..private.of_torch_state import guards_against_modes
from ..process.output import fatal_sign
from . import simulator

# How torch_npu words an error of CANN's runtime or of its own task queue.
_SIGNS_OF_DEVICE_ERROR = ("ERR00100", "error code is")
_SIGN_OF_QUEUE_ERROR = "The Inner error is reported"
# CANN checks an operator's arguments before the device sees them, so a refusal leaves the device as it was.
_SIGN_OF_REFUSAL = "error code is 161002"


def is_device_error(message: str) -> bool:
    if fatal_sign(message) or _SIGN_OF_QUEUE_ERROR in message:
        return True
    return _SIGN_OF_REFUSAL not in message and any(sign in message for sign in _SIGNS_OF_DEVICE_ERROR)


def import_torch() -> None:
    importlib.import_module("torch")
    importlib.import_module("torch_npu")


def is_started() -> bool:
    """Whether this process has initialised the NPU. Asking does not initialise it."""
    with IgnoringErrors():  # there is no torch.npu, or only a test's stand-in for it
        return _npu().is_initialized() is True
    return False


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
        if self._ones is not None:
            return
        with IgnoringErrors():  # as in `is_started`
            npu, torch = _npu(), sys.modules["torch"]
            self._is_started = npu.is_initialized
            self._count_chips = npu.device_count
            self._synchronize = getattr(npu, "synchronize", None)
            self._guards = guards_against_modes(torch)
            self._sum, self._item = torch.Tensor.sum, torch.Tensor.item
            self._ones = torch.ones

    def is_due(self) -> bool:
        self.find_functions()
        with IgnoringErrors():
            return self._ones is not None and self._is_started() is True
        return False

    def late_error(self) -> str:
        """Wait for the operators that are still running, and return the error that one of them reports, if any."""
        if self._synchronize is None:
            return ""
        try:
            self._synchronize()
            for device in self._devices_if_several():
                self._synchronize(device)
        except Exception as error:
            return f"{type(error).__name__}: {error}" if _may_be_the_devices(error) else ""
        return ""

    def health_fault(self) -> str:
        """Return why this process can no longer compute. After a fatal error, torch_npu drops operators silently."""
        try:
            totals = [self._add_four_ones(device) for device in self._devices_if_several() or ["npu"]]
        except Exception as error:
            return f"the chip no longer computes: {error}" if _may_be_the_devices(error) else ""
        for total in totals:
            if total != 4:
                return f"the health check's sum came out as {total}, not 4"
        return ""

    def _add_four_ones(self, device: str) -> object:
        with simulator.without_faults(), ExitStack() as entered:
            # A mode that a fixture keeps on must neither see this, nor change its result.
            for guard in self._guards:
                entered.enter_context(guard())
            return self._item(self._sum(self._ones(4, device=device)))

    def _devices_if_several(self) -> list[str]:
        self._chips = self._chips or self._count_chips()
        return [f"npu:{index}" for index in range(self._chips)] if self._chips > 1 else []


def _may_be_the_devices(error: Exception) -> bool:
    """Whether an error is not just that of a mock, which a fixture has left somewhere within torch_npu."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    return isinstance(error, RuntimeError) and not any(file.endswith("/unittest/mock.py") for file in files)


def _npu() -> Any:
    """Return the module `torch.npu`, if torch_npu has been imported."""
    if "torch_npu" not in sys.modules:
        return None
    return getattr(sys.modules.get("torch"), "npu", None)
