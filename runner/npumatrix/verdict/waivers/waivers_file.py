"""The waivers file: who accepts which problem, why, and until when."""

import re
from collections.abc import Collection, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from npumatrix.base.errors import require_known
from npumatrix.config import toml
from npumatrix.messages import Message, parts
from npumatrix.messages import results as messages
from npumatrix.store.events import Outcome, WaiverRecord
from npumatrix.verdict import globs

EVERY_ENV = "*"
# The `outcome` of a test that an earlier run had, and this one lacks.
REMOVED = "removed"
# The words that every API's name has, and those that every test's id has.
_IN_EVERY_API = frozenset({"torch"})
_IN_EVERY_TEST = frozenset({"test", "tests", "py"})
_WORD = re.compile(r"[^\W_]+")

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Waiver(toml.Table):
    """One `[[waiver]]`, as the user wrote it."""

    # Globs for an API's name, and for a test's id.
    api: Words | None = None
    test: Words | None = None
    # Exact ids.
    tests: Annotated[list[str], Field(min_length=1)] | None = None
    # If given, it holds only for tests that end in this way, and with this error.
    outcome: Literal[Outcome, "removed"] | None = None
    message: str | None = None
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
        if (self.api, self.test, self.tests).count(None) != 2:
            raise ValueError("give either api or test, or a list of tests")
        return self

    def __str__(self) -> str:
        return describe(self.record()).text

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
        )

    def covers_api(self, api: str, env: str) -> bool:
        return holds_on(self.record(), env) and self.api is not None and globs.matches(self.api, api)

    def covers_test(self, test: str, env: str) -> bool:
        if not holds_on(self.record(), env):
            return False
        if self.tests:
            return test in self.tests
        return self.test is not None and globs.matches(self.test, test)


class _File(toml.Table):
    waiver: list[Waiver] = []


def load(file: Path, envs: Collection[str]) -> list[Waiver]:
    """Read a waivers file that is meant for these environments."""
    waivers = read(file)
    require_envs(waivers, envs, file)
    return waivers


def read(file: Path) -> list[Waiver]:
    """Read a waivers file, whatever environments it names."""
    return toml.read(file, _File).waiver


def require_envs(waivers: Sequence[Waiver], envs: Collection[str], file: Path) -> None:
    """Raise an error if a waiver names an environment that is not among `envs`, and whose removal is not waived."""
    allowed = {*envs, EVERY_ENV}
    for waiver in waivers:
        if waiver.outcome == REMOVED or "*" in (waiver.api, waiver.test):
            allowed.update(waiver.envs)
    for place, waiver in enumerate(waivers):
        if not allowed.issuperset(waiver.envs):
            require_known("environment", set(waiver.envs) - allowed, envs, f"{file}: waiver[{place}].envs")


def holds_on(waiver: WaiverRecord, env: str) -> bool:
    return env in waiver.envs or EVERY_ENV in waiver.envs


def is_for_everything(waiver: WaiverRecord) -> bool:
    """Whether a waiver singles nothing out, like `api = "torch.*"` or `test = "*::test_*"`."""
    glob = waiver.api or waiver.test
    if "*" not in glob:
        return False
    words = set(_WORD.findall(f"{glob} {waiver.message}".lower()))
    # `api` can name the rows of files too.
    return words <= _IN_EVERY_TEST or (bool(waiver.api) and words <= _IN_EVERY_API)


def describe(waiver: WaiverRecord) -> Message:
    subject = Message(waiver.api or waiver.test or waiver.tests[0])
    if len(waiver.tests) > 1:
        subject = parts.AND_MORE(names=subject, count=len(waiver.tests) - 1)
    envs = ", ".join(waiver.envs)
    return messages.WAIVER(subject=subject, envs=envs, owner=waiver.owner, expires=waiver.expires, reason=waiver.reason)
