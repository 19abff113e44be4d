"""The piece of work that a host is handed."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from npumatrix.config.models import Env, Suite
from npumatrix.envs.recipe import Recipe
from npumatrix.inside.testing.disabled import DisabledGroup
from npumatrix.inside.wire import Procedure
from npumatrix.sources.diffs import Patch
from npumatrix.store.events import Device, Result, Selection, Unit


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
    disabled: tuple[DisabledGroup, ...] = ()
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


class Slice(NamedTuple):
    """A shard's share of a file. Shards count from 0 here."""

    number: int = 0
    of: int = 1
    # The shard that runs the whole file if it turns out to have few tests.
    home: int = 0


@dataclass(frozen=True)
class FilePart:
    """Which of a file's tests a job runs. The first part finds out what there is, and the others are told."""

    number: int = 0
    only: tuple[str, ...] = ()
    identities: dict[str, str] = field(default_factory=dict)
    # `wire.RunTests` explains these.
    begin_at: tuple[str, ...] = ()
    part_starts: tuple[str, ...] = ()
    failed_before: tuple[str, ...] = ()
    divide_above: float | None = None


class Turn(NamedTuple):
    """How long a job may run within a budget, and how long one of its tests may, before other files come first."""

    seconds: float
    patience: float


class Console(Protocol):
    """Where a person reads a test's output, and answers the debugger."""

    def held(self) -> AbstractContextManager[None]:
        """Wait until no other job uses it, and keep it."""

    def show(self, text: str) -> None: ...

    def read_line(self) -> bytes:
        """Return a line with its end, or nothing at the end of the input."""


@dataclass(frozen=True)
class Debugging:
    """pytest's `-x`, `-s` and `--pdb`. The last two need a console, and so does `breakpoint()`."""

    exit_first: bool = False
    show_output: bool = False
    pdb: bool = False
    console: Console | None = None

    @property
    def is_asked_for(self) -> bool:
        return self.exit_first or self.show_output or self.pdb


@dataclass(frozen=True)
class Job:
    unit: Unit
    setting: JobSetting
    # Every test of the file, rather than only those that the unit's selectors name.
    whole: bool = True
    # The tests that already have a result.
    done: frozenset[str] = frozenset()
    # Those of them that passed, and that the value check may still have to run again.
    passed: tuple[Result, ...] = ()
    slice: Slice = field(default_factory=Slice)
    part: FilePart = FilePart()
    turn: Turn | None = None
    debugging: Debugging = Debugging()
    # Only a job of `triage` has these, which `wire.RunTests` explains.
    procedure: Procedure | None = None
    edits: Mapping[str, str | None] = field(default_factory=dict)
