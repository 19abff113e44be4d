"""Host-wide leases on chips and ports, through locks that die with their holder."""

import logging
import os
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from npumatrix.base import stopping, tools
from npumatrix.base.errors import SetupError
from npumatrix.base.language import for_reader
from npumatrix.base.locks import Lock, is_held, try_lock
from npumatrix.base.text import counted, headline
from npumatrix.config.models import Chips
from npumatrix.devices.ascend.smi import Chip
from npumatrix.messages import devices as messages
from npumatrix.messages import parts
from npumatrix.messages.translation import tr

_POLL = 0.1
# How long a run that has been served leaves a free chip to one that has none.
_COURTESY = 3 * _POLL
# A reading of npu-smi takes a second on a real host. One that shows enough free chips is trusted this long.
_TRUST_READING = 3.0
_SECONDS_BETWEEN_REMINDERS = 60
# Between Ray's ports and the kernel's ephemeral ones.
_FIRST_PORT = 20032
_PORTS_PER_BLOCK = 64
_PORT_BLOCKS = 140

log = logging.getLogger(__name__)


def lock_folder() -> Path:
    """Return the folder of the host's leases. It is not in the cache, which differs from user to user."""
    folder = Path(os.environ.get("NPUMATRIX_LEASES") or "/tmp/npumatrix-leases")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


@contextmanager
def lease_ports() -> Iterator[int]:
    """Hold a block of 64 ports, and give the first."""
    with _hold_any([f"ports-{block}" for block in range(_PORT_BLOCKS)]) as block:
        yield _FIRST_PORT + block * _PORTS_PER_BLOCK


@contextmanager
def hold_fixed_ports() -> Iterator[None]:
    """Keep every other job on this host that fixes its own ports from running."""
    with _hold_any(["fixed-ports"]):
        yield


@contextmanager
def _hold_any(names: Sequence[str]) -> Iterator[int]:
    """Wait until one of these leases is free, hold it, and give its index."""
    folder = lock_folder()
    while True:
        for index, name in enumerate(names):
            if lock := try_lock(folder / name):
                log.debug("leased %s", name)
                with lock:
                    yield index
                return
        stopping.check_not_stopping()
        time.sleep(_POLL)


class ChipHost(Protocol):
    """A machine's chips of one kind."""

    @property
    def chips(self) -> list[Chip]:
        """The chips, as they were when first read."""

    def read_chips(self) -> list[Chip]:
        """Return the chips as they are now, with their health and their users."""

    def describe_chips(self) -> str: ...

    @property
    def driver(self) -> str: ...

    @property
    def lease_folder(self) -> Path: ...


@dataclass(frozen=True)
class _Request:
    count: int
    # How many jobs of this run may hold each chip.
    share: int
    # The physical ids of chips that will not do.
    avoid: Collection[int]


@dataclass
class _Holding:
    """This run's lease of one chip."""

    lock: Lock
    # The smallest share that any of its jobs asked for.
    capacity: int
    jobs: int = 0


