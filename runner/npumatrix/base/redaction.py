"""Keeping secrets out of all that is stored or shown, and changing nothing else."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from npumatrix.base.text import printable
from npumatrix.inside.hiding import Secrets

# The journal's fields that hold names and fixed words. Programs look things up by them, so they stay as they are even
# if a password happens to be a part of one. Any other field, and so any new one, is taken for free text.
_NAMES = frozenset(
    {"event", "code", "outcome", "phase", "device", "isolation", "comparison", "process", "host"}
    | {"env", "envs", "suite", "suites", "name", "file", "id", "tests", "targets", "keyword", "unmatched", "units"}
    | {"other_shards", "too_old", "disabled_entries", "apis", "marks", "calls", "entry", "links", "surface", "dtype"}
    | {"fallbacks", "digest", "sha256", "fingerprint", "commit", "ref", "refs", "changed", "rerun_of", "python", "cann"}
    | {"cann_ops", "image", "torch_npu_commit", "torch_npu_sha256", "repairs", "inherited", "content", "identities"}
    | {"starts", "base", "head", "source", "requirements", "api", "check", "checks"}
)
# As a list this holds outcomes, and as a text an error.
_OUTCOMES = "earlier"
# These hold a name or a path, which stays, or else a URL, which may have credentials.
_LOCATIONS = frozenset({"origin", "sources", "packages", "wheels"})

# The names and values that `learn` was given.
_learnt: set[tuple[str, str]] = set()


class Redactor:
    """Hides the secrets that some variables hold, and the credentials of URLs."""

    def __init__(self, variables: Iterable[Mapping[str, str]]) -> None:
        self._secrets = Secrets(variables)

    def __call__(self, text: str) -> str:
        return self._secrets.hide(text)

    def scrub(self, value: Any, field: str = "") -> Any:
        """Hide the secrets in JSON-like data, and make its strings printable."""
        if isinstance(value, str):
            return self._scrub_text(value, field)
        if isinstance(value, dict):
            return {key: self.scrub(item, field if field in _NAMES else key) for key, item in value.items()}
        if isinstance(value, list | tuple) and field != _OUTCOMES:
            return [self.scrub(item, field) for item in value]
        return value

    def _scrub_text(self, text: str, field: str) -> str:
        if field in _NAMES or field.endswith("#code") or (field in _LOCATIONS and "://" not in text):
            return printable(text)
        hidden = self(text)
        shown = printable(hidden)
        # Colours may have split a secret.
        return shown if shown == hidden else self(shown)


def learn(variables: Mapping[str, str]) -> None:
    """Hide the secrets in these variables from now on, in this whole process."""
    _learnt.update(variables.items())


def redactor() -> Redactor:
    """Return the redactor of every known secret: those in this process's variables, and those that were learnt."""
    return _redactor_of(frozenset(_learnt).union(os.environ.items()))


@functools.lru_cache(maxsize=1)
def _redactor_of(variables: frozenset[tuple[str, str]]) -> Redactor:
    return Redactor({name: value} for name, value in variables)
