"""One machine's side of a run: its environments, chips and servers. A Ray node has one just as the local host does."""

import os
import platform
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from npumatrix import files, tools
from npumatrix.ascend import host as ascend_host
from npumatrix.ascend.leases import ChipPool, lease_ports
from npumatrix.cache import Cache
from npumatrix.config.models import Chips
from npumatrix.envs import venv
from npumatrix.envs.base import Environment
from npumatrix.envs.recipe import Recipe
from npumatrix.errors import SetupError
from npumatrix.execute.seat import Seat
from npumatrix.execute.server import Servers
from npumatrix.plan.jobs import Setting
from npumatrix.sources.patching import Report
from npumatrix.store.events import Event, HostFacts, Log, Missing, Notice, PatchRecord, Prepared
from npumatrix.store.recorder import Emit, scrubbed
from npumatrix.text import Redactor, headline, last_lines

_TEST_UTILITIES = ("torch.testing._internal.common_utils", "torch._dynamo")
_DEVICE_TYPES = "torch.testing._internal.common_device_type"


class Station:
    def __init__(self, cache: Cache, policy: Chips) -> None:
        self.host = ascend_host.Host()
        self._cache = cache
        self._policy = policy
        self._once = tools.Once()
        self._servers = Servers()
        # Environment -> chip -> how its probe failed there.
        self._failed_probes: dict[object, dict[int, str]] = defaultdict(dict)

    @property
    def pool(self) -> ChipPool:
        return self._once("pool", lambda: ChipPool(self.host, self._policy, self._cache.say))

    def environment(self, setting: Setting) -> Environment:
        pristine = self._once(setting.recipe, lambda: self._obtain(setting.recipe))
        if not setting.site_patches:
            return pristine
        return self._once(_identity(setting), lambda: pristine.with_patches(setting.site_patches))

    def _obtain(self, recipe: Recipe) -> Environment:
        if recipe.isolation == "venv":
            return venv.obtain(recipe, self._cache, self._once)
        from npumatrix.envs import container  # the docker SDK is slow to import

        return container.obtain(recipe, self._cache, self._once)

    def describe(self, setting: Setting) -> Prepared:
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
    def seat(self, setting: Setting, emit: Emit) -> Iterator[Seat]:
        """Waits for chips on which this environment has been seen to compute."""
        environment, demand = self.environment(setting), setting.demand
        self._once(("described", _identity(setting)), lambda: emit([self.describe(setting)]))
        failures = self._failed_probes[_identity(setting)]
        while True:
            with ExitStack() as leases:
                try:
                    chips = leases.enter_context(self.pool.lease(*demand, avoid=failures)) if demand.chips else ()
                except SetupError as error:
                    raise SetupError("\n\n".join([*list(failures.values())[:1], str(error)])) from None
                scratch = self._once("scratch", self._cache.scratch)
                seat = Seat(setting, environment, chips, leases.enter_context(lease_ports()), scratch, self._servers)
                if self._passes_probe(seat, emit):
                    yield seat
                    return

    def _passes_probe(self, seat: Seat, emit: Emit) -> bool:
        if not (seat.chips and seat.setting.recipe.torch):
            return True
        identity, ids = _identity(seat.setting), tuple(chip.physical for chip in seat.chips)
        probe = self._once(("probe", identity, ids), seat.probe)
        if not probe.imported:
            raise SetupError(f"the NPU probe failed: {probe.failure}")
        if probe.failure:
            self._failed_probes[identity] |= dict.fromkeys(ids, f"the NPU probe failed: {probe.failure}")
            emit([Notice(f"{self._name(seat)} failed the probe: {headline(probe.failure)}", seat.setting.recipe.name)])
        return not probe.failure

    def check_chips(self, seat: Seat, suspicion: str, emit: Emit) -> bool:
        """Whether the chips work for a new process. If not, they leave the pool."""
        if not seat.chips:
            return True
        mine = {chip.physical for chip in seat.chips}
        fault = next(filter(None, (self.pool.unfit(c) for c in self.host.read_chips() if c.physical in mine)), "")
        if not fault and seat.setting.recipe.torch:
            fault = headline(seat.probe().failure)
        if fault:
            for chip in seat.chips:
                self.pool.retire(chip, f"it left the pool ({fault})")
            emit([Notice(f"{self._name(seat)} left the pool: {suspicion}, and a new check failed: {fault}")])
        return not fault

    def preload(self, seat: Seat, text: str, emit: Emit) -> tuple[str, ...]:
        """The modules to fork a file's process from. None of them, where forking is not known to be safe."""
        recipe = seat.setting.recipe
        if seat.chips and (seat.environment.confined or not recipe.torch):
            return ()
        modules = _worth_preloading(recipe, text)
        with seat.server(modules) as server:
            obstacle = server.preload_failure()
        if seat.chips and not obstacle:
            # Twice, since the first child might leave state behind that harms the second.
            self_test = ("fork", _identity(seat.setting), modules)
            obstacle = self._once(self_test, lambda: seat.probe(modules).failure or seat.probe(modules).failure)
        if obstacle:
            emit([Notice(f"files start in fresh processes, as forking failed: {last_lines(obstacle, 1)}", recipe.name)])
        return () if obstacle else modules

    def look_up(self, seat: Seat, apis: Sequence[str], preload: Sequence[str], emit: Emit) -> None:
        """Find out, in a process that may import anything, which of these APIs do not exist."""
        name, mine = seat.setting.recipe.name, object()
        new = [api for api in apis if self._once(("looked up", name, api), lambda: mine) is mine]
        if new:
            events = seat.ask({"task": "look-up", "apis": new, "aliases": seat.setting.env.aliases}, preload)
            if missing := events.get("missing", {}).get("apis"):
                emit([Missing(name, missing)])

    def scrubbing(self, emit: Emit, setting: Setting) -> Emit:
        """Secrets are removed on the machine that knows them."""
        redactor = Redactor([os.environ, setting.variables])

        def scrub(items: Sequence[Event | Log]) -> None:
            logs = [Log(*redactor.scrub([log.path, log.text])) for log in items if isinstance(log, Log)]
            emit([*scrubbed([item for item in items if not isinstance(item, Log)], redactor), *logs])

        return scrub

    def _name(self, seat: Seat) -> str:
        return f"chip {', '.join(str(chip.physical) for chip in seat.chips)} of {self.host.name}"

    def close(self) -> None:
        self._servers.close()


def _worth_preloading(recipe: Recipe, text: str) -> tuple[str, ...]:
    if not recipe.torch:
        return ("pytest",)
    # The test utilities freeze torch's global flags, so files that do not import them must not get them.
    if "common_utils" not in text and "torch_npu.testing" not in text:
        return ("pytest", "torch")
    # They import the device types with the first test. On an NPU, that may ask the chip what it is.
    return ("pytest", "torch", *_TEST_UTILITIES, *([_DEVICE_TYPES] if recipe.device == "cpu" else []))


def _identity(setting: Setting) -> object:
    return setting.recipe, setting.site_patches
