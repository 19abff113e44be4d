"""A job's place on a host: its environment, chips and ports."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from npumatrix import devices
from npumatrix.base import files
from npumatrix.devices import Chip
from npumatrix.envs.base import Environment, Launch
from npumatrix.execute import tasks
from npumatrix.execute.server import Servers
from npumatrix.plan.jobs import JobSetting

# How a job's block of 64 ports is shared out. HCCL takes 32 from its base.
_FIRST_DEVICE_PORT = 32
_LAST_DEVICE_PORT = 47
_MASTER_PORT = 63

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Probe:
    """How an attempt to compute on some chips went."""

    failure: str
    # False if the fault came before any chip was touched, so that no other chip would do better.
    imported: bool


@dataclass(frozen=True)
class Allocation:
    setting: JobSetting
    environment: Environment
    chips: tuple[Chip, ...]
    first_port: int
    scratch: Path
    servers: Servers
    # CANN's, shared by all the files of the environment.
    compile_cache: Path | None = None

    @cached_property
    def launch(self) -> Launch:
        """How to start a process here, with the variables that all jobs of the suite have on these chips."""
        setting = self.setting
        pythonpath = [setting.root / folder for folder in setting.suite.pythonpath]
        variables = self.environment.variables(setting.variables, self.chips, pythonpath)
        variables["GIT_CEILING_DIRECTORIES"] = f"{self.scratch.parent}:{setting.root.parent}"
        folders = [self.scratch, setting.root.parent]
        if self.compile_cache:
            folders.append(self.compile_cache)
        return Launch(variables, self.scratch, folders, self.chips)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Give a temporary folder for one process, with its working folder and the folder of CANN's logs."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        try:
            (folder / "work").mkdir()
            (folder / "log").mkdir()
            yield folder
        finally:
            files.remove(folder)

    def job_variables(self, folder: Path) -> dict[str, str]:
        """Return the variables that differ from job to job. The matrix's own `vars` win."""
        port = self.first_port
        variables = {"HCCL_IF_BASE_PORT": str(port), "MASTER_PORT": str(port + _MASTER_PORT)}
        if self.setting.demand.share > 1:
            variables["HCCL_NPU_SOCKET_PORT_RANGE"] = f"{port + _FIRST_DEVICE_PORT}-{port + _LAST_DEVICE_PORT}"
        if self.compile_cache:
            variables["ASCEND_CACHE_PATH"] = str(self.compile_cache)
        variables |= self.setting.recipe.backend.job_variables(folder)
        for name in self.setting.variables:
            variables.pop(name, None)
        return variables

    def probe(self, preload: Sequence[str] = ()) -> Probe:
        """Have each chip compute, in a process that is forked after `preload`, or fresh if that is empty."""
        variables = self.setting.recipe.backend.probe_variables(self.launch.variables)
        failure, imported = tasks.probe(self, preload, **variables)
        ids = [chip.physical for chip in self.chips]
        log.debug("probed chips %s for %s, preload %s: %s", ids, self.setting.recipe.name, preload, failure or "ok")
        return Probe(devices.with_known_cause(failure), imported)
