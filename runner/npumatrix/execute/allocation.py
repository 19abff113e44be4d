"""A job's place on a host: its environment, chips and ports, and the tasks that run there."""

import json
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
from npumatrix.execute.endings import describe_ending
from npumatrix.execute.server import Message, Server, Servers
from npumatrix.plan.jobs import JobSetting

_LONGEST_PROBE = 300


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

    @contextmanager
    def server(self, preload: Sequence[str]) -> Iterator[Server]:
        """One that preloads is tied to its chips, as CANN may read their ids as early as torch is imported."""
        launch, environment = self.launch, self.environment
        confinement = (environment.facts.get("image"), self.setting.root, self.chips) if environment.confined else ()
        variables = tuple(item for item in launch.variables.items() if preload or item[0] != VISIBLE)
        key = (environment.venv, tuple(preload), variables, confinement)
        keep = not (environment.confined and self.chips)
        with self.servers.use(key, lambda: Server(environment, launch, preload), keep=keep) as server:
            yield server

    def perform(
        self, task: Message, folder: Path, preload: Sequence[str], timeout: float, **variables: str
    ) -> Iterator[list[Message]]:
        """Forked from a server that has imported `preload`, or in a fresh interpreter if that is empty."""
        (folder / "task.json").write_text(json.dumps(task))
        cwd = self.setting.suite.cwd
        with self.server(preload) as server:
            yield from server.perform(
                {
                    "path": str(folder / "task.json"),
                    "fork": bool(preload),
                    "cwd": str(self.setting.root / cwd if cwd else folder / "work"),
                    "vars": self.job_variables(folder) | variables,
                    "timeout": timeout,
                    "on_npu": bool(self.chips),
                }
            )

    def ask(self, task: Message, preload: Sequence[str] = (), **variables: str) -> dict[str, Message]:
        """Run a small task, and return its events by kind."""
        with self.folder() as folder:
            batches = self.perform(task, folder, preload, _LONGEST_PROBE, **variables)
            return {event["kind"]: event for batch in batches for event in batch}

    def probe(self, preload: Sequence[str] = ()) -> Probe:
        # CANN's operator compiler would otherwise start, and fail, only when some later test needs it.
        mode = self.launch.variables.get("ACL_OP_INIT_MODE", "0")
        events = self.ask({"task": "probe", "chips": len(self.chips)}, preload, ACL_OP_INIT_MODE=mode)
        failure = events.get("failure", {}).get("text", "")
        if not failure and ("finished" not in events or events["ended"]["status"] != 0):
            failure = describe_ending(events["ended"], _LONGEST_PROBE)
        return Probe(failure and explained(failure), "imported" in events)
