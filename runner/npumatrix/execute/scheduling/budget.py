"""`--budget`: when a run must stop in order to end in time, and how long each file's turn may be until then."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from npumatrix.base import stopping
from npumatrix.plan.jobs import Turn

# Kept back for ending the processes and writing the reports, which takes longer with each result.
_SECONDS_KEPT = 1.5
_SHARE_KEPT = 0.01
_SECONDS_KEPT_PER_RESULT = 3e-4
# The turns are planned to take this much of the time that is left, since each overruns by a test or two.
_SHARE_FOR_TURNS = 0.7
# With `--triage`, a run in which something has failed leaves it this much.
_SHARE_FOR_TRIAGE = 1 / 6
_LEAST_PATIENCE = 3.0
_POLL_SECONDS = 0.1


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.is_spent = False
        self._end = time.monotonic() + seconds * (1 - _SHARE_KEPT) - min(_SECONDS_KEPT, seconds / 4)
        self._kept_for_triage = 0.0
        self._jobs = 0
        self._start_ups = 0.0

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Stop the work of the block when the time is up. The run itself goes on, to its reports."""
        whole_run, work, left = stopping.flag(), stopping.PartFlag(), threading.Event()

        def watch() -> None:
            while not left.wait(_POLL_SECONDS) and not work.is_set():
                self.is_spent = time.monotonic() > self._end - self._kept_for_triage
                if self.is_spent or whole_run.is_set():
                    work.set()

        stopping.start_thread(watch)
        try:
            with stopping.using(work):
                yield
        finally:
            left.set()
            if work.is_set() and not self.is_spent:
                whole_run.set()

    def keep_time_for_triage(self) -> None:
        self._kept_for_triage = self.seconds * _SHARE_FOR_TRIAGE

    @property
    def seconds_left(self) -> float:
        """What is left for work, with the time for the reports already kept back."""
        return self._end - time.monotonic()

    def count_job(self, start_up: float, results: int) -> None:
        """Learn from a job that has ended. `start_up` is the time that it spent outside its tests."""
        self._jobs += 1
        self._start_ups += start_up
        self._end -= results * _SECONDS_KEPT_PER_RESULT

    def turn(self, waiting: Sequence[float], slots: int) -> Turn | None:
        """Return a turn that leaves time for all the files that wait for one, or None if they can all run to their end.

        `waiting` has the seconds that each file takes, or infinity if it has never finished.
        """
        time_left = (self._end - self._kept_for_triage - time.monotonic()) * slots * _SHARE_FOR_TURNS
        share = fair_share(time_left, waiting)
        if math.isinf(share):
            return None
        start_up = self._start_ups / max(1, self._jobs)
        seconds = max(share - start_up, share / 3)
        return Turn(seconds, patience=max(1.5 * seconds, 4 * start_up, _LEAST_PATIENCE))


def fair_share(total: float, needs: Sequence[float]) -> float:
    """Return the most that anyone may take, if those who need less leave the rest to the others."""
    for served, need in enumerate(sorted(needs)):
        even = total / (len(needs) - served)
        if need > even:
            return even
        total -= need
    return math.inf
