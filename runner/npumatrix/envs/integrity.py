"""Keeps a venv what it was built as, whatever tests write into it and however full the disk was."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from npumatrix import files, tools
from npumatrix.locks import Lock

# uv links each file to its cache, and so to every other venv. Larger files than this are binaries, and stay linked.
_LARGEST_COPY = 2 << 20
_BYTECODE_CHECKED = "bytecode-checked"

# Python notices no error when the disk fills while it writes bytecode, and from then on fails to import the module.
_REMOVE_TORN_BYTECODE = """
import marshal, os, sys
for path in open(sys.argv[1], errors="surrogateescape").read().splitlines():
    try:
        with open(path, "rb") as file:
            marshal.loads(file.read()[16:])
    except (EOFError, ValueError, TypeError):
        os.remove(path)
    except OSError:
        pass
"""


def unshare(venv: Path) -> None:
    """Give a new venv its own copy of each small file, so that a write to one reaches no other venv."""
    for entry in _files_below(venv):
        if entry.stat().st_nlink > 1 and _is_worth_copying(entry.path):
            draft = f"{entry.path}.draft"
            shutil.copy2(entry.path, draft)
            os.replace(draft, entry.path)


def copy(venv: Path, target: Path) -> None:
    """Make a sibling that shares only the large files."""
    shutil.copytree(venv, target, symlinks=True, copy_function=_copy_or_link)


def state(venv: Path) -> str:
    """Return a digest that changes when any installed file is written to, added or removed."""
    listing = []
    for entry in _files_below(venv):
        if not _is_bytecode(entry):
            status = entry.stat()
            listing.append((entry.path.removeprefix(str(venv)), status.st_size, status.st_mtime_ns))
    has_interpreter = (venv / "bin/python").exists()
    return files.digest([sorted(listing), has_interpreter])


def remove_torn_bytecode(venv: Path) -> None:
    """Remove the bytecode files that were cut short, among those written since the last time."""
    marker = venv.parent / _BYTECODE_CHECKED
    with Lock(venv.parent / f"{_BYTECODE_CHECKED}.lock") as lock:
        lock.take(wait=True)
        checked_at = marker.stat().st_mtime_ns if marker.exists() else 0
        unchecked = []
        for entry in _files_below(venv):
            if _is_bytecode(entry) and entry.name.endswith(".pyc") and entry.stat().st_mtime_ns >= checked_at:
                unchecked.append(entry.path)
        if unchecked:
            draft = marker.with_suffix(".draft")
            draft.write_bytes(os.fsencode("\n".join(unchecked)))
            # Only the venv's own Python can read its bytecode.
            tools.run([venv / "bin/python", "-ISBc", _REMOVE_TORN_BYTECODE, draft]).checked("checking bytecode")
            draft.replace(marker)


def _is_bytecode(entry: os.DirEntry[str]) -> bool:
    return "/__pycache__/" in entry.path


def _is_worth_copying(path: str) -> bool:
    # torch has ten thousand headers, and nothing but a compiler opens them.
    return not path.endswith((".h", ".hpp", ".cuh")) and os.path.getsize(path) <= _LARGEST_COPY


def _copy_or_link(source: str, target: str) -> None:
    if _is_worth_copying(source):
        shutil.copy2(source, target)
        return
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _files_below(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """Yield the regular files. Links are not followed."""
    try:
        entries = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files_below(entry.path)
        elif entry.is_file(follow_symlinks=False):
            yield entry
