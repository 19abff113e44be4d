"""Locks that die with their process, may be shared, and work between users."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Self


class Lock:
    def __init__(self, path: Path) -> None:
        # Opening another user's file with O_CREAT is refused in a sticky folder such as /tmp.
        with suppress(FileExistsError):
            created = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
            os.fchmod(created, 0o644)
            os.close(created)
        self._descriptor: int | None = os.open(path, os.O_RDONLY)

    def take(self, *, shared: bool = False, wait: bool = False) -> bool:
        assert self._descriptor is not None
        try:
            fcntl.flock(self._descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def try_lock(path: Path, *, shared: bool = False) -> Lock | None:
    lock = Lock(path)
    if lock.take(shared=shared):
        return lock
    lock.release()
    return None


def is_held(path: Path) -> bool:
    with Lock(path) as lock:
        return not lock.take()
