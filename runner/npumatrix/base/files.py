"""Writing, listing and hashing files."""

import functools
import hashlib
import json
import os
import shutil
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file whole or not at all, and never through a hard link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(16).hex()}.draft")
    try:
        with draft.open("wb") as stream:
            yield stream
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def update(path: Path, content: bytes | str) -> None:
    """Write a user's file whole or not at all. One that exists keeps its mode, and a link stays a link."""
    target = path.resolve()
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    write(target, content)
    if mode is not None:
        target.chmod(mode)


def remove(folder: Path) -> None:
    """Delete a tree, even one that a test made read-only, or a file. A link is deleted, and never followed."""
    if folder.is_symlink() or not folder.is_dir():
        folder.unlink(missing_ok=True)
        return
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, children, _ in os.walk(folder):
            for child in (".", *children):
                path = Path(parent, child)
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def walk(root: Path, skip: Callable[[Path], bool] = lambda folder: False) -> list[str]:
    """Return the sorted relative paths of the files and links below `root`, without bytecode and git's files."""
    found = []
    pending = [""]
    while pending:
        prefix = pending.pop()
        with os.scandir(root / prefix) as entries:
            for entry in entries:
                if entry.name in (".git", "__pycache__"):
                    continue
                if entry.is_symlink() or entry.is_file():
                    found.append(prefix + entry.name)
                elif entry.is_dir() and not skip(Path(entry.path)):
                    pending.append(f"{prefix}{entry.name}/")
    return sorted(found)


def tail(path: Path, size: int) -> str:
    """Return the whole lines among a file's last bytes."""
    start = path.stat().st_size - size
    with path.open("rb") as stream:
        if start > 0:
            stream.seek(start)
            stream.readline()
        return stream.read().decode(errors="replace")


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def checksum(path: Path) -> int:
    """Return a file's CRC-32, which shows an edit several times as quickly as a digest does."""
    value = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            value = zlib.crc32(block, value)
    return value


def digest(value: object) -> str:
    """Return the SHA-256 of JSON-like data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@functools.cache
def shipped(name: str) -> Path:
    """Return the path of a file from the top of the repository, which the wheel carries too."""
    package = Path(__file__).parent.parent
    if (package / "shipped").is_dir():
        return package / "shipped" / name
    return package.parent.parent / name
