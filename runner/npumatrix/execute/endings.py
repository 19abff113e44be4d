"""Putting into words how a process ended."""

import re
import signal

from npumatrix.base.text import last_lines
from npumatrix.inside import wire
from npumatrix.inside.process.capacity import GB
from npumatrix.messages import Message, testing

_LAST_LINES = 25
# What C++ prints before it aborts. A backtrace follows, which can be of any length.
_CPP_ERROR = re.compile(r"terminate called.*(?:\n *what\(\):.*(?:\n(?!frame\b|Exception raised from).+){0,5})?")


def how_it_ended(exited: wire.Exited, timeout: float, when: str = "") -> Message:
    """Return one line on how a process ended. `when` is a phrase such as "during the test"."""
    if exited.cause == "timeout":
        return testing.TIMED_OUT(seconds=f"{timeout:g}", when=when)
    if exited.cause == "memory":
        return testing.OUT_OF_MEMORY(limit=in_units(exited.memory.limit), when=when)
    if exited.cause == "host-memory":
        return testing.HOST_OUT_OF_MEMORY(used=in_units(exited.memory.peak), when=when)
    if exited.status is None:
        return testing.LOST(when=when)
    if exited.status < 0:
        return testing.KILLED(signal=_signal_name(-exited.status), when=when)
    return testing.EXITED(status=exited.status, when=when)


def last_traces(exited: wire.Exited) -> str:
    """Return what a process left when it ended: the C++ error that aborted it, its stacks, and its last output."""
    aborted = exited.status == -signal.SIGABRT
    paragraphs = _CPP_ERROR.findall(exited.output)[-1:] if aborted else []
    paragraphs.append(exited.stacks.strip())
    if output := last_lines(exited.output, _LAST_LINES):
        paragraphs.append(f"Last output:\n{output}")
    return "\n\n".join(filter(None, paragraphs))


def describe_ending(exited: wire.Exited, timeout: float, when: str = "") -> str:
    """Return how a process ended, then its stacks and last output."""
    return f"{how_it_ended(exited, timeout, when).text.strip()}\n\n{last_traces(exited)}".strip()


def in_units(size: int) -> str:
    """Return a number of bytes as `memory` would give it."""
    return f"{round(size / GB, 1):g}GB" if size >= GB else f"{size / 10**6:.0f}MB"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
