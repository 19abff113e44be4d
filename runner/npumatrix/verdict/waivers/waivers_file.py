"""The waivers file: who accepts which problem, why, and until when."""

from collections.abc import Collection, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from npumatrix.base.errors import require_known
from npumatrix.config import toml
from npumatrix.store.events import Outcome, WaiverRecord
from npumatrix.verdict.waivers.records import EVERY_ENV, REMOVED, ShortfallKind

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[list[str], Field(min_length=1)]


class Waiver(toml.TomlTable):
    """One `[[waiver]]`, as the user wrote it."""

    # Globs for an API's name, and for a test's id.
    api: Words | None = None
    test: Words | None = None
    # Exact names and ids.
    apis: Names | None = None
    tests: Names | None = None
    # If given, it holds only for tests that end in this way, and with this first line.
    outcome: Literal[Outcome, "removed"] | None = None
    message: str | None = None
    # If given, it holds only for this failure.
    error: Words | None = None
    statement: Words | None = None
    subtests: Names | None = None
    # If given, it holds for no test, but for cells that fall short in this way.
    shortfall: ShortfallKind | None = None
    envs: Annotated[list[Words], Field(min_length=1)]
    reason: Words
    owner: Words
    # The last day on which it holds.
    expires: date

    @field_validator("expires", mode="before")
    @classmethod
    def _accept_quoted_date(cls, value: object) -> object:
        if isinstance(value, datetime):
            return value.date()
        if not isinstance(value, str):
            return value
        try:
            return date.fromisoformat(value.strip())
        except ValueError:
            raise ValueError("write the date as 2027-01-31") from None

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.api, self.test, self.apis, self.tests).count(None) != 3:
            raise ValueError("give either api or test, or a list of apis or tests")
        if self.error and self.message:
            raise ValueError("give either error or message")
        if (self.statement or self.subtests) and not self.error:
            raise ValueError("statement and subtests narrow an error, so give that too")
        if self.shortfall and (self.test or self.tests or self.outcome or self.message or self.error):
            raise ValueError("a shortfall is a cell's, so give it with api or apis, and describe no test")
        return self

    def record(self) -> WaiverRecord:
        """Return the form in which the waiver is applied, and stored with a run."""
        return WaiverRecord(
            tuple(self.envs),
            self.reason,
            self.owner,
            self.expires,
            api=self.api or "",
            test=self.test or "",
            tests=tuple(self.tests or ()),
            outcome=self.outcome or "",
            message=self.message or "",
            apis=tuple(self.apis or ()),
            error=self.error or "",
            statement=self.statement or "",
            subtests=tuple(self.subtests or ()),
            shortfall=self.shortfall or "",
        )


class _WaiversFile(toml.TomlTable):
    waiver: list[Waiver] = []


def load(file: Path, envs: Collection[str]) -> list[Waiver]:
    """Read a waivers file that is meant for these environments."""
    waivers = read(file)
    require_envs(waivers, envs, file)
    return waivers


def read(file: Path) -> list[Waiver]:
    """Read a waivers file, whatever environments it names."""
    return toml.read(file, _WaiversFile).waiver


def require_envs(waivers: Sequence[Waiver], envs: Collection[str], file: Path) -> None:
    """Raise an error if a waiver names an environment that is not among `envs`, and whose removal is not waived."""
    allowed = {*envs, EVERY_ENV}
    for waiver in waivers:
        if waiver.outcome == REMOVED or "*" in (waiver.api, waiver.test):
            allowed.update(waiver.envs)
    for place, waiver in enumerate(waivers):
        if not allowed.issuperset(waiver.envs):
            require_known("environment", set(waiver.envs) - allowed, envs, f"{file}: waiver[{place}].envs")
