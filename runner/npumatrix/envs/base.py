"""What every kind of environment offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from npumatrix.ascend.cann import Cann
from npumatrix.ascend.host import VISIBLE
from npumatrix.ascend.smi import Chip
from npumatrix.envs.recipe import Recipe
from npumatrix.sources.diffs import Patch, PatchError
from npumatrix.sources.patching import Report

INSIDE = Path(__file__).resolve().parent.parent / "inside"

# These would change what is imported, what is selected, or whether `assert` runs at all.
_NOT_INHERITED = (
    *("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONOPTIMIZE", "PYTHONINSPECT", "PYTHONWARNINGS"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONUSERBASE", "DISABLED_TESTS_FILE", "TORCH_DEVICE_BACKEND_AUTOLOAD"),
    *("HCCL_HOST_SOCKET_PORT_RANGE", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"),
)


@dataclass(frozen=True)
class Launch:
    variables: Mapping[str, str]
    cwd: Path
    # The host's folders that the process works in.
    folders: Sequence[Path]
    chips: Sequence[Chip]


@dataclass(frozen=True)
class Connection:
    """A process's standard streams. Hanging up ends it."""

    send: Callable[[bytes], object]
    lines: Iterator[bytes]
    hang_up: Callable[[], None]
    # Waits for the end, and returns what went to standard error.
    wait: Callable[[], str]


@dataclass(frozen=True)
class Environment(ABC):
    recipe: Recipe
    cann: Cann | None
    venv: Path
    fingerprint: dict[str, Any]
    facts: dict[str, Any]
    inherited: Mapping[str, str]

    # A confined process sees only the folders and chips of its launch, and holds those chips even when idle.
    confined: ClassVar[bool] = False

    @abstractmethod
    def with_patches(self, patches: Sequence[Patch]) -> "Environment":
        """A sibling whose installed packages are patched."""

    @abstractmethod
    def connect(self, command: Sequence[str], launch: Launch) -> Connection: ...

    @abstractmethod
    def interact(self, command: Sequence[str], launch: Launch) -> int:
        """Run a command on the user's terminal."""

    def runtime_ids(self, chips: Sequence[Chip]) -> list[int]:
        return [chip.runtime for chip in chips]

    @property
    def python(self) -> str:
        return str(self.venv / "bin/python")

    def variables(self, own: Mapping[str, str], chips: Sequence[Chip], pythonpath: Sequence[Path]) -> dict[str, str]:
        sourced = self.cann.variables if self.cann else self.inherited
        variables = {n: v for n, v in sourced.items() if n not in _NOT_INHERITED and not n.startswith("PYTEST_")}
        variables |= {"PYTHONNOUSERSITE": "1", "VIRTUAL_ENV": str(self.venv), **own}
        variables["PATH"] = f"{self.venv}/bin:{variables.get('PATH', '/usr/bin:/bin')}"
        search = [own.get("PYTHONPATH"), *map(str, pythonpath), sourced.get("PYTHONPATH") if self.cann else ""]
        if any(search):
            variables["PYTHONPATH"] = ":".join(filter(None, search))
        variables["NPUMATRIX_DEVICE"] = self.recipe.device
        if self.recipe.device == "cpu":
            variables |= {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "CUDA_VISIBLE_DEVICES": ""}
        else:
            variables[VISIBLE] = ",".join(map(str, self.runtime_ids(chips)))
        return variables


def patch_facts(facts: dict[str, Any], reports: Sequence[Report]) -> dict[str, Any]:
    """Any test may depend on any installed file, so one failed patch spoils the sibling."""
    if failures := [f"patch {report.name}: {report.error}" for report in reports if report.error]:
        raise PatchError("\n".join(failures))
    return facts | {"patches": [report.as_list() for report in reports]}
