"""Host-wide leases on chips and ports, through locks that die with their holder."""

import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from npumatrix import stopping, tools
from npumatrix.ascend.host import AscendHost
from npumatrix.ascend.smi import Chip
from npumatrix.config.models import Chips
from npumatrix.errors import SetupError
from npumatrix.locks import Lock, is_held, try_lock
from npumatrix.text import counted

_POLL = 0.1
# A reading of npu-smi takes a second on a real host. One that shows enough free chips is trusted this long.
_TRUST_FREE = 3.0
# Between Ray's ports and the kernel's ephemeral ones.
_FIRST_PORT, _PORT_BLOCK, _PORT_BLOCKS = 20032, 64, 140


def lock_folder() -> Path:
    """Not in the cache, which differs from user to user."""
    folder = Path(os.environ.get("NPUMATRIX_LEASES") or "/tmp/npumatrix-leases")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


@contextmanager
def lease_ports() -> Iterator[int]:
    """The first of 64 ports."""
    folder = lock_folder()
    while True:
        for block in range(_PORT_BLOCKS):
            if lock := try_lock(folder / f"ports-{block}"):
                with lock:
                    yield _FIRST_PORT + block * _PORT_BLOCK
                return
        stopping.check_not_stopping()
        time.sleep(_POLL)


@dataclass
class _Holding:
    lock: Lock
    capacity: int
    jobs: int = 0


class ChipPool:
    def __init__(self, host: AscendHost, policy: Chips, say: tools.Say) -> None:
        self._host = host
        self._policy = policy
        self._say = say
        self._folder = lock_folder()
        self._changed = threading.Condition()
        self._held: dict[int, _Holding] = {}
        self._retired: dict[int, str] = {}
        self._chips, self._read_at = host.chips, time.monotonic()
        self._read_took = 0.0
        self._told = float("-inf")
        self._deadline: float | None = None

    def unfit(self, chip: Chip) -> str:
        """Why no job should wait for this chip."""
        if chip.health != "OK" and not (chip.health == "Warning" and self._policy.use_warning):
            return f"its health is {chip.health}"
        return self._retired.get(chip.physical, "")

    def retire(self, chip: Chip, reason: str) -> None:
        self._retired[chip.physical] = reason

    @contextmanager
    def lease(self, count: int, share: int = 1, avoid: Collection[int] = ()) -> Iterator[tuple[Chip, ...]]:
        """`share` jobs of this run may hold the same chips. Other runs never do."""
        chips = self._wait(count, share, avoid)
        try:
            yield chips
        finally:
            with self._changed:
                for chip in chips:
                    self._held[chip.physical].jobs -= 1
                    if not self._held[chip.physical].jobs:
                        self._held.pop(chip.physical).lock.release()
                self._changed.notify_all()

    def _wait(self, count: int, share: int, avoid: Collection[int]) -> tuple[Chip, ...]:
        # A run with no chip at all says so through this lock, and runs that have been served let it go first.
        starving = self._folder / "starving"
        with self._changed, ExitStack() as sign:
            while True:
                stopping.check_not_stopping()
                sign.close()
                if self._deadline is None and is_held(starving):
                    self._changed.release()
                    time.sleep(3 * _POLL)
                    self._changed.acquire()
                if chips := self._try(count, share, avoid):
                    self._deadline = None
                    return chips
                if not self._held:
                    self._keep_waiting(count)
                    sign.enter_context(Lock(starving)).take(shared=True)
                self._changed.wait(_POLL)

    def _keep_waiting(self, count: int) -> None:
        """One deadline serves the whole run, or each of a thousand jobs would wait it out in turn."""
        now = time.monotonic()
        self._deadline = self._deadline or now + self._policy.wait
        if now > self._deadline:
            raise SetupError(
                f"no free chip after {self._policy.wait:g} s ({self._survey()}). Try later, or raise chips.wait."
            )
        if now - self._told > 60:
            self._told = now
            self._say(f"waiting up to {self._deadline - now:.0f} s for {counted(count, 'chip')}: {self._survey()}")

    def _try(self, count: int, share: int, avoid: Collection[int]) -> tuple[Chip, ...]:
        now = time.monotonic()
        if now - self._read_at < _TRUST_FREE and (chips := self._take(count, share, avoid)):
            return chips
        if now - self._read_at > min(_TRUST_FREE, 2 * self._read_took + _POLL):
            self._chips, self._read_at = self._host.read_chips(), time.monotonic()
            self._read_took = self._read_at - now
        if sum(not self.unfit(chip) and chip.physical not in avoid for chip in self._chips) < count:
            raise SetupError(f"this needs {counted(count, 'working chip')}, but: {self._survey(avoid)}.")
        return self._take(count, share, avoid)

    def _take(self, count: int, share: int, avoid: Collection[int]) -> tuple[Chip, ...]:
        """All the chips or none, so that two jobs never wait for each other."""
        chosen: dict[Chip, _Holding] = {}
        for chip in sorted(self._chips, key=lambda c: self._held[c.physical].jobs if c.physical in self._held else 0):
            if len(chosen) == count or self.unfit(chip) or chip.physical in avoid:
                continue
            if holding := self._held.get(chip.physical):
                if holding.jobs < min(share, holding.capacity):
                    chosen[chip] = holding
            elif not chip.is_busy(self._policy.idle_memory_mb) and (lock := try_lock(self._lock_file(chip))):
                chosen[chip] = _Holding(lock, share)
        for chip, holding in chosen.items():
            if len(chosen) == count:
                holding.jobs += 1
                holding.capacity = min(share, holding.capacity)
                self._held[chip.physical] = holding
            elif not holding.jobs:
                holding.lock.release()
        return tuple(sorted(chosen, key=lambda chip: chip.runtime)) if len(chosen) == count else ()

    def state(self, chip: Chip) -> str:
        if reason := self.unfit(chip):
            return reason
        if is_held(self._lock_file(chip)):
            return "leased"
        return "in use by others" if chip.is_busy(self._policy.idle_memory_mb) else "free"

    def _survey(self, avoid: Collection[int] = ()) -> str:
        states = ("failed its probe" if chip.physical in avoid else self.state(chip) for chip in self._chips)
        return "; ".join(f"chip {chip.physical}: {state}" for chip, state in zip(self._chips, states, strict=True))

    def _lock_file(self, chip: Chip) -> Path:
        return self._folder / f"chip-{chip.physical}"
