"""A job's place on a host: its environment, chips and ports."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from npumatrix import files
from npumatrix.ascend.causes import explained
from npumatrix.ascend.host import VISIBLE
from npumatrix.ascend.smi import Chip
from npumatrix.envs.base import Environment, Launch
from npumatrix.execute import tasks
from npumatrix.execute.server import Servers
from npumatrix.plan.jobs import JobSetting


@dataclass(frozen=True)
class Probe:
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

    @property
    def launch(self) -> Launch:
        setting = self.setting
        pythonpath = [setting.root / folder for folder in setting.suite.pythonpath]
        variables = self.environment.variables(setting.variables, self.chips, pythonpath)
        variables["GIT_CEILING_DIRECTORIES"] = f"{self.scratch.parent}:{setting.root.parent}"
        return Launch(variables, self.scratch, [self.scratch, setting.root.parent], self.chips)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        try:
            for name in ("work", "cache", "log"):
                (folder / name).mkdir()
            yield folder
        finally:
            files.remove(folder)

    def job_variables(self, folder: Path) -> dict[str, str]:
        """HCCL takes 32 ports from its base. The user's own `vars` win."""
        port = self.first_port
        variables = {"HCCL_IF_BASE_PORT": str(port), "MASTER_PORT": str(port + 63)}
        if self.chips:
            variables["ASCEND_WORK_PATH"] = str(folder / "work")
            variables["ASCEND_CACHE_PATH"] = str(folder / "cache")
            variables["ASCEND_PROCESS_LOG_PATH"] = str(folder / "log")
            variables[VISIBLE] = self.launch.variables[VISIBLE]
        if self.setting.demand.share > 1:
            variables["HCCL_NPU_SOCKET_PORT_RANGE"] = f"{port + 32}-{port + 47}"
        return {name: value for name, value in variables.items() if name not in self.setting.variables}

    def probe(self, preload: Sequence[str] = ()) -> Probe:
        """Have each chip compute, in a process that is forked after `preload`, or fresh if that is empty."""
        # CANN's operator compiler would otherwise start, and fail, only when some later test needs it.
        mode = self.launch.variables.get("ACL_OP_INIT_MODE", "0")
        failure, imported = tasks.probe(self, preload, ACL_OP_INIT_MODE=mode)
        return Probe(failure and explained(failure), imported)
