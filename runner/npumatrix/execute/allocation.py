"""A job's place on a host: its environment, chips, ports, memory and cores."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from npumatrix.base import files
from npumatrix.devices import Chip
from npumatrix.envs.base import Environment, Launch
from npumatrix.execute.servers.server import Server, Servers
from npumatrix.execute.shares import MachineShare
from npumatrix.execute.tenancy import Tenancy
from npumatrix.plan.jobs import JobSetting

# How a job's block of 64 ports is shared out. HCCL takes 32 from its base.
_FIRST_DEVICE_PORT = 32
_LAST_DEVICE_PORT = 47
_MASTER_PORT = 63


@dataclass(frozen=True)
class Allocation:
    setting: JobSetting
    environment: Environment
    chips: tuple[Chip, ...]
    first_port: int
    scratch: Path
    servers: Servers
    share: MachineShare
    # CANN's, shared by all the files of the environment.
    compile_cache: Path | None = None
    tenancy: Tenancy = field(default_factory=Tenancy)

    @property
    def memory(self) -> int:
        """The bytes that the job's tests may use."""
        return self.setting.memory or self.share.memory

    @cached_property
    def launch(self) -> Launch:
        """How to start a process here, with the variables that all jobs of the suite have on these chips."""
        setting = self.setting
        pythonpath = [setting.root / folder for folder in setting.suite.pythonpath]
        variables = self.environment.variables(setting.variables, self.chips, pythonpath)
        # Libraries read these when they are loaded, so the server must have them from its start.
        variables |= self.share.thread_variables(setting.variables)
        variables["GIT_CEILING_DIRECTORIES"] = f"{self.scratch.parent}:{setting.root.parent}"
        folders = [self.scratch, setting.root.parent]
        if self.compile_cache:
            folders.append(self.compile_cache)
        return Launch(variables, self.scratch, folders, self.chips)

    def server(self) -> AbstractContextManager[Server]:
        """Lend the server that starts processes here. It is tied to its chips, as CANN may read their ids at import."""
        launch, environment = self.launch, self.environment
        key: tuple[object, ...] = (environment.venv, tuple(launch.variables.items()))
        if environment.confined:
            key += (environment.facts.image, self.setting.root, self.chips)
        # An idle container would go on holding its chips.
        keep = not (environment.confined and self.chips)
        return self.servers.use(key, lambda: Server(environment, launch), keep=keep)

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