class ChipPool:
    """Hands a host's chips to the jobs of one run, in turn with other runs.

    A run that waits while it holds no chip at all is starving, and says so by holding a shared lock. Runs that have
    been served then add no job to a chip that they hold, and pause before they take a free one.
    """

    def __init__(self, host: ChipHost, policy: Chips, say: tools.Say) -> None:
        self.host = host
        self._policy = policy
        self._say = say
        self._folder = host.lease_folder
        self._changed = threading.Condition()
        # Both by physical id.
        self._held: dict[int, _Holding] = {}
        self._retired: dict[int, str] = {}
        # The latest reading of the chips.
        self._chips = host.chips
        self._read_at = time.monotonic()
        self._reading_took = 0.0
        self._reading_error = ""
        self._waiting_jobs = 0
        self._starving_sign: Lock | None = None
        # One deadline serves the whole run, or each of a thousand jobs would wait it out in turn.
        self._deadline: float | None = None
        self._reminded_at = float("-inf")

    def unfit(self, chip: Chip) -> str:
        """Return why no job should wait for this chip, or nothing."""
        usable = ("OK", "Warning") if self._policy.use_warning else ("OK",)
        if chip.health not in usable:
            return tr("its health is {health}", health=chip.health)
        return self._retired.get(chip.physical, "")

    def retire(self, chip: Chip, reason: str) -> None:
        """Give this chip to no more jobs."""
        log.debug("retired chip %d: %s", chip.physical, reason)
        self._retired[chip.physical] = reason

    def state(self, chip: Chip) -> str:
        if reason := self.unfit(chip):
            return reason
        if is_held(self._lock_file(chip)):
            return tr("leased")
        if chip.is_busy(self._policy.idle_memory_mb):
            return tr("in use by others")
        return tr("free")

    @contextmanager
    def lease(self, count: int, share: int = 1, avoid: Collection[int] = ()) -> Iterator[tuple[Chip, ...]]:
        """Wait for `count` chips, and hold them. `share` jobs of this run may hold one chip; other runs never do."""
        asked_at = time.monotonic()
        with self._changed, self._counted_as_waiting():
            chips = self._wait_for(_Request(count, share, avoid))
        ids = [chip.physical for chip in chips]
        log.debug("leased chips %s after %.1f s", ids, time.monotonic() - asked_at)
        try:
            yield chips
        finally:
            self._give_back(chips)
            log.debug("gave back chips %s", ids)

    def _give_back(self, chips: Sequence[Chip]) -> None:
        with self._changed:
            for chip in chips:
                holding = self._held[chip.physical]
                holding.jobs -= 1
                if holding.jobs == 0:
                    del self._held[chip.physical]
                    holding.lock.release()
            self._changed.notify_all()

    # Everything below is called with `_changed` held.

    @contextmanager
    def _counted_as_waiting(self) -> Iterator[None]:
        self._waiting_jobs += 1
        try:
            yield
        finally:
            self._waiting_jobs -= 1
            if self._waiting_jobs == 0:
                self._stop_starving()

    def _wait_for(self, request: _Request) -> tuple[Chip, ...]:
        while True:
            stopping.check_not_stopping()
            must_yield = self._is_another_run_starving()
            if must_yield:
                self._pause(_COURTESY)
            chips = self._try(request, may_join=not must_yield)
            if chips:
                self._deadline = None
                self._stop_starving()
                return chips
            if not self._held:
                self._starve(request)
            self._changed.wait(_POLL)

    def _pause(self, seconds: float) -> None:
        """Wait until no chip has been given back for this long."""
        while self._changed.wait(seconds):
            pass

    def _is_another_run_starving(self) -> bool:
        return self._starving_sign is None and is_held(self._folder / "starving")

    def _starve(self, request: _Request) -> None:
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._policy.wait
        if now > self._deadline:
            raise SetupError(messages.NO_FREE_CHIP(seconds=f"{self._policy.wait:g}", survey=self._survey()))
        if self._starving_sign is None:
            self._starving_sign = try_lock(self._folder / "starving", shared=True)
        if now - self._reminded_at > _SECONDS_BETWEEN_REMINDERS:
            self._reminded_at = now
            wanted = parts.CHIPS.of(request.count)
            self._say(
                for_reader(
                    "waiting up to {seconds:.0f} s for {wanted}: {survey}",
                    seconds=self._deadline - now,
                    wanted=wanted,
                    survey=self._survey(),
                )
            )

    def _stop_starving(self) -> None:
        if self._starving_sign is not None:
            self._starving_sign.release()
            self._starving_sign = None

    def _try(self, request: _Request, *, may_join: bool) -> tuple[Chip, ...]:
        age = time.monotonic() - self._read_at
        if age < _TRUST_READING and (chips := self._take(request, may_join)):
            return chips
        # While jobs wait, npu-smi runs for about a third of the time.
        if age > min(_TRUST_READING, 2 * self._reading_took + _POLL):
            self._read_again()
        if len(self._candidates(request)) < request.count:
            needed = counted(request.count, "working chip")
            raise SetupError(messages.TOO_FEW_CHIPS(needed=needed, survey=self._survey(request.avoid)))
        return self._take(request, may_join)

    def _read_again(self) -> None:
        """Read the chips. While that fails, jobs wait as they do for a busy chip, and the queue is not drained."""
        started = time.monotonic()
        try:
            self._chips = self.host.read_chips()
            self._reading_error = ""
        except SetupError as error:
            log.debug("the chips could not be read: %s", error)
            self._reading_error = headline(" ".join(str(error).split()))
        self._read_at = time.monotonic()
        self._reading_took = self._read_at - started

    def _candidates(self, request: _Request) -> list[Chip]:
        """Return the chips that would do, those with the fewest of this run's jobs first."""
        usable = [chip for chip in self._chips if not self.unfit(chip) and chip.physical not in request.avoid]
        return sorted(usable, key=self._jobs_on)

    def _jobs_on(self, chip: Chip) -> int:
        holding = self._held.get(chip.physical)
        return holding.jobs if holding else 0

    def _take(self, request: _Request, may_join: bool) -> tuple[Chip, ...]:
        """Take all the chips or none, so that two jobs never wait for each other."""
        chosen: dict[Chip, _Holding] = {}
        for chip in self._candidates(request):
            if holding := self._room_on(chip, request.share, may_join):
                chosen[chip] = holding
            if len(chosen) == request.count:
                return self._occupy(chosen, request.share)
        for holding in chosen.values():
            if holding.jobs == 0:
                holding.lock.release()
        return ()

    def _room_on(self, chip: Chip, share: int, may_join: bool) -> _Holding | None:
        """Return a holding of this chip that has room for one more job, locking the chip if it is free."""
        if holding := self._held.get(chip.physical):
            has_room = holding.jobs < min(share, holding.capacity)
            return holding if may_join and has_room else None
        if self._reading_error or chip.is_busy(self._policy.idle_memory_mb):
            return None
        lock = try_lock(self._lock_file(chip))
        return _Holding(lock, share) if lock else None

    def _occupy(self, chosen: dict[Chip, _Holding], share: int) -> tuple[Chip, ...]:
        for chip, holding in chosen.items():
            holding.jobs += 1
            holding.capacity = min(share, holding.capacity)
            self._held[chip.physical] = holding
        return tuple(sorted(chosen, key=lambda chip: chip.runtime))

    def _survey(self, avoid: Collection[int] = ()) -> str:
        if self._reading_error:
            return self._reading_error
        lines = []
        for chip in self._chips:
            state = "failed its probe" if chip.physical in avoid else self.state(chip)
            lines.append(f"chip {chip.physical}: {state}")
        return "; ".join(lines)

    def _lock_file(self, chip: Chip) -> Path:
        return self._folder / f"chip-{chip.physical}"
