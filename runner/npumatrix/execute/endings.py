"""Putting into words how a process ended."""

import signal
from collections.abc import Mapping

import msgspec

from npumatrix.base.text import last_lines
from npumatrix.inside import wire
from npumatrix.messages import Message, testing


def how_it_ended(exited: wire.Exited, timeout: float, when: str = "") -> Message:
    """Return one line on how a process ended. `when` is a phrase such as "during the test"."""
    if exited.cause == "timeout":
        return testing.TIMED_OUT(seconds=f"{timeout:g}", when=when)
    if exited.status is None:
        return testing.LOST(when=when)
    if exited.status < 0:
        return testing.KILLED(signal=_signal_name(-exited.status), when=when)
    return testing.EXITED(status=exited.status, when=when)


def last_traces(exited: wire.Exited) -> str:
    """Return the stacks and the last output of a process that has ended."""
    paragraphs = [exited.stacks.strip()]
    if output := last_lines(exited.output, 25):
        paragraphs.append(f"Last output:\n{output}")
    return "\n\n".join(paragraphs).strip()


def describe_ending(ended: wire.Exited | Mapping[str, object], timeout: float, when: str = "") -> str:
    """Return how a process ended, then its stacks and last output."""
    exited = msgspec.convert(ended, wire.Exited)
    return f"{how_it_ended(exited, timeout, when).text.strip()}\n\n{last_traces(exited)}".strip()


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
