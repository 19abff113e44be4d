"""Ordering, splitting and sharding jobs by how long they took before."""

import heapq
import math
import statistics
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
    """How long a file took in an earlier run: in all, and within its tests."""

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
    """Return each file's longest duration in these runs. A filtered run understates a file."""
    longest: dict[Key, Duration] = {}
    for run in runs:
        report = read_report(run, _Report) or _Report()
        for duration in report.files:
            key = (duration.env, duration.suite, duration.file)
            if key not in longest or duration.seconds > longest[key].seconds:
                longest[key] = duration
    return longest


def longest_first(jobs: Sequence[Job], past: Durations, slots: Callable[[Demand], int]) -> list[Job]:
    """Return the jobs in the order in which to start them, with those that would hold up the end split into parts."""
    seconds = {job.unit.key: _expected_seconds(job, past) for job in jobs}
    total = sum(seconds.values())
    pieces = []
    for job in jobs:
        parts = _count_parts(job, past.get(job.unit.key), total, slots(job.setting.demand))
        for part in range(parts):
            pieces.append(replace(job, part=part, parts=parts))
    return sorted(pieces, key=lambda job: seconds[job.unit.key] / job.parts, reverse=True)


def _expected_seconds(job: Job, past: Durations) -> float:
    if known := past.get(job.unit.key):
        return known.seconds
    return (job.setting.root / job.unit.file).stat().st_size * _SECONDS_PER_BYTE


def _count_parts(job: Job, known: Duration | None, total: float, slots: int) -> int:
    """Return into how many parts to split a file. Only one that would outlast all other work is split."""
    if not job.setting.suite.split:
        return 1
    # Its earlier duration says little about what is left of it, or about a few chosen tests.
    if known is None or job.done or not job.whole:
        return 1
    fair_share = total / slots
    if known.seconds <= fair_share:
        return 1
    # Each part pays for the file's import and collection again.
    overhead = known.seconds - known.test_seconds
    worthwhile = int(known.test_seconds / max(_SHORTEST_PART, overhead))
    needed = math.ceil(2 * known.seconds / fair_share)
    return max(1, min(slots, known.tests, worthwhile, needed))


def shard(units: Sequence[Unit], index: int, count: int, past: Durations) -> set[Key]:
    """Return the files of one shard. The split is the same on every host."""
    typical = statistics.median_high([duration.seconds for duration in past.values()] or [1.0])
    weights = {}
    for unit in units:
        seconds = past[unit.key].seconds if unit.key in past else typical
        weights[unit.key] = max(0.01, seconds)

    # Each file, longest first, goes to the shard that has least so far.
    loads = [(0.0, number) for number in range(1, count + 1)]
    mine = set()
    for key in sorted(weights, key=lambda key: (-weights[key], key)):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + weights[key], number))
        if number == index:
            mine.add(key)
    return mine
