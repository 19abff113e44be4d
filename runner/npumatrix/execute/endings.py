"""Putting into words how a process ended."""

import signal
from collections.abc import Mapping
from typing import Any

from npumatrix.text import last_lines


def describe_ending(ended: Mapping[str, Any], timeout: float, when: str = "") -> str:
    status = ended["status"]
    if ended["cause"] == "timeout":
        how = f"no end after {timeout:g} s"
    elif status is None:
        how = "the process was lost with its server"
    elif status < 0:
        how = f"the process was killed by {_signal_name(-status)}"
    else:
        how = f"the process exited with status {status}"
    output = last_lines(ended["output"] or "", 25)
    return "\n\n".join(
        filter(None, (f"{how} {when}".strip(), ended["stacks"].strip(), output and f"Last output:\n{output}"))
    )


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
