"""The append-only file from which everything else is derived."""

import mmap
import os
import shutil
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
from msgspec.structs import replace

from npumatrix.base import files
from npumatrix.base.errors import UsageError
from npumatrix.base.locks import try_lock
from npumatrix.messages import results as messages
from npumatrix.store import compression
from npumatrix.store.events import PACKED_FORMAT, Event, Notice, Started

NAME = "journal.jsonl"
PACKED = f"{NAME}.zst"
_SYNC_SECONDS = 1.0
# A journal of up to this many bytes stays plain text.
_LARGE = 10_000_000
_decoder = msgspec.json.Decoder(Event)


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
        if (version := msgspec.json.decode(line)["format"]) > PACKED_FORMAT:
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
    with closing(_blocks(folder)) as blocks:
        number = 2
        lines = _whole_lines(blocks)
        _, _, after_header = next(lines).partition(b"\n")
        for block in chain([after_header], lines):
            try:
                events = _decoder.decode_lines(block)
            except (ValueError, msgspec.DecodeError):
                events = []
            count = block.count(b"\n")
            is_sound = len(events) == count and block.endswith(b"\n")
            yield from events if is_sound else _one_by_one(block, number)
            number += count


def _one_by_one(block: bytes, first_number: int) -> Iterator[Event]:
    *lines, torn = block.split(b"\n")
    for number, line in enumerate(lines, first_number):
        try:
            yield _decoder.decode(line)
        except (ValueError, msgspec.DecodeError):
            yield Notice.of(messages.DAMAGED_LINE(number=number), problem=True)
    if torn:
        yield Notice.of(messages.TORN_LINE(number=first_number + len(lines)), problem=True)


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Move the ends of blocks to the ends of lines."""
    rest = b""
    for block in blocks:
        end = block.rfind(b"\n") + 1
        if end:
            yield rest + block[:end]
            rest = b""
        rest += block[end:]
    yield rest


def _blocks(folder: Path) -> Generator[bytes, None, None]:
    """Yield a journal's bytes as they were written, whether it has been packed or not."""
    with (folder / NAME).open("rb") as stream:
        stream.readline()
        second_line = stream.readline()
        if second_line.startswith(b'{"event":"packed"'):
            yield from compression.unpacked(folder / PACKED, second_line)
        else:
            stream.seek(0)
        yield from iter(partial(stream.read, compression.BLOCK), b"")


def is_large(folder: Path) -> bool:
    return (folder / NAME).stat().st_size > _LARGE or (folder / PACKED).exists()


@contextmanager
def packing(folder: Path) -> Iterator[None]:
    """Compress a large journal. What is left of it is its header and one line, to which a resumed run can add.

    The caller holds the run's lock, which is on the file that is replaced. The new one is locked until the block ends.
    """
    path = folder / NAME
    with ExitStack() as locks:
        if path.stat().st_size > _LARGE and not _has_torn_line(path):
            lines = [
                replace(read_header(folder), format=PACKED_FORMAT),
                compression.write(folder / PACKED, _blocks(folder)),
            ]
            with files.replacing(path) as draft:
                locks.enter_context(try_lock(Path(draft.name)) or nullcontext())
                draft.write(msgspec.json.Encoder().encode_lines(lines))
                draft.flush()
                os.fsync(draft.fileno())
        yield


def _has_torn_line(path: Path) -> bool:
    """Resuming cuts such a line off, which it could not do once the line was packed."""
    with path.open("rb") as stream:
        stream.seek(-1, os.SEEK_END)
        return stream.read() != b"\n"


def copy(folder: Path, target: Path) -> None:
    shutil.copyfile(folder / NAME, target / NAME)
    if (folder / PACKED).exists():
        shutil.copyfile(folder / PACKED, target / PACKED)


def stamp(folder: Path) -> str:
    """Name a journal's content. Of a large one that has not been packed, its size and the time of its last change."""
    status = (folder / NAME).stat()
    return f"{status.st_size} {status.st_mtime_ns if status.st_size > _LARGE else files.checksum(folder / NAME)}"
