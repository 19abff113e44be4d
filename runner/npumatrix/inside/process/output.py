"""A process's output, of which only the head and the tail are kept."""

from __future__ import annotations

HEAD = TAIL = 1 << 20
# Enough to reach back over a C++ backtrace to the error above it.
_RECENT = 1 << 15
_LONGEST_SIGN = 100
_LONGEST_LINE = 1 << 16

# What torch_npu's own runner takes as a sign that the process can no longer be trusted.
FATAL_SIGNS = (
    "The process exits for this inner error",
    "UCE ERROR",
    "HBM MULTI BIT ECC ERROR",
    "SUSPECT MEM ERROR",
    "HCCS LINK ERROR",
    "HCCL OP RETRY FAILED",
    "SUSPECT REMOTE ERROR",
    "EZ9999",
    "EE9999",
    "EZ1009",
)


def fatal_sign(text: str) -> str:
    """Return the first sign of a fatal device error that a text holds, if any."""
    for sign in FATAL_SIGNS:
        if sign in text:
            return sign
    return ""


class OutputBuffer:
    """Buffers a process's output, and drops its middle if there is too much.

    Cuts fall between lines where they can, because the runner would not recognise half a secret.
    """

    def __init__(self) -> None:
        # The first sign of a fatal device error that has been printed.
        self.sign = ""
        self._recent = b""
        self._unsent = bytearray()
        self._sent = 0
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        if not chunk:
            return
        if not self.sign:
            self.sign = fatal_sign((self._recent[-_LONGEST_SIGN:] + chunk).decode("latin-1"))
        self._recent = (self._recent + chunk)[-_RECENT:]
        self._unsent += chunk

    def recent(self) -> str:
        """Return the last lines."""
        if len(self._recent) < _RECENT:
            return _decode(self._recent)
        _cut_line, _, whole_lines = self._recent.partition(b"\n")
        return _decode(whole_lines)

    def take(self) -> str:
        """Return what has arrived of the head, and keep at most a tail's worth of the rest."""
        room = HEAD - self._sent
        end = self._unsent.rfind(b"\n", 0, room) + 1
        if room - end > _LONGEST_LINE and len(self._unsent) > TAIL:
            end = min(room, len(self._unsent))
        head = bytes(self._unsent[:end])
        del self._unsent[:end]
        self._sent += end
        if len(self._unsent) > TAIL:
            self._sent = HEAD
            self._dropped += len(self._unsent) - TAIL
            del self._unsent[:-TAIL]
        return _decode(head)

    def is_overfull(self) -> bool:
        return len(self._unsent) > 2 * TAIL

    def take_rest(self) -> str:
        """Return all that is left, once the process has ended."""
        head = self.take()
        if not self._dropped:
            return head + _decode(self._unsent)
        start = self._unsent.find(b"\n", 0, TAIL // 2) + 1
        return f"{head}\n[{self._dropped + start} bytes left out]\n{_decode(self._unsent[start:])}"


def _decode(data: bytes | bytearray) -> str:
    return data.decode(errors="replace")
