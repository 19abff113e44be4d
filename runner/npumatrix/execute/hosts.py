"""Where jobs run."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from npumatrix import stopping
from npumatrix.cache import Cache
from npumatrix.config.models import Chips
from npumatrix.errors import SetupError
from npumatrix.execute.file_run import run_job
from npumatrix.execute.machine import Machine
from npumatrix.plan.jobs import Demand, Job, JobSetting
from npumatrix.store.events import Prepared
from npumatrix.store.recorder import Emit

# torch spreads each process over every core, so more processes than this only get in each other's way.
_MOST_CPU_JOBS = 16


class Host(Protocol):
    def has_npu(self) -> bool: ...

    def require_npu(self) -> None:
        """Raise SetupError unless chips can be had."""

    def prepare(self, jobs: Sequence[Job]) -> list[Prepared]:
        """Build ahead whatever can be. Failures show when their jobs run."""

    def slots(self, demand: Demand) -> int:
        """How many such jobs fit at once."""

    def run(self, job: Job, emit: Emit) -> None: ...

    def close(self) -> None:
        """End every process. Safe to call from any thread, and more than once."""


class LocalHost:
    def __init__(self, cache: Cache, policy: Chips, cpu_jobs: int | None = None) -> None:
        self.station = Machine(cache, policy)
        self._cpu_jobs = cpu_jobs or min(len(os.sched_getaffinity(0)), _MOST_CPU_JOBS)

    def has_npu(self) -> bool:
        return self.station.host.has_npu

    def require_npu(self) -> None:
        pool, chips = self.station.pool, self.station.host.chips
        if all(map(pool.unfit, chips)):
            raise SetupError("no working NPU: " + "; ".join(f"chip {c.physical}: {pool.unfit(c)}" for c in chips))

    def prepare(self, jobs: Sequence[Job]) -> list[Prepared]:
        def describe(setting: JobSetting) -> Prepared | None:
            with suppress(SetupError, OSError):
                return self.station.describe(setting)
            return None

        settings = {job.setting.installation: job.setting for job in jobs}
        with stopping.thread_pool(8) as pool:
            return list(filter(None, pool.map(describe, settings.values())))

    def slots(self, demand: Demand) -> int:
        if not demand.chips:
            return self._cpu_jobs
        return max(1, len(self.station.host.chips) // demand.chips * demand.share)

    def run(self, job: Job, emit: Emit) -> None:
        run_job(self.station, job, emit)

    def close(self) -> None:
        self.station.close()
