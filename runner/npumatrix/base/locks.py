"""File locks that die with their process, may be shared, and work between users."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Self


class Lock:
    """A lock on one file. Whoever holds it exclusively may delete the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = _open(path)

    def take(self, *, shared: bool = False, wait: bool = False) -> bool:
        """Return whether the lock is now held."""
        operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        if not wait:
            operation |= fcntl.LOCK_NB
        while True:
            assert self._descriptor is not None
            try:
                fcntl.flock(self._descriptor, operation)
            except BlockingIOError:
                return False
            if os.fstat(self._descriptor).st_nlink > 0:
                return True
            # Its last holder deleted the file, so others will lock a new one.
            self.release()
            self._descriptor = _open(self._path)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _open(path: Path) -> int:
    while True:
        # Opening another user's file with O_CREAT is refused in a sticky folder such as /tmp.
        with suppress(FileNotFoundError):
            return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
        with suppress(FileExistsError):
            created = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
            os.fchmod(created, 0o644)
            return created


def try_lock(path: Path, *, shared: bool = False) -> Lock | None:
    """Return the lock, held, or None if another holds it."""
    lock = Lock(path)
    if lock.take(shared=shared):
        return lock
    lock.release()
    return None


def is_held(path: Path) -> bool:
    with Lock(path) as lock:
        return not lock.take()
