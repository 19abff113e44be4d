"""The append-only file from which everything else is derived."""

import mmap
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from npumatrix.base.errors import UsageError
from npumatrix.base.locks import try_lock
from npumatrix.messages import results as messages
from npumatrix.store.events import FORMAT, Event, Notice, Started

NAME = "journal.jsonl"
_SYNC_SECONDS = 1.0
_decode = msgspec.json.Decoder(Event).decode


class Journal:
    """A run's journal, open for appending. It holds the run's lock until it is closed."""

    def __init__(self, folder: Path) -> None:
        path = folder / NAME
        lock = try_lock(path)
        if lock is None:
            raise UsageError("run {name} is still going. Wait for it to finish, or stop it first.", name=folder.name)
        self._lock = lock
        self._encoder = msgspec.json.Encoder()
        self._synced = 0.0
        self._file = path.open("r+b", buffering=0)
        self._drop_torn_line()

    def _drop_torn_line(self) -> None:
        """Cut off a last line that a crash left half written, and move to the end."""
        if self._file.seek(0, os.SEEK_END):
            with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                end = content.rfind(b"\n") + 1
            self._file.truncate(end)
            self._file.seek(end)

    def append(self, events: Sequence[Event]) -> None:
        unwritten = memoryview(self._encoder.encode_lines(events))
        while unwritten:
            unwritten = unwritten[self._file.write(unwritten) :]
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        os.fsync(self._file.fileno())
        self._synced = time.monotonic()

    def close(self) -> None:
        self._file.close()
        self._lock.release()


def read_header(folder: Path) -> Started:
    """Return a journal's first line, without reading the rest."""
    path = folder / NAME
    try:
        with path.open("rb") as stream:
            line = stream.readline()
        if (version := msgspec.json.decode(line)["format"]) > FORMAT:
            raise UsageError(
                "{path}: format {version} is newer than this version of npumatrix can read. Upgrade npumatrix.",
                path=path,
                version=version,
            )
        return msgspec.json.decode(line, type=Started)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, msgspec.DecodeError):
        raise UsageError(
            "{path}: its first line is not a run's header, so nothing can be read from it. "
            "Use another copy of the run, or start a new one.",
            path=path,
        ) from None


def read_events(folder: Path) -> Iterator[Event]:
    """Yield the events after the header. A damaged line might have held a failure, so it becomes a problem."""
    with (folder / NAME).open("rb") as stream:
        stream.readline()
        for number, line in enumerate(stream, 2):
            if not line.endswith(b"\n"):
                yield Notice.of(messages.TORN_LINE(number=number), problem=True)
                continue
            try:
                yield _decode(line)
            except (ValueError, msgspec.DecodeError):
                yield Notice.of(messages.DAMAGED_LINE(number=number), problem=True)
