"""Feeding the jobs of all environments to a host: the longest first or, within a budget, a turn for each first."""

import functools
import heapq
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from operator import itemgetter

from npumatrix.base import stopping
from npumatrix.base.errors import StoppedError
from npumatrix.execute.hosts import Host
from npumatrix.execute.scheduling.budget import Budget
from npumatrix.execute.scheduling.parts import FileWork, Stage, Step
from npumatrix.plan.jobs import Demand, Job
from npumatrix.plan.past import Past
from npumatrix.store.recorder import Emit

# Even the first test of such a file starts a compiler or a group of processes.
_SLOW_TO_START = re.compile(r"(^|/)(distributed|_?inductor)/")
# The pool starts a thread only for a job that has room.
_MOST_THREADS = 10_000
# A signal that lands on another thread does not wake the scheduler's.
_POLL_SECONDS = 0.2

Rank = tuple[float | str, ...]


class Scheduler:
    """Jobs that ask for the same chips share a queue, so that one waiting for four never keeps a single chip idle."""

    def __init__(self, host: Host, limit: int | None, budget: Budget | None) -> None:
        self._host = host
        self._limit = limit or math.inf
        self._budget = budget
        self._slots = functools.cache(host.slots)
        self._queues: dict[Demand, list[tuple[Rank, Step]]] = defaultdict(list)
        self._running: dict[Future[list[Step]], Demand] = {}
        self._arrivals = itertools.count()

    def run(self, jobs: Sequence[Job], past: Past, emit: Emit, is_enough: Callable[[], bool] = lambda: False) -> None:
        """Run the jobs, and all that follow from them, until none is left, `is_enough`, or the run is stopped."""
        for job in jobs:
            self._enqueue(FileWork(job, past[job.unit.key], self._budget, emit).first_step())
        with stopping.on_stop(self._host.close), stopping.thread_pool(_MOST_THREADS) as pool:
            while True:
                while not (stopping.flag().is_set() or is_enough()) and (step := self._take_next()):
                    self._running[pool.submit(step.work.run, step, self._host)] = step.job.setting.demand
                if not self._running:
                    return
                for ended in wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    self._on_end(ended)

    def _on_end(self, ended: Future[list[Step]]) -> None:
        del self._running[ended]
        try:
            following = ended.result()
        except StoppedError:
            return
        except BaseException:
            stopping.flag().set()
            raise
        for step in following:
            self._enqueue(step)

    def _enqueue(self, step: Step) -> None:
        rank = _rank_in_budget(step) if self._budget else (-step.seconds,)
        heapq.heappush(self._queues[step.job.setting.demand], ((*rank, next(self._arrivals)), step))

    def _take_next(self) -> Step | None:
        ready = [queue for demand, queue in self._queues.items() if queue and self._has_room(demand)]
        for queue in sorted(ready, key=lambda queue: queue[0][0]):
            _, step = queue[0]
            if not self._must_give_way(step):
                step = self._with_turn(step)
                heapq.heappop(queue)
                return step
        return None

    def _has_room(self, demand: Demand) -> bool:
        running = list(self._running.values())
        on_device = sum(other.device == demand.device for other in running)
        device_slots = max(self._slots(other) for other in self._queues if other.device == demand.device)
        has_slot = running.count(demand) < self._slots(demand) and on_device < device_slots
        return len(running) < self._limit and (has_slot or self._may_get_ready(demand, on_device))

    def _may_get_ready(self, demand: Demand, on_device: int) -> bool:
        """Whether a job may start before a chip is free. It must not keep one from a job that asks otherwise."""
        firsts = [queue[0] for other, queue in self._queues.items() if queue and other.device == demand.device]
        job = min(firsts, key=itemgetter(0))[1].job
        are_all_alike = job.setting.demand == demand and list(self._running.values()).count(demand) == on_device
        if not are_all_alike or job.debugging.exit_first:
            return False
        return on_device < self._slots(demand) + self._host.waiting_slots(job.setting)

    def _must_give_way(self, step: Step) -> bool:
        """Keep the rest of the long files from taking every chip that comes free while a larger job waits its turn."""
        if not self._budget or step.stage != Stage.REST:
            return False
        device = step.job.setting.demand.device
        queues = [queue for demand, queue in self._queues.items() if queue and demand.device == device]
        return any(queue[0][1].stage < Stage.REST for queue in queues)

    def _with_turn(self, step: Step) -> Step:
        if not self._budget or step.stage == Stage.REST or not step.job.setting.suite.split:
            return step
        demand = step.job.setting.demand
        waiting = []
        for other, queue in self._queues.items():
            if other.device == demand.device:
                waiting += [_seconds_at_most(queued) for _, queued in queue if queued.stage < Stage.REST]
        slots = int(min(self._slots(demand), self._limit))
        return replace(step, job=replace(step.job, turn=self._budget.turn(waiting, slots)))


def _rank_in_budget(step: Step) -> Rank:
    """Within a stage, the file that has waited longest comes first, and then the one that is cheapest to try."""
    is_costly = bool(_SLOW_TO_START.search(step.job.unit.file)) or not step.job.setting.suite.split
    return step.stage, step.place, step.work.past.last_run, is_costly, step.seconds


def _seconds_at_most(step: Step) -> float:
    past = step.work.past
    return math.inf if past.seconds is None or past.is_unfinished else past.seconds
