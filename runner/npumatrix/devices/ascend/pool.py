"""Handing a host's chips to jobs, through locks that die with their holder."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from npumatrix.base import stopping, tools
from npumatrix.base.errors import ChipTakenError, SetupError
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
# For each job that may hold a chip, one more may be getting ready for it.
JOBS_PER_PLACE = 2

log = logging.getLogger(__name__)

_Lease = AbstractContextManager[tuple[Chip, ...]]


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
    # The one chip that will do, and from when on another would be worth starting again for.
    chosen: int | None = None
    patient_until: float = 0.0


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
        # All by physical id.
        self._chosen_by: Counter[int] = Counter()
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

    def lease(self, count: int, share: int = 1, avoid: Collection[int] = ()) -> _Lease:
        """Wait for `count` chips, and hold them. `share` jobs of this run may hold one chip; other runs never do."""
        return self._leasing(_Request(count, share, avoid))

    @contextmanager
    def choose(self, share: int = 1, avoid: Collection[int] = ()) -> Iterator[Chip | None]:
        """Give the chip that a job should get ready for, and do not lease it. None if none is likely to be had."""
        with self._changed:
            chip = self._best_choice(_Request(1, share, avoid))
            chosen = [chip.physical] if chip else []
            self._chosen_by.update(chosen)
        try:
            yield chip
        finally:
            with self._changed:
                self._chosen_by.subtract(chosen)

    def lease_chosen(self, chip: Chip, share: int, avoid: Collection[int], patience: float) -> _Lease:
        """Wait for a chosen chip, and hold it. After `patience` seconds, this may raise ChipTakenError."""
        return self._leasing(_Request(1, share, avoid, chip.physical, time.monotonic() + patience))

    @contextmanager
    def _leasing(self, request: _Request) -> Iterator[tuple[Chip, ...]]:
        asked_at = time.monotonic()
        with self._changed, self._counted_as_waiting():
            chips = self._wait_for(request)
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
            if request.chosen is not None and self._should_move(request):
                raise ChipTakenError
            if not self._held:
                self._starve(request)
            self._changed.wait(_POLL)

    def _best_choice(self, request: _Request) -> Chip | None:
        is_trusted = time.monotonic() - self._read_at < _TRUST_READING
        if not (is_trusted and self._idle(request)) and self._unclaimed(request):
            self._read_again()
        within_reach = [chip for chip in self._usable(request) if chip.physical in self._held or self._is_free(chip)]
        best = min(within_reach, key=self._claims_on, default=None)
        return best if best and self._claims_on(best) < JOBS_PER_PLACE * request.share else None

    def _should_move(self, request: _Request) -> bool:
        """Whether a job's chosen chip is out of order, is used with no lease, or is slower to come than an idle one."""
        chosen = self._candidates(request)
        if not chosen:
            return True
        if time.monotonic() < request.patient_until:
            return False
        if self._unclaimed(request) and time.monotonic() - self._read_at > _TRUST_READING:
            self._read_again()
        is_used_by_others = not self._is_free(chosen[0]) and not is_held(self._lock_file(chosen[0]))
        return is_used_by_others or bool(self._idle(request))

    def _claims_on(self, chip: Chip) -> int:
        return max(self._chosen_by[chip.physical], self._jobs_on(chip))

    def _unclaimed(self, request: _Request) -> list[Chip]:
        return [chip for chip in self._usable(request) if not self._claims_on(chip)]

    def _idle(self, request: _Request) -> list[Chip]:
        return list(filter(self._is_free, self._unclaimed(request)))

    def _is_free(self, chip: Chip) -> bool:
        is_busy = self._reading_error or chip.is_busy(self._policy.idle_memory_mb)
        return not is_busy and not is_held(self._lock_file(chip))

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
        if request.chosen in self._held:  # no reading could free it
            return self._take(request, may_join)
        # While jobs wait, npu-smi runs for about a third of the time.
        if age > min(_TRUST_READING, 2 * self._reading_took + _POLL):
            self._read_again()
        if request.chosen is None and len(self._candidates(request)) < request.count:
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
        usable = [chip for chip in self._usable(request) if request.chosen in (None, chip.physical)]
        return sorted(usable, key=self._claims_on)

    def _usable(self, request: _Request) -> list[Chip]:
        return [chip for chip in self._chips if not self.unfit(chip) and chip.physical not in request.avoid]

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
