"""Waivers: who accepts which gap, why, and until when."""

import fnmatch
from collections.abc import Collection
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from npumatrix.config import toml
from npumatrix.errors import require_known

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Waiver(toml.Table):
    api: Words | None = None
    test: Words | None = None
    envs: Annotated[list[Words], Field(min_length=1)]
    reason: Words
    owner: Words
    # The last day on which it holds.
    expires: date

    @field_validator("expires", mode="before")
    @classmethod
    def _accept_quoted_date(cls, value: Any) -> Any:
        if isinstance(value, str):
            try:
                return date.fromisoformat(value.strip())
            except ValueError:
                raise ValueError("write the date as 2027-01-31") from None
        return value.date() if isinstance(value, datetime) else value

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.api is None) == (self.test is None):
            raise ValueError("give either api or test")
        return self

    def __str__(self) -> str:
        return f"{self.api or self.test} on {', '.join(self.envs)} ({self.owner}, until {self.expires}): {self.reason}"

    def covers_api(self, api: str, env: str) -> bool:
        return self._covers(self.api, api, env)

    def covers_test(self, test: str, env: str) -> bool:
        return self._covers(self.test, test, env)

    def _covers(self, glob: str | None, name: str, env: str) -> bool:
        here = env in self.envs or "*" in self.envs
        return here and glob is not None and (glob == name or fnmatch.fnmatchcase(name, glob))


class _File(toml.Table):
    waiver: list[Waiver] = []


def load(file: Path, envs: Collection[str]) -> list[Waiver]:
    waivers = toml.read(file, _File).waiver
    for place, waiver in enumerate(waivers):
        require_known("environment", set(waiver.envs) - {"*"}, envs, f"{file}: waiver[{place}].envs")
    return waivers
