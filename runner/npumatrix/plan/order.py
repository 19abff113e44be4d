"""Ordering, splitting and sharding jobs by how long they took before."""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from npumatrix.plan.jobs import Demand, Job
from npumatrix.store.events import Key, Unit
from npumatrix.store.results import read_report

# For a file that has never run.
_SECONDS_PER_BYTE = 1e-4
_SHORTEST_PART = 2.0


class Duration(msgspec.Struct):
    env: str
    suite: str
    file: str
    seconds: float
    test_seconds: float
    tests: int


class _Report(msgspec.Struct):
    files: list[Duration] = []


Durations = Mapping[Key, Duration]


def durations_in(runs: Iterable[Path]) -> Durations:
    """The longest wins, since a filtered run understates a file."""
    found = [duration for run in runs for duration in (read_report(run, _Report) or _Report()).files]
    return {(d.env, d.suite, d.file): d for d in sorted(found, key=lambda duration: duration.seconds)}


def longest_first(jobs: Sequence[Job], past: Durations, slots: Callable[[Demand], int]) -> list[Job]:
    def seconds(job: Job) -> float:
        known = past.get(job.unit.key)
        return known.seconds if known else (job.setting.root / job.unit.file).stat().st_size * _SECONDS_PER_BYTE

    total = sum(map(seconds, jobs))
    pieces = []
    for job in jobs:
        parts = _parts(job, past.get(job.unit.key), total, slots(job.setting.demand))
        pieces += [replace(job, part=part, parts=parts) for part in range(parts)]
    return sorted(pieces, key=lambda job: -seconds(job) / job.parts)


def _parts(job: Job, known: Duration | None, total: float, slots: int) -> int:
    """A file is the long tail if it would still be running when all other work is done."""
    fair_share = total / slots
    if not known or known.seconds <= fair_share or not job.setting.suite.split or job.done or not job.whole:
        return 1
    worthwhile = int(known.test_seconds / max(_SHORTEST_PART, known.seconds - known.test_seconds))
    return max(1, min(slots, known.tests, worthwhile, math.ceil(2 * known.seconds / fair_share)))


def shard(units: Sequence[Unit], index: int, count: int, past: Durations) -> set[Key]:
    """Depends only on its arguments, so that every host deals the same hands."""
    known = sorted(duration.seconds for duration in past.values())
    typical = known[len(known) // 2] if known else 1.0
    weights = {unit.key: max(0.01, past[unit.key].seconds if unit.key in past else typical) for unit in units}
    loads = [(0.0, number) for number in range(1, count + 1)]
    mine = set()
    for key in sorted(weights, key=lambda key: (-weights[key], key)):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + weights[key], number))
        if number == index:
            mine.add(key)
    return mine
