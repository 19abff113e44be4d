"""The compressed lines of a large journal. `zstd -dc` gives them as they were written."""

import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from npumatrix.base import files
from npumatrix.base.errors import UsageError
from npumatrix.store.events import Packed

BLOCK = 1 << 20
# It saves a quarter over the default, at a cost of a few seconds for a gigabyte.
_LEVEL = 8


def write(file: Path, blocks: Iterable[bytes]) -> Packed:
    """Return the line that stands for the blocks, once they are safely on the disk."""
    import zstandard

    size = checksum = 0
    with files.replacing(file) as stream:
        with zstandard.ZstdCompressor(_LEVEL).stream_writer(stream, closefd=False) as compressing:
            for block in blocks:
                compressing.write(block)
                size, checksum = size + len(block), zlib.crc32(block, checksum)
        stream.flush()
        os.fsync(stream.fileno())
    return Packed(size, checksum)


def unpacked(file: Path, line: bytes) -> Iterator[bytes]:
    """Yield the bytes that a line stands for. The file has more if a crash came between it and the next such line."""
    import zstandard

    try:
        packed = msgspec.json.decode(line, type=Packed)
        left, checksum = packed.size, 0
        with zstandard.open(file) as stream:
            while block := stream.read(min(BLOCK, left)):
                left, checksum = left - len(block), zlib.crc32(block, checksum)
                yield block
        if left or checksum != packed.checksum:
            raise ValueError("it has been cut short or changed")
    except (OSError, ValueError, msgspec.DecodeError, zstandard.ZstdError) as error:
        raise UsageError(
            "cannot read {file}, which holds the run's results: {error}. Use a whole copy of the run's folder.",
            file=file,
            error=getattr(error, "strerror", None) or error,
        ) from None
