"""Checking what a test process sends. A test may have disturbed that process, so nothing is taken on trust."""

import json
from typing import get_args

import msgspec

from npumatrix.base.text import headline
from npumatrix.inside import wire

_KINDS = {kind.__name__: kind for kind in get_args(wire.Event)}


def decode_line(line: bytes) -> tuple[int, list[wire.Event]] | None:
    """Return the request that a server's line belongs to, and its events. None for a line that is not the server's."""
    if not line.startswith(wire.LINE_MARK):
        return None
    number, _, content = line.removeprefix(wire.LINE_MARK).partition(b" ")
    if not number.isdigit():
        return None
    try:
        # msgspec's parser would refuse the lone surrogates that a test's message may hold.
        return int(number), [_decode_event(fields) for fields in json.loads(content)]
    except (ValueError, TypeError):
        return int(number), [wire.Malformed(headline(content.decode(errors="replace")))]


def _decode_event(fields: dict[str, object]) -> wire.Event:
    try:
        event: wire.Event = msgspec.convert(fields, _KINDS[str(fields["kind"])])
    except (KeyError, TypeError):
        return wire.Malformed(headline(f"an unknown event: {fields}"))
    except (msgspec.ValidationError, UnicodeError) as error:
        return wire.Malformed(headline(f"{fields['kind']}: {error}"))
    return event
