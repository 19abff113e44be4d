"""What a check found, before anyone asks whether it was found on hardware."""

from dataclasses import dataclass
from typing import NamedTuple

from npumatrix.base.errors import NpumatrixError


class Transcript(NamedTuple):
    """Raw text, with a title that says where it came from."""

    title: str
    text: str


@dataclass(frozen=True)
class Answer:
    # Whether the assumption held. None if the check could not tell.
    holds: bool | None
    reason: str


class CannotCheckError(NpumatrixError):
    """The check cannot tell whether its assumption holds. The text says why, in a whole sentence."""
