"""How far a value may be from its reference."""

from __future__ import annotations

import functools
import json
import os
from dataclasses import dataclass

import torch
from npumatrix_inside import patterns

from ..base import dtypes

# Integers and booleans must be equal.
_DEFAULT_RTOL = {
    torch.bfloat16: 5e-2,
    torch.float16: 1e-2,
    torch.complex32: 1e-2,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float64: 1e-9,
    torch.complex128: 1e-9,
}


@dataclass(frozen=True)
class Tolerance:
    """The tolerance of one test. A value passes if |value - reference| <= atol + rtol × |reference|."""

    # The dtype that the test computes in.
    dtype: torch.dtype
    # The user's own, if any.
    rtol: float | None = None
    atol: float | None = None

    def limits(self, reference: torch.Tensor) -> tuple[float, float]:
        """Return rtol and atol for one tensor of a result."""
        rtol = self.rtol
        if rtol is None:
            rtol = self._default_rtol(reference.dtype)
        atol = self.atol
        if atol is None:
            atol = rtol * _typical_magnitude(reference)
        return rtol, atol

    def _default_rtol(self, result_dtype: torch.dtype) -> float:
        if result_dtype not in _DEFAULT_RTOL:
            return 0.0
        return max(_DEFAULT_RTOL[result_dtype], _DEFAULT_RTOL.get(self.dtype, 0.0))


def tolerance_for(api: str, dtype: torch.dtype) -> Tolerance:
    """Return a test's tolerance. Of the user's settings, a longer pattern wins, and within it the dtype over "*"."""
    settings: dict[str, float] = {}
    for pattern, by_dtype in _user_settings():
        if patterns.matches(pattern, api):
            settings.update(by_dtype.get("*", {}))
            settings.update(by_dtype.get(dtypes.name_of(dtype), {}))
    return Tolerance(dtype, settings.get("rtol"), settings.get("atol"))


@functools.cache
def _user_settings() -> list[tuple[str, dict[str, dict[str, float]]]]:
    """Return the suite's `tolerances` table, with the least specific pattern first."""
    table = json.loads(os.environ.get("NPUMATRIX_TOLERANCES", "{}"))
    return sorted(table.items(), key=lambda setting: (len(setting[0].replace("*", "")), "*" not in setting[0]))


def _typical_magnitude(reference: torch.Tensor) -> float:
    """Return the size of a typical element, and at least 1.

    A sum that cancels to nearly zero carries the rounding errors of its terms, which are about as large as the other
    elements. The median is used, so that one huge element does not excuse errors in the rest.
    """
    magnitudes = reference.to(torch.complex128).abs()
    magnitudes = magnitudes[magnitudes.isfinite() & (magnitudes > 0)]
    return max(1.0, magnitudes.median().item()) if magnitudes.numel() else 1.0
