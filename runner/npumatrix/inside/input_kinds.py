"""The kinds of input that break real kernels. The conformance suite tries them, and a cell has a result for each."""

from __future__ import annotations

from collections.abc import Collection

KINDS = (
    *("out", "resized", "aliased"),
    *("non-contiguous", "offset", "expanded", "channels_last"),
    *("empty", "0-d", "size-1", "over-8-dims", "large", "broadcast"),
    *("mixed-dtypes", "scalar", "cpu-scalar"),
    *("nan", "inf", "edge-values"),
    "invalid",
)
# Nearly every kernel of the chip refuses this, so it says little about any one API.
LIMIT_OF_THE_CHIP = "over-8-dims"


def join(kinds: Collection[str]) -> str:
    """Name an input that is of several kinds at once, as in "out+non-contiguous"."""
    return "+".join(kind for kind in KINDS if kind in kinds)


def split(name: str) -> list[str]:
    return name.split("+")
