"""When a job holds its chips: all the time, or only while one of its processes needs them."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

from npumatrix.base.tools import Once

T = TypeVar("T")
# Waits for the chips, for at least so many seconds, and holds them.
Lease = Callable[[float], AbstractContextManager[object]]


class Tenancy:
    def __init__(self, lease: Lease | None = None) -> None:
        """Without `lease`, the chips are held already, and for as long as the job has them."""
        self._lease = lease
        self._holding = ExitStack()
        self._blocks = 0
        self._held_since = None if lease else time.monotonic()
        self._seconds_before = 0.0
        self.seconds_waited = 0.0

    @property
    def is_held(self) -> bool:
        return self._held_since is not None

    @property
    def seconds_held(self) -> float:
        return self._seconds_before + (0 if self._held_since is None else time.monotonic() - self._held_since)

    def hold(self, patience: float) -> None:
        """Lease the chips, unless they are held. Call it within `keeping`. It may raise ChipTakenError."""
        if self._lease and not self.is_held:
            asked_at = time.monotonic()
            self._holding.enter_context(self._lease(patience))
            self._held_since = time.monotonic()
            self.seconds_waited += self._held_since - asked_at

    def once(self, once: Once, key: object, work: Callable[[], T]) -> T:
        """Do work that needs the chips, unless another job has.

        The chips come first. Otherwise a job that holds them might wait for the work of one that waits for them.
        """
        with self.keeping():
            if not once.is_done(key):
                self.hold(patience=0)
            return once(key, work)

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Keep the chips, from when they are leased, until the outermost such block ends."""
        self._blocks += 1
        try:
            yield
        finally:
            self._blocks -= 1
            if self._lease and not self._blocks:
                self._seconds_before, self._held_since = self.seconds_held, None
                self._holding.close()
