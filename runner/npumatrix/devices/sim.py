"""The simulator: the NPU path, with a CANN and chips of our own under it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.base.text import headline
from npumatrix.devices import simulator
from npumatrix.devices.ascend import cann as cann_module
from npumatrix.devices.ascend.cann import Cann
from npumatrix.devices.ascend.pool import ChipHost
from npumatrix.devices.ascend.smi import Chip
from npumatrix.devices.base import Check, ContainerAccess, InstalledPair
from npumatrix.devices.npu import NpuPath
from npumatrix.devices.simulator import build, faults
from npumatrix.devices.simulator.wheel import NEEDED_FOLDERS, Wheel
from npumatrix.messages import Message
from npumatrix.messages import devices as messages
from npumatrix.messages.translation import tr

# What a real CANN's set_env.sh sets to say where its parts are.
_INSTALL_VARIABLE = re.compile(r"(ASCEND|ATB|ASDOPS|TOOLCHAIN)_(\w+_)?(HOME|PATH)")
_HOME_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "ATB_HOME_PATH")
_LIBRARY_LISTS = ("LD_LIBRARY_PATH", "LD_PRELOAD")


def _idle_chip(number: int) -> Chip:
    ids = {"card": number, "index": 0, "physical": number, "runtime": number}
    return Chip(**ids, name=simulator.CHIP_NAME, health="OK", hbm_used_mb=0, pids=())


class SimulatedHost:
    """The simulator's chips. They belong to one run, so their leases are in that run's scratch folder."""

    driver = simulator.DRIVER_VERSION

    def __init__(self, lease_folder: Path) -> None:
        self.lease_folder = lease_folder
        self.chips = list(map(_idle_chip, range(simulator.CHIPS)))

    def read_chips(self) -> list[Chip]:
        return self.chips

    def describe_chips(self) -> str:
        return tr("{count} × simulated {chip}", count=simulator.CHIPS, chip=simulator.CHIP_NAME)


class Simulator(NpuPath):
    name = "sim"
    chips_are_alike = True

    def is_simulated(self) -> bool:
        return True

    def discover(self, cache: Cache, set_env: Sequence[str]) -> ChipHost:
        return SimulatedHost(cache.scratch())

    def cann_for(self, pair: InstalledPair, installed: Cann | None, cache: Cache) -> Cann:
        @contextmanager
        def open_wheel() -> Iterator[Wheel]:
            with pair.open(NEEDED_FOLDERS) as site_packages:
                yield Wheel(site_packages)

        identity = pair.identity
        if not identity:
            with open_wheel() as wheel:
                identity = wheel.identity()
        return _source(build.obtain(cache, pair.name, identity, open_wheel), pair.variables)

    def cann_for_building(self, installed: Cann | None, variables: Mapping[str, str], cache: Cache) -> Cann:
        return _source(build.obtain_empty(cache), variables)

    def warnings(self, cann: Cann | None, torch_npu: str, variables: Mapping[str, str]) -> list[Message]:
        planted = variables.get(faults.VARIABLE, "").strip()
        return [messages.FAULTS_PLANTED(faults=planted)] if planted else []

    def variables(self, cann: Cann | None, given: Mapping[str, str], runtime_ids: Sequence[int]) -> dict[str, str]:
        variables = super().variables(cann, given, runtime_ids)
        home = _home_of(cann)
        # The matrix's own `vars` may name a real CANN too.
        libraries = without_real_cann(given).get("LD_LIBRARY_PATH", "")
        variables["LD_LIBRARY_PATH"] = f"{home}/lib64:{libraries}".rstrip(":")
        variables["ASCEND_HOME_PATH"] = str(home)
        variables["ASCEND_OPP_PATH"] = str(home / "opp")
        variables[simulator.HOME_VARIABLE] = str(home)
        variables[simulator.CHIP_LIMITS_VARIABLE] = str(simulator.CHIP_LIMITS)
        # A container inherits nothing from the host.
        if faults.VARIABLE in os.environ and faults.VARIABLE not in given:
            variables[faults.VARIABLE] = os.environ[faults.VARIABLE]
        return variables

    def job_variables(self, folder: Path) -> dict[str, str]:
        return super().job_variables(folder) | {"NPUMATRIX_SIM_LIMIT_LOG": str(folder / "simulator-limits")}

    def probe_variables(self, given: Mapping[str, str]) -> dict[str, str]:
        # Planted faults are for the tests to find.
        return super().probe_variables(given) | {faults.VARIABLE: ""}

    def container_access(self, cann: Cann | None, chips: Sequence[Chip]) -> ContainerAccess:
        return ContainerAccess({str(path): path for path in (_home_of(cann), simulator.CHIP_LIMITS)}, {})

    def checks(self, cache: Cache, set_envs: Sequence[Sequence[str]]) -> Iterator[Check]:
        yield Check("note", tr("simulator"), tr("runs with --device sim are simulated, and say nothing about hardware"))
        yield Check.of(tr("C++ compiler"), _compiler_version)

    def require_valid_faults(self, given: Sequence[Mapping[str, str]], canns: Sequence[Cann | None]) -> None:
        """Raise UsageError if any of these sets of variables plants a fault in an operator that no torch has."""
        operators: set[str] = set()
        for cann in canns:
            operators.update(build.SimulatedCann(_home_of(cann)).operator_names())
        for variables in given:
            faults.require_operators(variables.get(faults.VARIABLE, ""), operators)


def without_real_cann(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables as they would be if no CANN had been sourced."""
    homes = [variables[name] for name in _HOME_VARIABLES if variables.get(name)]

    def is_of_cann(entry: str) -> bool:
        return "Ascend" in Path(entry).parts or any(Path(entry).is_relative_to(home) for home in homes)

    cleaned = {}
    for name, value in variables.items():
        if name in _LIBRARY_LISTS:
            cleaned[name] = ":".join(entry for entry in value.split(":") if not is_of_cann(entry))
        elif not _INSTALL_VARIABLE.fullmatch(name):
            cleaned[name] = value
    return cleaned


def _source(simulated: build.SimulatedCann, inherited: Mapping[str, str]) -> Cann:
    run = partial(cann_module.run_on_host, variables=without_real_cann(inherited))
    return cann_module.source([str(simulated.set_env)], run)


def _home_of(cann: Cann | None) -> Path:
    assert cann is not None
    return Path(cann.variables[simulator.HOME_VARIABLE])


def _compiler_version() -> str:
    return headline(tools.run([*build.find_compiler(), "--version"], timeout=30).checked("the C++ compiler"))
