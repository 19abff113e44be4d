"""Structures that hold part of a `Result`. They are made from it, so that a new field reaches every format."""

from collections.abc import Collection, Sequence
from typing import TypeVar, cast

import msgspec

from npumatrix.store.events import Result

S = TypeVar("S", bound=msgspec.Struct)


def fields_of_result(without: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in Result.__struct_fields__ if name not in without)


def extended(base: type[S], name: str, copied: Sequence[str]) -> type[S]:
    """Return a subclass of `base` that goes on with these fields of `Result`."""
    declared = {field.name: field for field in msgspec.structs.fields(Result)}
    fields = [(field, declared[field].type, declared[field].default) for field in copied]
    return cast(type[S], msgspec.defstruct(name, fields, bases=(base,), module=base.__module__))
