"""Telling the folders that npumatrix made in the cache from all others. The cache may be on a disk that is in use.

Each of our folders holds a mark with its own name, so a copy that the user made under another name is the user's.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from npumatrix.base import files
from npumatrix.base.errors import SetupError

MARK = ".made-by-npumatrix"

# A name, the digest of what the entry holds, and perhaps the number of a copy.
_ENTRY = r"[\w.-]+-[0-9a-f]{12}(\.\d\d?)?"
_SCRATCH = r"[0-9a-f]{8}"
_WORKSPACE = r"[\w.-]+-[0-9a-f]{8}(\.\d\d?)?"
_LOCK = re.compile(rf"([a-z]+-{_ENTRY}|scratch-{_SCRATCH}|workspaces-{_WORKSPACE})\.(build|use)")


def is_ours(folder: Path) -> bool:
    """Return whether npumatrix made a folder. It makes no links, so a link is never ours."""
    try:
        if folder.is_symlink() or not folder.is_dir():
            return False
        if (folder / MARK).exists():
            return (folder / MARK).read_bytes() == _mark_of(folder)
        return _RECOGNISERS.get(folder.parent.name, _is_built_entry)(folder)
    except OSError:
        return False


def is_free(path: Path) -> bool:
    """Return whether a path is ours, or has nothing at it."""
    return not os.path.lexists(path) or is_ours(path)


def is_our_lock(file: Path) -> bool:
    return bool(_LOCK.fullmatch(file.name)) and not file.is_symlink() and file.is_file() and not file.stat().st_size


def make(folder: Path) -> None:
    """Create a marked folder, unless it is there. It never exists without its mark, whenever the process dies."""
    if folder.exists():
        _adopt(folder)
        return
    make_shared(folder.parent)
    draft = folder.with_name(f".{os.urandom(8).hex()}.draft")
    draft.mkdir()
    try:
        (draft / MARK).write_bytes(_mark_of(folder))
        draft.rename(folder)
    finally:
        files.remove(draft)


def make_shared(folder: Path) -> None:
    """Create a folder of the cache that may hold the user's files beside ours, unless it is there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise SetupError(
            "the cache needs the folder {folder}, but a file is in the way. Move it, or change NPUMATRIX_CACHE.",
            folder=folder,
        ) from None


def remove(folder: Path, first: str = "") -> None:
    """Delete a folder if it is ours, starting with the file `first`. What an interruption leaves is still marked."""
    if not is_ours(folder):
        return
    _adopt(folder)
    for name in sorted(set(os.listdir(folder)) - {MARK}, key=lambda name: name != first):
        files.remove(folder / name)
    if os.listdir(folder) == [MARK]:
        files.remove(folder)


def _mark_of(folder: Path) -> bytes:
    return os.fsencode(f"{folder.parent.name}/{folder.name}\n")


# Version 0.1.0 left no marks. Its folders are known by their names together with the records that it kept in them.


def _adopt(folder: Path) -> None:
    if not (folder / MARK).exists():
        files.write(folder / MARK, _mark_of(folder))


def _is_built_entry(folder: Path) -> bool:
    return bool(re.fullmatch(_ENTRY, folder.name)) and _has_keys(folder / "stamp.json", "fingerprint", "facts", "state")


def _is_workspace(folder: Path) -> bool:
    return bool(re.fullmatch(_WORKSPACE, folder.name)) and _has_keys(folder / "start.json", "base", "patched", "files")


def _is_repository(folder: Path) -> bool:
    return bool(re.fullmatch(_ENTRY, folder.name)) and (folder / "used").is_file() and (folder / "objects").is_dir()


def _is_scratch(folder: Path) -> bool:
    use_lock = folder.parent.parent / "locks" / f"scratch-{folder.name}.use"
    return bool(re.fullmatch(_SCRATCH, folder.name)) and use_lock.exists()


def _has_keys(record: Path, *keys: str) -> bool:
    try:
        return set(keys) <= msgspec.json.decode(record.read_bytes(), type=dict).keys()
    except msgspec.DecodeError:
        return False


_RECOGNISERS: dict[str, Callable[[Path], bool]] = {
    "workspaces": _is_workspace,
    "git": _is_repository,
    "scratch": _is_scratch,
}
