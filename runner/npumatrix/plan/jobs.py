"""The piece of work that a host is handed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from npumatrix.config.models import Env, Suite
from npumatrix.envs.recipe import Recipe
from npumatrix.plan.disabled import Disabled
from npumatrix.sources.diffs import Patch
from npumatrix.store.events import Device, Selection, Unit


class Demand(NamedTuple):
    chips: int
    # Jobs that may share them.
    share: int
    device: Device = "npu"


@dataclass(frozen=True)
class JobSetting:
    """What all the files of one suite in one environment have in common."""

    recipe: Recipe
    env: Env
    suite: Suite
    root: Path
    # Names the content of `root`.
    digest: str = ""
    site_patches: tuple[Patch, ...] = ()
    # Test files whose patch failed, and why.
    unpatched: Mapping[str, str] = field(default_factory=dict)
    disabled: tuple[Disabled, ...] = ()
    selection: Selection = field(default_factory=Selection)
    # The APIs in this version's support docs, if the matrix has a [surface].
    surface: tuple[str, ...] = ()

    @property
    def installation(self) -> tuple[Recipe, tuple[Patch, ...]]:
        """Settings that agree on this share one venv or image."""
        return self.recipe, self.site_patches

    @property
    def demand(self) -> Demand:
        if not self.recipe.on_npu:
            return Demand(0, 1, self.recipe.device)
        # Two containers cannot hold one chip.
        share = self.suite.workers_per_chip if self.recipe.isolation == "venv" else 1
        return Demand(self.suite.chips, share, self.recipe.device)

    @property
    def timeout(self) -> float:
        return self.suite.timeout or self.env.timeout

    @property
    def memory(self) -> int | None:
        """The bytes that one job may use. None leaves it to the machine that runs the job."""
        return self.suite.memory or self.env.memory

    @property
    def retries(self) -> int:
        return self.env.retries if self.suite.retries is None else self.suite.retries

    @property
    def variables(self) -> dict[str, str]:
        variables = self.env.vars | self.suite.vars
        if self.suite.builtin:
            tolerances = self.suite.model_dump(exclude_none=True)["tolerances"]
            variables["NPUMATRIX_TOLERANCES"] = json.dumps(tolerances)
        return variables

    def text_of(self, file: str) -> str:
        try:
            return (self.root / file).read_text(errors="replace")
        except OSError:
            return ""


@dataclass(frozen=True)
class Job:
    unit: Unit
    setting: JobSetting
    # Every test of the file, rather than only those that the unit's selectors name.
    whole: bool = True
    done: frozenset[str] = frozenset()
    part: int = 0
    parts: int = 1
    # The test functions to run, as they are written: "test_x" or "Class.test_x". Empty means all.
    functions: tuple[str, ...] = ()
