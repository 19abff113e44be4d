"""Dividing a plan among shards, in the same way on every host."""

import heapq
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from npumatrix.inside.wire import FEWEST_TESTS_SHARED
from npumatrix.plan.jobs import Job, Slice
from npumatrix.plan.past import Past
from npumatrix.plan.suite_planner import Plan
from npumatrix.store.events import Key, Planned, Unit

_GENERATES_TESTS = re.compile(r"parametriz|pytest_generate_tests|instantiate_\w+_tests|load_tests|setattr\(")
_LEAST_SECONDS = 0.01


def keep_shard(plan: Plan, planned: Planned, shard: tuple[int, int], past: Past, resumed: Planned | None) -> None:
    """Narrow a plan to one shard: its own files, and its slice of each file that may have many tests.

    A resumed run keeps the files that it had, whatever the durations say now.
    """
    number, count = shard
    if resumed:
        shared = dict(resumed.shared)
        mine = {unit.key for unit in resumed.units}
    else:
        long = {job.unit.key for job in plan.jobs if count > 1 and _may_have_many_tests(job, past)}
        homes = _homes(planned.units, count, past, long)
        shared = {key: homes[key] for key in sorted(long)}
        mine = long | {key for key, home in homes.items() if home == number}
    plan.jobs = [_sliced(job, shard, shared) for job in plan.jobs if job.unit.key in mine]
    plan.blocked = [line for line in plan.blocked if (line.env, line.suite, line.file) in mine]
    planned.shared = list(shared.items())
    planned.other_shards = [unit for unit in planned.units if unit.key not in mine]
    planned.units = [unit for unit in planned.units if unit.key in mine]


def _may_have_many_tests(job: Job, past: Past) -> bool:
    """Whether every shard must collect a file to count its tests. The past can only spare them the look."""
    known = past[job.unit.key]
    if not job.setting.suite.split:
        return False
    if known.content == job.unit.content and 0 < known.tests < FEWEST_TESTS_SHARED:
        return False
    text = job.setting.text_of(job.unit.file)
    return text.count("def test") >= FEWEST_TESTS_SHARED or bool(_GENERATES_TESTS.search(text))


def _homes(units: Sequence[Unit], count: int, past: Past, long: set[Key]) -> dict[Key, int]:
    """Give each file, longest first, to the shard that has least so far."""
    typical = statistics.median_high([known.seconds for known in past.values() if known.seconds] or [1.0])
    weights = {}
    for unit in units:
        known = past[unit.key]
        weighs_on_all = unit.key in long and known.tests >= FEWEST_TESTS_SHARED
        weights[unit.key] = _LEAST_SECONDS if weighs_on_all else max(_LEAST_SECONDS, known.seconds or typical)

    loads = [(0.0, number) for number in range(1, count + 1)]
    homes = {}
    for key in sorted(weights, key=lambda key: (-weights[key], key)):
        load, homes[key] = loads[0]
        heapq.heapreplace(loads, (load + weights[key], homes[key]))
    return homes


def _sliced(job: Job, shard: tuple[int, int], shared: Mapping[Key, int]) -> Job:
    if job.unit.key not in shared:
        return job
    number, count = shard
    return replace(job, slice=Slice(number - 1, count, home=shared[job.unit.key] - 1))
