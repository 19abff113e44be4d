"""Keeps a venv what it was built as, whatever tests write into it and however full the disk was."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from npumatrix.base import files, tools
from npumatrix.base.locks import Lock

# uv links each file to its cache, and so to every other venv. Larger files than this are binaries, and stay linked.
_LARGEST_COPY = 2 << 20
_BYTECODE_FOLDER = "__pycache__"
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
    for entry in _installed_in(venv):
        if entry.is_file() and entry.stat().st_nlink > 1 and _is_worth_copying(entry.path):
            draft = f"{entry.path}.draft"
            shutil.copy2(entry.path, draft)
            os.replace(draft, entry.path)


def copy(venv: Path, target: Path, is_copied: Callable[[str], bool] | None = None) -> None:
    """Make a sibling that shares the files that are not `is_copied`: by default, the large ones."""
    copy_file = partial(_copy_or_link, is_copied or _is_worth_copying)
    shutil.copytree(venv, target, symlinks=True, copy_function=copy_file)


def state(venv: Path) -> str:
    """Return a digest that changes when an installed file is written to, added or removed."""
    listing = [(f"/{path}", *stamp) for path, stamp in stamps(venv).items()]
    has_interpreter = (venv / "bin/python").exists()
    return files.digest([sorted(listing), has_interpreter])


def stamps(venv: Path) -> dict[str, tuple[int, int]]:
    """Return each installed file's size and time of change."""
    found = {}
    prefix = len(str(venv)) + 1
    for entry in _installed_in(venv):
        if entry.name != _BYTECODE_FOLDER:
            status = entry.stat()
            found[entry.path[prefix:]] = status.st_size, status.st_mtime_ns
    return found


def remove_torn_bytecode(venv: Path) -> None:
    """Remove the bytecode files that were cut short, among those written since the last time."""
    marker = venv.parent / _BYTECODE_CHECKED
    with Lock(venv.parent / f"{_BYTECODE_CHECKED}.lock") as lock:
        lock.take(wait=True)
        unchecked = _bytecode_since(venv, marker.stat().st_mtime_ns if marker.exists() else 0)
        if unchecked:
            draft = marker.with_suffix(".draft")
            draft.write_bytes(os.fsencode("\n".join(unchecked)))
            # Only the venv's own Python can read its bytecode.
            tools.run([venv / "bin/python", "-ISBc", _REMOVE_TORN_BYTECODE, draft]).checked("checking bytecode")
            draft.replace(marker)


def _bytecode_since(venv: Path, time_ns: int) -> list[str]:
    found: list[str] = []
    for folder in _installed_in(venv):
        # Python writes bytecode under another name and renames it, which changes the folder's time.
        if folder.name == _BYTECODE_FOLDER and folder.stat().st_mtime_ns >= time_ns:
            found += map(str, Path(folder).glob("*.pyc"))
    return found


def _is_worth_copying(path: str) -> bool:
    # torch has ten thousand headers, and nothing but a compiler opens them.
    return not path.endswith((".h", ".hpp", ".cuh")) and os.path.getsize(path) <= _LARGEST_COPY


def _copy_or_link(is_copied: Callable[[str], bool], source: str, target: str) -> None:
    if is_copied(source):
        shutil.copy2(source, target)
        return
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _installed_in(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """Yield the regular files, and the folders of bytecode without their content. Links are not followed."""
    try:
        entries = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if entry.is_file(follow_symlinks=False) or entry.name == _BYTECODE_FOLDER:
            yield entry
        elif entry.is_dir(follow_symlinks=False):
            yield from _installed_in(entry.path)
