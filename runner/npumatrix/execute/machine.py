"""One machine's side of a run: its environments, chips and servers. A Ray node has one just as the local host does."""

import platform
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from npumatrix import files, stopping, tools
from npumatrix.ascend import host as ascend_host
from npumatrix.ascend.leases import ChipPool, lease_ports, lock_folder
from npumatrix.cache import Cache
from npumatrix.config.models import Chips
from npumatrix.envs import venv
from npumatrix.envs.base import Environment
from npumatrix.envs.recipe import Recipe
from npumatrix.errors import SetupError
from npumatrix.execute import tasks
from npumatrix.execute.allocation import Allocation
from npumatrix.execute.forking import Forking
from npumatrix.execute.server import Servers
from npumatrix.locks import Lock
from npumatrix.plan.jobs import JobSetting
from npumatrix.sources.patching import Report
from npumatrix.store.events import Device, HostFacts, Missing, Notice, PatchRecord, Prepared
from npumatrix.store.recorder import Emit
from npumatrix.text import headline


class Machine:
    def __init__(self, cache: Cache, policy: Chips) -> None:
        self.host = ascend_host.AscendHost()
        self._cache = cache
        self._policy = policy
        self._once = tools.Once()
        self._servers = Servers()
        self.forking = Forking()
        self._lock = threading.Lock()
        # Environment -> the APIs whose existence has been asked about.
        self._looked_up: dict[str, set[str]] = defaultdict(set)
        # Environment -> chip -> how its probe failed there.
        self._failed_probes: dict[object, dict[int, str]] = defaultdict(dict)

    @property
    def pool(self) -> ChipPool:
        return self._once("pool", lambda: ChipPool(self.host, self._policy, self._cache.say))

    def environment(self, setting: JobSetting) -> Environment:
        pristine = self._once(setting.recipe, lambda: self._obtain(setting.recipe))
        if not setting.site_patches:
            return pristine
        return self._once(setting.installation, lambda: pristine.with_patches(setting.site_patches))

    def _obtain(self, recipe: Recipe) -> Environment:
        if recipe.isolation == "venv":
            return venv.obtain(recipe, self._cache, self._once)
        from npumatrix.envs import container  # the docker SDK is slow to import

        return container.obtain(recipe, self._cache, self._once)

    def describe(self, setting: JobSetting) -> Prepared:
        environment, name = self.environment(setting), setting.recipe.name
        hardware = (self.host.describe_chips(), ascend_host.driver_version()) if environment.cann else ()
        reports = map(Report.from_list, environment.facts.get("patches", ()))
        return Prepared(
            env=name,
            host=HostFacts(self.host.name, ascend_host.operating_system(), platform.machine(), *hardware),
            fingerprint=files.digest(environment.fingerprint),
            python=environment.facts["python"],
            packages=environment.facts["packages"],
            cann=environment.cann.version if environment.cann else "",
            torch_build=environment.facts["torch_build"],
            image=environment.facts.get("image", ""),
            patches=[PatchRecord(name, report.name, report.sha256, notes=tuple(report.notes)) for report in reports],
        )

    @contextmanager
    def allocate(self, setting: JobSetting, emit: Emit) -> Iterator[Allocation]:
        """Waits for chips on which this environment has been seen to compute."""
        environment, demand = self.environment(setting), setting.demand
        self._once(("described", setting.installation), lambda: emit([self.describe(setting)]))
        failures = self._failed_probes[setting.installation]
        while True:
            with ExitStack() as leases:
                try:
                    chips = leases.enter_context(self.pool.lease(*demand, avoid=failures)) if demand.chips else ()
                except SetupError as error:
                    raise SetupError("\n\n".join([*list(failures.values())[:1], str(error)])) from None
                scratch = self._once("scratch", self._cache.scratch)
                seat = Allocation(
                    setting, environment, chips, leases.enter_context(lease_ports()), scratch, self._servers
                )
                if self._passes_probe(seat, emit):
                    yield seat
                    return

    def _passes_probe(self, seat: Allocation, emit: Emit) -> bool:
        if not (seat.chips and seat.setting.recipe.torch):
            return True
        installation, ids = seat.setting.installation, tuple(chip.physical for chip in seat.chips)
        probe = self._once(("probe", installation, ids), seat.probe)
        if not probe.imported:
            raise SetupError(f"the NPU probe failed: {probe.failure}")
        if probe.failure:
            self._failed_probes[installation] |= dict.fromkeys(ids, f"the NPU probe failed: {probe.failure}")
            emit([Notice(f"{self._name(seat)} failed the probe: {headline(probe.failure)}", seat.setting.recipe.name)])
        return not probe.failure

    def check_chips(self, seat: Allocation, suspicion: str, emit: Emit) -> bool:
        """Whether the chips work for a new process. If not, they leave the pool."""
        if not seat.chips:
            return True
        mine = {chip.physical for chip in seat.chips}
        fault = next(filter(None, (self.pool.unfit(c) for c in self.host.read_chips() if c.physical in mine)), "")
        if not fault and seat.setting.recipe.torch:
            fault = headline(seat.probe(self.forking.preload(seat, "", emit)).failure)
        if fault:
            for chip in seat.chips:
                self.pool.retire(chip, f"it left the pool ({fault})")
            emit([Notice(f"{self._name(seat)} left the pool: {suspicion}, and a new check failed: {fault}")])
        return not fault

    def look_up(self, seat: Allocation, apis: Sequence[str], preload: Sequence[str], emit: Emit) -> None:
        """Find out, in a process that may import anything, which of these APIs do not exist."""
        name = seat.setting.recipe.name
        with self._lock:
            new = [api for api in apis if api not in self._looked_up[name]]
            self._looked_up[name].update(new)
        if new and (missing := tasks.look_up(seat, new, preload)):
            emit([Missing(name, missing)])

    @contextmanager
    def hold_fixed_ports(self) -> Iterator[None]:
        """Wait until no other job on this host uses a port of its own choosing. Take this before any chip."""
        with Lock(lock_folder() / "fixed-ports") as lock:
            while not lock.take():
                stopping.check_not_stopping()
                time.sleep(0.1)
            yield

    def reported_device(self, setting: JobSetting) -> Device:
        """Return what the results call the device that this setting's tests compute on."""
        return setting.recipe.device

    def _name(self, seat: Allocation) -> str:
        return f"chip {', '.join(str(chip.physical) for chip in seat.chips)} of {self.host.name}"

    def close(self) -> None:
        self._servers.close()
