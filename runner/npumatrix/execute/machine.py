"""One machine's side of a run: its environments, chips and servers. A Ray node has one just as the local host does."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from npumatrix import devices
from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.base.text import headline
from npumatrix.config.models import Chips
from npumatrix.devices import Chip, ChipPool
from npumatrix.envs import venv, wheel_build
from npumatrix.envs.base import Environment
from npumatrix.envs.recipe import Recipe
from npumatrix.execute import description
from npumatrix.execute.allocation import Allocation
from npumatrix.execute.servers import tasks
from npumatrix.execute.servers.forking import WITH_TORCH, Forking
from npumatrix.execute.servers.server import Servers
from npumatrix.execute.shares import MachineShare
from npumatrix.execute.tenancy import Tenancy
from npumatrix.inside.process.capacity import Capacity
from npumatrix.messages import devices as messages
from npumatrix.plan.jobs import Demand, JobSetting
from npumatrix.store.events import Device, Missing, Notice, Prepared
from npumatrix.store.recorder import Emit

_COMPILED = "compiled"
# Each holds an imported torch, and some tests need several cores.
_MOST_CPU_JOBS = 16

log = logging.getLogger(__name__)


class Machine:
    def __init__(self, cache: Cache, policy: Chips, jobs: int | None = None, cpu_jobs: int | None = None) -> None:
        """`jobs` is the most that run at once, and `cpu_jobs` the most that compute on the cores, where known."""
        capacity = Capacity()
        self._memory, self._cores = capacity.memory().total, capacity.cores()
        self._jobs = jobs
        self._cpu_jobs = cpu_jobs or jobs or min(self._cores, _MOST_CPU_JOBS)
        self.name = devices.host_name()
        self.forking = Forking()
        self._cache = cache
        self._policy = policy
        self._once = tools.Once()
        # What has been written to the present run's journal.
        self._told = tools.Once()
        self._servers = Servers()
        self._pools: dict[Device, ChipPool] = {}
        self._pools_lock = threading.Lock()
        # Installation -> chip -> how its probe failed there.
        self._failed_probes: dict[object, dict[int, str]] = defaultdict(dict)
        # Environment -> the APIs whose existence has been asked about.
        self._looked_up: dict[str, set[str]] = defaultdict(set)
        self._looked_up_lock = threading.Lock()

    @property
    def pool(self) -> ChipPool:
        """The pool of this machine's Ascend chips."""
        return self.pool_of(devices.NPU)

    def pool_of(self, device: devices.Device, set_env: Sequence[str] = ()) -> ChipPool:
        """Return the pool of a device's chips. If they cannot be read, the next job tries again."""
        with self._pools_lock:
            if device.name not in self._pools:
                chip_host = device.discover(self._cache, set_env)
                self._pools[device.name] = ChipPool(chip_host, self._policy, self._cache.say)
            return self._pools[device.name]

    def _pool_for(self, setting: JobSetting) -> ChipPool:
        return self.pool_of(setting.recipe.backend, setting.recipe.set_env_on_host)

    def slots(self, demand: Demand) -> int:
        """Return how many such jobs run here at once."""
        if demand.chips == 0:
            return self._cpu_jobs
        chips = len(self.pool_of(devices.named(demand.device)).host.chips)
        return self._at_most(max(1, chips // demand.chips * demand.share), demand)

    def waiting_slots(self, setting: JobSetting) -> int:
        """Return how many more such jobs may be getting ready, while the others hold the chips."""
        slots = self.slots(setting.demand)
        return self._at_most(devices.JOBS_PER_PLACE * slots, setting.demand) - slots if _may_lease_late(setting) else 0

    def _at_most(self, jobs: int, demand: Demand) -> int:
        return min(jobs, self._cpu_jobs if devices.named(demand.device).uses_host_cores else self._jobs or jobs)

    def environment(self, setting: JobSetting) -> Environment:
        """Return the venv or image of a setting, built and patched."""
        pristine = self._once(setting.recipe, lambda: self._obtain(setting.recipe))
        if not setting.site_patches:
            return pristine
        return self._once(setting.installation, lambda: pristine.with_patches(setting.site_patches))

    def _obtain(self, recipe: Recipe) -> Environment:
        if recipe.wheel_source:
            return wheel_build.obtain_with_wheel(recipe, recipe.wheel_source, self._cache, self._obtain)
        if recipe.isolation == "venv":
            return venv.obtain(recipe, self._cache, self._once)
        from npumatrix.envs import container  # the docker SDK is slow to import

        return container.obtain(recipe, self._cache, self._once)

    def describe(self, setting: JobSetting) -> Prepared:
        """Return what the journal records of a setting's environment on this machine."""
        environment = self.environment(setting)
        chip_host = self._pool_for(setting).host if setting.recipe.on_npu else None
        return self._once(("prepared", setting.installation), lambda: description.of(environment, setting, chip_host))

    @contextmanager
    def allocate(self, setting: JobSetting, emit: Emit, *, lease_late: bool = False) -> Iterator[Allocation]:
        """Wait for ports, and for chips on which this environment has been seen to compute, and hold them.

        With `lease_late`, a chip may be only chosen, and each task then leases it. That can raise ChipTakenError.
        """
        environment = self.environment(setting)
        prepared = self.describe(setting)
        self._told(("announced", setting.installation), lambda: emit([prepared]))
        warnings_key = ("warned", setting.installation, tuple(setting.variables.items()))
        self._told(warnings_key, lambda: emit(description.warnings(environment, setting, prepared)))

        scratch = self._once("scratch", self._cache.scratch)
        share = MachineShare.among(self.slots(setting.demand), self._memory, self._cores)
        while True:
            with ExitStack() as leases:
                first_port = leases.enter_context(devices.lease_ports())
                chosen = self._choose_chip(setting, leases) if lease_late and _may_lease_late(setting) else None
                chips, tenancy = chosen or (self._lease_chips(setting, leases), Tenancy())
                compile_cache = self._compile_cache(environment) if chips else None
                allocation = Allocation(
                    setting, environment, chips, first_port, scratch, self._servers, share, compile_cache, tenancy
                )
                if self._passes_probe(allocation, emit):
                    yield allocation
                    return

    def hold_fixed_ports(self) -> AbstractContextManager[None]:
        """Wait until no other job on this host uses a port of its own choosing. Take this before any chip."""
        return devices.hold_fixed_ports()

    def _choose_chip(self, setting: JobSetting, leases: ExitStack) -> tuple[tuple[Chip, ...], Tenancy] | None:
        pool, share, avoid = self._pool_for(setting), setting.demand.share, self._failed_probes[setting.installation]
        chip = leases.enter_context(pool.choose(share, avoid))
        return ((chip,), Tenancy(partial(pool.lease_chosen, chip, share, avoid))) if chip else None

    def _lease_chips(self, setting: JobSetting, leases: ExitStack) -> tuple[Chip, ...]:
        demand = setting.demand
        if demand.chips == 0:
            return ()
        failed_probes = self._failed_probes[setting.installation]
        try:
            return leases.enter_context(self._pool_for(setting).lease(demand.chips, demand.share, avoid=failed_probes))
        except SetupError as shortage:
            if not failed_probes:
                raise
            first_failure = failed_probes[min(failed_probes)]
            raise SetupError(messages.NO_CHIP_PASSED_PROBE(failure=first_failure, shortage=shortage)) from None

    def _compile_cache(self, environment: Environment) -> Path:
        """Return the folder in which CANN keeps the operators that it has compiled for an environment."""

        def obtain() -> Path:
            recipe = environment.recipe
            # Kernels that were compiled from another ops package must not be reused.
            ops = environment.cann.ops_version if environment.cann else ""
            fingerprint = {**environment.fingerprint, "device": recipe.device, "ops": ops}
            # CANN changes it all the time, and bounds its size itself.
            entry = self._cache.obtain(_COMPILED, recipe.label, fingerprint, lambda _: {}, state=lambda _: "")
            return entry.path

        return self._once((_COMPILED, environment.recipe), obtain)

    def _passes_probe(self, allocation: Allocation, emit: Emit) -> bool:
        """Return whether the chips compute. Raise SetupError for a fault that any other chip would have too."""
        setting = allocation.setting
        if not (allocation.chips and setting.recipe.torch):
            return True
        ids = tuple(chip.physical for chip in allocation.chips)
        are_alike = setting.recipe.backend.chips_are_alike
        probed = len(ids) if are_alike else ids
        key = "probe", setting.installation, probed
        probe = allocation.tenancy.once(self._once, key, lambda: _first_probe(allocation))
        if not probe.failure:
            return True
        if are_alike or not probe.imported:
            raise SetupError(messages.PROBE_FAILED(failure=probe.failure))
        self._failed_probes[setting.installation].update(dict.fromkeys(ids, probe.failure))
        notice = messages.CHIP_FAILED_PROBE(chips=_ids_of(allocation), host=self.name, failure=headline(probe.failure))
        emit([Notice.of(notice, setting.recipe.name)])
        return False

    def check_chips(self, allocation: Allocation, suspicion: str, emit: Emit) -> bool:
        """Return whether an allocation's chips work for a new process. If not, they leave the pool."""
        # Simulated chips end with their process.
        if not allocation.chips or allocation.setting.recipe.backend.chips_are_alike:
            return True
        pool = self._pool_for(allocation.setting)
        fault = _health_fault(pool, allocation.chips)
        if not fault and allocation.setting.recipe.torch:
            fault = headline(tasks.probe(allocation, self._plain_preload(allocation, emit)).failure)
        if not fault:
            return True
        for chip in allocation.chips:
            pool.retire(chip, f"it left the pool ({fault})")
        retired = messages.CHIP_RETIRED(chips=_ids_of(allocation), host=self.name, suspicion=suspicion, fault=fault)
        emit([Notice.of(retired)])
        return False

    def look_up(self, allocation: Allocation, apis: Sequence[str], emit: Emit) -> None:
        """Find out, in a process that may import anything, which of these APIs do not exist."""
        name = allocation.setting.recipe.name
        with self._looked_up_lock:
            new = [api for api in apis if api not in self._looked_up[name]]
            self._looked_up[name].update(new)
        if new and (missing := tasks.look_up(allocation, new, self._plain_preload(allocation, emit))):
            emit([Missing(name, missing)])

    def _plain_preload(self, allocation: Allocation, emit: Emit) -> tuple[str, ...]:
        return self.forking.preload(allocation, "", emit) if allocation.setting.suite.fork else ()

    def forget_run(self) -> None:
        """Make ready for another run, whose journal must hear again what this one's has."""
        self._told = tools.Once()
        self._looked_up.clear()

    def close(self) -> None:
        self._servers.close()


def _may_lease_late(setting: JobSetting) -> bool:
    """Only a forked process can be kept off its chips, and a job of several must take them all at once."""
    recipe = setting.recipe
    return setting.demand.chips == 1 and setting.suite.fork and bool(recipe.torch) and recipe.isolation == "venv"


def _first_probe(allocation: Allocation) -> tasks.Probe:
    """Probe from a forked process where tests will be forked, to spare an import of torch."""
    if allocation.setting.suite.fork and not allocation.environment.confined:
        forked = tasks.probe(allocation, WITH_TORCH)
        if not forked.failure:
            return forked
    # Only a fresh process tells a bad chip from a host on which forking does not work.
    return tasks.probe(allocation)


def _health_fault(pool: ChipPool, chips: Sequence[Chip]) -> str:
    """Return why one of these chips is now unfit, as far as a new reading tells."""
    try:
        reading = pool.host.read_chips()
    except SetupError as error:
        log.debug("the chips' health could not be read: %s", error)
        return ""
    ids = {chip.physical for chip in chips}
    for chip in reading:
        if chip.physical in ids and (fault := pool.unfit(chip)):
            return fault
    return ""


def _ids_of(allocation: Allocation) -> str:
    return ", ".join(str(chip.physical) for chip in allocation.chips)
