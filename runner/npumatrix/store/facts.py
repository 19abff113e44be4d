"""The observed facts of `inside/observing/facts.py`, in the form that the journal stores.

They are declared there, as dataclasses, because a test process has no msgspec. As structures they leave out their
defaults, and a million of them load quickly.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec

from npumatrix.inside.observing import facts
from npumatrix.inside.observing.facts import Place

__all__ = ["Call", "Comparison", "Place"]


def _as_structure(declared: Any) -> type[msgspec.Struct]:
    types = get_type_hints(declared)
    fields: list[Any] = []
    for field in dataclasses.fields(declared):
        default = msgspec.NODEFAULT if field.default is dataclasses.MISSING else field.default
        fields.append((field.name, types[field.name], default))
    return msgspec.defstruct(declared.__name__, fields, module=__name__, frozen=True, omit_defaults=True)


if TYPE_CHECKING:
    from npumatrix.inside.observing.facts import CallFacts, Comparison
else:
    CallFacts, Comparison = _as_structure(facts.CallFacts), _as_structure(facts.Comparison)


class Call(CallFacts):
    """All that one test was seen to do with one API, in a run of any release."""

    # The first release recorded no places, but only the best device, and whether every call raised.
    device: str = ""
    raised: bool = False
