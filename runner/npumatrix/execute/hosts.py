"""Where jobs run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from npumatrix import devices
from npumatrix.base import stopping
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.config.models import Chips
from npumatrix.execute.file_run import run_job
from npumatrix.execute.machine import Machine
from npumatrix.messages import devices as messages
from npumatrix.plan.jobs import Demand, Job, JobSetting
from npumatrix.store.events import Device, Prepared
from npumatrix.store.recorder import Emit

_MOST_BUILDS_AT_ONCE = 8


class Host(Protocol):
    """Runs jobs: this machine, or a Ray cluster."""

    def has_npu(self) -> bool:
        """Return whether there is any sign of an Ascend chip, working or not."""

    def npu_is_real(self) -> bool:
        """Return whether the chips have real device nodes."""

    def require_npu(self, set_env: Sequence[str] = ()) -> None:
        """Raise SetupError unless chips can be had. `set_env` names the CANN that npu-smi may need."""

    def prepare(self, jobs: Sequence[Job]) -> list[Prepared]:
        """Build ahead whatever can be. Failures show when their jobs run."""

    def slots(self, demand: Demand) -> int:
        """Return how many such jobs fit at once."""

    def waiting_slots(self, setting: JobSetting) -> int:
        """Return how many more may be getting ready meanwhile."""

    def run(self, job: Job, emit: Emit) -> None: ...

    def close(self) -> None:
        """End every process. Safe to call from any thread, and more than once."""


def reported_device(device: Device, host: Host) -> Device:
    """Return what a column of the results calls a device of this host."""
    is_simulated = device == devices.NPU.name and host.has_npu() and not host.npu_is_real()
    return devices.reported_name(device, is_simulated)


class LocalHost:
    def __init__(self, cache: Cache, policy: Chips, jobs: int | None = None) -> None:
        self.machine = Machine(cache, policy, jobs)

    def has_npu(self) -> bool:
        return devices.NPU.is_present()

    def npu_is_real(self) -> bool:
        return not devices.NPU.is_simulated()

    def require_npu(self, set_env: Sequence[str] = ()) -> None:
        pool = self.machine.pool_of(devices.NPU, set_env)
        chips = pool.host.chips
        if all(map(pool.unfit, chips)):
            survey = "; ".join(f"chip {chip.physical}: {pool.unfit(chip)}" for chip in chips)
            raise SetupError(messages.NO_WORKING_CHIP(survey=survey))

    def prepare(self, jobs: Sequence[Job]) -> list[Prepared]:
        settings = {job.setting.installation: job.setting for job in jobs}
        with stopping.thread_pool(_MOST_BUILDS_AT_ONCE) as pool:
            prepared = list(filter(None, pool.map(self._try_to_describe, settings.values())))
        self.require_valid_faults([job.setting for job in jobs])
        return prepared

    def _try_to_describe(self, setting: JobSetting) -> Prepared | None:
        with suppress(SetupError, OSError):
            return self.machine.describe(setting)
        return None

    def require_valid_faults(self, settings: Sequence[JobSetting]) -> None:
        """Check planted faults against the operators of all the simulated torches, since each has some of its own."""
        distinct = {id(setting): setting for setting in settings if setting.recipe.backend is devices.SIMULATOR}
        given, canns = [], []
        for setting in distinct.values():
            with suppress(SetupError, OSError):
                environment = self.machine.environment(setting)
                given.append(environment.variables(setting.variables, (), ()))
                canns.append(environment.cann)
        devices.SIMULATOR.require_valid_faults(given, canns)

    def slots(self, demand: Demand) -> int:
        return self.machine.slots(demand)

    def waiting_slots(self, setting: JobSetting) -> int:
        return self.machine.waiting_slots(setting)

    def run(self, job: Job, emit: Emit) -> None:
        run_job(self.machine, job, emit)

    def close(self) -> None:
        self.machine.close()
