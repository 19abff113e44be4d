"""What every kind of environment offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from npumatrix.base.cache import Cache, Fingerprint
from npumatrix.devices import Cann, Chip, InstalledPair
from npumatrix.envs.facts import EnvironmentFacts
from npumatrix.envs.recipe import Recipe
from npumatrix.envs.variables import inheritable
from npumatrix.sources.diffs import Patch, PatchError
from npumatrix.sources.patching import PatchReport

INSIDE = Path(__file__).resolve().parent.parent / "inside"


@dataclass(frozen=True)
class Launch:
    """How to start a process in an environment."""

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
    """A recipe that has been built, as a venv or as an image. It decides how a process starts."""

    recipe: Recipe
    cann: Cann | None
    venv: Path
    fingerprint: Fingerprint
    facts: EnvironmentFacts
    # The variables of the host, or of the image.
    inherited: Mapping[str, str]

    # A confined process sees only the folders and chips of its launch, and holds those chips even when idle.
    confined: ClassVar[bool] = False

    @abstractmethod
    def with_patches(self, patches: Sequence[Patch]) -> "Environment":
        """Return a sibling whose installed packages are patched."""

    @abstractmethod
    def connect(self, command: Sequence[str], launch: Launch) -> Connection:
        """Start a command, and return its streams."""

    @abstractmethod
    def interact(self, command: Sequence[str], launch: Launch) -> int:
        """Run a command on the user's terminal, and return its status."""

    def runtime_ids(self, chips: Sequence[Chip]) -> list[int]:
        """Return the ids by which a process in this environment knows these chips."""
        return [chip.runtime for chip in chips]

    @property
    def python(self) -> str:
        return str(self.venv / "bin/python")

    @property
    def base_variables(self) -> dict[str, str]:
        """What a process gets from the host or image, and from CANN, before the matrix adds its own."""
        return inheritable(self.cann.variables if self.cann else self.inherited, self.recipe.pass_env)

    def variables(self, own: Mapping[str, str], chips: Sequence[Chip], pythonpath: Sequence[Path]) -> dict[str, str]:
        """Return all the variables of a test process. `own` are those of the matrix."""
        variables = self.base_variables
        variables["PYTHONNOUSERSITE"] = "1"
        variables["VIRTUAL_ENV"] = str(self.venv)
        # Tests that are generated from a set must get the same ids in every process.
        variables["PYTHONHASHSEED"] = "0"
        variables |= own
        variables["PATH"] = f"{self.venv}/bin:{variables.get('PATH', '/usr/bin:/bin')}"

        search_path = [variables.get("PYTHONPATH"), *map(str, pythonpath)]
        if self.cann:
            search_path.append(self.cann.variables.get("PYTHONPATH"))
        if any(search_path):
            variables["PYTHONPATH"] = ":".join(filter(None, search_path))
        return variables | self.recipe.backend.variables(self.cann, variables, self.runtime_ids(chips))


def cann_of(recipe: Recipe, pair: InstalledPair, installed: Cann | None, cache: Cache) -> Cann | None:
    """Return the CANN that a built environment's processes get."""
    if recipe.is_builder:
        return recipe.backend.cann_for_building(installed, pair.variables, cache)
    return recipe.backend.cann_for(pair, installed, cache)


def patch_facts(facts: EnvironmentFacts, reports: Sequence[PatchReport]) -> EnvironmentFacts:
    """Return the facts of a patched sibling. Any test may use any installed file, so one failed patch is an error."""
    failures = [f"patch {report.name}: {report.error}" for report in reports if report.error]
    if failures:
        raise PatchError("\n".join(failures))
    return replace(facts, patches=tuple(reports))
