"""Which CANN each release of torch_npu was made for, from the table in torch_npu's COMPATIBILITY.md."""

import re

_RELEASED_FOR = {
    "2.12.0": "9.1.0",
    "2.11.0": "9.1.0",
    "2.10.0.post4": "9.1.0",
    "2.9.0.post6": "9.1.0",
    "2.7.1.post8": "9.1.0",
    "2.9.0.post2": "9.0.0",
    "2.8.0.post4": "9.0.0",
    "2.7.1.post4": "9.0.0",
    "2.9.0": "8.5.0",
    "2.8.0.post2": "8.5.0",
    "2.7.1.post2": "8.5.0",
    "2.6.0.post5": "8.5.0",
    "2.8.0": "8.3.RC1",
    "2.7.1": "8.3.RC1",
    "2.6.0.post3": "8.3.RC1",
    "2.6.0": "8.2.RC1",
}


def expected_cann(torch_npu: str, cann: str) -> str:
    """Return the CANN that this torch_npu goes with, if it is known and `cann` is of another series."""
    expected = _RELEASED_FOR.get(torch_npu, "")
    if not expected or not _series(cann) or _series(cann) == _series(expected):
        return ""
    return expected


def _series(cann: str) -> str:
    """Return "8.3" for 8.3.RC1, and nothing for a version that is not known."""
    found = re.match(r"\d+\.\d+", cann)
    return found[0] if found else ""
